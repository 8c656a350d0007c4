"""Accuracy of decisions against labels, where -1 is an unknown label."""

import numpy as np


def recalls(predicted: np.ndarray, truth: np.ndarray, values: int) -> np.ndarray:
    """[values, ...]: the recall of each value along axis 0, or NaN where no label has it."""
    if truth.ndim == 1:  # of classes, which may be hundreds
        known = truth >= 0
        hits, counts = (
            np.bincount(truth[rows], minlength=values) for rows in (known & (predicted == truth), known)
        )
    else:
        labelled = [truth == value for value in range(values)]
        counts = np.stack([own.sum(axis=0) for own in labelled])
        hits = np.stack([(own & (predicted == value)).sum(axis=0) for value, own in enumerate(labelled)])
    return np.where(counts > 0, hits / counts.clip(1), np.nan)


def mean_known(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else float("nan")


def balanced_accuracy(predicted: np.ndarray, truth: np.ndarray) -> float:
    """The mean recall of the classes that the labels [N] hold."""
    return mean_known(recalls(predicted, truth, max(truth.max(initial=0), 0) + 1))


def finding_balanced_accuracies(present: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """[K], from [N, K]. NaN for a finding that lacks positive or negative labels."""
    return recalls(present, truth, 2).mean(axis=0)


def overall_accuracy(
    predicted: np.ndarray, present: np.ndarray, classes: np.ndarray, findings: np.ndarray
) -> float:
    """What models are chosen by: the mean of the class's and the findings' balanced accuracy."""
    both = [balanced_accuracy(predicted, classes), mean_known(finding_balanced_accuracies(present, findings))]
    return float(np.nan_to_num(mean_known(np.array(both))))
