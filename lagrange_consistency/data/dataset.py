"""What the rest of the package knows of a user's data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency import storage
from lagrange_consistency.logic.rules import Rules

SPLITS = ("train", "val", "test")
UNKNOWN = -1


@dataclass(frozen=True)
class Augmentation:
    """Random changes to each training image. Every amount is the largest that is drawn.

    Where a flip or the rotation is None, training finds out whether the labels allow it.
    """

    horizontal_flip: bool | None = None
    vertical_flip: bool | None = None
    rotation: float | None = None  # degrees
    shift: float = 0.08  # share of the side
    zoom: float = 0.1
    brightness: float = 0.01  # share of white
    contrast: float = 0.05


@dataclass(frozen=True)
class Preprocessing:
    """How a file becomes a uint8 array [size, size, channels]. Saved with each model."""

    size: int
    channels: int
    black: float = 0.0  # the range of the training images of more than 8 bits
    white: float = 0.0


@dataclass(frozen=True)
class Reading:
    """How the raw values of one column are read."""

    column: str
    target: str  # "class", "split" or a finding
    values: tuple[tuple[str, str, int], ...]  # raw value, meaning, number of rows


@dataclass(frozen=True, eq=False)
class Cohort:
    """A task's rows, in table order, without their pixels."""

    name: str
    rules: Rules
    augmentation: Augmentation
    names: list[str]  # as written in the table
    paths: list[Path]
    classes: np.ndarray  # int64 [N]: an index into rules.classes, or UNKNOWN
    findings: np.ndarray  # int8 [N, K]: 1, 0 or UNKNOWN
    groups: np.ndarray  # int64 [N]: the patient; each image is its own where the task names none
    split: np.ndarray  # str [N]: one of SPLITS, or "" for a row that is set aside
    declared_split: bool  # the user gave the split, so its test rows are never trained on
    columns: pd.DataFrame  # every column of the table, as text
    places: Sequence[str] = ()  # [N]: the table and row of each image, for messages
    readings: tuple[Reading, ...] = ()
    notes: tuple[str, ...] = ()  # what the user should hear, such as rows left out
    grey: bool = False
    leave_out_duplicates: bool = False
    mask_paths: Sequence[Path | None] | None = None  # [N], if the task has `ignore_mask`

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.split == split)


@dataclass(frozen=True, eq=False)
class Masks:
    """Where a model must not look, for each row of a cohort. Rows that name one file share its pixels."""

    pixels: np.ndarray  # uint8 [files, size, size, 1]: 0 or 1, memory-mapped
    hashes: np.ndarray  # uint64 [files]
    index: np.ndarray  # int64 [N]: each row's file, or -1 if it has none or one without any white

    @cached_property
    def marked(self) -> np.ndarray:
        """bool [N]: the row has a mask with some white."""
        return self.index >= 0

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """bool [len(rows), size, size, 1], all False for a row that is not marked."""
        files = self.index[rows]
        masks = np.zeros((len(files), *self.pixels.shape[1:]), dtype=bool)
        masks[files >= 0] = self.pixels[files[files >= 0]]
        return masks


@dataclass(frozen=True, eq=False)
class Dataset:
    """A cohort with its decoded images."""

    cohort: Cohort
    preprocessing: Preprocessing
    images: np.ndarray  # uint8 [N, size, size, channels], memory-mapped
    hashes: np.ndarray  # uint64 [N]: of each image's content
    masks: Masks | None = None  # if the task has `ignore_mask`

    def fingerprint(self) -> str:
        """Of the images, classes, patients and splits, and apart from them of findings, rules and masks.

        A class-only model is trained without the second part, and is still comparable by the first.
        """
        cohort = self.cohort
        split = [cohort.rows(name) for name in SPLITS]
        first = storage.digest(self.hashes, cohort.classes, cohort.rules.classes, cohort.groups, split)
        second = [cohort.findings, cohort.rules.to_names()]
        if masks := self.masks:
            second += [masks.marked, masks.hashes[masks.index[masks.marked]]]
        return f"{first}-{storage.digest(*second)}"

    def with_split(self, split: np.ndarray) -> "Dataset":
        return replace(self, cohort=replace(self.cohort, split=split))
