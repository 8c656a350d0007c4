"""What a task file and its tables say about the images, without their pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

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
class ColumnReading:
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
    readings: tuple[ColumnReading, ...] = ()
    notes: tuple[str, ...] = ()  # what the user should hear, such as rows left out
    grey: bool = False
    leave_out_duplicates: bool = False
    mask_paths: Sequence[Path | None] | None = None  # [N], if the task has `ignore_mask`

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.split == split)
