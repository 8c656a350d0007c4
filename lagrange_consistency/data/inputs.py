"""Finds and reads the images that a saved model is asked to predict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.images import find_images, read_images
from lagrange_consistency.errors import InputError

BATCH_BYTES = 2**26


@dataclass(frozen=True, eq=False)
class Inputs:
    """These are the images to predict. They are decoded a batch at a time."""

    names: list[str]
    paths: list[Path]
    skipped: dict[str, str]  # each file in a folder that is no image, and why
    preprocessing: Preprocessing

    def batches(self) -> Iterator[np.ndarray]:
        """Yield uint8 [n, size, size, channels], in the order of `names`."""
        count = max(1, BATCH_BYTES // (self.preprocessing.size**2 * self.preprocessing.channels))
        for start in range(0, len(self.paths), count):
            yield read_images(self.paths[start : start + count], self.preprocessing)


def read_inputs(
    images: str | Path | Sequence[str | Path], preprocessing: Preprocessing, column: str | None = None
) -> Inputs:
    """Find the images in files, folders and tables, for a model that was trained with `preprocessing`."""
    sources = [Path(each) for each in ([images] if isinstance(images, str | Path) else images)]
    names, paths = find_images(sources, column)
    if not paths:
        raise InputError("there are no images to predict")
    return Inputs(names, paths, {}, preprocessing)
