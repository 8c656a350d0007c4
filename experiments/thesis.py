"""This script reruns the experiments of Wang (2022), and then compares all regularizers at one budget.

Runs are logged to MLflow, from which `python -m analysis.thesis` draws the figures and tables.
"""

import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

import tyro

from lagrange_consistency import Comparison, Recipe, compare
from lagrange_consistency.cli import run
from lagrange_consistency.settings import Regularizer

Part = Literal["grid", "semantic", "bottleneck", "variants", "budget"]
PAIRS: tuple[Regularizer, ...] = ("max-soft", "max-hard", "sum-soft", "sum-hard")


@dataclass(frozen=True)
class Size:
    recipe: Recipe
    grid: tuple[float, ...]  # for w1 and w2; its diagonal serves the bottleneck and max-hard too
    sums: tuple[tuple[float, float], ...]
    semantic: tuple[float, ...]


SIZES = {
    "thesis": Size(
        Recipe(preset="thesis"), (0, 2, 4, 6, 8), ((3, 3), (10, 6), (30, 10)), (0.1, 0.2, 0.3, 0.6, 1)
    ),
    "small": Size(
        Recipe(preset="thesis", backbone="small", image_size=48, steps=1200, learning_rate=1e-3),
        (0, 0.2, 1),
        ((0.2, 0.2), (1, 1)),
        (0.1, 0.3, 1),
    ),
}


@dataclass(frozen=True)
class Thesis:
    """Rerun the thesis's experiments. The same command resumes them."""

    data: Path | None = None
    """The task file. Default: the built-in synthetic edema phantom."""
    size: Literal["thesis", "small"] = "thesis"
    """`thesis` has its ResNet and weights, and wants a GPU. `small` is a 3 by 3 grid that fits 2 cores."""
    parts: tuple[Part, ...] = get_args(Part)
    """The experiments to run."""
    eps: float = 0.05
    """The budget of the last experiment."""
    seeds: tuple[int, ...] = (0, 1, 2)
    steps: int | None = None
    backbone: str | None = None
    backbone_weights: Path | None = None
    pretrained: bool = True


def cells(settings: Thesis) -> Iterator[Comparison]:
    size = SIZES[settings.size]
    chosen = {name: vars(settings)[name] for name in ("steps", "backbone", "backbone_weights", "pretrained")}
    recipe = replace(size.recipe, **{name: value for name, value in chosen.items() if value is not None})
    recipe = replace(recipe, regularizer="max-soft")
    base = Comparison(data=settings.data, eps=(settings.eps,), seeds=settings.seeds, recipe=recipe)
    as_in_thesis = replace(recipe, warm_up=0, finish=False)

    def penalty(weights: tuple[float, float], **changes: Any) -> Comparison:
        own = replace(as_in_thesis, **changes)
        return replace(base, methods=("penalty",), penalty_weights=weights, recipe=own)

    diagonal = [(weight, weight) for weight in size.grid]
    if set(settings.parts) - {"budget"}:
        yield replace(
            base, methods=("unconstrained",), recipe=replace(as_in_thesis, architecture="class-only")
        )
        yield penalty(diagonal[0])
    if "grid" in settings.parts:
        yield from map(penalty, list(itertools.product(size.grid, size.grid))[1:])
    if "semantic" in settings.parts:
        for weight in size.semantic:
            yield replace(base, methods=("semantic",), semantic_weight=weight, recipe=as_in_thesis)
    if "bottleneck" in settings.parts:
        yield from (penalty(weights, architecture="bottleneck") for weights in diagonal)
    if "variants" in settings.parts:
        for pair in PAIRS[1:]:
            for weights in size.sums if pair.startswith("sum") else diagonal[1:]:
                yield penalty(weights, regularizer=pair)
    if "budget" in settings.parts:
        yield replace(base, methods=("lagrangian", "semantic", "unconstrained", "repair"))
        for pair in (*PAIRS[1:], "exact", "true-max"):
            yield replace(base, methods=("lagrangian",), recipe=replace(recipe, regularizer=pair))


def main() -> int:
    for cell in cells(tyro.cli(Thesis)):
        compare(cell)
    print("For the figures and tables, run: python -m analysis.thesis")
    return 0


if __name__ == "__main__":
    sys.exit(run(main))
