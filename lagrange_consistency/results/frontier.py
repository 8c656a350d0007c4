"""A method's frontier shows what accuracy it reaches at each measured inconsistency."""

import numpy as np
import pandas as pd

from lagrange_consistency.results.format import TABLES
from lagrange_consistency.results.reader import Results

ACCURACIES = ["balanced_accuracy", "finding_balanced_accuracy"]
MOST_RATES = 8


def undominated(rates: np.ndarray, accuracies: np.ndarray) -> np.ndarray:
    """Return the positions, by rising rate, of the points that are more accurate than all at lower rates."""
    order = np.lexsort((-accuracies, rates))
    best_before = np.maximum.accumulate(np.r_[-np.inf, accuracies[order]])[:-1]
    return order[accuracies[order] > best_before]


def frontiers(results: Results) -> pd.DataFrame:
    """Return the points of each method and seed, over all budgets. Validation figures alone choose them."""
    parts = [
        own.iloc[
            undominated(own["validation_inconsistency"].to_numpy(), own["validation_accuracy"].to_numpy())
        ]
        for _, own in results.frontier.groupby(["method", "seed"], sort=False)
    ]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=TABLES["frontier"])


def at_common_rates(points: pd.DataFrame) -> pd.DataFrame:
    """Read each method's test accuracy off its frontier, at rates of test inconsistency that all share.

    `points` is what `frontiers` gives. Between two points, accuracy is interpolated linearly: sending each
    image at random to one of the two models would give just that. Nothing is extrapolated, so a method has
    a row for a `rate` only if the frontier of each of its seeds reaches it on both sides. Figures are means
    over the seeds.
    """
    curves: dict[str, list[pd.DataFrame]] = {}
    for (method, _), own in points.groupby(["method", "seed"], sort=False):
        curves.setdefault(str(method), []).append(own.groupby("inconsistency")[ACCURACIES].mean())
    spans = {
        method: (max(each.index[0] for each in seeds), min(each.index[-1] for each in seeds))
        for method, seeds in curves.items()
    }
    rows = [
        {"method": method, "rate": rate, "seeds": len(seeds)}
        | {name: np.mean([np.interp(rate, each.index, each[name]) for each in seeds]) for name in ACCURACIES}
        for rate in _common_rates(list(spans.values()))
        for method, seeds in curves.items()
        if spans[method][0] <= rate <= spans[method][1]
    ]
    return pd.DataFrame(rows, columns=["method", "rate", "seeds", *ACCURACIES])


def _common_rates(spans: list[tuple[float, float]]) -> list[float]:
    """Return round rates that two spans or more hold, or one if there is only one method."""
    rates = np.unique(np.r_[0:0.01:0.001, 0.01:0.1:0.0025, 0.1:1:0.01].round(4))
    holders = np.array([sum(low <= rate <= high for low, high in spans) for rate in rates])
    shared = np.flatnonzero(holders >= max(1, min(2, len(spans))))
    # Of too many, each stretch keeps the one that most methods reach.
    stretches = np.array_split(shared, MOST_RATES)
    return [float(rates[each[holders[each].argmax()]]) for each in stretches if len(each)]
