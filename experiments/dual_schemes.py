"""This experiment compares the five dual schemes at one budget. The same command resumes it."""

from pathlib import Path

import pandas as pd
import tyro

from experiments.tasks import LOG, ROOT, in_percent, markdown, task_file
from lagrange_consistency import Comparison, compare

SCHEMES = ("lagrangian", "lagrangian-ascent", "lagrangian-nupi", "lagrangian-augmented", "lagrangian-batch")


def main(
    root: Path = ROOT,
    tasks: tuple[str, ...] = ("phantom", "lidc/sparse", "wbcatt/small"),
    eps: float = 0.02,
    seeds: tuple[int, ...] = (0, 1, 2),
    trials: int = 4,
    out: Path = Path("results/dual-schemes"),
) -> None:
    """Print each scheme's budgets met, accuracy and trainings.

    Args:
        root: The folder of the task files.
        tasks: Task files under `root`, without .yaml, or `phantom`.
        eps: The budget.
        seeds: Each has a search of its own.
        trials: The step sizes that each of Cooper's schemes may try.
        out: Where results go.
    """
    parts = []
    for task in tasks:
        settings = Comparison(
            task_file(root, task),
            (eps,),
            seeds=seeds,
            methods=SCHEMES,
            dual_trials=trials,
            out=out / task,
            mlflow=False,
        )
        parts.append(compare(settings, LOG).rows.assign(task=task))
    rows = pd.concat([*parts, pd.concat(parts).assign(task="all", weights="")])
    table = [
        {"task": task, "method": f"`{method}`", "within target": own["within_target"].sum()}
        | {"met": own["met"].sum(), **in_percent(own), "trainings": own["trainings"].sum()}
        | {"step sizes chosen": ", ".join(filter(None, own["weights"]))}
        for (task, method), own in rows.groupby(["task", "method"], sort=False)
    ]
    print(markdown(pd.DataFrame(table)))


if __name__ == "__main__":
    tyro.cli(main)
