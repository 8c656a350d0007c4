"""Upper confidence bounds on a rate, and the validation targets that follow from them.

Bounds are Clopper-Pearson: exact for independent images. Where patients have several images, the
count is first divided by a design effect, which makes the bound approximate.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.special import bdtr, betaincinv


def crowding(groups: np.ndarray) -> float:
    """Return how many images the patient of a random image has. It is 1 if all are independent."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float((sizes**2).sum() / sizes.sum()) if len(groups) else 1.0


def upper_bound(broken: np.ndarray, groups: np.ndarray | None = None, confidence: float = 0.95) -> float:
    """Return a one-sided bound on the true rate, from 0/1 values [N] and each image's patient [N]."""
    size = len(broken)
    if size == 0:
        return 1.0
    patient = np.arange(size) if groups is None else np.unique(groups, return_inverse=True)[1]
    rate = np.mean(broken)
    scatter = (np.bincount(patient, broken - rate) ** 2).sum()
    return float(_bound(rate, size, scatter, crowding(patient), confidence))


def smallest_eps(groups: np.ndarray, confidence: float = 0.95) -> float:
    """Return the tightest budget that these images could certify, if none of them broke a rule."""
    return upper_bound(np.zeros(len(groups)), groups, confidence)


def images_needed(eps: float, confidence: float = 0.95, crowd: float = 1.0) -> int:
    """Return the fewest images that can certify `eps`, at a given `crowding`."""
    return math.ceil(crowd * math.log1p(-confidence) / math.log1p(-eps))


@lru_cache(maxsize=4096)
def target(eps: float, size: int, confidence: float = 0.95, crowd: float = 1.0, alike: float = 0.0) -> float:
    """Return the rate to aim at on `size` held-out images, so that its upper bound is within `eps`.

    The highest such rate is a whole count over `size`, so it falls with each further image until one
    more break is allowed. The target never falls as `size` grows: it is that rate at the round sizes
    (..., 90, 100, 200, ..., 1000, 2000, ...), and linear between them. It is at least a fifth of `eps`,
    because no rate can be under a target of 0, and a multiplier could then never come down.

    `crowd` is the images' `crowding`, and `alike` the expected correlation within a patient.
    """
    sizes = np.outer(10 ** np.arange(len(str(size)) + 1), np.arange(1, 10)).ravel()
    sizes = sizes[: np.searchsorted(sizes, size) + 1]
    allowed, refused = np.zeros_like(sizes), (eps * sizes).astype(int) + 1
    while (refused - allowed > 1).any():  # a bisection for the highest count at each size
        middle = (allowed + refused) // 2
        rates = middle / sizes
        scatter = sizes * rates * (1 - rates) * (1 + (crowd - 1) * alike)
        within = _bound(rates, sizes, scatter, crowd, confidence) <= eps
        allowed, refused = np.where(within, middle, allowed), np.where(within, refused, middle)
    return max(float(np.interp(size, sizes, np.maximum.accumulate(allowed / sizes))), eps / 5)


def tolerated(eps: float, size: int, confidence: float = 0.95) -> float:
    """Return the highest rate on `size` images that is no evidence of a true rate above `eps`."""
    return float(np.searchsorted(bdtr(np.arange(size + 1), size, eps), confidence)) / max(size, 1)


def likeness(values: np.ndarray, groups: np.ndarray) -> float:
    """Return the correlation between two images of one patient, pooled over the columns of `values` [N, V].

    Unknown values are NaN. Without any such pair the images are taken to be wholly alike.
    """
    patient = np.unique(groups, return_inverse=True)[1]
    together = possible = 0.0
    for column in values.T:
        known = ~np.isnan(column)
        if known.any():
            centred, owner = column[known] - column[known].mean(), patient[known]
            together += (np.bincount(owner, centred) ** 2).sum() - (centred**2).sum()
            possible += ((np.bincount(owner)[owner] - 1) * centred**2).sum()
    return float(np.clip(together / possible, 0, 1)) if possible else 1.0


def _bound(
    rate: np.ndarray, size: int | np.ndarray, scatter: np.ndarray, crowd: float, confidence: float
) -> np.ndarray:
    # A few breaks say little of how they cluster, so one more patient, all of whose images break the
    # rule, joins the estimate. With no break at all, each patient then counts once.
    design_effect = np.clip((scatter + crowd**2) / (size * rate * (1 - rate) + crowd), 1, crowd)
    effective = size / design_effect
    return np.where(rate < 1, betaincinv(rate * effective + 1, (1 - rate) * effective, confidence), 1.0)
