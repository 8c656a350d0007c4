"""Numbers and lists as words, and the plain table that both the terminal and the page can draw."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

UNKNOWN = "n/a"


class Cell(NamedTuple):
    text: str
    below: str = ""
    tone: str = ""  # good, doubt or bad
    bar: float | None = None  # a share, which the page also draws


class Table(NamedTuple):
    title: str
    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""


def percent(share: float | None, digits: int = 1) -> str:
    return UNKNOWN if share is None or pd.isna(share) else f"{share:.{digits}%}"


def rate(share: float | None) -> str:
    """Small rates get a second decimal, as they are read against a budget."""
    return percent(share, 2 if (share or 0) < 0.1 else 1)


def exact(share: float) -> str:
    return f"{round(100 * share, 8):g}%"


def points(difference: float) -> str:
    return UNKNOWN if pd.isna(difference) else f"{round(100 * difference, 1) + 0:+.1f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Iterable[object], most: int = 6, word: str = "and") -> str:
    """Such as "a, b and c", or "a, b and 7 more"."""
    items = list(dict.fromkeys(map(str, names)))
    if len(items) > most + 1:
        items[most:] = [f"{len(items) - most:,} more"]
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def in_seeds(count: int, seeds: int) -> str:
    """The end of a clause that holds for `count` of the seeds."""
    if seeds == 1:
        return ""
    return " in every seed" if count == seeds else f" in {count} of {seeds} seeds"
