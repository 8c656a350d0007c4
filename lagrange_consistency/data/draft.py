"""A first task file, guessed from a table."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency.data.patients import find_patients
from lagrange_consistency.data.search import file_columns
from lagrange_consistency.data.spelling import BINARY_WORDS, MISSING_WORDS, SPLIT_WORDS, loose
from lagrange_consistency.data.table import locate, read_table
from lagrange_consistency.data.task import RESERVED
from lagrange_consistency.data.yaml_text import scalar as _text
from lagrange_consistency.errors import InputError

FEW = 20  # a column with up to this many values may hold categories
MAX_CLASSES = 1000
_IMAGE = r"image|img|file|path|dicom"
_MASK = r"mask|ignore"
_LABEL = r"\b(label|class|diagnosis|dx|grade|severity|target|category)\b"


def draft_task(table: Path, out: Path, sheet: str = "") -> str:
    """The text of a task file that is to be saved as `out`. The rules are left for the user."""
    frame = read_table(table, sheet=sheet)
    masks = [
        name for name in _named(frame.columns, _MASK) if file_columns(frame.loc[frame[name] != "", [name]])
    ]
    image = _image(frame.drop(columns=masks), table)
    values = {name: _distinct(frame[name]) for name in frame if name not in (image, *masks)}
    unlabelled = np.full(len(frame), -1)
    found = find_patients(frame, image, list(values), unlabelled, np.full(len(frame), ""))
    group = found[0].column if found else ""
    split = next((name for name, seen in values.items() if seen and seen.keys() <= SPLIT_WORDS.keys()), "")
    values = {name: seen for name, seen in values.items() if seen and name not in (group, split)}
    binary = [name for name, seen in values.items() if seen.keys() <= {*BINARY_WORDS, "-1"}]
    categories = [name for name, seen in values.items() if name not in binary and 2 <= len(seen) <= FEW]
    # With no telling name, the class is usually the last column of categories before the findings.
    labels = [*_named(values, _LABEL), *reversed(categories), *binary]
    label = next((name for name in labels if 2 <= len(values[name]) <= MAX_CLASSES), "")
    if not label:
        raise InputError(f"{table} has no column that looks like a class; name that column `label`")
    binary = [name for name in binary if name != label]

    relative = Path(os.path.relpath(table.parent.resolve() / table.name, out.parent.resolve()))
    lines = [
        "# A draft. Check the guessed columns, fill in the rules, then run `lagrange-consistency check`."
    ]
    keys = {"table": relative.as_posix(), "sheet": sheet, "image": image, "label": label}
    lines += [f"{key}: {_text(value)}" for key, value in keys.items() if value]
    if not locate(table.parent, frame[image].iloc[0]).exists():
        lines.append("# image_folder: FOLDER  # the first image was not found beside the table")
    for name in masks:  # left as a comment, since a column of masks as often marks the lesion itself
        lines.append(f"# ignore_mask: {_text(name)}  # if white marks what the model must not use")
    lines.append(f"group: {found[0].key}" if found else "# group: COLUMN  # if a patient has several images")
    lines.append(
        f"split: {_text(split)}" if split else "# split_fractions: {train: 0.6, val: 0.2, test: 0.2}"
    )
    cells = {loose(value) for name in [label, *binary] for value in frame[name].unique()}
    if missing := sorted(cells.intersection(MISSING_WORDS)):
        lines.append(f"unknown: [{', '.join(map(_text, missing))}]  # a guess: remove any that is a class")
    if any("-1" in values[name] for name in binary):
        lines.append("# minus_one: unknown  # required: does -1 mean absent, unknown or present?")

    lines.append("augmentation: {horizontal_flip: false, vertical_flip: false, rotation: 15}")
    lines.append("findings:")
    for name in binary:
        lines.append(f"  has_{name}: {{column: {name}}}" if name in RESERVED else f"  {_text(name)}:")
    for name in categories:
        if name != label:
            choices = ", ".join(map(_text, values[name].values()))
            lines.append(f"  # NAME: {{column: {_text(name)}, values: [{choices}]}}  # keep those that count")
    lines.append("classes:")
    for name in values[label].values():
        lines += [f"  {_text(name)}:", "    supported_by: []", "    incompatible_with: []"]
    return "\n".join(lines) + "\n"


def _image(frame: pd.DataFrame, table: Path) -> str:
    candidates = file_columns(frame) or _named(frame.columns, _IMAGE)
    if not candidates:
        raise InputError(f"{table} has no column that looks like image files; name that column `image`")
    first = frame.iloc[0]
    return max(candidates, key=lambda name: (locate(table.parent, first[name]).is_file(), "/" in first[name]))


def _named(columns: Iterable[str], pattern: str) -> list[str]:
    return [name for name in columns if re.search(pattern, loose(name))]


def _distinct(column: pd.Series) -> dict[str, str]:
    """One spelling for each value that is a label, by its loose form. Numbers are in their own order."""
    spellings = {loose(value): value for value in reversed(column.unique().tolist())}
    order = sorted(
        spellings.keys() - {"", *MISSING_WORDS}, key=lambda key: key.zfill(9) if key.isdigit() else key
    )
    return {key: key if key.isdigit() else spellings[key] for key in order}
