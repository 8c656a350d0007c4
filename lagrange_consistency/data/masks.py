"""Reads the masks of regions that a model must not use, aligned with the cached images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from lagrange_consistency.data.cache import Progress, cached_images
from lagrange_consistency.data.dataset import Masks, Preprocessing
from lagrange_consistency.data.decoding import decode
from lagrange_consistency.data.images import Region, Source, aspects_differ, fit, with_margin
from lagrange_consistency.data.levels import own_range
from lagrange_consistency.data.picture import Picture
from lagrange_consistency.data.schema import Cohort
from lagrange_consistency.errors import InputError

WHITE_SHARE = 1 / 3  # of a mask's brightest value: above JPEG ringing, and below a faint stroke
JPEG_NOISE = 32  # in a JPEG, no level up to this one is white


def load_masks(
    cohort: Cohort, preprocessing: Preprocessing, facts: np.ndarray, progress: Progress | None
) -> Masks | None:
    """Read the cohort's masks, each cropped and scaled as its image was. `facts` are those of the images."""
    if cohort.mask_paths is None:
        return None
    index = pd.factorize(np.array(cohort.mask_paths, dtype=object))[0]
    rows = np.flatnonzero(index >= 0)
    regions = _regions(facts[rows], preprocessing.margin)
    keys = np.column_stack([index[rows], regions])
    _, first, index[rows] = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    paths = [path for row in rows[first] if (path := cohort.mask_paths[row])]
    places = [cohort.places[row] for row in rows[first]] if cohort.places else ()
    settings = Preprocessing(preprocessing.size, 1)
    cached = cached_images(paths, settings, progress, places, MASKS, regions[first])
    _check_aspects(cohort, rows, facts["shape"][rows], cached.facts["shape"][index[rows]])
    blank = np.flatnonzero(~cached.pixels.any(axis=(1, 2, 3)))
    index[np.isin(index, blank)] = -1
    return Masks(cached.pixels, cached.hashes, index)


def _regions(facts: np.ndarray, margin: float) -> np.ndarray:
    """Give each image's crop, shape and extent as 8 numbers, or zeros if it is only scaled."""
    regions = np.zeros((len(facts), 8))
    for row in np.flatnonzero((facts["extent"] != facts["shape"]).any(axis=1)):
        box, shape, extent = (facts[name][row].tolist() for name in ("box", "shape", "extent"))
        regions[row] = *with_margin(box, shape, margin), *shape, *extent
    return regions


def decode_mask(path: Path) -> Picture:
    """Read a mask as a picture of booleans. It has its full size, since a reduced one loses thin lines."""
    picture = decode(path)
    floor = JPEG_NOISE if picture.quantisation else 0
    picture = picture.first_reading or picture
    pixels = own_range(picture)[1] - picture.pixels if picture.inverted else picture.pixels
    brightness = pixels.max(axis=2) if pixels.ndim == 3 else pixels
    return Picture(brightness > max(WHITE_SHARE * brightness.max(), floor), picture.shape)


def _read(path: Path, preprocessing: Preprocessing, region: Region) -> tuple[np.ndarray, tuple]:
    """Mark every pixel into which the resizing of an image mixes any of the masked region."""
    mask = decode_mask(path)
    pixels = mask.pixels.astype(np.float32)
    extent: Sequence[float] = mask.shape
    if any(region):
        x0, y0, x1, y1, height, width = map(int, region[:6])
        pixels = np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BOX))
        pixels, extent = pixels[y0:y1, x0:x1], region[6:]
    square = (fit(pixels, extent, preprocessing) > 0).astype(np.uint8)
    return square, (mask.content_hash(), mask.shape, 0, extent, 0, False)


MASKS = Source("masks", _read, "Check `mask_folder`, or empty the cell of a row without a mask")


def _check_aspects(cohort: Cohort, rows: np.ndarray, images: np.ndarray, masks: np.ndarray) -> None:
    if len(wrong := np.flatnonzero(aspects_differ(images, masks))):
        assert cohort.mask_paths is not None
        row, more = rows[wrong[0]], f" (and {len(wrong) - 1:,} more)" if len(wrong) > 1 else ""
        mask_size, image_size = (f"{width}x{height}" for height, width in (masks[wrong[0]], images[wrong[0]]))
        raise InputError(
            f"{(cohort.places or cohort.names)[row]}{more}: the mask {str(cohort.mask_paths[row])!r} is "
            f"{mask_size}, but its image {str(cohort.paths[row])!r} is {image_size}; "
            "give both the same aspect"
        )
