"""These functions turn each image's influence on a figure into an interval over patients and seeds."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from lagrange_consistency.budget.bounds import upper_bound


class Estimate(NamedTuple):
    """An estimate is a figure with its two-sided interval. What the labels cannot tell is NaN."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


class Difference(NamedTuple):
    """A difference is the first method's figure less the second's, with its interval. Unknown is NaN."""

    difference: float
    low: float
    high: float
    seeds: int

    @property
    def ahead(self) -> int:
        """This is 1 or -1 if the first or the second is ahead beyond the noise, and else 0.

        One seed shows nothing of the noise of training, so it puts no method ahead.
        """
        return 0 if self.seeds < 2 else int(self.low > 0) - int(self.high < 0)


class Linearised(NamedTuple):
    """This is a figure to first order: its sampling error is the sum of the images' influences."""

    by_seed: np.ndarray  # [S]: the figure of each seed's model
    influence: np.ndarray  # [n]: each labelled image's share of the error of the mean over seeds
    groups: np.ndarray  # [n]: its patient

    def half_width(self, confidence: float) -> float:
        """Return half the length of Student's interval, or NaN with fewer than two patients.

        The variance is that over patients plus that between seeds, with Welch's degrees of freedom.
        """
        by_patient = np.bincount(np.unique(self.groups, return_inverse=True)[1], self.influence)
        seeds, patients = len(self.by_seed), len(by_patient)
        if patients < 2:
            return math.nan
        parts = [((by_patient**2).sum() * (1 - 1 / len(self.groups)) / (1 - 1 / patients), patients - 1)]
        if seeds > 1:
            parts.append((self.by_seed.var(ddof=1) / seeds, seeds - 1))
        if (variance := sum(part for part, _ in parts)) <= 0:
            return 0.0
        freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
        return float(stdtrit(freedom, (1 + confidence) / 2)) * math.sqrt(variance)

    def estimate(self, confidence: float, lowest: float = 0.0) -> Estimate:
        """Return the mean over seeds with a symmetric interval, cut off at `lowest` and at 1."""
        mean, half = float(self.by_seed.mean()), self.half_width(confidence)
        return Estimate(mean, *np.clip([mean - half, mean + half], lowest, 1.0).tolist())


def share_interval(hits: np.ndarray, groups: np.ndarray, confidence: float) -> tuple[float, float]:
    """Return a two-sided interval for the share of `hits` [N], from the bound that the budgets use."""
    level = (1 + confidence) / 2
    return 1 - upper_bound(~hits, groups, level), upper_bound(hits, groups, level)
