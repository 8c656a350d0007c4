"""These functions measure the accuracy of decisions against labels, where -1 is an unknown label."""

import numpy as np

from lagrange_consistency.logic.rules import Rules


def recalls(predicted: np.ndarray, truth: np.ndarray, values: int) -> np.ndarray:
    """Return the recall of each value along axis 0, as [values, ...], or NaN where no label has it."""
    hits, counts = _hits_and_counts(predicted, truth, values)
    return np.where(counts > 0, hits / counts.clip(1), np.nan)


def _hits_and_counts(predicted: np.ndarray, truth: np.ndarray, values: int) -> tuple[np.ndarray, np.ndarray]:
    """Count the right decisions and the labels of each value along axis 0, each as [values, ...]."""
    if truth.ndim == 1:  # of classes, which may be hundreds
        known = truth >= 0
        hits = np.bincount(truth[known & (predicted == truth)], minlength=values)
        return hits, np.bincount(truth[known], minlength=values)
    labelled = [truth == value for value in range(values)]
    hits = np.stack([(own & (predicted == value)).sum(axis=0) for value, own in enumerate(labelled)])
    return hits, np.stack([own.sum(axis=0) for own in labelled])


def mean_known(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else float("nan")


def balanced_accuracy(predicted: np.ndarray, truth: np.ndarray) -> float:
    """Return the mean recall of the classes that the labels [N] hold."""
    return mean_known(recalls(predicted, truth, max(truth.max(initial=0), 0) + 1))


def finding_values(columns: np.ndarray, rules: Rules) -> np.ndarray:
    """Turn labels or decisions [N, K] into each finding's value [N, V]: 0 or 1, a category's index, or -1."""
    if not rules.categorical:
        return columns
    values = columns[:, [variable.columns[0] for variable in rules.variables]].astype(np.int16)
    for position, variable in enumerate(rules.variables):
        if variable.categories:
            own = columns[:, list(variable.columns)]
            values[:, position] = np.where(own.max(axis=1) > 0, own.argmax(axis=1), -1)
    return values


def finding_balanced_accuracies(present: np.ndarray, truth: np.ndarray, rules: Rules) -> np.ndarray:
    """Return each finding's mean recall [V], from [N, K]. It is NaN unless the labels have two values."""
    found = recalls(finding_values(present, rules), finding_values(truth, rules), _most_values(rules))
    count = (~np.isnan(found)).sum(axis=0)
    return np.where(count > 1, np.nansum(found, axis=0) / count.clip(1), np.nan)


def overall_accuracy(
    predicted: np.ndarray, present: np.ndarray, classes: np.ndarray, findings: np.ndarray, rules: Rules
) -> float:
    """Return the mean of the class's and the findings' balanced accuracy."""
    of_findings = mean_known(finding_balanced_accuracies(present, findings, rules))
    return float(np.nan_to_num(mean_known(np.array([balanced_accuracy(predicted, classes), of_findings]))))


def overall_standard_error(
    predicted: np.ndarray, present: np.ndarray, classes: np.ndarray, findings: np.ndarray, rules: Rules
) -> float:
    """Return the standard error of `overall_accuracy`, taking each recall as an independent proportion."""
    of_class = (each[:, None] for each in _hits_and_counts(predicted, classes, len(rules.classes)))
    of_findings = _hits_and_counts(
        finding_values(present, rules), finding_values(findings, rules), _most_values(rules)
    )
    variances = []
    for (hits, counts), fewest in ((of_class, 1), (of_findings, 2)):
        values = (counts > 0).sum(axis=0)
        if (scored := values >= fewest).any():
            of_recalls = hits * (counts - hits) / counts.clip(1).astype(float) ** 3
            variances.append((of_recalls.sum(axis=0)[scored] / values[scored] ** 2).mean() / scored.sum())
    return float(np.sqrt(sum(variances)) / max(len(variances), 1))


def _most_values(rules: Rules) -> int:
    return max((len(variable.categories) for variable in rules.categorical), default=2)
