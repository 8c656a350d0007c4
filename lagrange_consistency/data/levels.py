"""The rule that maps a picture's values to 8 bits, for training, `predict` and `evaluate` alike."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.picture import Picture, to_bytes
from lagrange_consistency.data.ranges import Spread, full_depth, is_full_depth, spread_of
from lagrange_consistency.errors import InputError

GREY_RULE = 2
BYTES, DECLARED, INTEGER, FLOAT = "8-bit", "DICOM without a window", "16-bit", "float"
FAR_ABOVE, FAR_BELOW = 3, 8  # widths of the range; an image further out than this is on another scale
FEW_LEVELS = 16  # what 12 bits keep when they are read as 16
TINT, TINTED_SHARE = 16, 0.05  # an image has colour if its channels differ this much on this share of it
SET_SIZE = 8  # so many images are not all dim or bright by chance
STATE_RANGE = "State which values are black and white: `grey_range: [0, 4095]` in the task, or `predict "
STATE_RANGE += "--grey-range 0 4095`, for 12 bits"
STATE_GREY = "To use them all the same, set `grey: true` in the task, or give `predict --grey`"


class Mismatch(InputError):
    """An image can be decoded, but the rule for grey levels cannot place it."""

    def __init__(self, cause: str, cure: str = STATE_RANGE) -> None:
        super().__init__(cause)
        self.cure = cure


class Shown(NamedTuple):
    """A picture's pixels in 8 bits, with the levels that they would span if nothing were clipped."""

    pixels: np.ndarray
    low: float = math.nan  # NaN for a picture that needed no range
    high: float = math.nan


def with_statements(
    preprocessing: Preprocessing, grey_range: Sequence[float] | None, grey: bool
) -> Preprocessing:
    """Return a model's preprocessing for images whose range or colours the user has stated."""
    if grey:
        preprocessing = replace(preprocessing, colours="any")
    if grey_range is None:
        return preprocessing
    if len(grey_range) != 2 or not -math.inf < grey_range[0] < grey_range[1] < math.inf:
        raise InputError(f"the grey range must be two numbers, black and a higher white, not {grey_range}")
    black, white = map(float, grey_range)
    stated = replace(preprocessing, grey_rule=GREY_RULE, stated=True, black=black, white=white)
    return replace(stated, depths=f"{BYTES}, {INTEGER}", least_contrast=0.0, most_contrast=0.0)


def depth_of(picture: Picture) -> str:
    """Name the kind of values that a picture has. A DICOM file's window makes 8 bits of them."""
    if picture.pixels.dtype == np.uint8 or picture.windowed is not None or picture.window_fault:
        return BYTES
    return DECLARED if picture.declared else FLOAT if picture.pixels.dtype.kind == "f" else INTEGER


