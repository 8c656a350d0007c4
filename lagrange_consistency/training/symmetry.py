"""Find out which flips and turns leave a task's labels as they are.

They multiply the training set where orientation means nothing (cells, nodules), and destroy the labels
where it does (left lung, right lung). So training starts without them, and then asks the young network.
"""

from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from lagrange_consistency.data.dataset import Augmentation, Dataset
from lagrange_consistency.training.models import Network

PROBED_IMAGES = 768
FEWEST_OF_A_VALUE = 5
TOLERATED_DROP = 0.03  # of AUC, beyond two standard errors


def settle_symmetries(network: Network, dataset: Dataset, amounts: Augmentation) -> Augmentation:
    """Fill in the flips and the rotation that the task left unset.

    One is used only if the network has learnt every label that validation can test, and ranks each of
    them as well on flipped or turned validation images as on upright ones.
    """
    cohort = dataset.cohort
    rows = cohort.rows("val")
    rows = rows[(cohort.classes[rows] >= 0) | (cohort.findings[rows] >= 0).any(axis=1)]
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:PROBED_IMAGES])
    classes = cohort.classes[rows, None]
    truth = np.where(classes < 0, -1, classes == np.arange(len(cohort.rules.classes)))
    truth = np.column_stack([truth, cohort.findings[rows]])
    testable = np.flatnonzero(np.minimum((truth == 0).sum(0), (truth == 1).sum(0)) >= FEWEST_OF_A_VALUE)
    images = dataset.images[rows]

    def placements(views: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        logits = network.heads(network.embed(views, np.arange(len(views)), exact=False))
        scores = np.column_stack([part.detach().cpu() for part in (logits[0].log_softmax(dim=1), logits[1])])
        return [_placements(scores[:, label], truth[:, label]) for label in testable]

    upright = placements(images) if len(testable) else []
    learnt = bool(upright) and all(ones.mean() - 0.5 > 2 * _error(ones, zeros) for ones, zeros in upright)

    def harmless(views: np.ndarray) -> bool:
        return learnt and all(
            (before[0] - after[0]).mean() <= TOLERATED_DROP + 2 * _error(*map(np.subtract, before, after))
            for before, after in zip(upright, placements(views), strict=True)
        )

    if amounts.horizontal_flip is None:
        amounts = replace(amounts, horizontal_flip=harmless(images[:, :, ::-1]))
    if amounts.vertical_flip is None:
        amounts = replace(amounts, vertical_flip=harmless(images[:, ::-1]))
    free = amounts.rotation is None and amounts.horizontal_flip and amounts.vertical_flip
    return replace(amounts, rotation=180.0) if free and harmless(np.rot90(images, axes=(1, 2))) else amounts


def _placements(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each positive and each negative, the share of the other kind that it outranks. (DeLong.)"""
    ones, zeros = scores[truth == 1], scores[truth == 0]
    ranks = rankdata(np.r_[ones, zeros])
    return (ranks[: len(ones)] - rankdata(ones)) / len(zeros), (ranks[len(ones) :] - rankdata(zeros)) / len(
        ones
    )


def _error(ones: np.ndarray, zeros: np.ndarray) -> float:
    """The standard error of an AUC, or of a paired difference in AUC."""
    return float(np.sqrt(ones.var() / len(ones) + zeros.var() / len(zeros)))
