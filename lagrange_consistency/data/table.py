"""A label table as a frame of text: finding the header and the named columns."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from lagrange_consistency import collector
from lagrange_consistency.data.cells import HEADER_ROWS, read_cells
from lagrange_consistency.data.spelling import loose
from lagrange_consistency.errors import InputError, suggest


@collector.paused()
def read_table(path: Path, wanted: Sequence[str] = (), sheet: str = "") -> pd.DataFrame:
    """Stripped text under the header, without blank rows, indexed by places such as "a.csv row 7".

    The `wanted` columns are there, under exactly those names.
    """
    keys = set(map(loose, wanted))

    def score(row: list[str]) -> tuple[int, int]:
        filled = [cell for cell in row if cell.strip()]
        return len(keys.intersection(map(loose, filled))), len(filled)

    rows = read_cells(path, sheet, score)
    scores = [score(row) for row in rows[:HEADER_ROWS]]
    if not scores or not max(scores)[1]:
        raise InputError(f"{path} is empty")
    most, widest = max(scores)
    # With no names to go by, the header is the first row that is much wider than a title.
    top = next(i for i, (n, width) in enumerate(scores) if n == most and (most or 2 * width > widest))
    header = [" ".join(cell.split()) for cell in rows[top]]
    positions = {name: _position(name, header, path) for name in wanted}

    width = max(map(len, rows[top:]))
    for row in rows[top:]:
        row += [""] * (width - len(row))
    body = pd.DataFrame(rows[top + 1 :], columns=range(width), dtype="string")
    body = pd.DataFrame({position: body[position].str.strip() for position in body})
    body.index = pd.Index([f"{path.name} row {number}" for number in range(top + 2, len(rows) + 1)])
    body = body[(body != "").any(axis=1)]
    if body.empty:
        raise InputError(f"{path} has no rows under its header")
    beyond = (body.iloc[:, len(header) :] != "").any(axis=1)
    if beyond.any():
        raise InputError(
            f"{beyond.idxmax()} has more cells than the header; quote cells that hold a delimiter"
        )

    columns = {}
    for position, name in enumerate(header):
        own = [key for key, found in positions.items() if found == position]
        for key in own or ([name] if name and name not in columns and name not in positions else []):
            columns[key] = body[position]
    return pd.DataFrame(columns)


def _position(name: str, header: list[str], path: Path) -> int:
    found = [i for i, cell in enumerate(header) if cell == name]
    found = found or [i for i, cell in enumerate(header) if loose(cell) == loose(name)]
    if not found:
        raise InputError(f"{path} has no column {name!r}; {suggest(name, filter(None, header))}")
    if len(found) > 1:
        raise InputError(f"{path} has the column {name!r} twice: columns {found[0] + 1} and {found[1] + 1}")
    return found[0]


def refuse(column: pd.Series, wrong: pd.Series | np.ndarray, cause: str) -> None:
    """Raise for the first `wrong` cell, if there is one."""
    if len(rows := np.flatnonzero(wrong)):
        value = column.iloc[rows[0]]
        shown = repr(value[:120]) if value else "the empty cell"
        others = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
        raise InputError(f"{column.index[rows[0]]}{others}, column {column.name!r}: {shown} {cause}")


def matches(column: pd.Series, pattern: str) -> pd.Series:
    """What a regular expression finds in each cell: its first group, or else the whole match, or nothing.

    A backslash in a cell counts as a slash.
    """
    search, group = re.compile(pattern).search, min(re.compile(pattern).groups, 1)
    hits = map(search, column.str.replace("\\", "/", regex=False).tolist())
    found = [(hit and hit[group]) or "" for hit in hits]
    return pd.Series(found, index=column.index, name=column.name, dtype="string")


def locate(folder: Path, name: str) -> Path:
    """A path that a user wrote, perhaps on Windows, in a file in `folder`."""
    return folder / os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111


def image_paths(column: pd.Series, folder: Path, suffix: str = "") -> list[str]:
    """Absolute paths. Off Windows, a path with a drive goes on from its part that is named like `folder`."""
    refuse(column, column == "", "names no image")
    refuse(column, column.str.contains(r"[\x00-\x1f]"), "has a control character")
    root = folder.resolve()
    names = column.str.replace("\\", "/", regex=False).tolist()
    if os.name != "nt":
        for row in np.flatnonzero(column.str.match(r"[A-Za-z]:[\\/]|\\\\")):
            parts = PureWindowsPath(names[row]).parts
            if folder.name not in parts:
                cause = "is a Windows path; set `image_folder` to this machine's copy of one of its folders"
                refuse(column, column == column.iloc[row], cause)
            names[row] = "/".join(parts[parts.index(folder.name) + 1 :])
    base = f"{root}{os.sep}"
    return [os.path.normpath((name if os.path.isabs(name) else base + name) + suffix) for name in names]  # noqa: PTH117
