import numpy as np
import pytest
from scipy.special import ndtr
from sklearn import metrics as oracle

from lagrange_consistency.report import metrics


@pytest.mark.parametrize("count", [2, 4])
def test_point_values_are_those_of_scikit_learn(count):
    rng = np.random.default_rng(count)
    classes, groups = rng.integers(-1, count, 300), rng.integers(100, size=300)
    scores = rng.integers(1, 6, (300, count)) + 2 * (classes[:, None] == np.arange(count))  # with ties
    probabilities, known = scores / scores.sum(axis=1, keepdims=True), classes >= 0
    said, truth = scores.argmax(axis=1), classes[known]
    aucs = [oracle.roc_auc_score(truth == each, probabilities[known, each]) for each in range(count)]
    assert metrics.auc(probabilities, classes, groups).value == pytest.approx(np.mean(aucs))
    kappa = oracle.cohen_kappa_score(truth, said[known], weights="quadratic")
    assert metrics.weighted_kappa(said, classes, groups).value == pytest.approx(kappa)
    balanced = metrics.balanced_mean((said == classes)[None, :, None], classes[:, None], groups)
    assert balanced.value == pytest.approx(oracle.balanced_accuracy_score(truth, said[known]))
    curve = oracle.roc_curve(truth == 1, probabilities[known, 1], drop_intermediate=False)[:2]
    assert np.allclose(metrics.roc_curve(probabilities[known, 1], truth == 1), curve)


def coverages(patients: int, images: int, runs: int = 400) -> np.ndarray:
    """Return how often the intervals of an AUC, of a difference in AUC and of a kappa hold the truth."""
    rng, groups, held = np.random.default_rng(0), np.repeat(np.arange(patients), images), np.zeros(3)
    strong, weak = ndtr(1.5 / 2**0.5), ndtr(1.0 / 2**0.5)
    for _ in range(runs):
        classes, grades = (rng.random(patients) < 0.3).astype(int)[groups], rng.integers(4, size=patients)
        noise = 0.8 * rng.normal(size=patients)[groups] + 0.6 * rng.normal(size=(2, len(groups)))
        first, second = (np.c_[-each, each] for each in noise + np.outer([1.5, 1.0], classes))
        said = np.where(rng.random(patients) < 0.6, grades, rng.integers(4, size=patients))
        found = (
            (metrics.auc(first, classes, groups), strong),
            (metrics.auc_difference(first, second, classes, groups), strong - weak),
            (metrics.weighted_kappa(said[groups], grades[groups], groups), 0.6),
        )
        held += [each.low <= truth <= each.high for each, truth in found]
    return held / runs


@pytest.mark.parametrize(("patients", "images"), [(100, 1), (100, 4)])
def test_intervals_cover_the_truth_where_a_patient_s_images_are_alike(patients, images):
    assert all(0.91 <= share <= 0.985 for share in coverages(patients, images))


def test_a_perfect_ranking_of_few_patients_is_not_certain():
    classes = np.repeat([0, 1], [20, 5])
    assert metrics.auc(np.eye(2)[classes], classes, np.arange(25)) == pytest.approx((1, 0.025**0.2, 1))
    assert np.isnan(metrics.auc(np.eye(2)[classes], 0 * classes, np.arange(25))).all()


def test_a_long_roc_curve_is_thinned_and_keeps_its_area():
    rng = np.random.default_rng(0)
    positive = rng.random(20_000) < 0.05
    false, true = metrics.roc_curve(scores := rng.normal(size=20_000) + positive, positive)
    assert len(false) <= 200 and (false[0], true[0], false[-1], true[-1]) == (0, 0, 1, 1)
    assert np.trapezoid(true, false) == pytest.approx(oracle.roc_auc_score(positive, scores), abs=1e-3)


def test_reliability_counts_every_image_in_bins_that_are_large_enough():
    rng = np.random.default_rng(0)
    for size in (3, 45, 5000):
        probabilities = rng.beta(0.5, 2, size)
        table = metrics.reliability(probabilities, rng.random(size) < probabilities)
        assert table["images"].sum() == size and table["images"].min() >= min(size, 20)
    assert np.abs(table["probability"] - table["observed"]).max() < 0.1
