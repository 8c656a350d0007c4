"""Measures the values of a picture, and chooses black and white from those of many."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lagrange_consistency.data.picture import Picture

SAMPLED_SIDE = 256  # a picture's quantiles come from about this many rows and columns
HOT_PIXELS = 3  # at each end of a picture's values, which may lie anywhere
ODD_IMAGES = 0.02  # the share of the images at each end that may do so too
WELL_USED = 0.4  # a bit depth is kept as the range where the images span this share of it
HEADROOM = 0.1  # of the span, at each end of a range that is taken from the data


class Spread(NamedTuple):
    """A spread summarises the values of one picture."""

    least: float
    low: float  # this and the next two leave out padding, saturation and hot pixels
    bright: float  # the 90th percentile
    high: float
    most: float

    def scaled(self, black: float, white: float) -> "Spread":
        """Return the values as shares of the way from `black` to `white`."""
        return Spread(*sorted((value - black) / ((white - black) or 1) for value in self))


def spread_of(picture: Picture) -> Spread:
    """Measure a picture's values. A lowest value of 0 or less, and a saturated highest, may fill any area."""
    pixels, stride = picture.pixels, math.ceil(math.sqrt(picture.pixels.size) / SAMPLED_SIDE)
    if picture.padding is None or picture.padding.all():
        values = np.sort(pixels[::stride, ::stride], axis=None)
    else:
        pixels = pixels[~picture.padding]
        values = np.sort(pixels[::stride][::stride])
    least, most = pixels.min().item(), pixels.max().item()
    saturated = most >= 255 and math.log2(most + 1).is_integer()
    start = values.searchsorted(least, "right") if least <= 0 else 0
    inner = values[start : values.searchsorted(most) if saturated else None]
    if len(inner) <= 4 * HOT_PIXELS:
        return Spread(least, least, max(least, values[len(values) * 9 // 10].item()), most, most)
    inner = inner[HOT_PIXELS:-HOT_PIXELS]
    return Spread(least, inner[0].item(), inner[len(inner) * 9 // 10].item(), inner[-1].item(), most)


def full_depth(value: float) -> float:
    """Return the highest level of the fewest bits, from 8 on, that hold `value`."""
    return float(2 ** max(math.ceil(value), 255).bit_length() - 1)


def is_full_depth(black: float, white: float) -> bool:
    """Tell whether a range is a whole bit depth or 0 to 1, so that it agrees with that of 8-bit files."""
    return black == 0 and white in (1, full_depth(white))


def robust_range(spreads: Sequence[Spread]) -> tuple[float, float]:
    """Choose black and white so that neither a few pixels nor a few images decide them."""
    least, lows, _, highs, most = np.array(spreads, dtype=float).T
    odd = math.ceil(ODD_IMAGES * len(spreads)) if len(spreads) >= 5 else 0
    low, high = np.sort(lows)[odd], np.sort(highs)[-1 - odd]
    reach = (high - low) / 2 if high > low else math.inf
    ends = np.concatenate([least, lows, highs, most])
    near = ends[(ends >= low - reach) & (ends <= high + reach)]
    low, high = near.min().item(), near.max().item()
    top = 1.0 if high <= 1 else full_depth(high)
    if low >= 0 and (high - low >= WELL_USED * top or high == low):
        return 0.0, top
    room = HEADROOM * (high - low) or 1.0
    return max(low - room, 0.0) if low >= 0 else low - room, high + room
