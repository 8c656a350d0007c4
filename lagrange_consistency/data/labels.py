"""Reading classes, findings and splits from raw cells. Each distinct value is read once."""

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
    loose,
)
from lagrange_consistency.data.table import refuse
from lagrange_consistency.data.task import Task
from lagrange_consistency.errors import InputError, suggest

LEFT_OUT = -2
_STATES = {"present": 1, "absent": 0, "unknown": UNKNOWN}
_LIST_IT = "if it means no label, list it under `unknown:`"
_SAYS_ABSENT = {"none", "nil", *(word for word, state in BINARY_WORDS.items() if not state)}
_SHOWN = 8  # values in a note


def read_classes(column: pd.Series, task: Task) -> tuple[np.ndarray, ColumnReading]:
    """Each row's class index, UNKNOWN or LEFT_OUT."""
    exact = {value: index for index, own in enumerate(task.classes.values()) for value in own.values}
    exact |= dict.fromkeys(task.leave_out, LEFT_OUT)
    near: dict[str, set[int]] = {}
    for value, index in exact.items():
        near.setdefault(loose(value), set()).add(index)
    parts = [(loose(part), index) for index, own in enumerate(task.classes.values()) for part in own.contains]
    unknown = {"", *map(loose, task.unknown)}
    names = list(task.classes)
    choices = {"leave_out": LEFT_OUT, "unknown": UNKNOWN} | {name: index for index, name in enumerate(names)}

    def read(value: str) -> int:
        if value in exact:
            return exact[value]
        cell = loose(value)
        found = near.get(cell, set())
        if len(found) > 1:
            raise InputError("could be more than one class; spell it as the task file does")
        if found:
            return min(found)
        if cell in unknown:
            return UNKNOWN
        found = {index for part, index in parts if any(mentions(cell, part))}
        if len(found) > 1 and not task.several_labels:
            both = " and ".join(repr(names[index]) for index in sorted(found)[:2])
            raise InputError(f"fits both {both}; set `several_labels:` to first, leave_out or unknown")
        if found:
            return (
                choices[task.several_labels]
                if len(found) > 1 and task.several_labels != "first"
                else min(found)
            )
        if not task.other_labels:
            hint = suggest(value, [*exact, *(part for part, _ in parts)])
            cure = "or list it under `unknown:` or `leave_out:`, or set `other_labels:`"
            raise InputError(f"is not a class; {hint} ({cure})")
        if (code := choices[task.other_labels]) >= 0:  # a slip must not become the class of all the rest
            if cell in MISSING_WORDS or cell in MISSING_PHRASES:
                raise InputError(f"looks like a missing value; {_LIST_IT}")
            for listed in [*near, *(part for part, _ in parts)]:
                if listed not in cell and resembles(cell, listed):
                    raise InputError(f"is near {listed!r}; list it under the `values` of its class")
        return code

    meanings = {**dict(enumerate(names)), UNKNOWN: "(unknown)", LEFT_OUT: "(left out)"}
    return _read(column, "class", read, meanings)


def read_finding(column: pd.Series, name: str, task: Task) -> tuple[np.ndarray, ColumnReading, list[str]]:
    """Each row's 1, 0 or UNKNOWN, how the values were read, and notes for the user."""
    reader = _FindingReader(name, task)
    listed = reader.finding.values or reader.finding.contains
    meanings = {state: word for word, state in _STATES.items()}
    states, reading = _read(column, name, reader.listed if listed else reader.binary, meanings)
    return states, reading, reader.notes(reading)


def read_split(column: pd.Series) -> tuple[np.ndarray, ColumnReading]:
    """Each row's split."""

    def read(value: str) -> int:
        if loose(value) not in SPLIT_WORDS:
            raise InputError(f"is not a split; {suggest(value, SPLITS)}")
        return SPLITS.index(SPLIT_WORDS[loose(value)])

    codes, reading = _read(column, "split", read, dict(enumerate(SPLITS)))
    return np.array(SPLITS)[codes], reading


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
        if task.label == self.finding.column:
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
        raise InputError(f"is not 1/0, yes/no or true/false; {_LIST_IT}, or give the finding `values:`")

    def listed(self, value: str) -> int:
        parts = set(map(loose, self._parts(value)))
        self.seen |= parts
        if parts & self.values or _meanings(parts) & _meanings(self.values):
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
            raise InputError(f"looks like a missing value; {_LIST_IT}; {or_absent}")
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
        unseen = [
            v
            for v in finding.values
            if loose(v) not in self.seen and not _meanings({loose(v)}) & _meanings(self.seen)
        ]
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


def _meanings(words: set[str]) -> set[int]:
    """Which of 1 and 0 the words mean, since spreadsheets turn those into TRUE and FALSE, and back."""
    return {BINARY_WORDS[word] for word in words & {"1", "0", "true", "false"}}


def _read(
    column: pd.Series, target: str, read: Callable[[str], int], meanings: Mapping[int, str]
) -> tuple[np.ndarray, ColumnReading]:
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
