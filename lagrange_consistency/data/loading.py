"""Turns a `Cohort` into a `Dataset`, by choosing the preprocessing and filling the cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd

from lagrange_consistency import storage
from lagrange_consistency.data.cache import Cached, Progress, cached_images
from lagrange_consistency.data.copies import find_copies, without_copies
from lagrange_consistency.data.crops import crop_regions, model_regions
from lagrange_consistency.data.dataset import Dataset, Masks, Preprocessing
from lagrange_consistency.data.images import IMAGES, Unreadable
from lagrange_consistency.data.levels import check_colours, check_set, with_statements
from lagrange_consistency.data.masks import load_masks
from lagrange_consistency.data.schema import SPLITS, Cohort
from lagrange_consistency.data.survey import (
    MAX_SIZE,
    MIN_SIZE,
    SURVEYED,
    choose_preprocessing,
    median_side,
    survey,
)
from lagrange_consistency.errors import InputError


def load_dataset(
    cohort: Cohort,
    max_size: int,
    size: int | None = None,
    preprocessing: Preprocessing | None = None,
    progress: Progress | None = None,
    *,
    multiple_of: int = 1,
    cropped: bool = False,
) -> Dataset:
    """Decode what the cache lacks, calling `progress(done, total)` meanwhile.

    Without `preprocessing`, the training images alone decide it. Without `size` they keep their typical
    longer side, up to `max_size`, and either is rounded up to a multiple of `multiple_of`.

    A model's `preprocessing` is used as it is, except for the task's `grey_range` and `grey`. If it crops,
    the task needs `crop`, unless `cropped` says that its images are crops already.

    Use the returned dataset's cohort from here on, since the task may ask to set duplicates aside, and a mask
    may turn out to be blank.
    """
    if size is not None and not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError(f"--image-size must be from {MIN_SIZE} to {MAX_SIZE}, not {size}")
    with writing_cache():
        if preprocessing is None:
            regions = _regions(cohort, progress)
            sample = survey(cohort, regions)
            size = size or max(MIN_SIZE, min(max_size, median_side(sample)))
            chosen = choose_preprocessing(cohort, sample, size + -size % multiple_of)
            preprocessing, cached = _for_training(cohort, chosen, regions, progress)
        else:
            preprocessing = with_statements(preprocessing, cohort.grey_range, cohort.grey)
            places = cohort.places or cohort.names
            regions = model_regions(preprocessing, cohort.crop, cropped, places, progress)
            cached = cached_images(cohort.paths, preprocessing, progress, cohort.places, IMAGES, regions)
            check_colours(cached.pixels, preprocessing)
        if not (cropped and preprocessing.crop):  # the bounds on contrast are those of whole images
            _check_splits(cohort, cached, preprocessing)
        masks = load_masks(cohort, preprocessing, cached.facts, progress)
        whole = cached if regions is None else None
        pictures = find_copies(cohort.paths, preprocessing, cached.facts, whole)
    if cohort.leave_out_duplicates:
        cohort = without_copies(cohort, pictures)
    if masks:
        cohort = _without_blank_masks(cohort, masks)
    boxes = None if regions is None else cached.facts["box"].copy()
    return Dataset(cohort, preprocessing, cached.pixels, cached.hashes, masks, boxes, pictures)


def typical_side(cohort: Cohort) -> int:
    """Return the median longer side of the training images after cropping, in pixels."""
    with writing_cache():
        return median_side(survey(cohort, _regions(cohort, None)))


@contextmanager
def writing_cache() -> Iterator[None]:
    """Report a full or read-only cache folder in one line."""
    try:
        yield
    except OSError as error:
        hint = "make room, or set LAGRANGE_CONSISTENCY_CACHE to another folder"
        where = storage.cache_folder()
        raise InputError(f"cannot write the image cache in {where}: {error.strerror}; {hint}") from error


def _regions(cohort: Cohort, progress: Progress | None) -> np.ndarray | None:
    return crop_regions(cohort.crop, cohort.places or cohort.names, progress) if cohort.crop else None


def _for_training(
    cohort: Cohort, chosen: Preprocessing, regions: np.ndarray | None, progress: Progress | None
) -> tuple[Preprocessing, Cached]:
    """Decode the images. If the sample missed a kind of training image, choose again with those."""
    try:
        return chosen, cached_images(cohort.paths, chosen, progress, cohort.places, IMAGES, regions)
    except Unreadable as error:
        missed = sorted(
            (row for row in error.mismatched if cohort.split[row] == "train"), key=cohort.paths.__getitem__
        )
        if not missed:
            raise
    added = missed[:: -(-len(missed) // SURVEYED)]
    chosen = choose_preprocessing(cohort, survey(cohort, regions, added), chosen.size)
    return chosen, cached_images(cohort.paths, chosen, progress, cohort.places, IMAGES, regions)


def _check_splits(cohort: Cohort, cached: Cached, preprocessing: Preprocessing) -> None:
    for split in SPLITS:
        lows, highs = cached.facts["levels"][cohort.split == split].T
        check_set(lows, highs, preprocessing, f"the {split} images")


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
