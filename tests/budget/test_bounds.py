import numpy as np
import pytest
from scipy.stats import binom, binomtest

from experiments.coverage import coverage
from lagrange_consistency.budget import bounds


@pytest.mark.parametrize(("count", "size"), [(0, 59), (3, 100), (19, 571), (10, 10)])
def test_independent_images_get_clopper_pearson(count, size):
    exact = binomtest(count, size, alternative="less").proportion_ci(0.9).high
    assert bounds.upper_bound(np.arange(size) < count, confidence=0.9) == pytest.approx(exact)


@pytest.mark.parametrize("rate", [0.005, 0.02, 0.05, 0.3])
def test_the_exact_coverage_for_independent_images(rate):
    uppers = np.array([bounds.upper_bound(np.arange(300) < count) for count in range(301)])
    assert binom.pmf(np.flatnonzero(uppers >= rate), 300, rate).sum() >= 0.95


@pytest.mark.parametrize("alike", [0, 0.3, 1])
@pytest.mark.parametrize("rate", [0.02, 0.1])
def test_bounds_cover_when_a_patients_images_are_alike(rate, alike):
    assert coverage(rate, patients=150, images=4, alike=alike, draws=1500, confidence=0.95) >= 0.94


def test_copies_of_an_image_certify_nothing_more():
    broken = np.arange(200) < 4
    copied = bounds.upper_bound(np.repeat(broken, 5), np.repeat(np.arange(200), 5))
    assert copied == pytest.approx(bounds.upper_bound(broken), rel=0.01)


def test_the_target_is_the_highest_rate_with_a_bound_within_eps():
    assert 19 / 571 <= bounds.target(0.05, 571) < 20 / 571
    assert [bounds.target(0.05, size) for size in (200, 2000)] == [4 / 200, 83 / 2000]
    assert bounds.upper_bound(np.arange(571) < 19) <= 0.05 < bounds.upper_bound(np.arange(571) < 20)
    assert bounds.target(0.05, 571, confidence=0.99) < 19 / 571 < bounds.target(0.05, 571, confidence=0.8)
    assert bounds.target(0.05, 571, crowd=4, alike=1) < bounds.target(0.05, 571, crowd=4, alike=0)


def test_too_few_images_aim_at_a_fifth_of_eps():
    assert bounds.images_needed(0.05) == 59
    assert bounds.smallest_eps(np.arange(59)) <= 0.05 < bounds.smallest_eps(np.arange(58))
    assert {bounds.target(0.05, size) for size in (0, 1, 58, 59, 92)} == {0.01}


@pytest.mark.parametrize("seed", range(5))
def test_a_target_is_positive_and_never_tightens_as_the_split_grows(seed):
    rng = np.random.default_rng(seed)
    eps, confidence = 10 ** rng.uniform(-2, -0.3), rng.uniform(0.5, 0.99)
    crowd, alike = 1 + seed * rng.random(), rng.random()
    sizes = [*range(230), *range(990, 1030), 50_000]
    targets = np.array([bounds.target(eps, size, confidence, crowd, alike) for size in sizes])
    assert 0 < targets[0] < targets[-1] <= eps
    assert np.diff(targets).min() >= 0


def test_every_count_within_a_target_is_certified():
    for size in range(59, 700):
        assert bounds.upper_bound(np.arange(size) < int(bounds.target(0.05, size) * size + 1e-9)) <= 0.05


def test_likeness_within_patients():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(500), 4)
    assert bounds.likeness(rng.random((500, 3))[groups], groups) == pytest.approx(1)
    assert bounds.likeness(rng.random((2000, 3)), groups) < 0.05
