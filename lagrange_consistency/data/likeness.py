"""Decides at full size whether two files hold one picture, saved with another compression or depth."""

import math

import numpy as np

from lagrange_consistency.data.picture import Picture

LUMINANCE = np.array([0.299, 0.587, 0.114], dtype=np.float32)
ROUNDING = 1.5  # grey levels of 255, by which two depths of a picture may differ
UNKNOWN_STEP = 24  # stands for the quantisation of a lossy file that does not state it
CLIPPING = 3  # times a clipped block's error, which one of its frequencies may have beyond the half step
MEAN_ERROR = 0.8  # of the half step, over a block's frequencies; quantisation alone gives up to 0.58
_FREQUENCIES = np.arange(8)
_DCT = (np.cos(np.outer(_FREQUENCIES, _FREQUENCIES + 0.5) * np.pi / 8) / 2).astype(np.float32)
_DCT[0] /= math.sqrt(2)
# Rounding to whole levels errs alike in neighbouring pixels, so it moves the lowest frequencies most.
_DCT_ROUNDING = 3 + 5 / (1 + np.add.outer(_FREQUENCIES, _FREQUENCIES))


def same_picture(first: Picture, second: Picture) -> bool:
    """Tell whether the way in which the two were saved explains all of their difference."""
    if first.shape != second.shape:
        return False
    if _is_deep(first):
        first, second = second, first
    one, other = _brightness(first), _brightness(second)
    clipped = _clipped(first) | _clipped(second)
    level = float(np.ptp(one)) / 255 if _is_deep(first) else 1.0
    if _is_deep(second):
        if clipped.all() or not (line := _line(other[~clipped], one[~clipped])):
            return False
        if _is_deep(first) and _kind(first) == _kind(second) and not _changes_depth(*line):
            return False
        other = line[0] * other + line[1]
        other = other if _is_deep(first) else other.clip(0, 255)
    if not level or 4 * (one - other).var() >= one.var():  # two blank images share nothing but their level
        return False
    difference = (one - other) / level
    if not (first.lossy or second.lossy):
        return bool(np.abs(difference).max() <= ROUNDING)
    steps = _steps(first), _steps(second)
    if any(picture.lossy and not picture.quantisation for picture in (first, second)):
        clipped = np.ones_like(clipped)
    # A JPEG's blocks start in the corner that was its top left before it was turned upright.
    corners = [(), (0,), (1,), (0, 1)]
    return any(_within(np.flip(difference, axes), np.flip(clipped, axes), steps) for axes in corners)


def _pixels(picture: Picture) -> np.ndarray:
    return picture.pixels if picture.windowed is None else picture.windowed


def _is_deep(picture: Picture) -> bool:
    return _pixels(picture).dtype != np.uint8


def _kind(picture: Picture) -> tuple:
    return picture.pixels.dtype.kind, picture.declared, picture.inverted, picture.lossy


def _brightness(picture: Picture) -> np.ndarray:
    pixels = _pixels(picture).astype(np.float32)
    pixels = pixels @ LUMINANCE if pixels.ndim == 3 else pixels
    return 255 - pixels if picture.inverted else pixels


def _clipped(picture: Picture) -> np.ndarray:
    """Mark the pixels of an 8-bit picture that may have been cut off at black or white."""
    if _is_deep(picture):
        return np.zeros(picture.shape, dtype=bool)
    pixels = np.atleast_3d(_pixels(picture))
    return ((pixels == 0) | (pixels == 255)).any(axis=2)


def _line(x: np.ndarray, y: np.ndarray) -> tuple[float, float] | None:
    """Fit the slope and offset that map `x` to `y`, if `y` rises with it."""
    x_mean, y_mean = float(x.mean(dtype=float)), float(y.mean(dtype=float))
    rise = float(((x - x_mean) * (y - y_mean)).mean(dtype=float))
    if rise <= 0:
        return None
    slope = rise / float(x.var(dtype=float))
    return slope, y_mean - slope * x_mean


def _changes_depth(slope: float, offset: float) -> bool:
    """Tell a shift of bits or of the zero point, such as HU + 1024, from a merely brighter picture."""
    bits = math.log2(slope)
    if abs(bits - round(bits)) > 0.01:
        return False
    return round(bits) != 0 or abs(offset) > 999 or abs(offset) + abs(bits) < 1e-3


def _steps(picture: Picture) -> np.ndarray:
    if not picture.quantisation:
        return np.full((8, 8), UNKNOWN_STEP * picture.lossy)
    table = np.reshape(picture.quantisation, (8, 8))
    return np.maximum(table, table.T)


def _within(difference: np.ndarray, clipped: np.ndarray, steps: tuple[np.ndarray, np.ndarray]) -> bool:
    """Test that no frequency of any 8 by 8 block differs by more than JPEG's half step and some rounding.

    Clipping, and the cut at the image's edge, spread a block's error over its frequencies.
    """

    def blocks(array: np.ndarray, fill: float) -> np.ndarray:
        array = np.pad(array, [(0, -side % 8) for side in array.shape], constant_values=fill)
        return array.reshape(len(array) // 8, 8, -1, 8).swapaxes(1, 2)

    errors = blocks(difference, 0)
    frequencies = np.abs(_DCT @ errors @ _DCT.T)
    slack = CLIPPING * _root_mean_square(errors) * blocks(clipped, True).any(axis=(2, 3))
    excess = (frequencies - np.add(*steps) / 2 - _DCT_ROUNDING).max(axis=(2, 3))
    shares = frequencies / (np.hypot(*steps) / 2 + _DCT_ROUNDING)
    shares[..., 0, 0] = 0  # clipping moves a block's mean, and it has its bound above
    return bool((excess <= slack).all() and (_root_mean_square(shares) <= MEAN_ERROR).all())


def _root_mean_square(blocks: np.ndarray) -> np.ndarray:
    return np.sqrt((blocks**2).mean(axis=(2, 3)))
