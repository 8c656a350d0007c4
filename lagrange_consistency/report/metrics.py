"""These are the statistics that a medical paper reports, as functions of plain arrays.

Labels are integers, with -1 for unknown, and `groups` [N] gives each image's patient. Predictions may have
a leading axis of seeds. The figure is then their mean, and its interval also allows for other seeds.
"""

import math

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from lagrange_consistency.report.intervals import Difference, Estimate, Linearised

RELIABILITY_BINS, FEWEST_IN_A_BIN = 10, 20


def auc(
    probabilities: np.ndarray, classes: np.ndarray, groups: np.ndarray, confidence: float = 0.95
) -> Estimate:
    """Return the mean AUC of each class against the rest, from `probabilities` [N, C] or [S, N, C].

    The variance is DeLong's, summed within patients, and the interval is symmetric on the logit scale.
    """
    if (found := _linearised_auc(probabilities, classes, groups)) is None:
        return Estimate()
    value, half = float(found.by_seed.mean()), found.half_width(confidence)
    if 0 < value < 1:
        half /= value * (1 - value)
        return Estimate(value, float(expit(logit(value) - half)), float(expit(logit(value) + half)))
    # A perfect ranking has no scatter. It has one independent pair for each patient of the rarest class.
    pairs = min(len(np.unique(groups[classes == each])) for each in np.unique(classes[classes >= 0]))
    least = ((1 - confidence) / 2) ** (1 / pairs)
    return Estimate(value, least, 1.0) if value else Estimate(value, 0.0, 1 - least)


def auc_difference(
    first: np.ndarray, second: np.ndarray, classes: np.ndarray, groups: np.ndarray, confidence: float = 0.95
) -> Difference:
    """Return the AUC of the `first` probabilities less that of the `second`, paired by image and seed."""
    a, b = (_linearised_auc(each, classes, groups) for each in (first, second))
    if a is None or b is None:
        return Difference(*Estimate(), len(first) if first.ndim == 3 else 1)
    paired = Linearised(a.by_seed - b.by_seed, a.influence - b.influence, a.groups)
    return Difference(*paired.estimate(confidence, lowest=-1), len(a.by_seed))


def balanced_mean(
    values: np.ndarray, labels: np.ndarray, groups: np.ndarray, confidence: float = 0.95, lowest: float = 0.0
) -> Estimate:
    """Return the mean of `values` [S, N, J] in which each value of each column of `labels` [N, J] is equal.

    Each column weighs the same too. With 1 for a right answer and 0 for a wrong one it is balanced accuracy.
    """
    image, column = np.nonzero(labels >= 0)
    if not len(image):
        return Estimate()
    width = int(labels.max()) + 1
    cell = column * width + labels[image, column]
    sizes = np.bincount(cell, minlength=labels.shape[1] * width)
    size, kinds = sizes[cell], np.count_nonzero(sizes.reshape(-1, width), axis=1)
    weights, known = 1 / (size * kinds[column] * np.count_nonzero(kinds)), values[:, image, column]
    by_image = known.mean(axis=0)
    # A label that only one image has cannot give its own mean, so that image's whole value counts as noise.
    centred = np.where(size > 1, by_image - np.bincount(cell, by_image)[cell] / size, by_image)
    influence = np.bincount(image, weights * centred * np.sqrt(size / (size - 1).clip(1)))
    labelled = np.flatnonzero(np.bincount(image))
    return Linearised(known @ weights, influence[labelled], groups[labelled]).estimate(confidence, lowest)


def weighted_kappa(
    predicted: np.ndarray, classes: np.ndarray, groups: np.ndarray, confidence: float = 0.95
) -> Estimate:
    """Return Cohen's kappa with quadratic weights, from the `predicted` ordered classes [N] or [S, N].

    The variance is by the delta method, summed within patients. The interval is symmetric in Fisher's z.
    """
    known = classes >= 0
    truth, said = classes[known].astype(float), np.atleast_2d(predicted)[:, known].astype(float)
    if len(np.unique(truth)) < 2:
        return Estimate()
    observed = (said - truth) ** 2
    # These are each image's mean squared distances from all labels, and from all predictions.
    from_labels = (said - truth.mean()) ** 2 + truth.var()
    from_said = (truth - said.mean(axis=1, keepdims=True)) ** 2 + said.var(axis=1, keepdims=True)
    chance = from_labels.mean(axis=1, keepdims=True)
    ratio = observed.mean(axis=1, keepdims=True) / chance
    influence = (ratio * (from_labels + from_said - chance) - observed) / chance / len(truth)
    found = Linearised(1 - ratio[:, 0], influence.mean(axis=0), groups[known])
    value, half = float(found.by_seed.mean()), found.half_width(confidence)
    if abs(value) >= 1 or not half:  # perfect agreement, or one constant answer, has no scatter to go by
        return Estimate(value)
    return Estimate(value, *np.tanh(np.arctanh(value) + np.array([-half, half]) / (1 - value**2)).tolist())


def roc_curve(scores: np.ndarray, positive: np.ndarray, most: int = 200) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and the true positive rates at up to `most` thresholds, evenly along the curve."""
    rank = np.unique(-scores, return_inverse=True)[1]
    false, true = (np.r_[0, np.bincount(rank, side).cumsum()] / side.sum() for side in (~positive, positive))
    if len(false) <= most:
        return false, true
    kept = np.unique(np.searchsorted(false + true, np.linspace(0, 2, most)))
    return false[kept], true[kept]


def reliability(probabilities: np.ndarray, positive: np.ndarray) -> pd.DataFrame:
    """Return the `images`, mean `probability` and `observed` share of positives in each tenth of the scale.

    A tenth with few images is joined to the next, since its share would be mostly noise.
    """
    tenth = (probabilities * RELIABILITY_BINS).astype(int).clip(0, RELIABILITY_BINS - 1)
    sizes, joined, held = np.bincount(tenth), [0], 0
    for size, later in zip(sizes, sizes.sum() - sizes.cumsum(), strict=True):
        is_full = min(held := held + size, later) >= FEWEST_IN_A_BIN
        joined.append(joined[-1] + is_full)
        held *= not is_full
    bins = np.array(joined)[tenth]
    images = np.bincount(bins)
    means = {"probability": np.bincount(bins, probabilities), "observed": np.bincount(bins, positive)}
    return pd.DataFrame({"images": images} | {name: total / images for name, total in means.items()})


def _linearised_auc(probabilities: np.ndarray, classes: np.ndarray, groups: np.ndarray) -> Linearised | None:
    """Return the AUC with each labelled image's influence, or None if fewer than two classes occur."""
    known = classes >= 0
    if len(found := np.unique(classes := classes[known])) < 2:
        return None
    seeds = probabilities.reshape(-1, *probabilities.shape[-2:])[:, known]
    by_seed, influence = np.zeros(len(seeds)), np.zeros(len(classes))
    for seed, own in enumerate(seeds):
        for each in found:
            rank, positive = np.unique(own[:, each], return_inverse=True)[1], classes == each
            for side, sign in ((positive, 1), (~positive, -1)):
                # An image's placement is the share of the other side that scores lower. Ties count half.
                others, size = np.bincount(rank, ~side), int(side.sum())
                placement = ((others.cumsum() - others / 2) / others.sum())[rank[side]]
                centred = placement - (placement.mean() if size > 1 else 0.5)
                influence[side] += sign * centred / math.sqrt(size * max(size - 1, 1))
                by_seed[seed] += placement.mean() * (sign > 0)
    return Linearised(by_seed / len(found), influence / len(found) / len(seeds), groups[known])
