"""From raw cells to classes, findings and splits. Each distinct value is read once."""

import re
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from lagrange_consistency.data.schema import SPLITS, UNKNOWN, ColumnReading
from lagrange_consistency.data.spelling import BINARY_WORDS, MISSING_WORDS, SPLIT_WORDS, loose
from lagrange_consistency.data.table import refuse
from lagrange_consistency.data.task import Finding, Task
from lagrange_consistency.errors import InputError, suggest

LEFT_OUT = -2
_STATES = {"present": 1, "absent": 0, "unknown": UNKNOWN}
_LIST_IT = "if it means no label, list it under `unknown:`"


def read_classes(column: pd.Series, task: Task) -> tuple[np.ndarray, ColumnReading]:
    """Class indices, UNKNOWN or LEFT_OUT."""
    exact = {value: index for index, own in enumerate(task.classes.values()) for value in own.values}
    exact |= dict.fromkeys(task.leave_out, LEFT_OUT)
    near: dict[str, set[int]] = {}
    for value, index in exact.items():
        near.setdefault(loose(value), set()).add(index)
    unknown = {"", *map(loose, task.unknown)}

    def read(value: str) -> int:
        if value in exact:
            return exact[value]
        found = near.get(loose(value), set())
        if len(found) > 1:
            raise InputError("could be more than one class; spell it as the task file does")
        if found:
            return min(found)
        if loose(value) in unknown:
            return UNKNOWN
        raise InputError(
            f"is not a class; {suggest(value, exact)} (or list it under `unknown:` or `leave_out:`)"
        )

    meanings = {**dict(enumerate(task.classes)), UNKNOWN: "(unknown)", LEFT_OUT: "(left out)"}
    return _read(column, "class", read, meanings)


def read_finding(column: pd.Series, name: str, task: Task) -> tuple[np.ndarray, ColumnReading]:
    """1, 0 or UNKNOWN."""
    finding = task.findings[name]
    wanted = set(map(loose, finding.values))
    words = {**dict.fromkeys(map(loose, task.unknown), UNKNOWN), "": _STATES[task.empty_findings]}
    if task.minus_one:
        words["-1"] = _STATES[task.minus_one]

    def read_binary(value: str) -> int:
        state = words.get(loose(value), BINARY_WORDS.get(loose(value)))
        if state is not None:
            return state
        if loose(value) == "-1":
            raise InputError("can mean absent or uncertain; set `minus_one:` to absent, unknown or present")
        raise InputError(f"is not 1/0, yes/no or true/false; {_LIST_IT}, or give the finding `values:`")

    def read_listed(value: str) -> int:
        parts = _parts(value, finding)
        if parts & wanted or _meanings(parts) & _meanings(wanted):
            return 1
        if wanted.intersection(map(loose, re.split(r"""[|;,\n\[\]'"]""", value))):
            raise InputError(f"seems to hold several values; give finding {name!r} the right `separator:`")
        if parts.intersection(MISSING_WORDS) - words.keys():
            raise InputError(f"looks like a missing value; {_LIST_IT}")
        states = {words.get(part, 0) for part in parts}
        return 1 if 1 in states else min(states)

    meanings = {state: word for word, state in _STATES.items()}
    return _read(column, name, read_listed if wanted else read_binary, meanings)


def unseen_values(column: pd.Series, finding: Finding) -> list[str]:
    """The values of `finding` that no cell holds, which may be misspelt."""
    if not finding.values:
        return []
    seen = {part for value in column.unique() for part in _parts(value, finding)}
    missing = [value for value in finding.values if loose(value) not in seen]
    return [value for value in missing if not _meanings({loose(value)}) & _meanings(seen)]


def read_split(column: pd.Series) -> tuple[np.ndarray, ColumnReading]:
    def read(value: str) -> int:
        if loose(value) not in SPLIT_WORDS:
            raise InputError(f"is not a split; {suggest(value, SPLITS)}")
        return SPLITS.index(SPLIT_WORDS[loose(value)])

    codes, reading = _read(column, "split", read, dict(enumerate(SPLITS)))
    return np.array(SPLITS)[codes], reading


def _parts(value: str, finding: Finding) -> set[str]:
    parts = value.split(finding.separator) if finding.separator else [value]
    return {loose(part) for part in parts if part.strip()} or {""}


def _meanings(words: set[str]) -> set[int]:
    """Spreadsheets turn 1 and 0 into TRUE and FALSE, and back."""
    return {BINARY_WORDS[word] for word in words & {"1", "0", "true", "false"}}


def _read(
    column: pd.Series, target: str, read: Callable[[str], int], meanings: Mapping[int, str]
) -> tuple[np.ndarray, ColumnReading]:
    positions, values = pd.factorize(column)
    codes = []
    for position, value in enumerate(values):
        try:
            codes.append(read(value))
        except InputError as error:
            refuse(column, positions == position, str(error))
    seen = zip(values, (meanings[code] for code in codes), np.bincount(positions).tolist(), strict=True)
    return np.array(codes, dtype=np.int64)[positions], ColumnReading(
        str(column.name), target, tuple(sorted(seen))
    )
