"""From a task file to a `Cohort`."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency import collector
from lagrange_consistency.data.groups import check_groups, check_unnamed, group_ids
from lagrange_consistency.data.labels import LEFT_OUT, read_classes, read_finding, read_split
from lagrange_consistency.data.patients import find_patients
from lagrange_consistency.data.schema import SPLITS, Cohort, Crop, TaskImages
from lagrange_consistency.data.spelling import loose
from lagrange_consistency.data.splits import hash_split
from lagrange_consistency.data.table import image_paths, locate, read_table, refuse
from lagrange_consistency.data.task import Fractions, Task, read_task
from lagrange_consistency.errors import InputError


@collector.paused()
def read_cohort(task_path: Path, require: Sequence[str] = SPLITS, for_training: bool = True) -> Cohort:
    """Read a task file and its tables, but no image. The splits in `require` must have rows."""
    task = read_task(task_path)
    table, files, masks, split = _read_tables(task, task_path.parent, task.columns())
    classes, class_reading = read_classes(table[task.label], task)
    readings, notes = [class_reading], []

    keep = classes != LEFT_OUT
    if not keep.all():
        notes.append(f"Left out {(~keep).sum():,} of the rows: their class is under `leave_out`.")
    if task.missing_images == "leave_out":
        missing = keep & ~np.array([os.path.isfile(file) for file in files])  # noqa: PTH113
        if missing.any():
            first = files[missing][0]
            notes.append(
                f"Left out {missing.sum():,} of the rows: their image is missing, such as {first!r}."
            )
        keep &= ~missing
    if not keep.any():
        raise InputError(f"{task_path}: no row is left. {' '.join(notes)}")
    table, files, split, classes = table[keep], files[keep], split[keep], classes[keep]
    _check_repeats(table[task.image], files)

    findings = np.empty((len(table), len(task.findings)), dtype=np.int8)
    for index, (name, finding) in enumerate(task.findings.items()):
        findings[:, index], reading, own_notes = read_finding(table[finding.column], name, task)
        readings.append(reading)
        notes += own_notes

    if task.split:
        split, reading = read_split(table[task.split])
        readings.append(reading)
    declared = bool(task.split) or "" not in task.table
    ids, group = group_ids(table, task), task.grouping()
    groups = pd.factorize(ids if group else ids + "\n" + files, sort=True)[0].astype(np.int64)
    if declared and group:
        check_groups(table[group.column], groups, split)
    suspects = []
    if for_training and not task.group:
        unused = [name for name in table if name not in task.columns()]
        suspects = find_patients(table, task.image, unused, classes, split)
    split = (
        _complete_split(split, ids, task.split_fractions) if declared else _hash(ids, task.split_fractions)
    )
    unnamed = check_unnamed(suspects, split)
    _check_required(task_path, split, require, declared)

    return Cohort(
        name=task.name or f"{task_path.parent.resolve().name}/{task_path.stem}",
        rules=task.rules(),
        augmentation=task.augmentation,
        names=table[task.image].tolist(),
        paths=list(map(Path, files)),
        classes=classes,
        findings=findings,
        groups=groups,
        split=split,
        declared_split=declared,
        columns=table.reset_index(drop=True),
        places=table.index.tolist(),
        readings=tuple(readings),
        notes=tuple(notes),
        grey=task.grey,
        leave_out_duplicates=task.duplicate_images == "leave_out",
        mask_paths=masks[task.ignore_mask][keep].tolist() if task.ignore_mask else None,
        crop=_crop(task, table, {name: paths[keep] for name, paths in masks.items()}),
        grey_range=task.grey_range,
        group_ids=ids.tolist() if group else None,
        unnamed_group=unnamed,
    )


def read_task_images(task_path: Path) -> TaskImages:
    """Read which images a task file names. Its columns of labels, groups and splits need not exist."""
    task = read_task(task_path)
    task.ignore_mask = ""
    wanted = [task.image, *(task.crop.columns() if task.crop else [])]
    table, files, masks, _ = _read_tables(task, task_path.parent, wanted)
    crop = _crop(task, table, masks)
    return TaskImages(
        table[task.image].tolist(), list(map(Path, files)), table.index.tolist(), crop, task.grey_range
    )


def _crop(task: Task, table: pd.DataFrame, masks: dict[str, np.ndarray]) -> Crop | None:
    if not task.crop:
        return None
    if task.crop.mask:
        return Crop(task.crop.margin, mask_paths=masks[task.crop.mask].tolist())
    numbers = [pd.to_numeric(table[name], errors="coerce").astype(float) for name in task.crop.box]
    return Crop(task.crop.margin, boxes=np.column_stack(numbers))


def _read_tables(
    task: Task, home: Path, wanted: list[str]
) -> tuple[pd.DataFrame, np.ndarray, dict[str, np.ndarray], np.ndarray]:
    """All rows, with each one's image file, its mask file and the split of its table."""
    tables, files, split = [], [], []
    masks: dict[str, list] = {name: [] for name in (task.ignore_mask, task.crop and task.crop.mask) if name}
    for name, file in task.table.items():
        path = locate(home, file)
        table = read_table(path, wanted, task.sheet)
        if name:
            table.index = f"{name} table " + table.index
        folder = locate(home, task.image_folder) if task.image_folder else path.absolute().parent
        files += image_paths(table[task.image], folder, task.image_suffix)
        for column, found in masks.items():
            folder = locate(home, task.mask_folder) if task.mask_folder else folder
            found += _mask_paths(table[column], folder, task.unknown)
        split += [name] * len(table)
        tables.append(table)
    whole = pd.concat(tables).fillna("")
    return (
        whole,
        np.array(files, dtype=object),
        {name: np.array(found, dtype=object) for name, found in masks.items()},
        np.array(split, dtype="U5"),
    )


def _mask_paths(column: pd.Series, folder: Path, unknown: Sequence[str]) -> list[Path | None]:
    named = ~column.map(loose).isin(["", *map(loose, unknown)])
    paths = map(Path, image_paths(column[named], folder))
    return [next(paths) if has_mask else None for has_mask in named]


def _check_repeats(column: pd.Series, files: np.ndarray) -> None:
    if len(repeats := np.flatnonzero(pd.Index(files).duplicated())):
        rows = np.flatnonzero(files == files[repeats[0]])
        cause = f"is also on {column.index[rows[0]]}; give each image one row"
        refuse(column, np.arange(len(files)) == rows[1], cause)


def _hash(ids: np.ndarray, fractions: Fractions | None) -> np.ndarray:
    shares = fractions or Fractions()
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
