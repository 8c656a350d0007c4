"""Reading findings and splits from raw cells. Each distinct value is read once."""

import re
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from lagrange_consistency.data.schema import SPLITS, UNKNOWN, ColumnReading
from lagrange_consistency.data.similar import holds, mentions, resembles
from lagrange_consistency.data.spelling import (
    BINARY_WORDS,
    MISSING_PHRASES,
    MISSING_WORDS,
    SPLIT_WORDS,
    as_bit,
    loose,
)
from lagrange_consistency.data.table import refuse
from lagrange_consistency.data.task import Task
from lagrange_consistency.errors import InputError, suggest

_STATES = {"present": 1, "absent": 0, "unknown": UNKNOWN}
LIST_IT = "if it means no label, list it under `unknown:`"
_SAYS_ABSENT = {"none", "nil", *(word for word, state in BINARY_WORDS.items() if not state)}
_SHOWN = 8  # values in a note


def read_finding(column: pd.Series, name: str, task: Task) -> tuple[np.ndarray, ColumnReading, list[str]]:
    """Each row's 1 or 0, or its category's index, or UNKNOWN; how the values were read; and notes."""
    if task.findings[name].categories:
        return _read_categories(column, name, task)
    reader = _FindingReader(name, task)
    listed = reader.finding.values or reader.finding.contains
    meanings = {state: word for word, state in _STATES.items()}
    states, reading = read_distinct(column, name, reader.listed if listed else reader.binary, meanings)
    return states, reading, reader.notes(reading)


def read_split(column: pd.Series, values: Mapping[str, list[str]]) -> tuple[np.ndarray, ColumnReading]:
    """Each row's split, from the usual words and from the `values` that the task lists for each."""
    words = SPLIT_WORDS | {as_bit(loose(value)): split for split, own in values.items() for value in own}

    def read(value: str) -> int:
        if (word := as_bit(loose(value))) not in words:
            cure = "or list the values, as in `split: {column: COLUMN, train: [1], test: [0]}`"
            raise InputError(f"is not a split; {suggest(value, SPLITS)} ({cure})")
        return SPLITS.index(words[word])

    codes, reading = read_distinct(column, "split", read, dict(enumerate(SPLITS)))
    return np.array(SPLITS)[codes], reading


def _read_categories(column: pd.Series, name: str, task: Task) -> tuple[np.ndarray, ColumnReading, list[str]]:
    categories = task.findings[name].categories or {}
    unknown = ["", *map(loose, task.unknown), *["-1"] * (task.minus_one == "unknown")]
    words = dict.fromkeys(unknown, UNKNOWN)
    words |= {as_bit(loose(value)): index for index, own in enumerate(categories.values()) for value in own}
    others = []

    def read(value: str) -> int:
        if (word := as_bit(loose(value))) in words:
            return words[word]
        if not task.findings[name].others:
            hint = suggest(value, [each for own in categories.values() for each in own])
            cure = "or add it, list it under `unknown:`, or give the finding `others: unknown`"
            raise InputError(f"is not a category of {name!r}; {hint} ({cure})")
        others.append(value[:60])
        return UNKNOWN

    indices, reading = read_distinct(
        column, name, read, {**dict(enumerate(categories)), UNKNOWN: "(unknown)"}
    )
    notes = []
    if others:
        shown = ", ".join(map(repr, sorted(others)[:_SHOWN])) + ", ..." * (len(others) > _SHOWN)
        notes.append(f"Finding {name!r} is taken as unknown where column {column.name!r} holds {shown}.")
    return indices, reading, notes


