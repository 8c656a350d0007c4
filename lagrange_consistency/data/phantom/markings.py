"""This module draws the vessels and the seven findings of one lung, as brightness to add to a chest.

The midline is at the left edge of each array.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from lagrange_consistency.data.phantom.anatomy import HILUM, SIDE, SIZE, Y, blob, chest_wall, step
from lagrange_consistency.logic.rules import EDEMA

# The brightness of each finding at full strength. Smaller is harder.
CONTRAST = {
    "vascular_congestion": 0.26,
    "hilar_congestion": 0.36,
    "peribronchial_cuffing": 0.42,
    "septal_lines": 0.38,
    "interstitial_abnormality": 0.26,
    "air_bronchograms": 0.36,
    "parenchymal_opacity": 0.42,
}

_X = SIDE[:, SIZE // 2 :]
_OVERSAMPLING = 4
Stroke = tuple[float, float, float, float, float]  # x and y of both ends, and the width


def draw_lung(rng: np.random.Generator) -> np.ndarray:
    """Draw the normal vessels and then each finding at full strength, as float32 [1 + K, SIZE, SIZE / 2]."""
    upper = [s for angle in (-1.4, -0.95, -0.45) for s in _tree(HILUM, angle, 11, 1.1, 3, rng)]
    lower = [s for angle in (0.15, 0.75, 1.2) for s in _tree(HILUM, angle, 12, 1.7, 3, rng)]
    findings = {
        "vascular_congestion": _paint(upper, widen=2.3) + 0.35 * _paint(lower, widen=1.4),
        "hilar_congestion": _swollen_hilum(rng),
        "peribronchial_cuffing": _cuffs(rng),
        "septal_lines": _kerley_lines(rng),
        "interstitial_abnormality": _reticulation(rng),
        "air_bronchograms": _bronchogram(rng),
        "parenchymal_opacity": _consolidation(rng),
    }
    layers = [0.09 * _paint(upper + lower), *(CONTRAST[name] * findings[name] for name in EDEMA.findings)]
    return np.stack(layers).astype(np.float32)


def _swollen_hilum(rng: np.random.Generator) -> np.ndarray:
    spot = blob((_X - HILUM[0] - 1) / rng.uniform(5.5, 7), (Y - HILUM[1]) / rng.uniform(8, 10.5))
    return np.minimum(1.4 * spot * (1 + 0.15 * _clouds(1.8, rng)), 1)


def _cuffs(rng: np.random.Generator) -> np.ndarray:
    """Draw thick-walled bronchi seen end on, as rings around the hilum."""
    rings = np.zeros((SIZE, SIZE // 2))
    for x, y in np.array([(18, 32), (25, 41), (23, 52)]) + rng.uniform(-1.8, 1.8, (3, 2)):
        distance = np.hypot(_X - x, Y - y)
        rings += step(1.3 * (1 - np.abs(distance - rng.uniform(2.4, 3)))) - 0.25 * step(1.5 - distance)
    return rings


def _kerley_lines(rng: np.random.Generator) -> np.ndarray:
    """Draw short level lines that meet the chest wall at the base of the lung."""
    heights = 53 + 4.6 * np.arange(6) + rng.uniform(-2, 2) + rng.uniform(-0.6, 0.6, 6)
    return _paint(
        (wall, y, wall - rng.uniform(7, 12), y + rng.uniform(-0.6, 0.6), 1.3)
        for y, wall in zip(heights, chest_wall(heights), strict=True)
    )


def _reticulation(rng: np.random.Generator) -> np.ndarray:
    """Draw a fine net over the whole lung."""
    return np.maximum(1 - (_clouds(1.5, rng) / 0.5) ** 2, 0) * (0.8 + 0.15 * _clouds(5, rng))


def _bronchogram(rng: np.random.Generator) -> np.ndarray:
    """Draw dark branching airways, outlined by the dense lung around them."""
    airways = _paint(_tree((HILUM[0] + 1, HILUM[1] + 1), rng.uniform(0.55, 0.8), 9.5, 2.6, 3, rng))
    dense = np.minimum(5 * gaussian_filter(airways, 3.2), 1)
    return dense * (1 - 1.25 * airways)


def _consolidation(rng: np.random.Generator) -> np.ndarray:
    """Draw fluffy, confluent patches that spare the edge of the lung (the bat's wing pattern)."""
    wing = blob((_X - rng.uniform(20, 24)) / 13, (Y - rng.uniform(42, 54)) / 23)
    return np.clip(wing * (1.15 + 0.3 * _clouds(2.4, rng)), 0, 1.1)


def _clouds(scale: float, rng: np.random.Generator) -> np.ndarray:
    """Return smooth noise with a standard deviation of 1."""
    noise = gaussian_filter(rng.normal(size=(SIZE, SIZE // 2)), scale)
    return noise / noise.std()


def _tree(
    start: tuple[float, float],
    angle: float,
    length: float,
    width: float,
    depth: int,
    rng: np.random.Generator,
) -> Iterator[Stroke]:
    """Yield the strokes of a tapering branch that forks `depth - 1` times.

    An angle of 0 points outwards, and a positive one down.
    """
    angle += rng.uniform(-0.2, 0.2)
    reach = length * rng.uniform(0.8, 1.2)
    end = (start[0] + reach * np.cos(angle), start[1] + reach * np.sin(angle))
    yield (*start, *end, width)
    if depth > 1:
        for turn in (-0.5, 0.5):
            yield from _tree(end, angle + turn, 0.85 * length, 0.68 * width, depth - 1, rng)


def _paint(strokes: Iterable[Stroke], widen: float = 1) -> np.ndarray:
    canvas = Image.new("L", (SIZE // 2 * _OVERSAMPLING, SIZE * _OVERSAMPLING))
    pen = ImageDraw.Draw(canvas)
    for *ends, width in strokes:
        pen.line([_OVERSAMPLING * end for end in ends], fill=255, width=round(_OVERSAMPLING * widen * width))
    return gaussian_filter(np.asarray(canvas.reduce(_OVERSAMPLING)) / 255, 0.5)
