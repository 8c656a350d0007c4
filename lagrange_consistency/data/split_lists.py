"""Reading a split from files that list its images, by name or by row number."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency.data.cells import read_cells
from lagrange_consistency.data.rows import TaskRows
from lagrange_consistency.data.spelling import loose_cells, plain_paths
from lagrange_consistency.data.table import locate, refuse, text_frame
from lagrange_consistency.errors import InputError

_SUFFIX, _FOLDERS, _NUMBER = r"\.[A-Za-z]{2,5}$", "^.*/", r"[0-9]{1,18}(\.0+)?"
_FORMS: tuple[Callable[[pd.Series], pd.Series], ...] = (  # of a name, from the most exact on
    lambda names: names,
    lambda names: names.str.replace(_SUFFIX, "", regex=True),
    lambda names: names.str.replace(_FOLDERS, "", regex=True).str.replace(_SUFFIX, "", regex=True),
)


def apply_lists(
    rows: TaskRows, image: str, lists: Mapping[str, list[str]], home: Path, encoding: str
) -> None:
    """Give each row the split whose list names it. The rest is train, or is left out if train has a list."""
    names = plain_paths(rows.table[image])
    split = np.full(len(names), "", dtype="U5")
    for name, files in lists.items():
        for file in files:
            listed, how = _listed(locate(home, file), names, rows.number, encoding)
            if (twice := listed & (split != "") & (split != name)).any():
                refuse(rows.table[image], twice, f"is in the lists of both {split[twice][0]} and {name}")
            split[listed] = name
            rows.steps.append((f"Put {listed.sum():,} rows in {name}, by the {how} in {file}", len(names)))
    rows.split = split if "train" in lists else np.where(split == "", "train", split)
    if "train" in lists:
        rows.leave_out(split == "", "Leave out the rows that no list names", "no split's list names them")


def _listed(path: Path, names: pd.Series, numbers: np.ndarray, encoding: str) -> tuple[np.ndarray, str]:
    """Which rows a list names, and whether by names or by numbers."""
    cells = read_cells(path, "", lambda row: (0, len(row)), encoding)
    grid = text_frame(cells)
    grid.index = pd.Index([f"{path.name} row {number + 1}" for number in range(len(cells))])
    grid = grid.loc[(grid != "").any(axis=1), (grid != "").any(axis=0)]
    if grid.empty:
        raise InputError(f"{path} lists no image")
    columns = [plain_paths(grid[position]).rename(position + 1) for position in grid]
    all_numbers = len(columns) == 1 and columns[0].tail(max(len(grid) - 1, 1)).str.fullmatch(_NUMBER).all()
    # Bare numbers are names only where the table writes its images so. Otherwise they are rows.
    forms = _FORMS[:1] if all_numbers and not columns[0].str.match(r"0\d").any() else _FORMS
    best = None
    for form in forms:
        keys = loose_cells(form(names))
        for column in columns:
            entries = loose_cells(form(column))
            known = pd.Index(entries).isin(keys)
            # Of columns that match alike, the one with more text is the names, and the other a counter.
            rank = (known.sum(), column.str.len().sum())
            if best is None or rank > best[0]:
                best = rank, column, keys, entries, known
        if best and best[4][1:].all() and best[4].any():
            break
    assert best
    _, column, keys, entries, known = best
    header = np.arange(len(column)) == (0 if not re.search(rf"^\d|\d\d|/|{_SUFFIX}", column.iloc[0]) else -1)
    if (header & ~known).all():
        raise InputError(f"{path} lists no image of the table")
    if all_numbers and not known.any() and column[~header].str.fullmatch(_NUMBER).all():
        wanted = column[~header].astype(float).to_numpy()
        cause = f"is not a row of the table, whose rows are numbered from 0 to {numbers.max():,}"
        refuse(column[~header], wanted > numbers.max(), cause)
        return np.isin(numbers, wanted), "row numbers"
    refuse(column, ~known & ~header, "is not an image of the table")
    shared = pd.DataFrame({"key": keys, "name": loose_cells(names)}).drop_duplicates()["key"]
    refuse(
        column, pd.Index(entries).isin(shared[shared.duplicated()]), "fits several images; list whole paths"
    )
    return pd.Index(keys).isin(entries), "names"
