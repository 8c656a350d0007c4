"""Reading a table as a frame of text under its header, and working with its columns."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
import pyarrow as pa

from lagrange_consistency import collector
from lagrange_consistency.data.cells import read_blocks
from lagrange_consistency.data.delimited import HEADER_ROWS, Rows, Score
from lagrange_consistency.data.spelling import loose
from lagrange_consistency.errors import InputError, suggest


@collector.paused()
def read_table(
    path: Path,
    wanted: Sequence[str] = (),
    sheet: str = "",
    encoding: str = "",
    columns: Sequence[str] = (),
    optional: Sequence[str] = (),
) -> pd.DataFrame:
    """Read the stripped text under a table's header, indexed by places such as "a.csv row 7".

    Blank rows are left out. The `wanted` columns are there under exactly those names, and so are the
    `optional` ones that the table has. `columns` names the columns of a table that has no header.
    """
    keys = set() if columns else set(map(loose, [*wanted, *optional]))

    def score(row: list[str]) -> tuple[int, int]:
        filled = [cell for cell in row if cell.strip()]
        return len(keys.intersection(map(loose, filled))), len(filled)

    blocks = read_blocks(path, sheet, score, encoding, spaces=True)
    first = next(blocks)
    if columns:
        header, start = list(columns), _first_data_row(first[:HEADER_ROWS], columns)
    else:
        start = _header_row(first[:HEADER_ROWS], score, path) + 1
        header = [" ".join(cell.split()) for cell in first[start - 1]]
    body = _body(chain([first[start:]], blocks), len(header), path, start)
    there = set(map(loose, header))
    names = [*wanted, *(name for name in optional if loose(name) in there)]
    positions = {name: _position(name, header, str(path)) for name in names}
    if body.empty:
        raise InputError(f"{path} has no rows under its header")
    if (beyond := (body.iloc[:, len(header) :] != "").any(axis=1)).any():
        cause = "`columns` has names" if columns else "the header; quote cells that hold a delimiter"
        raise InputError(f"{beyond.idxmax()} has more cells than {cause}")

    named = {}
    for position, name in enumerate(header):
        own = [key for key, found in positions.items() if found == position]
        for key in own or ([name] if name and name not in named and name not in positions else []):
            named[key] = body[position]
    return pd.DataFrame(named)


def text_frame(rows: Rows) -> pd.DataFrame:
    """Rows of any lengths as stripped text, in numbered columns."""
    columns = enumerate(zip_longest(*rows, fillvalue=""))
    stripped = {at: pd.Series(pd.array(list(cells), dtype="string")).str.strip() for at, cells in columns}
    return pd.DataFrame(stripped, index=pd.RangeIndex(len(rows)))


def column_named(table: pd.DataFrame, name: str, where: str) -> pd.Series:
    """The column that has this name in any spelling. `where` is what a message calls the table."""
    return table.iloc[:, _position(name, list(table.columns), where)]


def _header_row(rows: Rows, score: Score, path: Path) -> int:
    scores = list(map(score, rows))
    if not scores or not max(scores)[1]:
        raise InputError(f"{path} is empty")
    most, widest = max(scores)
    # With no names to go by, the header is the first row that is much wider than a title.
    usual = np.median([len(row) for row in rows if row])
    wide = [2 * filled > widest or 1 < filled == usual for _, filled in scores]
    return next(row for row, (names, _) in enumerate(scores) if names == most and (most or wide[row]))


def _first_data_row(rows: Rows, columns: Sequence[str]) -> int:
    """Where a table without a header starts: after a line that counts its rows, or that repeats `columns`."""
    for number, row in enumerate(rows):
        if cells := [loose(cell) for cell in row if cell.strip()]:
            counts = len(cells) == 1 < len(columns) and cells[0].isdecimal()
            if not counts and cells != list(map(loose, columns)):
                return number
    return len(rows)


def _body(blocks: Iterable[Rows], width: int, path: Path, start: int) -> pd.DataFrame:
    """The filled rows with at least `width` columns, which are numbered. `start` rows came before them."""
    body = pd.concat([text_frame(block) for block in blocks], ignore_index=True)
    blank = pd.Series("", index=body.index, dtype="string")
    positions = range(max(width, body.shape[1]))
    body = pd.DataFrame({at: body.pop(at).fillna("") if at in body else blank for at in positions})
    numbers = pa.array(np.arange(len(body)) + start + 1).cast(pa.string()).to_pandas().astype("string")
    body.index = pd.Index(f"{path.name} row " + numbers)
    return body[(body != "").any(axis=1)]


def _position(name: str, header: list[str], where: str) -> int:
    found = [i for i, cell in enumerate(header) if cell == name]
    found = found or [i for i, cell in enumerate(header) if loose(cell) == loose(name)]
    if not found:
        data = any(re.search(r"^\d+$|\.[A-Za-z]{3,4}$", cell) for cell in header[:2])
        cure = " (if the table has no header, name its columns under `columns`)" * data
        raise InputError(f"{where} has no column {name!r}; {suggest(name, filter(None, header))}{cure}")
    if len(found) > 1:
        raise InputError(f"{where} has the column {name!r} twice: columns {found[0] + 1} and {found[1] + 1}")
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
