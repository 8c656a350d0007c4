"""This module fits softmax(slope * logits + offsets) to the labels of one class or finding."""

import numpy as np

PRIOR_LABELS = 4.0  # the prior weighs as much as this many labels, shared among the values
PRIOR_SPREAD = 0.75  # the prior shrinks logits whose root mean square is larger; 1.5 for a binary logit
FEW_LABELS = 30  # with this many, the labels and the prevalence have an equal say in the mean probability
DESIGN_EFFECT = 3  # a patient's images are alike, so a split's prevalence varies more than by its size
FEW_IMAGES = 3  # of a value; with this many, its offset goes half of the way from the log prevalence
SLOPE_RANGE = (0.01, 100.0)  # as multiples of the prior's slope


def fit_scaling(
    logits: np.ndarray, labels: np.ndarray, training_labels: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return a positive slope and offsets [V], for logits [N, V] and labels [N] with -1 for unknown.

    The loss is the cross entropy of the labels, reweighted to the prevalence. A prior adds a few soft
    labels, spread over all the images: the network's own answers, made cautious and moved to the
    prevalence. They keep the fit finite on separable data, and stand in for values without a label.
    """
    values, known = logits.shape[1], labels >= 0
    counts = np.bincount(labels[known], minlength=values)
    prevalence = _prevalence(counts, np.bincount(training_labels[training_labels >= 0], minlength=values))
    if not len(logits):
        return 1.0, np.log(prevalence)

    centres = logits.mean(axis=0)
    centred = logits - centres
    centred -= centred.mean(axis=1, keepdims=True)
    slope = PRIOR_SPREAD / max(float(np.sqrt(np.mean(centred**2))), PRIOR_SPREAD)
    centred *= slope
    offsets = _match_means(centred, np.log(prevalence), prevalence)
    if known.any():
        prior = _softmax(centred + offsets)[0]
        mass = prevalence / (counts + PRIOR_LABELS / values)  # of one label of each value
        targets = prior * (mass * PRIOR_LABELS / values / prior.sum(axis=0))
        targets[known, labels[known]] += mass[labels[known]]
        factor, offsets = _minimise(centred, targets, offsets)
        slope, centred = slope * factor, centred * factor
        trust = known.sum() / (known.sum() + FEW_LABELS)
        means = _softmax(centred + offsets)[0].mean(axis=0)
        offsets = _match_means(centred, offsets, trust * means + (1 - trust) * prevalence)
    # Where validation holds hardly any image of a value, its offset stays near the log prevalence.
    departures = offsets - slope * centres - np.log(prevalence)
    images = len(logits) * prevalence
    offsets = np.log(prevalence) + (departures - prevalence @ departures) * images**2 / (
        images**2 + FEW_IMAGES**2
    )
    return slope, offsets - offsets.mean()


def _prevalence(counts: np.ndarray, training_counts: np.ndarray) -> np.ndarray:
    """Pool both splits' labels. Training labels count for less where the splits differ beyond chance."""
    weight, sizes = 1.0, np.array([counts.sum(), training_counts.sum()])
    if sizes.all():
        pooled = (counts + training_counts + 0.5) / (sizes.sum() + 0.5 * len(counts))
        gaps = counts / sizes[0] - training_counts / sizes[1]
        chi_square, freedom = (gaps**2 / pooled).sum() / (1 / sizes).sum(), len(counts) - 1
        excess = max(0.0, (chi_square / DESIGN_EFFECT - 3 * np.sqrt(2 * freedom)) / freedom - 1)
        weight = 1 / (1 + excess * sizes[1] / sizes[0])
    total = counts + weight * training_counts + 0.5
    return total / total.sum()


def _minimise(logits: np.ndarray, targets: np.ndarray, offsets: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the slope and offsets with the least cross entropy against weighted soft targets [N, V]."""
    from scipy.optimize import minimize

    weights = targets.sum(axis=1)
    wanted = np.r_[np.vdot(targets, logits), targets.sum(axis=0)]
    scale = np.r_[1, wanted[1:] ** -0.5]  # so that rare values converge as quickly as common ones

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        point = scaled * scale
        fitted, normalisers = _softmax(point[0] * logits + point[1:])
        found = np.r_[weights @ np.einsum("ij,ij->i", fitted, logits), weights @ fitted]
        return weights @ normalisers - point @ wanted, (found - wanted) * scale

    bounds = [SLOPE_RANGE, *[(None, None)] * len(offsets)]
    options = {"maxiter": 60, "ftol": 1e-6}
    found = minimize(loss, np.r_[1, offsets] / scale, jac=True, bounds=bounds, options=options).x * scale
    return float(found[0]), found[1:]


def _match_means(logits: np.ndarray, offsets: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return offsets that give these mean probabilities, found by iterative proportional fitting."""
    start, factors = _softmax(logits + offsets)[0] + 1e-30, np.ones(len(means))
    for _ in range(50):
        ratios = means / (factors * ((1 / (start @ factors)) @ start) / len(start))
        factors *= ratios
        if np.abs(ratios - 1).max() < 1e-3:
            break
    return offsets + np.log(factors)


def _softmax(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's softmax, and the logarithm of its normaliser."""
    largest = logits.max(axis=1, keepdims=True)
    powers = np.exp(logits - largest)
    totals = powers.sum(axis=1, keepdims=True)
    powers /= totals
    return powers, (largest + np.log(totals))[:, 0]