class _FindingReader:
    """Reads the cells of one finding, and remembers which values it has met."""

    def __init__(self, name: str, task: Task) -> None:
        self.name, self.finding = name, task.findings[name]
        self.values, self.contains = (
            set(map(loose, self.finding.values)),
            set(map(loose, self.finding.contains)),
        )
        self.words = {**dict.fromkeys(map(loose, task.unknown), UNKNOWN), "": _STATES[task.empty_findings]}
        if task.minus_one:
            self.words["-1"] = _STATES[task.minus_one]
        # What the task file spells out for this column is no slip: the user has seen it.
        spelt = [
            value
            for other in task.findings.values()
            if loose(other.column) == loose(self.finding.column)
            for value in other.values + other.contains
        ]
        if self.finding.column in task.label:
            spelt += [value for own in task.classes.values() for value in own.values]
        self.known = set(map(loose, spelt)) | _SAYS_ABSENT
        self.seen: set[str] = set()
        self.unlisted: set[str] = set()

    def binary(self, value: str) -> int:
        state = self.words.get(loose(value), BINARY_WORDS.get(loose(value)))
        if state is not None:
            return state
        if loose(value) == "-1":
            raise InputError("can mean absent or uncertain; set `minus_one:` to absent, unknown or present")
        raise InputError(f"is not 1/0, yes/no or true/false; {LIST_IT}, or give the finding `values:`")

    def listed(self, value: str) -> int:
        parts = set(map(loose, self._parts(value)))
        self.seen |= parts
        if set(map(as_bit, parts)) & set(map(as_bit, self.values)):
            return 1
        if any(any(mentions(part, own)) for part in parts - self.words.keys() for own in self.contains):
            return 1
        states = {
            self.words[part] if part in self.words else self._other(part) for part in sorted(parts) or [""]
        }
        return 1 if 1 in states else min(states)

    def _other(self, part: str) -> int:
        """The state of a value that the finding does not list."""
        if part in self.known and not any(own in part for own in self.contains):
            return 0
        if not self.finding.others:
            self._refuse_if_near(part)
        self.unlisted.add(part)
        return _STATES[self.finding.others or "absent"]

    def _refuse_if_near(self, part: str) -> None:
        or_absent = f"if it means absent, add `others: absent` to finding {self.name!r}"
        if self.values.intersection(map(loose, re.split(r"""[|;,\n\[\]'"]""", part))):
            raise InputError(
                f"seems to hold several values; give finding {self.name!r} the right `separator:`"
            )
        if part in MISSING_WORDS or part in MISSING_PHRASES:
            raise InputError(f"looks like a missing value; {LIST_IT}; {or_absent}")
        for own in sorted(self.values | self.contains):
            if own in self.contains and own in part:
                raise InputError(f"seems to deny {own!r}; {or_absent}")
            if holds(part, own):
                cure = "if it means present, write `contains:` for `values:`"
                raise InputError(f"contains {own!r} but is not listed; {cure}; {or_absent}")
            if resembles(part, own):
                raise InputError(f"is near {own!r}; if it means present, correct it or list it; {or_absent}")

    def notes(self, reading: ColumnReading) -> list[str]:
        finding, column = self.finding, reading.column
        seen = set(map(as_bit, self.seen))
        unseen = [value for value in finding.values if as_bit(loose(value)) not in seen]
        unseen += [value for value in finding.contains if not any(loose(value) in part for part in self.seen)]
        notes = [
            f"No cell of column {column!r} holds {value!r}, a value of finding {self.name!r}."
            for value in unseen
        ]
        counts: Counter[str] = Counter()
        for raw, read_as, count in reading.values:
            if read_as == (finding.others or "absent"):
                counts.update({part: count for part in self._parts(raw) if loose(part) in self.unlisted})
        if counts:
            shown = ", ".join(f"{raw[:60]!r} ({count:,})" for raw, count in counts.most_common(_SHOWN))
            more = f" and {len(counts) - _SHOWN:,} more" if len(counts) > _SHOWN else ""
            taken = f"Finding {self.name!r} is taken as {finding.others or 'absent'}"
            notes.append(f"{taken} where column {column!r} holds {shown}{more}.")
        return notes

    def _parts(self, value: str) -> list[str]:
        parts = value.split(self.finding.separator) if self.finding.separator else [value]
        return [part.strip() for part in parts if part.strip()]


def read_distinct(
    column: pd.Series, target: str, read: Callable[[str], int], meanings: Mapping[int, str]
) -> tuple[np.ndarray, ColumnReading]:
    """Each row's code by `read`, which is called once for each distinct cell and may raise."""
    positions, unique = pd.factorize(column)
    values, codes = unique.tolist(), []
    for position, value in enumerate(values):
        try:
            codes.append(read(value))
        except InputError as error:
            refuse(column, positions == position, str(error))
    seen = zip(values, (meanings[code] for code in codes), np.bincount(positions).tolist(), strict=True)
    return np.array(codes, dtype=np.int64)[positions], ColumnReading(
        str(column.name), target, tuple(sorted(seen))
    )
