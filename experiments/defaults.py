"""This experiment asks whether the defaults hold their budget on any task, and what that costs in accuracy.

It prints Markdown tables. The same command resumes it.
"""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import tyro

from experiments.tasks import LOG, ROOT, in_percent, markdown, task_file
from lagrange_consistency import Comparison, compare
from lagrange_consistency.methods.fixed_weights import Penalty

EPS, TIGHT = (0.05, 0.02), 0.005
WEIGHT_1 = Penalty(name="weight-1", label="has an untuned weight of 1 on each rule", weights=[1])
UNSEARCHED = ("lagrangian", "lagrangian-repaired", WEIGHT_1, "unconstrained", "repair")


def train(
    task: Path | None, seeds: tuple[int, ...], search_seeds: tuple[int, ...], out: Path
) -> pd.DataFrame:
    """Grow one study by all that the tables need, and return its rows."""
    settings = Comparison(task, EPS, seeds=seeds, methods=UNSEARCHED, out=out, mlflow=False)
    compare(settings, LOG)
    if search_seeds:
        compare(replace(settings, seeds=search_seeds, methods=("penalty", "semantic")), LOG)
    return compare(replace(settings, eps=(TIGHT,), methods=("lagrangian-repaired", "repair")), LOG).rows


def holding(rows: pd.DataFrame) -> pd.DataFrame:
    """Count the `lagrangian` runs that held their budget, and those for which it did not bind."""
    indexed = rows.set_index(["task", "eps", "seed"])
    ours, free = (indexed[indexed["method"] == method] for method in ("lagrangian", "unconstrained"))
    slack = (ours["verdict"] == "slack") | free["met"].reindex(ours.index)
    runs = ours[["within_target", "met", "certified"]].assign(
        runs=1, collapsed=ours["collapsed"] != "", slack=slack
    )
    runs = runs.rename(columns={"within_target": "within target"}).reset_index().drop(columns="seed")
    return (
        pd.concat([runs, runs.assign(task="all", eps="")])
        .groupby(["task", "eps"], sort=False)
        .sum()
        .reset_index()
    )


def accuracy(rows: pd.DataFrame) -> pd.DataFrame:
    """Give each method's balanced accuracy on classes / findings, with any missed budgets in brackets."""

    def cell(own: pd.DataFrame) -> str:
        missed = (~own["met"]).sum()
        return " / ".join(in_percent(own).values()) + f" ({missed} of {len(own)})" * bool(missed)

    by_budget = pd.concat([rows, rows.assign(task="mean")]).groupby(["task", "eps"], sort=False)
    return pd.DataFrame(
        {"task": task, "eps": eps}
        | {f"`{method}`": cell(each) for method, each in own.groupby("method", sort=False)}
        for (task, eps), own in by_budget
    )


def main(
    root: Path = ROOT,
    tasks: tuple[str, ...] = ("phantom", "lidc/sparse", "wbcatt/sparse", "wbcatt/small"),
    seeds: tuple[int, ...] = (0, 1, 2),
    search_seeds: tuple[int, ...] = (0,),
    out: Path = Path("results/defaults"),
) -> None:
    """Train the methods on every task at eps 0.05 and 0.02, and the two that repair at 0.005 too.

    Args:
        root: The folder of the task files.
        tasks: Task files under `root`, without .yaml, or `phantom`.
        seeds: The seeds of the methods that need no search.
        search_seeds: Those among them with which `penalty` and `semantic` are searched.
        out: Where results go.
    """
    parts = (
        train(task_file(root, task), seeds, search_seeds, out / task).assign(task=task) for task in tasks
    )
    rows = pd.concat(parts, ignore_index=True)
    searched, tight = rows["method"].isin(["penalty", "semantic"]), rows["eps"] == TIGHT
    beside_searches = rows[(searched | (rows["method"] == "lagrangian")) & rows["seed"].isin(search_seeds)]
    for table in (holding(rows), *map(accuracy, (rows[~searched & ~tight], rows[tight], beside_searches))):
        if len(table):
            print(markdown(table))


if __name__ == "__main__":
    tyro.cli(main)
