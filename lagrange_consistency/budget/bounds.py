"""Upper confidence bounds on a rate, and the validation targets that follow from them.

Bounds are Clopper-Pearson: exact for independent images. Where patients have several images, the
count is first divided by a design effect, which makes the bound approximate.
"""

import math
from bisect import bisect_left
from functools import lru_cache

import numpy as np
from scipy.optimize import brentq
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
    rate = float(np.mean(broken))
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

    It never falls as `size` grows. The highest whole count within the bound, divided by `size`, would:
    it sinks with each further image until one more break is allowed. So the target is the rate whose
    bound is exactly `eps`, but no more than that whole-count rate at the next round size (..., 90, 100,
    200, ..., 1000, 2000, ...). It is at least a fifth of `eps`, because no rate can be under a target of
    0, and a multiplier could then never come down.

    `crowd` is the images' `crowding`, and `alike` the expected correlation within a patient.
    """
    size = max(size, 1)
    rounds = [digit * 10**power for power in range(len(str(size)) + 1) for digit in range(1, 10)]
    rounds = rounds[: bisect_left(rounds, size) + 1]
    whole = max(_whole_count_rate(eps, each, confidence, crowd, alike) for each in rounds)
    return max(min(_exact_rate(eps, size, confidence, crowd, alike), whole), eps / 5)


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


def _whole_count_rate(eps: float, size: int, confidence: float, crowd: float, alike: float) -> float:
    return math.floor(_exact_rate(eps, size, confidence, crowd, alike) * size) / size


@lru_cache(maxsize=4096)
def _exact_rate(eps: float, size: int, confidence: float, crowd: float, alike: float) -> float:
    """Return the rate whose bound on `size` images is `eps`, or 0 if even that of no break is higher."""

    def excess(rate: float) -> float:
        scatter = size * rate * (1 - rate) * (1 + (crowd - 1) * alike)
        return float(_bound(rate, size, scatter, crowd, confidence)) - eps

    return brentq(excess, 0, eps, xtol=1e-14) if excess(0) < 0 else 0.0


def _bound(rate: float, size: int, scatter: float, crowd: float, confidence: float) -> np.ndarray:
    # A few breaks say little of how they cluster, so one more patient, all of whose images break the
    # rule, joins the estimate. With no break at all, each patient then counts once.
    design_effect = np.clip((scatter + crowd**2) / (size * rate * (1 - rate) + crowd), 1, crowd)
    effective = size / design_effect
    return np.where(rate < 1, betaincinv(rate * effective + 1, (1 - rate) * effective, confidence), 1.0)
