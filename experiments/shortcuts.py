"""Can a budget keep a model off a shortcut in ColorMNIST, DecoyMNIST or real images with a planted patch?"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import pandas as pd
import tyro
from rich.console import Console

from experiments import colour_mnist, planted
from experiments.tasks import markdown
from lagrange_consistency import Comparison, Recipe, compare, evaluate, load_model
from lagrange_consistency.cli import run
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.settings import ShortcutPenalty

Part = Literal["colour", "decoy", "patch"]
LOG = Console(file=sys.stderr)


@dataclass(frozen=True)
class Shortcuts:
    """Print a Markdown table for each experiment."""

    parts: tuple[Part, ...] = get_args(Part)
    mnist: Path | None = None
    """torchvision's folder for MNIST. Default: ../shared/data/mnist if it is there, or else a download."""
    data: Path = Path("../shared/data/wbcatt/full.yaml")
    """The task to plant a patch on, on every image of its last class."""
    penalty: ShortcutPenalty = "replacement"
    seeds: tuple[int, ...] = (0,)
    """For `decoy` and `patch`."""
    develop: bool = False
    """For `decoy` and `patch`: leave the test images alone, and score held-out training images instead."""
    out: Path = Path("results/shortcuts")


def decoy(settings: Shortcuts, out: Path) -> pd.DataFrame:
    images, digits = map(np.concatenate, zip(*colour_mnist.load_mnist(settings.mnist), strict=True))
    sizes = [48_000, 6_000, 6_000] if settings.develop else [54_000, 6_000, 10_000]
    split = np.repeat(["train", "val", "test"], sizes)
    task = planted.decoy_mnist(out / "decoy", images[: len(split)], digits[: len(split)], split)
    recipe = Recipe(
        backbone="lenet", steps=4200, learning_rate=1e-3, weight_decay=1e-4, shortcut_penalty=settings.penalty
    )
    study = Comparison(
        task, eps_shortcut=0.01, methods=("lagrangian", "unconstrained"), seeds=settings.seeds, recipe=recipe
    )
    results = compare(replace(study, out=out / f"decoy-{settings.penalty}"), LOG)
    rows = results.rows.merge(results.budgets[["method", "seed", "validation_rate"]])
    return rows[["method", "seed", "validation_rate", "shortcut", "shortcut_upper", "met", "accuracy"]]


def patch(settings: Shortcuts, out: Path) -> pd.DataFrame:
    """Score each model on its own test split, on clean images, and with the patch on every class."""
    dataset = load_dataset(read_cohort(settings.data), max_size=64)
    cohort = dataset.cohort
    if settings.develop:
        held_out = np.where((cohort.split == "train") & (cohort.groups % 5 == 0), "test", cohort.split)
        dataset = dataset.with_split(np.where(cohort.split == "test", "", held_out))
    one_class = cohort.classes == len(cohort.rules.classes) - 1
    marked = {
        "clean": np.zeros_like(one_class),
        "one class": one_class,
        "all classes": np.ones_like(one_class),
    }
    tasks = {
        name: planted.with_patch(out / name.replace(" ", "-"), dataset, rows) for name, rows in marked.items()
    }
    recipe = Recipe(backbone="resnet18", steps=500, batch_size=32, shortcut_penalty=settings.penalty)
    study = Comparison(eps=(0.02,), seeds=settings.seeds, recipe=recipe)
    studies = {
        "clean": replace(study, methods=("lagrangian",)),
        "one class": replace(study, methods=("lagrangian", "unconstrained"), eps_shortcut=0.02),
    }
    table = []
    for name, own in studies.items():
        results = compare(
            replace(own, data=tasks[name], out=Path(f"{tasks[name].parent}-{settings.penalty}")), LOG
        )
        for row in results.rows.to_dict("records"):
            model = load_model(results.folder / row["model"])
            shown = (
                "method",
                "seed",
                "incompatibility",
                "insufficiency",
                "shortcut",
                "met",
                "balanced_accuracy",
            )
            table.append({"trained on": name} | {key: row.get(key) for key in shown})
            for other in ("clean", "all classes"):
                table[-1][f"on {other}"] = evaluate(model, tasks[other], console=LOG).summary[
                    "balanced_accuracy"
                ]
    return pd.DataFrame(table)


def main() -> int:
    settings = tyro.cli(Shortcuts)
    out = settings.out / ("develop" if settings.develop else "test")
    if "colour" in settings.parts:
        colour_mnist.main(settings.mnist)
    for experiment in (decoy, patch):
        if experiment.__name__ in settings.parts:
            print(markdown(experiment(settings, out).round(4)))
    return 0


if __name__ == "__main__":
    sys.exit(run(main))
