"""What a task file and its tables say about the images, without their pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency.data.spelling import plain_paths
from lagrange_consistency.logic.rules import Rules

SPLITS = ("train", "val", "test")
UNKNOWN = -1


@dataclass(frozen=True)
class Augmentation:
    """Random changes to each training image. Every amount is the largest that is drawn.

    A flip or the rotation is None where the task does not say. Training then flips nothing, and turns
    by up to 15 degrees.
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
class Crop:
    """The region of each image that the model sees, given by either masks or boxes."""

    margin: float  # added on each side, as a share of the region's size
    mask_paths: Sequence[Path | None] | None = None  # [N]; None where the cell is empty
    boxes: np.ndarray | None = None  # float [N, 4]: x0, y0, x1, y1 in pixels; NaN where the cells are empty


@dataclass(frozen=True, eq=False)
class TaskImages:
    """The images that a task file names, without their labels."""

    names: list[str]  # as written in the table
    paths: list[Path]
    places: Sequence[str]  # the table and row of each image, for messages
    crop: Crop | None
    grey_range: tuple[float, float] | None
    notes: tuple[str, ...] = ()  # what the user should hear, such as rows left out


@dataclass(frozen=True, eq=False)
class Cohort:
    """A task's rows, in table order, without their pixels."""

    name: str
    rules: Rules
    augmentation: Augmentation
    names: list[str]  # as written in the table
    paths: list[Path]
    classes: np.ndarray  # int64 [N]: an index into rules.classes, or UNKNOWN
    findings: np.ndarray  # int8 [N, K]: 1, 0 or UNKNOWN, with a column for each category of a finding
    groups: np.ndarray  # int64 [N]: the patient; each image is its own where the task names none
    split: np.ndarray  # str [N]: one of SPLITS, or "" for a row that is set aside
    declared_split: bool  # the user gave the split, so its test rows are never trained on
    columns: pd.DataFrame  # every column of the table, as text
    places: Sequence[str] = ()  # [N]: the table and row of each image, for messages
    readings: tuple[ColumnReading, ...] = ()
    notes: tuple[str, ...] = ()  # what the user should hear, such as rows left out
    ordinal: bool = False  # the classes are in order, as grades are
    grey: bool = False
    leave_out_duplicates: bool = False
    mask_paths: Sequence[Path | None] | None = None  # [N], if the task has `ignore_mask`
    crop: Crop | None = None
    grey_range: tuple[float, float] | None = None  # the levels of black and white, if the task states them
    group_ids: Sequence[str] | None = None  # [N]: each patient's id in one spelling, if the task has a group
    steps: tuple[tuple[str, int], ...] = ()  # how the rows were assembled, and their number after each step

    @cached_property
    def by_name(self) -> np.ndarray:
        """All rows in the order of their images' names, which does not depend on the table's order."""
        names = self.names
        if self.crop:  # one image may have several regions
            regions = self.crop.mask_paths if self.crop.boxes is None else self.crop.boxes.tolist()
            names = [f"{name}\n{region}" for name, region in zip(names, regions or (), strict=True)]
        return name_order(pd.Series(names, dtype="string"))

    def rows(self, split: str) -> np.ndarray:
        """The rows of a split, in the order of their images' names."""
        return self.by_name[(self.split == split)[self.by_name]]


def name_order(names: pd.Series) -> np.ndarray:
    """The positions that sort images by name."""
    return plain_paths(names).argsort(kind="stable").to_numpy(dtype=np.int64)
