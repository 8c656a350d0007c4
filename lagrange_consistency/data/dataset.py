"""A cohort with its decoded images and masks."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lagrange_consistency import storage
from lagrange_consistency.data.schema import SPLITS, Cohort


@dataclass(frozen=True)
class Preprocessing:
    """How a file becomes a uint8 array [size, size, channels]. Saved with each model."""

    size: int
    channels: int
    black: float = 0.0  # the range of the training images of more than 8 bits
    white: float = 0.0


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

    @property
    def copies(self) -> np.ndarray:
        """An integer for each row, which rows that show the same picture share."""
        return self.hashes

    def fingerprint(self) -> str:
        """Of the images, classes, patients and splits, and apart from them of findings, rules and masks.

        A class-only model is trained without the second part, and is still comparable by the first.
        """
        cohort = self.cohort
        split = [np.flatnonzero(cohort.split == name) for name in SPLITS]
        first = storage.digest(self.hashes, cohort.classes, cohort.rules.classes, cohort.groups, split)
        second = [cohort.findings, cohort.rules.to_names()]
        if masks := self.masks:
            second += [masks.marked, masks.hashes[masks.index[masks.marked]]]
        return f"{first}-{storage.digest(*second)}"

    def with_split(self, split: np.ndarray) -> "Dataset":
        return replace(self, cohort=replace(self.cohort, split=split))
