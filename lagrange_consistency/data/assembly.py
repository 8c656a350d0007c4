"""Assembling a task's rows: reading its tables, joining and filtering them, and finding each row's files."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency.data.files import find_files
from lagrange_consistency.data.joins import join_table, unwanted_rows
from lagrange_consistency.data.rows import TaskRows
from lagrange_consistency.data.schema import Crop
from lagrange_consistency.data.spelling import MISSING_WORDS, loose, loose_cells
from lagrange_consistency.data.split_lists import apply_lists
from lagrange_consistency.data.table import column_named, locate, matches, read_table, refuse
from lagrange_consistency.data.task import Task
from lagrange_consistency.errors import InputError


def assemble_rows(
    task: Task, task_path: Path, wanted: Sequence[str], optional: Sequence[str] = ()
) -> TaskRows:
    """The task's rows after its joins, lists and filters, with the `wanted` columns under those names.

    With an `image_pattern`, the images' names get a column of their own, which `task.image` then names.
    """
    home = task_path.parent
    wanted = [*wanted, *task.keep, *task.drop]
    rows = _read_tables(task, home, wanted, optional)
    # Where it can be, a list is compared with the whole table, before a join leaves rows out.
    if named := task.image in rows.table:
        _name_and_list(rows, task, home)
    for join in task.join:
        join_table(
            rows, join, home, [*wanted, *optional], task.merge_rows is not None or task.crop is not None
        )
    where = " joined with ".join([next(iter(task.table.values())), *(join.table for join in task.join)])
    if lacking := [name for name in wanted if name not in rows.table]:
        rows.table = rows.table.assign(**{name: column_named(rows.table, name, where) for name in lacking})
    if not named:
        _name_and_list(rows, task, home)
    for key, lists in (("keep", task.keep), ("drop", task.drop)):
        for name, values in lists.items():
            only = task.model_copy(update={"keep": {}, "drop": {}} | {key: {name: values}})
            step = f"{key.title()} the rows whose {name} is {' or '.join(map(repr, values[:5]))}"
            reason = f"`{key}` says so for column {name!r}"
            rows.leave_out(
                unwanted_rows(rows.table, only, rows.notes), step + ", ..." * (len(values) > 5), reason
            )
    require_rows(rows, task_path)
    rows.files = _find(rows, task, home, task.image, task.image_folder, task.image_suffix)
    return rows


def require_rows(rows: TaskRows, task_path: Path) -> None:
    """Raise if the steps so far have left no row."""
    if rows.table.empty:
        raise InputError(f"{task_path}: no row is left. {' '.join(rows.notes)}")


def leave_out_missing(rows: TaskRows, task: Task) -> np.ndarray:
    """Drop the rows whose image is missing, if the task says so. Returns which of the rows are kept."""
    if task.missing_images == "refuse":
        return np.ones(len(rows.files), dtype=bool)
    there = np.array([os.path.isfile(file) for file in rows.files], dtype=bool)  # noqa: PTH113
    example = min(rows.files[~there], default="")
    rows.leave_out(~there, "Leave out missing images", f"their image is missing, such as {example!r}")
    return there


def image_numbers(rows: TaskRows, task: Task) -> np.ndarray:
    """A number from 0 for each row, which rows share that have one file and, under `crop`, one region."""
    keys = rows.files
    for name in task.crop.columns() if task.crop else []:
        keys = keys + "\n" + loose_cells(rows.table[name])
    return pd.factorize(keys)[0]


def mask_paths(rows: TaskRows, task: Task, home: Path, column: str) -> list[Path | None]:
    """Each row's mask file, or None where its cell is empty or means unknown."""
    named = ~pd.Index(loose_cells(rows.table[column])).isin(["", *map(loose, task.unknown)])
    files = _find(rows, task, home, column, task.mask_folder or task.image_folder, "", named)
    return [Path(file) if file else None for file in files]


def read_crop(rows: TaskRows, task: Task, home: Path) -> Crop | None:
    """The regions that the task's `crop` names."""
    if not task.crop:
        return None
    if task.crop.mask:
        return Crop(task.crop.margin, mask_paths=mask_paths(rows, task, home, task.crop.mask))
    columns = [rows.table[name] for name in task.crop.box]
    words = ["", *MISSING_WORDS, *map(loose, task.unknown)]
    empty = np.all([pd.Index(loose_cells(column)).isin(words) for column in columns], axis=0)
    boxes = np.full((len(empty), 4), np.nan)
    for index, column in enumerate(columns):
        numbers = pd.to_numeric(
            column.str.normalize("NFKC").str.replace(r",(\d{1,2}|\d{4,})$", r".\1", regex=True),
            errors="coerce",
        )
        boxes[~empty, index] = numbers.to_numpy(dtype=float, na_value=np.nan)[~empty]
        refuse(column, ~empty & ~np.isfinite(boxes[:, index]), "is not a number of pixels")
    for low, high in ((0, 2), (1, 3)):
        cause = f"is not above {columns[low].name!r}; a box is two corners, [x0, y0, x1, y1]"
        refuse(columns[high], boxes[:, high] <= boxes[:, low], cause)
    return Crop(task.crop.margin, boxes=boxes)


def _read_tables(task: Task, home: Path, wanted: Sequence[str], optional: Sequence[str]) -> TaskRows:
    if task.join:  # any column but the first key may come from another table
        wanted, optional = list(task.join[0].by), [*wanted, *optional]
    tables = []
    for split, file in task.table.items():
        table = read_table(locate(home, file), wanted, task.sheet, task.encoding, task.columns, optional)
        if split:
            table.index = f"{split} table " + table.index
        tables.append(table)
    sizes = list(map(len, tables))
    return TaskRows(
        table=pd.concat(tables).fillna(""),
        source=np.repeat(np.arange(len(tables)), sizes),
        number=np.concatenate(list(map(np.arange, sizes))),
        split=np.repeat(np.array(list(task.table), dtype="U5"), sizes),
        files=np.full(sum(sizes), "", dtype=object),
        steps=[(f"Read {', '.join(task.table.values())}", sum(sizes))],
    )


def _name_and_list(rows: TaskRows, task: Task, home: Path) -> None:
    if task.image_pattern:
        names = matches(rows.table[task.image], task.image_pattern)
        refuse(rows.table[task.image], names == "", "has no match of `image_pattern`")
        task.image = f"{task.image} (matched)"
        rows.table = rows.table.assign(**{task.image: names})
    if task.split and not task.split.column:
        apply_lists(rows, task.image, task.split.listed(), home, task.encoding)


def _find(
    rows: TaskRows,
    task: Task,
    home: Path,
    column: str,
    folders: list[str],
    suffix: str,
    named: np.ndarray | None = None,
) -> np.ndarray:
    """The files in `column`, for the rows that have `named` one, from `folders` or else from each table."""
    files = np.full(len(rows.source), "", dtype=object)
    starts = (
        [[locate(home, folder) for folder in folders]]
        if folders
        else [[locate(home, file).absolute().parent] for file in task.table.values()]
    )
    for source, own in enumerate(starts):
        chosen = ((rows.source == source) | bool(folders)) & (True if named is None else named)
        if chosen.any():
            files[chosen] = find_files(rows.table[column][chosen], own, suffix, search=bool(folders))
    return files
