"""Finds the region of each image that a task's `crop` asks for."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lagrange_consistency.data.cache import Progress, cached_images
from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.images import Region, Source
from lagrange_consistency.data.masks import decode_mask
from lagrange_consistency.data.schema import Crop
from lagrange_consistency.errors import InputError

_CURE = "give it one, or drop its row. A whole image among crops would give its class away"


def crop_regions(crop: Crop, places: Sequence[str], progress: Progress | None = None) -> np.ndarray:
    """Return a `Region` for each row, without the margin. `places` name the rows in messages."""
    if crop.mask_paths is not None:
        _refuse(
            np.array([path is None for path in crop.mask_paths]), places, f"has no mask to crop by; {_CURE}"
        )
        paths = [path for path in crop.mask_paths if path]
        facts = cached_images(paths, Preprocessing(1, 1), progress, places, _CROP_MASKS).facts
        return np.column_stack([facts["box"], facts["shape"][:, ::-1]]).astype(float)
    assert crop.boxes is not None
    boxes = crop.boxes
    _refuse(~np.isfinite(boxes).all(axis=1), places, f"has no box to crop by; {_CURE}")
    _refuse(boxes.max(axis=1) <= 1, places, "has a box within one pixel; give it in pixels, not in shares")
    return boxes


def model_regions(
    preprocessing: Preprocessing,
    crop: Crop | None,
    cropped: bool,
    places: Sequence[str],
    progress: Progress | None = None,
) -> np.ndarray | None:
    """Return the regions for a trained model, which is given whole images unless it was trained on crops."""
    if not preprocessing.crop or cropped:
        return None
    if crop is None:
        raise InputError(
            f"the model was trained on crops with a margin of {preprocessing.margin:g}. Give a task "
            "file with `crop`, or `predict --masks`; or say with --cropped that the images are such crops"
        )
    return crop_regions(crop, places, progress)


def _refuse(wrong: np.ndarray, places: Sequence[str], cause: str) -> None:
    if len(rows := np.flatnonzero(wrong)):
        others = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
        raise InputError(f"{places[rows[0]]}{others} {cause}")


def _read(path: Path, preprocessing: Preprocessing, region: Region) -> tuple[np.ndarray, tuple]:
    """Find the box around a mask's white. The cache keeps only that, and no pixels."""
    mask = decode_mask(path)
    columns, rows = (np.flatnonzero(mask.pixels.any(axis=axis)) for axis in (0, 1))
    if not len(rows):
        raise InputError("has no white to crop by")
    box = columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
    return np.zeros((1, 1, 1), np.uint8), (0, mask.shape, box, 0, 0, False)


_CROP_MASKS = Source("crop masks", _read, "Check `mask_folder`")
