import numpy as np
import pytest

from lagrange_consistency import Rules
from lagrange_consistency.training.scores import overall_accuracy, overall_standard_error

RULES = Rules.from_names(
    {"halo": None, "shape": {"categories": ["oval", "round", "irregular"]}},
    {"benign": {"incompatible_with": ["halo"]}, "uncertain": None, "malignant": None},
)


def columns(halo, shape):
    return np.column_stack([halo, np.eye(3, dtype=int)[shape]])


@pytest.mark.parametrize("known", [1.0, 0.3, 0.0])
def test_the_standard_error_is_the_spread_of_the_accuracy_over_repeated_errors(known):
    rng = np.random.default_rng(0)
    truth = [
        rng.choice(len(shares), 600, p=shares) for shares in ([0.7, 0.2, 0.1], [0.8, 0.2], [0.5, 0.3, 0.2])
    ]
    labels = truth[0], np.where(rng.random((600, 1)) < known, columns(*truth[1:]), -1)

    def decisions():
        classes, *findings = ((each + (rng.random(600) < 0.25)) % (each.max() + 1) for each in truth)
        return classes, columns(*findings)

    spread = np.std([overall_accuracy(*decisions(), *labels, RULES) for _ in range(300)])
    assert overall_standard_error(*decisions(), *labels, RULES) == pytest.approx(spread, rel=0.2)


def test_without_labels_the_standard_error_is_zero():
    classes, findings = np.zeros(5, int), columns(np.zeros(5, int), np.zeros(5, int))
    assert overall_standard_error(classes, findings, classes - 1, findings * 0 - 1, RULES) == 0
