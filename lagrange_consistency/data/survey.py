"""Chooses the preprocessing from a sample of the training images."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lagrange_consistency import storage
from lagrange_consistency.data import levels
from lagrange_consistency.data.cache import FORMAT, cache_root, stamp
from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.decoding import decode
from lagrange_consistency.data.images import box_in, with_margin
from lagrange_consistency.data.parallel import in_parallel
from lagrange_consistency.data.ranges import Spread, robust_range, spread_of
from lagrange_consistency.data.schema import Cohort
from lagrange_consistency.errors import InputError

MIN_SIZE, MAX_SIZE = 16, 4096
SURVEYED = 256  # training images that decide the size, the channels and the range
CONTRAST_RATIO = 3  # a set may have this many times more or less contrast than training; two bits make 4


class Description(NamedTuple):
    """A description is what the survey keeps of one training image."""

    side: float  # the longer one, after cropping
    depth: str
    channels: int
    colourful: bool
    spread: Spread  # of its values
    ends: tuple[float, float]  # the values that its file means as black and white, if it says
    sampled: bool  # False for an image that was added because the sample had none of its kind


def survey(cohort: Cohort, regions: np.ndarray | None, added: Sequence[int] = ()) -> list[Description]:
    """Describe an even sample of the training images. The answer is kept until one of them changes.

    `added` are further training rows, which from then on belong to that answer.
    """
    rows = np.flatnonzero(cohort.split == "train").tolist()
    if not rows:
        raise InputError("the train split has no rows")
    margin = cohort.crop.margin if cohort.crop else 0.0

    def region(row: int) -> list[float]:
        return [] if regions is None else regions[row].tolist()

    def describe(row: int) -> Description | None:
        try:
            return _describe(cohort.paths[row], region(row), margin, row not in added)
        except InputError:
            return None  # filling the cache reports it, together with the others

    if regions is not None:
        rows.sort(key=region)
    rows.sort(key=lambda row: str(cohort.paths[row]))
    rows = [
        rows[pick] for pick in np.linspace(0, len(rows) - 1, min(SURVEYED, len(rows))).round().astype(int)
    ]
    file = (
        cache_root() / f"{storage.digest(FORMAT, [cohort.paths[row] for row in rows], regions is None)}.json"
    )
    state = storage.digest([stamp(cohort.paths[row], margin, *region(row)) for row in rows])
    if not added:
        with suppress(OSError, ValueError, KeyError, TypeError):
            found = [Description(*each) for each in storage.read_json(file)[state]]
            return [each._replace(spread=Spread(*each.spread)) for each in found]
    added = [row for row in added if row not in rows]
    with in_parallel(describe, [*rows, *added]) as results:
        found = list(filter(None, results))
    storage.write_json(file, {state: found})
    return found


def _describe(path: Path, region: list[float], margin: float, sampled: bool) -> Description:
    picture = decode(path, MIN_SIZE)
    height, width = picture.shape
    if region:
        x0, y0, x1, y1 = with_margin(box_in(picture, region), picture.shape, margin)
        height, width = y1 - y0, x1 - x0
    depth, spread, ends = levels.depth_of(picture), spread_of(picture), (0.0, 255.0)
    if depth == levels.DECLARED:
        ends = levels.declared_ends(picture)
    elif picture.windowed is not None:
        spread = spread_of(replace(picture, pixels=picture.windowed))
    colourful = levels.has_colour(picture.pixels, 255 if depth == levels.BYTES else spread.high)
    channels = 3 if picture.pixels.ndim == 3 else 1
    return Description(max(height * picture.aspect, width), depth, channels, colourful, spread, ends, sampled)


def median_side(images: Sequence[Description]) -> int:
    """Return the median longer side of the sample, or 0 if none of it can be read."""
    return int(np.median([image.side for image in images if image.sampled] or [0]))


def choose_preprocessing(cohort: Cohort, images: Sequence[Description], size: int) -> Preprocessing:
    """Choose the channels and the grey levels that suit the surveyed images."""
    channels = 1 if cohort.grey else max((image.channels for image in images if image.sampled), default=1)
    colours = "any"
    if not cohort.grey and channels == 1 and all(image.channels == 1 for image in images):
        colours = "grey"
    elif channels == 3 and all(image.colourful for image in images):
        colours = "colour"
    chosen = Preprocessing(size, channels, grey_rule=levels.GREY_RULE, colours=colours)
    if cohort.crop:
        chosen = replace(chosen, crop=True, margin=cohort.crop.margin)
    chosen = replace(chosen, depths=", ".join(sorted({image.depth for image in images})))
    numeric = [image.spread for image in images if image.depth in (levels.INTEGER, levels.FLOAT)]
    declared = [image.spread.scaled(*image.ends) for image in images if image.depth == levels.DECLARED]
    plain = [image.spread.scaled(0, 255) for image in images if image.depth == levels.BYTES]
    if cohort.grey_range:
        chosen = replace(levels.with_statements(chosen, cohort.grey_range, False), depths=chosen.depths)
        if plain:  # the stated range replaces the windows that some of these were measured through
            return chosen
        numeric, declared = [image.spread for image in images], []
    elif numeric:
        black, white = robust_range(numeric)
        chosen = replace(chosen, black=black, white=white)
    if declared:
        black, white = robust_range(declared)
        chosen = replace(chosen, dicom_black=black, dicom_white=white)
    deep = [each.scaled(chosen.black, chosen.white) for each in numeric]
    deep += [each.scaled(chosen.dicom_black, chosen.dicom_white) for each in declared]
    if not chosen.stated:
        _check_one_scale(_contrasts(deep))
    if not len(contrasts := _contrasts(deep + plain)):
        return chosen
    few, usual, many = np.percentile(contrasts, [5, 50, 95]).tolist()
    least, most = min(few, usual / CONTRAST_RATIO), max(many, usual * CONTRAST_RATIO)
    return replace(chosen, least_contrast=least, most_contrast=most)


def _contrasts(shares: Sequence[Spread]) -> np.ndarray:
    """Count the grey levels that each image spans, leaving out the flat ones."""
    return np.array([255 * (each.high - each.low) for each in shares if each.high > each.low])


def _check_one_scale(contrasts: np.ndarray) -> None:
    if len(contrasts) >= levels.SET_SIZE and (usual := np.median(contrasts)) <= levels.FEW_LEVELS:
        raise InputError(
            f"the training images are on different scales: a range for all of them leaves most with about "
            f"{usual:.0f} grey levels. Save them on one scale. Or: {levels.STATE_RANGE}"
        )
