from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from lagrange_consistency import EDEMA, Budget, Limits, Problem, Recipe, Tuning, tune
from lagrange_consistency.budget.counting import MeasuredRates
from lagrange_consistency.methods.fixed_weights import Penalty, Semantic
from lagrange_consistency.methods.method import ValidationScore
from lagrange_consistency.studies.search import search

PROBLEM = Problem(EDEMA, Limits.of(0.05), "true-max", Budget(EDEMA, 0.05).counter)
TARGETS = np.full(2, 0.035)
QUICK = Recipe(steps=16, image_size=16, batch_size=16, device="cpu")


def searched(method, needed, slope):
    """Search simulated trainings, whose rates reach their targets at the weights `needed`."""

    def train(parameters):
        yield []
        weights = tuple(parameters.values())
        reading = MeasuredRates(TARGETS * (np.array(needed) / weights) ** slope, TARGETS)
        accuracy = 1 - sum(weights) / 100
        return SimpleNamespace(name=str(weights), weights=weights, score=ValidationScore(reading, accuracy))

    task = search(method, PROBLEM, 0, train, save=lambda study: None)
    with pytest.raises(StopIteration) as ended:
        while True:
            next(task)
    return ended.value.value


@pytest.mark.parametrize("slope", [0.3, 0.6, 1.2])
@pytest.mark.parametrize("needed", [(0.03, 8), (1, 1), (20, 0.2)])
def test_eight_trials_home_in_on_both_targets(needed, slope):
    trials = searched(Penalty(), needed, slope)
    rates = max(trials, key=lambda trial: trial.score.rank).score.reading.rates
    assert (rates <= TARGETS).all() and (rates > 0.7 * TARGETS).all()
    assert len({trial.weights for trial in trials}) == 8


@pytest.mark.parametrize("needed", [1e-4, 1e3])
def test_a_target_beyond_the_range_is_followed_to_its_end(needed):
    weights = [trial.weights[0] for trial in searched(Semantic(), [needed] * 2, 0.6)]
    assert len(set(weights)) == 5
    assert pytest.approx(np.clip(needed, 0.01, 30), rel=0.15) in weights
    assert 0.01 <= min(weights) <= max(weights) <= 30


@pytest.mark.usefixtures("no_reporting")
def test_tune_resumes_and_only_a_feasible_trial_wins(small_phantom, tmp_path, quiet):
    settings = Tuning(
        data=small_phantom, eps=(0.3,), trials=2, batch_sizes=(16, 8), out=tmp_path, recipe=QUICK
    )
    first = tune(settings, quiet)
    trials = (more := tune(replace(settings, trials=4), quiet)).trials
    assert trials[:2].equals(first.trials)
    assert trials["learning_rate"].nunique() == len(more.trainings()) == 4
    (row,) = more.rows.itertuples()
    assert row.validation_accuracy == trials[trials["within_target"]]["validation_accuracy"].max()
    assert row.within_target and row.trainings == 4


@pytest.mark.usefixtures("no_reporting")
def test_none_feasible_is_a_result(small_phantom, tmp_path, quiet):
    helpless = replace(QUICK, learning_rate=1e-9, finish=False)
    results = tune(Tuning(data=small_phantom, eps=(0.001,), trials=2, out=tmp_path, recipe=helpless), quiet)
    assert results.rows.empty
    assert results.trials["within_target"].tolist() == [False, False]
    assert "none feasible" in quiet.file.getvalue().lower()


@pytest.mark.usefixtures("no_reporting")
def test_a_trial_that_diverges_does_not_end_the_study(small_phantom, tmp_path, quiet, monkeypatch):
    monkeypatch.setattr(
        "lagrange_consistency.studies.recipe_space.RANGES", {None: {"learning_rate": (1e-3, 1e30)}}
    )
    results = tune(Tuning(data=small_phantom, eps=(0.3,), trials=2, out=tmp_path, recipe=QUICK), quiet)
    assert "A trial is left out" in quiet.file.getvalue()
    assert results.rows["trainings"].tolist() == [1]
