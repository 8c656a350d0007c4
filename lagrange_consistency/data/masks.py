"""From mask files to the regions that a model must not use, aligned with the cached images."""

from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency.data.cache import Progress, cached_images
from lagrange_consistency.data.dataset import Masks, Preprocessing
from lagrange_consistency.data.decoding import MAX_PIXELS, Picture, decode
from lagrange_consistency.data.images import Source, fit, levels
from lagrange_consistency.data.schema import Cohort
from lagrange_consistency.errors import InputError

WHITE_SHARE = 1 / 3  # of a mask's brightest value: above JPEG ringing, and below a faint stroke
JPEG_NOISE = 32  # in a JPEG, no level up to this one is white


def load_masks(cohort: Cohort, size: int, shapes: np.ndarray, progress: Progress | None) -> Masks | None:
    """The cohort's masks, each file once. `shapes` [N, 2] are those of the images at full size."""
    if cohort.mask_paths is None:
        return None
    index, distinct = pd.factorize(np.array(cohort.mask_paths, dtype=object))
    rows = np.flatnonzero(index >= 0)
    first = rows[np.unique(index[rows], return_index=True)[1]]
    places = [cohort.places[row] for row in first] if cohort.places else ()
    cached = cached_images(list(distinct), Preprocessing(size, 1), progress, places, MASKS)
    _check_aspects(cohort, rows, shapes[rows], cached.shapes[index[rows]])
    blank = np.flatnonzero(~cached.pixels.any(axis=(1, 2, 3)))
    index[np.isin(index, blank)] = -1
    return Masks(cached.pixels, cached.hashes, index)


def _decode(path: Path, size: int) -> Picture:
    """A picture of booleans, at full size whatever `size` is, since a reduced one loses thin lines."""
    picture = decode(path, MAX_PIXELS)
    pixels = levels(picture)[1] - picture.pixels if picture.inverted else picture.pixels
    brightness = pixels.max(axis=2) if pixels.ndim == 3 else pixels
    floor = JPEG_NOISE if picture.lossy else 0
    return Picture(brightness > max(WHITE_SHARE * brightness.max(), floor), picture.shape)


def _render(picture: Picture, preprocessing: Preprocessing) -> np.ndarray:
    """1 in every pixel into which the resizing of an image mixes any of the marked region."""
    return (fit(picture.pixels.astype(np.float32), picture.shape, preprocessing) > 0).astype(np.uint8)


MASKS = Source("masks", _decode, _render, "Check `mask_folder`, or empty the cell of a row without a mask")


def _check_aspects(cohort: Cohort, rows: np.ndarray, images: np.ndarray, masks: np.ndarray) -> None:
    """Scaled to the smaller of the two, a mask and its image may differ by the rounding of a side."""
    common = np.minimum(images.max(axis=1), masks.max(axis=1))[:, None]
    image, mask = (shapes * common / shapes.max(axis=1, keepdims=True) for shapes in (images, masks))
    if len(wrong := np.flatnonzero((np.abs(image - mask) > 1).any(axis=1))):
        assert cohort.mask_paths is not None
        row, more = rows[wrong[0]], f" (and {len(wrong) - 1:,} more)" if len(wrong) > 1 else ""
        mask_size, image_size = (f"{width}x{height}" for height, width in (masks[wrong[0]], images[wrong[0]]))
        raise InputError(
            f"{(cohort.places or cohort.names)[row]}{more}: the mask {str(cohort.mask_paths[row])!r} is "
            f"{mask_size}, but its image {str(cohort.paths[row])!r} is {image_size}; "
            "give both the same aspect"
        )