def has_colour(pixels: np.ndarray, full_scale: float = 255) -> bool:
    """Tell real colour from grey with a JPEG's noise or a few coloured marks."""
    if pixels.ndim == 2:
        return False
    stride = max(1, min(pixels.shape[:2]) // 64)
    return bool((np.ptp(pixels[::stride, ::stride], axis=2) > TINT * full_scale / 255).mean() > TINTED_SHARE)


def declared_ends(picture: Picture) -> tuple[float, float]:
    """Return the values that a DICOM file without a window means as black and as white."""
    assert picture.declared
    lowest, highest = picture.declared
    return (highest, lowest) if picture.inverted else (lowest, highest)


def own_range(picture: Picture) -> tuple[float, float]:
    """Return the black and white that hold all of a picture. For integers, white is that of a bit depth."""
    low, high = picture.pixels.min().item(), picture.pixels.max().item()
    return float(min(low, 0)), full_depth(high) if isinstance(high, int) else float(high)


def show(picture: Picture, preprocessing: Preprocessing) -> Shown:
    """Map a picture to 8 bits, or raise a Mismatch if it is unlike the training images."""
    has_window = picture.windowed is not None or picture.window_fault
    if preprocessing.grey_rule == 1 and (picture.first_reading or not has_window):
        return Shown(_first_rule(picture.first_reading or picture, preprocessing))
    shown = _second_rule(picture, preprocessing)
    if preprocessing.colours == "grey" and has_colour(shown.pixels):
        raise Mismatch("has colour, but the training images are grey", STATE_GREY)
    if picture.padding is not None:
        return shown._replace(pixels=shown.pixels * ~picture.padding)
    return shown


def _first_rule(picture: Picture, preprocessing: Preprocessing) -> np.ndarray:
    pixels = picture.pixels
    if pixels.dtype != np.uint8:
        black, white = own_range(picture)
        pixels = to_bytes(pixels, min(black, preprocessing.black), max(white, preprocessing.white))
    return 255 - pixels if picture.inverted else pixels


def _second_rule(picture: Picture, settings: Preprocessing) -> Shown:
    black, white = settings.black, settings.white
    has_range, depth = white > black, depth_of(picture)
    if picture.widened and has_range and (settings.stated or not np.ptp(picture.pixels)):
        picture, depth = replace(picture, pixels=257 * picture.pixels.astype(np.int32)), INTEGER
    deep = picture.pixels.dtype != np.uint8
    if deep and settings.stated:
        return _mapped(picture, spread_of(picture), black, white)
    # A range from the data says nothing of what another kind of file means by black and white.
    standard = is_full_depth(*((black, white) if has_range else (settings.dicom_black, settings.dicom_white)))
    usable = depth in settings.depths or (standard and not settings.stated)
    if depth == BYTES and (usable or not deep):
        if not usable:
            raise Mismatch(f"has 8 bits, but {_trained_on(settings)}")
        if picture.window_fault and not settings.stated:
            raise Mismatch(
                picture.window_fault, f"Correct those attributes, or have them ignored. {STATE_RANGE}"
            )
        pixels = picture.pixels if picture.windowed is None or settings.stated else picture.windowed
        return Shown(255 - pixels if picture.inverted else pixels)
    spread = spread_of(picture)
    if picture.declared and (standard or DECLARED in settings.depths):
        return _by_declared_bits(picture, spread, settings)
    values = f"has {'float' if depth == FLOAT else 'integer'} values from {spread.least:g} to {spread.most:g}"
    if not has_range:
        raise Mismatch(f"{values}, but {_trained_on(settings)}")
    shares = spread.scaled(black, white)
    far = shares.bright > 1 + FAR_ABOVE or shares.high < -FAR_BELOW
    tiny = depth == FLOAT and INTEGER in settings.depths and shares.most - shares.least < 2 / 255
    if (far or tiny) and spread.most > spread.least:
        raise Mismatch(f"{values}, but {_trained_on(settings)}")
    return _mapped(picture, spread, black, white, widen=True)


def _by_declared_bits(picture: Picture, spread: Spread, settings: Preprocessing) -> Shown:
    start, end = declared_ends(picture)
    if DECLARED not in settings.depths and abs(end - start) > 2**14 and 0 < spread.high < 2**12:
        raise Mismatch(
            f"declares 16 bits but holds values up to {spread.high:g}, and {_trained_on(settings)}"
        )
    ends = [start + share * (end - start) for share in (settings.dicom_black, settings.dicom_white)]
    return _mapped(picture, spread, min(ends), max(ends), widen=True)


def _mapped(picture: Picture, spread: Spread, black: float, white: float, widen: bool = False) -> Shown:
    """Map a range to 8 bits. With `widen`, an image that lies well outside it extends it for itself."""
    levels = spread.scaled(black, white)
    if widen and spread.bright > white:
        white = full_depth(spread.high) if white >= 255 and is_full_depth(black, white) else spread.high
    if widen and (spread.low + spread.bright) / 2 < black:
        black = spread.low
    pixels = to_bytes(picture.pixels, black, white)
    return Shown(255 - pixels if picture.inverted else pixels, 255 * levels.low, 255 * levels.high)


def _trained_on(settings: Preprocessing) -> str:
    values = f", from {settings.black:g} to {settings.white:g}" if settings.white > settings.black else ""
    return f"the training images are {settings.depths or BYTES}{values}"


def check_set(lows: np.ndarray, highs: np.ndarray, settings: Preprocessing, what: str) -> None:
    """Refuse images that together are on another scale than the training images.

    `lows` and `highs` are those of each image's `Shown`. One image may be dim or bright, but not most.
    """
    lows, highs = lows[highs > lows], highs[highs > lows]
    if len(lows) < (1 if settings.stated else SET_SIZE):
        return
    contrast = np.median(highs - lows)
    if ((highs <= 1) | (lows >= 254)).mean() > 0.5:
        cause = "would be black or white"
    elif settings.most_contrast and not settings.least_contrast <= contrast <= settings.most_contrast:
        cause = f"span far {'fewer' if contrast < settings.least_contrast else 'more'} levels than training"
    else:
        return
    values = f"{settings.black:g} to {settings.white:g}" if settings.white > settings.black else "their bits"
    raise InputError(f"on the range of {values}, most of {what} {cause}. {STATE_RANGE}")


def check_colours(images: np.ndarray, settings: Preprocessing) -> None:
    """Refuse mostly grey images, uint8 [N, size, size, 3], for a model that has seen only colour."""
    if settings.colours == "colour":
        sample = [image for image in images[:: max(1, len(images) // 64)] if np.ptp(image)]
        if sum(not np.ptp(image, axis=2).any() for image in sample) > len(sample) / 2:
            raise InputError(f"the images are grey, but all the training images have colour. {STATE_GREY}")
