"""Adding the columns of further tables to a task's rows, and keeping or dropping rows by their values."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency.data.limits import MAX_CELLS, MAX_ROWS
from lagrange_consistency.data.rows import TaskRows
from lagrange_consistency.data.sections import Join, Source
from lagrange_consistency.data.similar import resembles
from lagrange_consistency.data.spelling import as_bit, loose, loose_cells, plain_paths
from lagrange_consistency.data.table import column_named, locate, read_table, refuse
from lagrange_consistency.errors import InputError, suggest

_IMAGE_SUFFIX = re.compile(r"\.(png|jpe?g|tiff?|bmp|dcm|dicom|webp)$")


def join_table(rows: TaskRows, join: Join, home: Path, wanted: Sequence[str], may_multiply: bool) -> None:
    """Add the columns of `join`'s table to `rows`. Those that are `wanted` get exactly those names."""
    path = locate(home, join.table)
    needed = [*join.by.values(), *join.keep, *join.drop]
    other = read_table(path, needed, join.sheet, join.encoding, join.columns, optional=wanted)
    other = other[~unwanted_rows(other, join, rows.notes)]
    other = other[~other.duplicated().to_numpy()]
    keys = [(column_named(rows.table, ours, "the table"), other[theirs]) for ours, theirs in join.by.items()]
    left, right = _key_codes(keys)

    counts = np.append(np.bincount(right[right >= 0], minlength=left.max() + 1), 0)  # -1 finds nothing
    if not counts[left].any():
        ours, theirs = (f"{column.name!r} holds {column.head(2).tolist()}" for column in keys[0])
        raise InputError(f"no row has a match in {path}: our {ours}, and its {theirs}; check `by`")
    if not may_multiply:
        repeated = pd.Index(right).duplicated() & np.isin(right, left[left >= 0])
        cure = "set `merge_rows`, add a column to `by`, or choose rows with `keep` in the join"
        refuse(keys[0][1], repeated, f"is on an earlier row too, so the join would repeat images; {cure}")
    total, width = np.maximum(counts[left], 1).sum(), rows.table.shape[1] + other.shape[1]
    if total > MAX_ROWS or total * width > MAX_CELLS:
        limit = f"the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells"
        raise InputError(f"joining {path} gives {total:,} rows of {width} columns, over {limit}")

    ours_at = pd.DataFrame({"key": left, "ours": np.arange(len(left))})
    theirs_at = pd.DataFrame({"key": right, "theirs": np.arange(len(right))})[right >= 0]
    pairs = ours_at.merge(theirs_at, how="left", on="key")
    if lost := int((counts[left] == 0).sum()):
        example = keys[0][0][counts[left] == 0].min()[:120]
        cause = f"{lost:,} of the rows: they have no match in {path.name}, such as {example!r}"
        rows.notes.append(
            f"Kept, with empty cells, {cause}." if join.unmatched == "keep" else f"Left out {cause}."
        )
        pairs = pairs if join.unmatched == "keep" else pairs.dropna()
    unused = (~np.isin(right, left[left >= 0])).sum()
    step = f"Join {path.name}: {lost:,} rows without a match, {unused:,} of its {len(right):,} rows unused"
    rows.take(pairs["ours"].to_numpy(), step)
    found = pairs["theirs"].fillna(-1).to_numpy(dtype=np.int64)
    added = other.reset_index(drop=True).reindex(found).fillna("").set_axis(rows.table.index)
    same_keys = [theirs for ours, theirs in join.by.items() if loose(ours) == loose(theirs)]
    rows.table = _with_columns(rows.table, added.drop(columns=same_keys), found >= 0, path, wanted)


def unwanted_rows(table: pd.DataFrame, source: Source, notes: list[str]) -> np.ndarray:
    """Boolean [N]: the rows that fail a column of `keep`, or that match a column of `drop`."""
    unwanted = np.zeros(len(table), dtype=bool)
    for matched in _matches(table, source.keep, "keep", notes):
        unwanted |= ~matched
    for matched in _matches(table, source.drop, "drop", notes):
        unwanted |= matched
    return unwanted


def _matches(
    table: pd.DataFrame, lists: Mapping[str, list[str]], key: str, notes: list[str]
) -> list[np.ndarray]:
    matched = []
    for name, values in lists.items():
        positions, cells = pd.factorize(column_named(table, name, "the table"))
        seen = [as_bit(loose(cell)) for cell in cells.tolist()]
        listed = {as_bit(loose(value)): value for value in values}
        for word in sorted(listed.keys() - set(seen)):
            cause = f"cell of column {name!r} holds {listed[word]!r}, which `{key}` lists"
            if near := [
                cell
                for cell in seen[:1000]
                if cell not in listed and (resembles(cell, word) or resembles(word, cell))
            ]:
                raise InputError(f"no {cause}; {suggest(word, near)}")
            notes.append(f"No {cause}.")
        matched.append(np.array([cell in listed for cell in seen], dtype=bool)[positions])
    return matched


def _key_codes(keys: Sequence[tuple[pd.Series, pd.Series]]) -> tuple[np.ndarray, np.ndarray]:
    """One integer for each key, on our side and on theirs, or -1 where a part of the key is empty.

    Keys match in any spelling. An image's suffix is ignored if only one side has it.
    """
    count = len(keys[0][0])
    codes, empty = (
        np.zeros(count + len(keys[0][1]), dtype=np.int64),
        np.zeros(count + len(keys[0][1]), dtype=bool),
    )
    for pair in keys:
        sides = [plain_paths(column).str.lower() for column in pair]
        suffixed = [any(map(_IMAGE_SUFFIX.search, side.head(100))) for side in sides]
        if suffixed[0] != suffixed[1]:
            sides = [side.str.replace(_IMAGE_SUFFIX.pattern, "", regex=True) for side in sides]
        both = pd.concat(sides, ignore_index=True)
        empty |= (both == "").to_numpy(dtype=bool)
        own, distinct = pd.factorize(loose_cells(both))
        codes = pd.factorize(codes * len(distinct) + own)[0]
    codes = np.where(empty, -1, codes)
    return codes[:count], codes[count:]


def _with_columns(
    table: pd.DataFrame, added: pd.DataFrame, matched: np.ndarray, path: Path, wanted: Sequence[str]
) -> pd.DataFrame:
    """The table with the added columns. One whose name is taken is called `STEM.NAME`, after its file."""
    columns = dict(table.items())
    taken = {loose(name): name for name in table}
    for name in added:
        if (ours := taken.get(loose(name))) is None:
            columns[name] = added[name]
            continue
        qualified = f"{path.name.partition('.')[0]}.{name}"
        if ours in wanted:
            differs = matched & (loose_cells(table[ours]) != loose_cells(added[name]))
            cure = f"write {qualified!r} for that table's column, or rename one of the two"
            refuse(table[ours], differs, f"differs from the column of that name in {path.name}; {cure}")
        columns[qualified] = added[name]
    return pd.DataFrame(columns)
