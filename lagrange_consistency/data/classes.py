"""Reading each row's class from one column, or from several of which one is marked."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd

from lagrange_consistency.data.labels import LIST_IT, read_distinct
from lagrange_consistency.data.schema import UNKNOWN, ColumnReading
from lagrange_consistency.data.similar import mentions, resembles
from lagrange_consistency.data.spelling import BINARY_WORDS, MARKS, MISSING_PHRASES, MISSING_WORDS, loose
from lagrange_consistency.data.task import Task
from lagrange_consistency.errors import InputError, suggest

LEFT_OUT = -2
_AND = " \N{DOUBLE PLUS} "  # between the names of a row's marked columns


def read_classes(table: pd.DataFrame, task: Task) -> tuple[np.ndarray, ColumnReading]:
    """Each row's class index, UNKNOWN or LEFT_OUT."""
    reader = _ClassReader(task)
    meanings = {**dict(enumerate(task.classes)), UNKNOWN: "(unknown)", LEFT_OUT: "(left out)"}
    if len(task.label) == 1:
        return read_distinct(table[task.label[0]], "class", reader.read, meanings)
    return read_distinct(_marked_columns(table, task), "class", reader.read_marked, meanings)


class _ClassReader:
    """Says which class a cell stands for."""

    def __init__(self, task: Task) -> None:
        self.task, self.names, classes = task, list(task.classes), list(enumerate(task.classes.values()))
        self.exact = {value: index for index, own in classes for value in own.values}
        self.exact |= dict.fromkeys(task.leave_out, LEFT_OUT)
        self.near: dict[str, set[int]] = {}
        for value, index in self.exact.items():
            self.near.setdefault(loose(value), set()).add(index)
        self.parts = [(loose(part), index) for index, own in classes for part in own.contains]
        self.unknown = {"", *map(loose, task.unknown)}
        self.choices = {"leave_out": LEFT_OUT, "unknown": UNKNOWN} | {
            name: index for index, name in enumerate(self.names)
        }

    def read(self, value: str) -> int:
        if value in self.exact:
            return self.exact[value]
        cell = loose(value)
        if found := self.near.get(cell):
            if len(found) > 1:
                raise InputError("could be more than one class; spell it as the task file does")
            return min(found)
        if cell in self.unknown:
            return UNKNOWN
        found = {index for part, index in self.parts if any(mentions(cell, part))}
        return self._one_of(sorted(found)) if found else self._other(value, cell)

    def read_marked(self, value: str) -> int:
        if not value:
            return self.choices[self.task.other_labels or "unknown"]
        return self._one_of(sorted(set(map(self.read, value.split(_AND)))))

    def _one_of(self, found: Sequence[int]) -> int:
        choice = self.task.several_labels
        if len(found) == 1 or found[0] < 0 or choice == "first":
            return found[0]
        if not choice:
            both = f"{self.names[found[0]]!r} and {self.names[found[1]]!r}"
            raise InputError(f"fits both {both}; set `several_labels:` to first, leave_out or unknown")
        return UNKNOWN if choice == "unknown" else LEFT_OUT

    def _other(self, value: str, cell: str) -> int:
        """The class of a cell that no class claims."""
        parts = [part for part, _ in self.parts]
        if not self.task.other_labels:
            cure = "or list it under `unknown:` or `leave_out:`, or set `other_labels:`"
            raise InputError(f"is not a class; {suggest(value, [*self.exact, *parts])} ({cure})")
        if (code := self.choices[self.task.other_labels]) >= 0:  # a slip must not get the class of the rest
            if cell in MISSING_WORDS or cell in MISSING_PHRASES:
                raise InputError(f"looks like a missing value; {LIST_IT}")
            for listed in [*self.near, *parts]:
                if listed not in cell and resembles(cell, listed) and self.near.get(listed) != {code}:
                    raise InputError(f"is near {listed!r}; list it under the `values` of its class")
        return code


def _marked_columns(table: pd.DataFrame, task: Task) -> pd.Series:
    """For each row, the names of the columns of `label` that are marked."""
    words = dict.fromkeys(["", "-", *map(loose, task.unknown)], 0) | BINARY_WORDS | dict.fromkeys(MARKS, 1)
    if task.minus_one:
        words["-1"] = int(task.minus_one == "present")

    def read(value: str) -> int:
        if loose(value) not in words:
            raise InputError("is neither a mark (X, 1, yes) nor the lack of one (empty, 0, no)")
        return words[loose(value)]

    marks = [read_distinct(table[name], name, read, {0: "", 1: ""})[0] for name in task.label]
    parts = (
        np.array(["", name + _AND], dtype=object)[own] for name, own in zip(task.label, marks, strict=True)
    )
    names = pd.Series(reduce(np.add, parts), index=table.index, name=", ".join(task.label), dtype="string")
    return names.str.removesuffix(_AND)
