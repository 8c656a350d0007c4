"""Do the defaults hold their budget on any task, and at what cost in accuracy?

Prints Markdown tables. It resumes, so several processes can each take some `--tasks` before a last one
takes all.
"""

import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import tyro
from rich.console import Console

from lagrange_consistency import Comparison, Results, compare
from lagrange_consistency.report.differences import paired_difference

EPS, SEEDS, MORE_SEEDS = (0.05, 0.02), (0, 1, 2), (3, 4)
METRICS = {"balanced_accuracy": "classes", "finding_balanced_accuracy": "findings"}
SEARCHED = ("penalty", "semantic")
Runs = dict[str, Results]


def train(task: Path | None, out: Path) -> Runs:
    every_method = Comparison(data=task, eps=EPS, seeds=SEEDS)
    studies = {
        "searched": every_method,
        "more-seeds": replace(every_method, seeds=MORE_SEEDS, methods=("lagrangian", "unconstrained")),
        "weight-1": replace(every_method, methods=("penalty",), penalty_weights=(1, 1)),
    }
    log = Console(file=sys.stderr)
    return {name: compare(replace(study, out=out / name), log) for name, study in studies.items()}


def holding(task: str, runs: Runs) -> pd.DataFrame:
    """One row for each `lagrangian` run."""
    rows = pd.concat([runs[name].rows for name in ("searched", "more-seeds")]).set_index(["eps", "seed"])
    budgets = pd.concat([runs[name].budgets for name in ("searched", "more-seeds")])
    ours, free = (rows[rows["method"] == method] for method in ("lagrangian", "unconstrained"))
    active = budgets.query("method == 'lagrangian'").groupby(["eps", "seed"])["multiplier"].max() > 0
    binding = active.reindex(ours.index) & ~free["met"]
    found = {
        "within target": ours["within_target"] & (ours["trainings"] == 1),
        "met": ours["met"],
        "certified": ours["certified"],
        "collapsed": ours["collapsed"] != "",
        "unconstrained met": free["met"],
        "slack": ~binding,
        "target used": ours["target_used"].where(binding),
    }
    return pd.DataFrame(found).reset_index().assign(task=task)


def accuracy(task: str, runs: Runs) -> list[dict]:
    """One row for each eps and method, with `lagrangian`'s lead over it."""
    main, table = runs["searched"], []
    for eps in EPS:
        rows = main.rows[main.rows["eps"] == eps]
        methods = {name: (main, own) for name, own in rows.groupby("method", sort=False)}
        methods["weight 1"] = runs["weight-1"], runs["weight-1"].rows.query("eps == @eps")
        for name, (results, own) in methods.items():
            row = {"task": task, "eps": eps, "method": name, "met": own["met"].sum()}
            row |= {"in target": own["within_target"].sum()}
            for metric, lead in paired_difference(*methods["lagrangian"], results, own).items():
                row[METRICS[metric]] = 100 * own[metric].mean()
                interval = f"{100 * lead.difference:+.1f} [{100 * lead.low:+.1f}, {100 * lead.high:+.1f}]"
                row[f"lead on {METRICS[metric]}"] = "" if name == "lagrangian" else interval
            table.append(row)
    return table


def markdown(table: pd.DataFrame) -> str:
    lines = [table.columns, ["---"] * table.shape[1], *table.astype(object).fillna("-").to_numpy()]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def main(
    root: Path = Path("../shared/data"),
    tasks: tuple[str, ...] = ("phantom", "lidc/sparse", "wbcatt/sparse", "wbcatt/small"),
    out: Path = Path("results/defaults"),
) -> None:
    """Train every method on every task at eps 0.05 and 0.02.

    Args:
        root: The folder of the task files.
        tasks: Task files under `root`, without .yaml, or `phantom`.
        out: Where results go.
    """
    runs = {task: train(None if task == "phantom" else root / f"{task}.yaml", out / task) for task in tasks}
    held = pd.concat([holding(*each) for each in runs.items()])
    held = pd.concat([held, held.assign(task="all", eps="")])
    totals = dict.fromkeys(held.columns.drop(["task", "eps", "seed"]), "sum") | {"target used": "median"}
    print(markdown(held.groupby(["task", "eps"], sort=False).agg(totals).round(2).reset_index()))

    table = pd.DataFrame([row for each in runs.items() for row in accuracy(*each)])
    scores = list(METRICS.values())
    print(markdown(table.round(dict.fromkeys(scores, 1))))
    # The best baseline is picked on test, for each task, eps and metric, which favours the baselines.
    searched = table[table["method"].isin(SEARCHED)]
    best = searched.groupby(["task", "eps"])[scores].max().assign(method="best searched")
    means = pd.concat([table, best]).groupby("method", sort=False)[scores].mean()
    print(markdown(means.round(2).reset_index()))


if __name__ == "__main__":
    tyro.cli(main)
