import numpy as np
import pytest

from lagrange_consistency import InputError
from lagrange_consistency.report.differences import (
    balanced_difference,
    difference_table,
    paired_difference,
)
from lagrange_consistency.report.intervals import Difference, share_interval
from lagrange_consistency.report.summary import summarise


def coverage(seeds: int, alike: float, training_noise: float, runs: int = 600) -> float:
    """Of a true difference of 0.04, on 100 patients with four images each and classes of unequal size."""
    rng, groups, covered = np.random.default_rng(0), np.repeat(np.arange(100), 4), 0
    for _ in range(runs):
        labels = rng.choice(3, 100, p=[0.6, 0.25, 0.15])[groups, None]
        shared = rng.random(400) < alike  # these images go with their patient, in every seed
        draws = np.where(shared, rng.random(100)[groups], rng.random((seeds, 400)))
        lead = 0.04 + rng.normal(0, training_noise, (seeds, 1))
        gains = (draws < 0.15 + lead).astype(int) - (draws > 0.85)
        found = balanced_difference(gains[..., None], labels, groups)
        covered += found.low <= 0.04 <= found.high
    return covered / runs


@pytest.mark.parametrize(
    ("seeds", "alike", "training_noise"), [(1, 0, 0), (1, 1, 0), (3, 0.5, 0.02), (3, 1, 0.05), (5, 0.5, 0.05)]
)
def test_intervals_cover_the_true_difference(seeds, alike, training_noise):
    assert 0.92 <= coverage(seeds, alike, training_noise) <= 0.99


def test_one_class_and_one_seed_give_the_paired_t_interval():
    found = balanced_difference(
        np.array([1, 0, 0, -1, 1, 0, 0, 0])[None, :, None], np.zeros((8, 1), int), np.arange(8)
    )
    assert found[:3] == pytest.approx((0.125, -0.4108, 0.6608), abs=1e-4)


def test_a_winner_needs_several_seeds_and_an_interval_without_zero():
    cases = [
        (0.1, 0.05, 0.15, 3),
        (-0.1, -0.15, -0.05, 2),
        (0.1, -0.01, 0.2, 3),
        (0.1, 0.05, 0.15, 1),
        (0, 0, 0, 3),
    ]
    assert [Difference(*case).ahead for case in cases] == [1, -1, 0, 0, 0]


def test_differences_are_those_of_the_summary(study):
    means, table = summarise(study.rows).set_index(["eps", "method"]), difference_table(study)
    assert len(table) == 2 * 3 * 3
    for row in table.itertuples():
        expected = (
            means.loc[(row.eps, "lagrangian"), row.metric] - means.loc[(row.eps, row.other), row.metric]
        )
        assert row.low <= row.difference == pytest.approx(expected, abs=1e-12)


def test_two_folders_are_paired_by_seed(study, edited):
    rows = study.rows.query("eps == 0.3 and method == 'lagrangian'")
    assert set(paired_difference(study, rows, edited(), rows[::-1]).values()) == {(0, 0, 0, 2)}
    with pytest.raises(InputError, match="a seed that both"):
        paired_difference(study, rows[1:], study, rows[:1])


def test_folders_with_other_labels_are_refused(study, edited):
    other = edited(truth=lambda truth: truth | {"classes": truth["classes"][::-1]})
    with pytest.raises(InputError, match="differ in their test images"):
        paired_difference(study, study.rows[:1], other, other.rows[:1])


def test_a_share_s_interval_is_clopper_pearson_and_widens_for_alike_images():
    hits = np.repeat(np.arange(20) < 15, 5)
    assert share_interval(hits, np.arange(100), 0.95) == pytest.approx((0.6534, 0.8312), abs=1e-4)
    assert share_interval(hits, np.arange(100) // 5, 0.95) == pytest.approx((0.5090, 0.9134), abs=1e-4)
