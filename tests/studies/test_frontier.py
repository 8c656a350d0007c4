from dataclasses import replace
from types import SimpleNamespace

import pytest

from lagrange_consistency import Comparison, Limits, Recipe, compare
from lagrange_consistency.studies.stems import stem_of
from lagrange_consistency.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("no_reporting")
QUICK = Recipe(steps=40, image_size=16, batch_size=16, device="cpu")


def stems(values, finish=True):
    budgets, plan = list(map(Limits.of, values)), SimpleNamespace(finish=finish, keep_most_accurate=False)
    return [stem and stem.eps for each in budgets for stem in [stem_of(each, budgets, plan)]]


def test_only_budgets_near_each_other_share_a_stem():
    assert stems([0.2, 0.1, 0.05, 0.02, 0.01, 0.002]) == [0.2, 0.2, 0.02, 0.02, 0.02, None]
    assert stems([0.04, 0.02]) == [None] * 2
    assert stems([0.1, 0.05, 0.02], finish=False) == [None] * 3


def test_a_frontier_takes_fewer_steps_and_each_budget_its_own_target(
    small_phantom, tmp_path, quiet, monkeypatch
):
    rate, steps = Trainer._learning_rate, []
    monkeypatch.setattr(Trainer, "_learning_rate", lambda run: (steps.append(run.step), rate(run))[1])
    settings = Comparison(
        small_phantom,
        (0.5, 0.3, 0.2),
        methods=("lagrangian",),
        share_budgets=True,
        recipe=QUICK,
        out=tmp_path / "a",
    )
    together = compare(settings, quiet)
    assert steps == [*range(30), *[*range(30, 40)] * 3]
    assert together.rows["within_target"].all() and (together.rows["trainings"] == 1).all()
    histories = [together.trainings()[name]["history"] for name in together.rows["training"]]
    targets = together.budgets.query("name == 'incompatibility'")["target"].tolist()
    assert [history[-1]["target/incompatibility"] for history in histories] == pytest.approx(targets)
    loose, middle, tight = ([e for e in history if e["step"] == 30][-1] for history in histories)
    key = "multiplier/incompatibility"
    assert 1.4 * loose[key] < middle[key] < tight[key] / 1.4

    alone = compare(replace(settings, eps=(0.3,), out=tmp_path / "b"), quiet)
    model = alone.rows["model"][0]
    assert (alone.folder / model).read_bytes() == (together.folder / model).read_bytes()


def test_a_branch_that_ends_over_its_target_is_also_trained_alone(
    small_phantom, tmp_path, quiet, monkeypatch
):
    monkeypatch.setattr("lagrange_consistency.training.trainer.FINISH_READINGS", 1)
    monkeypatch.setattr("lagrange_consistency.training.trainer.FINISH_RATE", 0)
    helpless = replace(QUICK, learning_rate=1e-9, steps=8)
    settings = Comparison(
        small_phantom,
        (0.003, 0.002, 0.001),
        methods=("lagrangian",),
        share_budgets=True,
        recipe=helpless,
        out=tmp_path,
    )
    assert compare(settings, quiet).rows["trainings"].tolist() == [2, 1, 2]
