"""This experiment asks how a search for fixed weights fares as the rules grow in number.

The task is examples/wbcatt-categorical.yaml, with each label kept on a few training images.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import tyro
import yaml

from experiments.tasks import LOG, in_percent, markdown
from lagrange_consistency import Comparison, Recipe, compare
from lagrange_consistency.data.yaml_text import read_yaml

EXAMPLE = Path(__file__).parents[1] / "examples" / "wbcatt-categorical.yaml"


def sparse_task(folder: Path, rules: int, labels: int) -> Path:
    """Write the example with its first `rules` rules, and with `labels` random training labels a column."""
    task, rng = read_yaml(EXAMPLE), np.random.default_rng(0)
    tables = {split: (EXAMPLE.parent / file).resolve() for split, file in task["table"].items()}
    train = pd.read_csv(tables["train"], dtype=str, keep_default_na=False)
    for column in [task["label"], *task["findings"]]:
        train.loc[rng.permutation(len(train))[labels:], column] = ""
    folder.mkdir(parents=True, exist_ok=True)
    tables["train"] = (folder / "train.csv").resolve()
    train.to_csv(tables["train"], index=False)
    task |= {
        "table": {split: str(file) for split, file in tables.items()},
        "image_folder": str((EXAMPLE.parent / task["image_folder"]).resolve()),
        "rules": dict(list(task["rules"].items())[:rules]),
    }
    (file := folder / f"{rules}-rules.yaml").write_text(yaml.safe_dump(task, sort_keys=False))
    return file


def trainings_to_budget(settings: Comparison, most: int) -> str:
    """Grow a `penalty` search until a trial is within its validation targets, and return its number."""
    for count in range(1, most + 1):
        trials = compare(replace(settings, methods=("penalty",), penalty_trials=count), LOG).trials
        own = trials[(trials["method"] == "penalty") & trials["seed"].isin(settings.seeds)]
        if own["within_target"].any():
            return str(own["trial"][own["within_target"]].min())
    return f"over {most}"


def main(
    rules: tuple[int, ...] = (2, 4, 8),
    labels: int = 60,
    eps: float = 0.02,
    seeds: tuple[int, ...] = (0, 1, 2),
    steps: int | None = None,
    trials: int | None = None,
    out: Path = Path("results/many-rules"),
) -> None:
    """Print the trainings that a search needs, and then compare the methods on the most rules.

    Args:
        rules: The numbers of rules to try.
        labels: Training labels in each column.
        eps: The budget of each rule.
        seeds: Each has a search of its own.
        steps: Steps of each training.
        trials: The most trials of a search for `penalty`. Default: 4 for each rule, and 8 or more.
        out: Where results go. The same command resumes them.
    """
    needed = []
    for count in sorted(rules):
        task, most = sparse_task(out, count, labels), trials or max(8, 4 * count)
        settings = Comparison(
            task, (eps,), seeds=seeds, out=out / task.stem, recipe=Recipe(steps=steps), mlflow=False
        )
        ours = compare(replace(settings, methods=("lagrangian",)), LOG).rows
        within = ours.loc[ours["method"] == "lagrangian", "within_target"].sum()
        searches = [trainings_to_budget(replace(settings, seeds=(seed,)), most) for seed in seeds]
        needed.append(
            {
                "rules": count,
                "`lagrangian` within target": within,
                "trainings of `penalty`": ", ".join(searches),
            }
        )
    print(markdown(pd.DataFrame(needed)))

    table = [
        {"method": f"`{method}`", "within target": own["within_target"].sum(), "met": own["met"].sum()}
        | {**in_percent(own), "trainings": own["trainings"].sum()}
        for method, own in compare(replace(settings, penalty_trials=most), LOG).rows.groupby(
            "method", sort=False
        )
    ]
    print(markdown(pd.DataFrame(table)))


if __name__ == "__main__":
    tyro.cli(main)
