"""Reading a task file and its tables as a `Cohort`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency import collector
from lagrange_consistency.data import assembly, merging
from lagrange_consistency.data.classes import LEFT_OUT, read_classes
from lagrange_consistency.data.groups import check_groups, check_unnamed, group_ids
from lagrange_consistency.data.labels import read_finding, read_split
from lagrange_consistency.data.patients import find_patients
from lagrange_consistency.data.rows import TaskRows
from lagrange_consistency.data.schema import SPLITS, UNKNOWN, Cohort, ColumnReading, TaskImages
from lagrange_consistency.data.sections import Fractions, Group
from lagrange_consistency.data.spelling import loose, loose_cells
from lagrange_consistency.data.splits import hash_split
from lagrange_consistency.data.table import refuse
from lagrange_consistency.data.task import Task, read_task
from lagrange_consistency.errors import InputError


@collector.paused()
def read_cohort(task_path: Path, require: Sequence[str] = SPLITS, for_training: bool = True) -> Cohort:
    """Read a task file and its tables, but no image. The splits in `require` must have rows.

    A task is refused if its splits divide patients that it does not name. If `for_training` is false, such
    patients become its groups instead, so that bounds do not count their images as independent.
    """
    task, home = read_task(task_path), task_path.parent
    used = task.needed_columns()
    rows = assembly.assemble_rows(task, task_path, used)
    classes, findings, readings = _read_labels(rows, task, task_path)
    table, declared = rows.table, task.split is not None or "" not in task.table

    ids, group = group_ids(table, task), task.grouping()
    groups = pd.factorize(ids if group else ids + "\n" + rows.files, sort=True)[0].astype(np.int64)
    if declared and group:
        check_groups(table[group.column], groups, rows.split)
    fractions = task.split_fractions
    split = _complete_split(rows.split, ids, fractions) if declared else _hash(ids, fractions or Fractions())
    if not task.group:
        unused = [name for name in table if name not in (*used, task.image)]
        found = find_patients(table, task.image, unused, classes, rows.split)
        if for_training:
            check_unnamed(found, split)
        elif patients := next((each for each in found if each.repeated.any()), None):
            task.group = group = Group(column=patients.column, pattern=patients.pattern, empty="alone")
            ids = group_ids(table, task)
            groups = pd.factorize(ids, sort=True)[0].astype(np.int64)
            rows.notes.append(
                f"The task names no patients, so `group: {patients.key}` is assumed. "
                "Write `group: none` if the images are independent."
            )
    _check_required(task_path, split, require, declared)

    return Cohort(
        name=task.name or f"{home.resolve().name}/{task_path.stem}",
        rules=task.build_rules(),
        augmentation=task.augmentation,
        names=table[task.image].tolist(),
        paths=list(map(Path, rows.files)),
        classes=classes,
        findings=findings,
        groups=groups,
        split=split,
        declared_split=declared,
        columns=table.reset_index(drop=True),
        places=table.index.tolist(),
        readings=tuple(readings),
        notes=tuple(rows.notes),
        ordinal=task.ordinal,
        grey=task.grey,
        leave_out_duplicates=task.duplicate_images == "leave_out",
        mask_paths=assembly.mask_paths(rows, task, home, task.ignore_mask) if task.ignore_mask else None,
        crop=assembly.read_crop(rows, task, home),
        grey_range=task.grey_range,
        group_ids=ids.tolist() if group else None,
        steps=tuple(rows.steps),
    )


@collector.paused()
def read_task_images(task_path: Path) -> TaskImages:
    """Read which images a task file names. Its columns of labels, groups and splits need not exist."""
    task = read_task(task_path)
    task.split = None
    wanted = [task.image, *(task.crop.columns() if task.crop else [])]
    rows = assembly.assemble_rows(task, task_path, wanted, optional=task.label)
    if task.leave_out and len(task.label) == 1 and task.label[0] in rows.table:
        _leave_out_classes(
            rows, pd.Index(loose_cells(rows.table[task.label[0]])).isin(map(loose, task.leave_out))
        )
    assembly.leave_out_missing(rows, task)
    assembly.require_rows(rows, task_path)
    rows.take(~pd.Index(assembly.image_numbers(rows, task)).duplicated(), "Take each image once")
    return TaskImages(
        names=rows.table[task.image].tolist(),
        paths=list(map(Path, rows.files)),
        places=rows.table.index.tolist(),
        crop=assembly.read_crop(rows, task, task_path.parent),
        grey_range=task.grey_range,
        notes=tuple(rows.notes),
    )


def _read_labels(
    rows: TaskRows, task: Task, task_path: Path
) -> tuple[np.ndarray, np.ndarray, list[ColumnReading]]:
    """Read the classes, findings and splits, and leave `rows` with one row for each image that is used."""
    classes, reading = read_classes(rows.table, task)
    readings = [reading]
    if task.merge_rows:
        classes = _merged(rows, task, classes, assembly.image_numbers(rows, task), "the class")
    if (unwanted := classes == LEFT_OUT).any():
        _leave_out_classes(rows, unwanted)
    classes = classes[~unwanted][assembly.leave_out_missing(rows, task)]
    assembly.require_rows(rows, task_path)

    images = assembly.image_numbers(rows, task)
    first = ~pd.Index(images).duplicated()
    if not task.merge_rows and not first.all():
        earlier = rows.table.index[merging.first_rows(images)[first.argmin()]]
        cure = "give each image one row, or set `merge_rows:` to majority or any"
        refuse(
            rows.table[task.image], np.arange(len(first)) == first.argmin(), f"is also on {earlier}; {cure}"
        )
    findings = [np.empty((first.sum(), 0), dtype=np.int8)]
    for name, finding in task.findings.items():
        states, reading, notes = read_finding(rows.table[finding.column], name, task)
        readings.append(reading)
        rows.notes += notes
        if task.merge_rows:
            states = _merged(rows, task, states, images, f"finding {name!r}", ordered=not finding.categories)
        states = states[first, None]
        if finding.categories:  # a column for each category
            states = np.where(states == UNKNOWN, UNKNOWN, states == np.arange(len(finding.categories)))
        findings.append(states.astype(np.int8))
    if task.split and task.split.column:
        rows.split, reading = read_split(rows.table[task.split.column], task.split.listed())
        readings.append(reading)
    if task.merge_rows:
        _merge_cells(rows, task, images, first)
    return classes[first], np.hstack(findings), readings


def _leave_out_classes(rows: TaskRows, unwanted: np.ndarray) -> None:
    rows.leave_out(unwanted, "Leave out classes", "their class is under `leave_out`")


def _reader(rows: TaskRows, task: Task) -> str:
    """The column that tells readers apart, where they vote."""
    if not task.merge_rows or task.merge_rows.by != "majority":
        return ""
    return task.merge_rows.reader or merging.reader_column(rows.table)


def _merged(
    rows: TaskRows, task: Task, labels: np.ndarray, images: np.ndarray, what: str, ordered: bool = True
) -> np.ndarray:
    """For each row, the label that the rows of its image have together.

    Labels that are not `ordered` have no highest one, so they go by the majority of the rows.
    """
    assert task.merge_rows
    by, reader = (task.merge_rows.by, _reader(rows, task)) if ordered else ("majority", "")
    readers = pd.factorize(loose_cells(rows.table[reader]))[0] if reader else None
    merged = merging.merge_labels(labels, images, by, readers)
    if ties := len(np.unique(images[(labels != UNKNOWN) & (merged[images] == UNKNOWN)])):
        rows.notes.append(f"The rows of {ties:,} images have no majority for {what}, which is unknown there.")
    if by == "any" and what == "the class" and (count := merging.count_disagreements(labels, images)):
        rows.notes.append(f"{count:,} images have rows of several classes, and take the one listed last.")
    return merged[images]


def _merge_cells(rows: TaskRows, task: Task, images: np.ndarray, first: np.ndarray) -> None:
    """Keep the `first` row of each image, with the cells on which all of its rows agree."""
    assert task.merge_rows
    table, group, reader = rows.table, task.grouping(), _reader(rows, task)
    merging.require_agreement(table[task.image], rows.split, images, "split")
    if group:
        merging.require_agreement(table[group.column], group_ids(table, task), images, "group")
    if task.ignore_mask:
        merging.require_agreement(
            table[task.ignore_mask], loose_cells(table[task.ignore_mask]), images, "mask"
        )
    rows.table = merging.agreed_cells(table, images, [task.image, group.column if group else ""])
    votes = f", with one vote for each {reader}" if reader else ""
    rows.take(first, f"Merge the rows of each image by {task.merge_rows.by}{votes}")


def _hash(ids: np.ndarray, shares: Fractions) -> np.ndarray:
    return hash_split(ids, (shares.train, shares.val, shares.test))


def _complete_split(split: np.ndarray, ids: np.ndarray, fractions: Fractions | None) -> np.ndarray:
    """With `split_fractions`, the splits that the user's table lacks are drawn from its training groups."""
    if fractions is None:
        return split
    lacking = [name for name in SPLITS[1:] if name not in split]
    if not lacking:
        raise InputError("`split_fractions` has no effect, since the table gives every split; remove it")
    shares = [getattr(fractions, name) * (name in ["train", *lacking]) for name in SPLITS]
    return np.where(split == "train", hash_split(ids, shares), split)


def _check_required(task_path: Path, split: np.ndarray, require: Sequence[str], declared: bool) -> None:
    for name in require:
        if name not in split:
            hint = "there are too few groups for it: use --folds, or change `split_fractions`"
            if declared:
                hint = "add some" if name == "train" else "set `split_fractions` to draw it from train"
            raise InputError(f"{task_path}: the {name} split has no rows; {hint}")
