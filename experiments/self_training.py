"""How much of a pretrained network's accuracy comes from the rules, and how much from self-training?

Prints a Markdown table. It resumes.
"""

import sys
from pathlib import Path

import pandas as pd
import tyro
from rich.console import Console

from experiments.defaults import markdown
from lagrange_consistency import Comparison, Recipe, compare

SHOWN = [
    "method",
    "seed",
    "balanced_accuracy",
    "finding_balanced_accuracy",
    "inconsistency",
    "met",
    "seconds",
]


def main(
    task: Path = Path("../shared/data/wbcatt/sparse.yaml"),
    backbone: str = "resnet18",
    steps: int = 1500,
    seeds: tuple[int, ...] = (0,),
    self_training: tuple[bool, ...] = (True, False),
    out: Path = Path("results/self-training"),
) -> None:
    """Train `lagrangian` and `unconstrained` at eps 0.05, with and without self-training.

    Args:
        task: The task file.
        backbone: A timm model, which is fine-tuned.
        steps: The steps of each training.
        seeds: The seeds.
        self_training: The settings to train with.
        out: Where results go.
    """
    tables = []
    for switch in self_training:
        study = Comparison(
            task,
            seeds=seeds,
            methods=("lagrangian", "unconstrained"),
            recipe=Recipe(backbone=backbone, steps=steps, self_training=switch),
            out=out / ("with" if switch else "without"),
            mlflow=False,
        )
        tables.append(compare(study, Console(file=sys.stderr)).rows[SHOWN].assign(self_training=switch))
    print(markdown(pd.concat(tables).round(4)))


if __name__ == "__main__":
    tyro.cli(main)
