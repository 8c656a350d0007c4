"""From a `Cohort` to a `Dataset`: choosing the preprocessing and filling the cache."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lagrange_consistency import storage
from lagrange_consistency.data.cache import FORMAT, cache_root, cached_images, stamp
from lagrange_consistency.data.dataset import Dataset, Masks, Preprocessing
from lagrange_consistency.data.decoding import decode
from lagrange_consistency.data.images import levels
from lagrange_consistency.data.masks import load_masks
from lagrange_consistency.data.parallel import in_parallel
from lagrange_consistency.data.schema import Cohort
from lagrange_consistency.errors import InputError

MIN_SIZE, MAX_SIZE = 16, 4096
SURVEYED = 256  # training images that decide the size, the channels and the intensity range


def load_dataset(
    cohort: Cohort,
    max_size: int,
    size: int | None = None,
    preprocessing: Preprocessing | None = None,
    progress: Callable[[int, int], None] | None = None,
    *,
    multiple_of: int = 1,
) -> Dataset:
    """Decode what the cache lacks, calling `progress(done, total)` meanwhile.

    A given `preprocessing` is used as it is. Otherwise the training images alone decide it: without `size`,
    they keep their typical longer side, up to `max_size`. Use the returned dataset's cohort from here on,
    since the task may ask to set duplicates aside, and a mask may turn out to be blank.
    """
    if size is not None and not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError(f"--image-size must be from {MIN_SIZE} to {MAX_SIZE}, not {size}")
    try:
        if preprocessing is None:
            found = _survey(cohort)
            size = size or max(MIN_SIZE, min(max_size, found["side"]))
            preprocessing = Preprocessing(
                size=size + -size % multiple_of,
                channels=3 if found["colour"] and not cohort.grey else 1,
                black=found["black"],
                white=found["white"],
            )
        images, hashes, shapes = cached_images(cohort.paths, preprocessing, progress, cohort.places)
        masks = load_masks(cohort, preprocessing.size, shapes, progress)
    except OSError as error:
        hint = "make room, or set LAGRANGE_CONSISTENCY_CACHE to another folder"
        where = storage.cache_folder()
        raise InputError(f"cannot write the image cache in {where}: {error.strerror}; {hint}") from error
    if cohort.leave_out_duplicates:
        cohort = _without_duplicates(cohort, hashes)
    if masks:
        cohort = _without_blank_masks(cohort, masks)
    return Dataset(cohort, preprocessing, images, hashes, masks)


def typical_side(cohort: Cohort) -> int:
    """Return the median longer side of the training images, in pixels."""
    return _survey(cohort)["side"]


def _survey(cohort: Cohort) -> dict[str, Any]:
    """What an even sample of the training images is like. The answer is kept until one of them changes."""
    training = sorted((cohort.paths[row] for row in cohort.rows("train")), key=str)
    if not training:
        raise InputError("the train split has no rows")
    picks = np.linspace(0, len(training) - 1, min(SURVEYED, len(training))).round().astype(int)
    paths = [training[pick] for pick in picks]
    file = cache_root() / f"{storage.digest(FORMAT, paths)}.json"
    state = storage.digest([stamp(path) for path in paths])
    with suppress(OSError, ValueError, KeyError):
        return storage.read_json(file)[state]
    with in_parallel(_describe, paths) as results:
        sides, colour, black, white = zip(*list(filter(None, results)) or [(0, False, 0.0, 0.0)], strict=True)
    found = {"side": int(np.median(sides)), "colour": any(colour), "black": min(black), "white": max(white)}
    storage.write_json(file, {state: found})
    return found


def _describe(path: Path) -> tuple[int, bool, float, float] | None:
    try:
        picture = decode(path, MIN_SIZE)
    except InputError:
        return None  # filling the cache reports it, together with the others
    black, white = (0.0, 0.0) if picture.pixels.dtype == np.uint8 else levels(picture)
    return max(picture.shape), picture.pixels.ndim == 3, black, white


def _without_blank_masks(cohort: Cohort, masks: Masks) -> Cohort:
    named = np.array(cohort.mask_paths, dtype=object)
    blank = pd.notna(named) & ~masks.marked
    if not blank.any():
        return cohort
    note = f"The mask has no white in {blank.sum():,} of the rows, such as that of "
    note += f"{cohort.names[blank.argmax()]!r}. They count as unmarked."
    return replace(
        cohort, mask_paths=np.where(masks.marked, named, np.array(None)).tolist(), notes=(*cohort.notes, note)
    )


def _without_duplicates(cohort: Cohort, hashes: np.ndarray) -> Cohort:
    """Set every copy aside: their labels may disagree, and none has a better claim than another."""
    copies = pd.Index(hashes).duplicated(keep=False)
    if not copies.any():
        return cohort
    note = f"Set aside {copies.sum():,} images that have an identical twin, such as "
    note += f"{cohort.names[copies.argmax()]!r}."
    return replace(cohort, split=np.where(copies, "", cohort.split), notes=(*cohort.notes, note))
