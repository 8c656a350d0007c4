"""These classes gather logged rows into the thesis's sweeps over fixed weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from lagrange_consistency.errors import InputError
from lagrange_consistency.export.recipes import differing

Cell = tuple[float, float]  # w1 and w2; semantic loss has its one weight in both
ZERO: Cell = (0.0, 0.0)
SEMANTIC, CLASS_ONLY = "semantic", "class-only"
# What a sweep varies, and what only a budget's targets depend on.
_FREE = (
    *("architecture", "regularizer", "method.weights", "method.digest", "share_budgets"),
    *("budgets", "confidence", "by_class", "by_column"),
)


@dataclass(frozen=True)
class Sweep:
    """A sweep is one loss on one architecture. Each of its cells has a row for each seed."""

    cells: Mapping[Cell, pd.DataFrame]

    def values(self, cell: Cell, metric: str) -> pd.Series:
        """Return each seed's value, or none if the cell or its metric is missing."""
        rows = self.cells.get(cell, pd.DataFrame())
        return rows[metric].dropna() if metric in rows else pd.Series(dtype=float)

    def axis(self, index: int) -> list[float]:
        """Return the values of w1 (0) or w2 (1), with zero."""
        return sorted({cell[index] for cell in [ZERO, *self.cells]})

    def diagonal(self) -> list[Cell]:
        """Return the cells with equal weights or, if the axes have their own scales, with equal places."""
        first, second = set(self.axis(0)), set(self.axis(1))
        if first <= second or second <= first or (len(first) != len(second) and len(first & second) > 1):
            return [(weight, weight) for weight in sorted(first & second)]
        return list(zip(sorted(first), sorted(second), strict=False))


def is_fixed(row: Any) -> bool:
    """Tell whether a row was trained as in the thesis: with weights that were given, and no finish."""
    recipe = row["recipe"]
    if recipe["architecture"] == CLASS_ONLY:
        return True
    is_given = recipe.get("method.weights", "None") != "None"
    return recipe["finish"] == "False" and row["method"] in ("penalty", SEMANTIC) and is_given


class Sweeps:
    """These are all sweeps among `rows`, which are fixed, described by their recipes, and oldest first."""

    def __init__(self, rows: pd.DataFrame) -> None:
        _check_one_recipe(rows)
        self._cells: dict[tuple[str, str, Cell], pd.DataFrame] = {}
        places = [_place(row) for row in rows.to_dict("records")]
        for place in dict.fromkeys(places):
            own = rows[[each == place for each in places]]
            self._cells[place] = own.drop_duplicates("seed", keep="last")

    def of(self, architecture: str, loss: str = "") -> Sweep:
        """Return the sweep of a pair of regularizers, or of `semantic`. All share the zero weights."""
        return Sweep(
            {
                cell: rows
                for (own_architecture, own_loss, cell), rows in self._cells.items()
                if own_architecture == architecture and own_loss in (loss, "")
            }
        )


def _place(row: Mapping[Any, Any]) -> tuple[str, str, Cell]:
    architecture = row["recipe"]["architecture"]
    weights = [0.0] if architecture == CLASS_ONLY else list(map(float, row["weights"].split()))
    loss = SEMANTIC if row["method"] == SEMANTIC else row["recipe"].get("regularizer")
    return architecture, loss if any(weights) else "", (weights[0], weights[-1])


def _check_one_recipe(rows: pd.DataFrame) -> None:
    settings = differing(rows)
    if names := [name for name in settings if name not in _FREE]:
        choices = " or ".join(f"--where {names[0]}={value}" for value in settings[names[0]].dropna().unique())
        raise InputError(
            f"the fixed-weight runs differ in {', '.join(names)}; pick with --runs, or {choices}"
        )
