"""This module puts numbers and lists into words, and defines the table that terminal and page both draw."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

UNKNOWN = "n/a"


class Cell(NamedTuple):
    """A cell is a text, with a smaller one below it."""

    text: str
    below: str = ""
    tone: str = ""  # good, doubt or bad
    bar: float | None = None  # a share, which the page also draws


class Table(NamedTuple):
    """A table is rows of cells, of which the first names the row."""

    title: str
    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""


def percent(share: float | None, digits: int = 1) -> str:
    return UNKNOWN if share is None or pd.isna(share) else f"{share:.{digits}%}"


def rate(share: float | None) -> str:
    """Write a rate in per cent. A small one gets a second decimal, as it is read against a budget."""
    return percent(share, 2 if (share or 0) < 0.1 else 1)


def exact(share: float) -> str:
    """Write a share that the user gave in per cent, with all its digits."""
    return f"{round(100 * share, 8):g}%"


def with_interval(value: float, low: float, high: float) -> str:
    """Write an AUC or a kappa, with its interval if it has one."""
    return UNKNOWN if pd.isna(value) else f"{value:.3f}" + f" ({low:.3f} to {high:.3f})" * pd.notna(low)


def points(difference: float) -> str:
    """Write a difference between two shares in percentage points, with its sign."""
    return UNKNOWN if pd.isna(difference) else f"{round(100 * difference, 1) + 0:+.1f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[object], most: int = 6, word: str = "and") -> str:
    """Join names into words such as "a, b and c", or "a, b and 7 more"."""
    items = list(dict.fromkeys(map(str, names)))
    if len(items) > most + 1:
        items[most:] = [f"{len(items) - most:,} more"]
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def in_seeds(count: int, seeds: int) -> str:
    """Return the end of a clause that holds for `count` of the seeds."""
    if seeds == 1:
        return ""
    return " in every seed" if count == seeds else f" in {count} of {seeds} seeds"
