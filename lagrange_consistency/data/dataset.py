"""Defines the dataset, which is a cohort with its decoded images and masks."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lagrange_consistency import storage
from lagrange_consistency.data.schema import SPLITS, Cohort


@dataclass(frozen=True)
class Preprocessing:
    """These settings turn a file into a uint8 array [size, size, channels]. Each model stores them.

    The defaults are those of format 1, which stored only the first four.
    """

    size: int
    channels: int
    black: float = 0.0  # the range of images of more than 8 bits; both are 0 if training had none
    white: float = 0.0
    grey_rule: int = 1  # the version of the rule for grey levels
    stated: bool = False  # the user gave that range, so it also replaces what DICOM files declare
    depths: str = ""  # the kinds of training image, such as "8-bit, float"
    dicom_black: float = 0.0  # the range of DICOM files without a window, as shares of their bits' range
    dicom_white: float = 1.0
    least_contrast: float = 0.0  # the bounds on a set's median number of grey levels; both 0 for none
    most_contrast: float = 0.0
    colours: str = "any"  # the images that the model takes: "grey", "colour" or "any"
    crop: bool = False  # the model sees a region of each image
    margin: float = 0.0  # added on each side of that region, as a share of its width or height


@dataclass(frozen=True, eq=False)
class Masks:
    """The masks say where a model must not look. Rows with the same file and crop share its pixels."""

    pixels: np.ndarray  # uint8 [files, size, size, 1]: 0 or 1, memory-mapped
    hashes: np.ndarray  # uint64 [files]
    index: np.ndarray  # int64 [N]: each row's file, or -1 if it has none or one without any white

    @cached_property
    def marked(self) -> np.ndarray:
        """Tell for each row, as bool [N], whether it has a mask with some white."""
        return self.index >= 0

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """Return bool [len(rows), size, size, 1], all False for a row that is not marked."""
        files = self.index[rows]
        masks = np.zeros((len(files), *self.pixels.shape[1:]), dtype=bool)
        masks[files >= 0] = self.pixels[files[files >= 0]]
        return masks


@dataclass(frozen=True, eq=False)
class Dataset:
    """A dataset is a cohort with its decoded images."""

    cohort: Cohort
    preprocessing: Preprocessing
    images: np.ndarray  # uint8 [N, size, size, channels], memory-mapped
    hashes: np.ndarray  # uint64 [N]: of each image's content
    masks: Masks | None = None  # if the task has `ignore_mask`
    boxes: np.ndarray | None = None  # int64 [N, 4] if cropped: x0, y0, x1, y1 in pixels, without the margin
    pictures: np.ndarray | None = None  # uint64 [N]: `hashes`, but with one value for re-encoded copies

    @property
    def copies(self) -> np.ndarray:
        """Return an integer for each row. Rows that show the same picture, however saved, share it."""
        return self.hashes if self.pictures is None else self.pictures

    def fingerprint(self) -> str:
        """Hash the images, classes, patients and splits, and apart from them the findings, rules and masks.

        A class-only model is trained without the second part, and is still comparable by the first.
        """
        cohort = self.cohort
        split = [np.flatnonzero(cohort.split == name) for name in SPLITS]
        first = storage.digest(self.hashes, cohort.classes, cohort.rules.classes, cohort.groups, split)
        if self.boxes is not None:
            first = storage.digest(first, self.boxes, self.preprocessing.margin)
        if self.preprocessing.stated:
            first = storage.digest(first, self.preprocessing.black, self.preprocessing.white)
        second = [cohort.findings, cohort.rules.to_names()]
        if masks := self.masks:
            second += [masks.marked, masks.hashes[masks.index[masks.marked]]]
        return f"{first}-{storage.digest(*second)}"

    def with_split(self, split: np.ndarray) -> "Dataset":
        """Return the same images under another split."""
        return replace(self, cohort=replace(self.cohort, split=split))
