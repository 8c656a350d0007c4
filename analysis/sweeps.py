"""The thesis's sweeps over fixed weights, gathered from logged rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from analysis import variants
from lagrange_consistency.errors import InputError

Cell = tuple[float, float]  # w1 and w2; semantic loss has its one weight in both
ZERO: Cell = (0.0, 0.0)
SEMANTIC, CLASS_ONLY = "semantic", "class-only"
# What a sweep varies, and what only a budget's targets depend on.
_FREE = (
    *("architecture", "regularizer", *variants.GIVEN),
    *("eps_incompatible", "eps_insufficient", "eps_total", "limited", "confidence", "by_class", "by_column"),
)


@dataclass(frozen=True)
class Sweep:
    """One loss on one architecture: each cell's rows, one for each seed."""

    cells: Mapping[Cell, pd.DataFrame]

    def values(self, cell: Cell, metric: str) -> pd.Series:
        """Over the seeds. Empty where the cell, or its metric, is missing."""
        rows = self.cells.get(cell, pd.DataFrame())
        return rows[metric].dropna() if metric in rows else pd.Series(dtype=float)

    def axis(self, index: int) -> list[float]:
        """The values of w1 (0) or w2 (1), with zero."""
        return sorted({cell[index] for cell in [ZERO, *self.cells]})

    def diagonal(self) -> list[Cell]:
        """The cells with equal weights or, where the two axes have their own scales, with equal places."""
        first, second = set(self.axis(0)), set(self.axis(1))
        if first <= second or second <= first or (len(first) != len(second) and len(first & second) > 1):
            return [(weight, weight) for weight in sorted(first & second)]
        return list(zip(sorted(first), sorted(second), strict=False))


def is_fixed(params: Mapping[str, str]) -> bool:
    """Whether a row was trained as in the thesis: with weights that were given, and no finish."""
    if params["architecture"] == CLASS_ONLY:
        return True
    given = variants.recipe(params).keys() & variants.GIVEN.keys()
    return params["finish"] == "False" and params["method"] in ("penalty", SEMANTIC) and bool(given)


class Sweeps:
    def __init__(self, rows: pd.DataFrame) -> None:
        """`rows` are all fixed, and oldest first."""
        _check_one_recipe(rows)
        self._cells: dict[tuple[str, str, Cell], pd.DataFrame] = {}
        places = [_place(params) for params in rows["params"]]
        for place in dict.fromkeys(places):
            own = rows[[each == place for each in places]]
            self._cells[place] = own.drop_duplicates("seed", keep="last")

    def of(self, architecture: str, loss: str = "") -> Sweep:
        """`loss` is a pair of regularizers or `semantic`. Zero weights are the same for every loss."""
        return Sweep(
            {
                cell: rows
                for (own_architecture, own_loss, cell), rows in self._cells.items()
                if own_architecture == architecture and own_loss in (loss, "")
            }
        )


def _place(params: Mapping[str, str]) -> tuple[str, str, Cell]:
    weights = [0.0] if params["architecture"] == CLASS_ONLY else list(map(float, params["weights"].split()))
    loss = SEMANTIC if params["method"] == SEMANTIC else params["regularizer"]
    return params["architecture"], loss if any(weights) else "", (weights[0], weights[-1])


def _check_one_recipe(rows: pd.DataFrame) -> None:
    recipes = pd.DataFrame(map(variants.recipe, rows["params"]))
    if names := [name for name in variants.differing(recipes) if name not in _FREE]:
        choices = " or ".join(f"--where {names[0]}={value}" for value in recipes[names[0]].dropna().unique())
        raise InputError(
            f"the fixed-weight runs differ in {', '.join(names)}; pick with --runs, or {choices}"
        )
