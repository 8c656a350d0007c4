"""A user's own backbone, constraints and methods in a study."""

import logging
import os
import random
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
import torch

import lagrange_consistency
from examples.own_backbone import build
from examples.own_constraint import missed_at_bedside
from examples.own_dual import AdamAscent
from examples.own_method import SelfRepair
from lagrange_consistency import (
    Constraint,
    InputError,
    Method,
    Parts,
    Recipe,
    Tuning,
    evaluate,
    load_model,
    tune,
)
from lagrange_consistency.methods.lagrangian import Lagrangian
from lagrange_consistency.results.frontier import at_common_rates, frontiers, undominated

pytestmark = pytest.mark.usefixtures("no_reporting")
ROOT = Path(__file__).parents[2]
LEARNS = Recipe(steps=200, image_size=24, batch_size=32, device="cpu")


class NeverSevere(Method):
    name = "never-severe"

    def decode(self, class_logits, finding_logits, rules):
        return class_logits - torch.tensor([0, 0, 0, 1e4]), finding_logits


def always(outputs):
    return outputs.classes[:, 0] > -1e9


def pull(outputs):
    return outputs.classes[:, 0] ** 2


@pytest.mark.parametrize("name", ["own_method", "own_dual", "own_backbone", "own_constraint"])
def test_each_extension_is_one_short_file(name):
    assert len((ROOT / "examples" / f"{name}.py").read_text().splitlines()) <= 40


def test_the_examples_learn_and_keep_their_constraints(study, small_phantom):
    own = SelfRepair()
    own.trials = 2
    methods = Lagrangian(name="adam", dual=AdamAscent()), own, "unconstrained"
    loose = replace(missed_at_bedside, eps=0.25)
    results = study(methods=methods, constraints=loose, recipe=replace(LEARNS, backbone=build))
    rows = results.rows.set_index("method")
    assert (rows["balanced_accuracy"] > 0.4).all()  # a collapsed model has 0.25
    assert rows.loc["adam", "within_target"] and rows.loc["self-repair", "trainings"] == 2
    assert rows.loc["self-repair", "inconsistency"] < rows.loc["unconstrained", "inconsistency"]
    assert results.methods["adam"].settings["dual_momentum"] == 0.5

    labels = pd.read_csv(small_phantom.parent / "labels.csv").query("split == 'test'").reset_index()
    counted = (labels["grade"] != "none") & (labels["view"] == "AP")
    for line in results.budgets[results.budgets["name"] == loose.name].itertuples():
        said = results.predictions(rows.loc[line.method, "predictions"])["prediction"]
        assert (line.images, line.rate) == (counted.sum(), pytest.approx((said[counted] == "none").mean()))

    file = results.folder / rows.loc["adam", "model"]
    with pytest.raises(InputError, match="user's backbone"):
        load_model(file)
    predicted = load_model(file, backbone=build).predict(
        [small_phantom.parent / name for name in labels["image"]]
    )
    assert predicted["prediction"].equals(results.predictions(rows.loc["adam", "predictions"])["prediction"])


def test_a_floor_on_sensitivity_holds_in_each_subgroup_and_judges_every_method(study, small_phantom, quiet):
    results = study(
        methods=("lagrangian", "repair"), min_sensitivity="mild=0.7", by_column="view", recipe=LEARNS
    )
    floors = results.budgets.query("rule == 'sensitivity mild'")
    assert floors["subgroup"].tolist() == ["", "AP", "PA"] * 2
    ours, repaired = (floors[floors["method"] == name] for name in ("lagrangian", "repair"))
    assert (ours["validation_rate"] <= ours["target"]).all()
    assert repaired["validation_rate"].iloc[0] > repaired["target"].iloc[0]
    assert not results.rows.set_index("method").loc["repair", "within_target"]
    model = load_model(results.folder / results.rows["model"][0])
    again = evaluate(model, small_phantom, console=quiet).budgets[-1]
    assert (again["name"], again["rate"]) == ("sensitivity mild", pytest.approx(ours["rate"].iloc[0]))


def test_a_constraint_that_reads_labels_counts_labelled_images_alone(study, small_phantom, tmp_path):
    table = pd.read_csv(small_phantom.parent / "labels.csv", dtype=str, keep_default_na=False)
    table.loc[table.index[-50:], "grade"] = ""
    table.to_csv(tmp_path / "labels.csv", index=False)
    (task := tmp_path / "task.yaml").write_text(
        f"{small_phantom.read_text()}image_folder: {small_phantom.parent}\n"
    )
    wrong = Constraint("wrong", 0.9, lambda out: out.classes.argmax(dim=1) != out.labels, pull)
    by_view = Constraint("by view", 0.9, always, pull, parts=Parts.by_column("view", ["PA"]))
    results = study(data=task, constraints=[wrong, by_view])
    lines = results.budgets.set_index("name")
    assert lines.loc["wrong", "images"] == 150
    assert lines.loc["wrong", "rate"] == pytest.approx(1 - results.rows["accuracy"][0])
    assert lines.loc["by view: view = PA", "images"] == (table["view"][-200:] == "PA").sum()


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        (Constraint("insufficiency", 0.1, always, pull), "is taken"),
        (Constraint("a", 0.1, always, lambda out: always(out).float()), "no gradient"),
        (Constraint("a", 0.1, always, lambda out: pull(out).mean()), "one value"),
        (
            Constraint("a", 0.1, always, pull, where=lambda out: out.columns["veiw"] == "AP"),
            "did you mean 'view'",
        ),
        (
            Constraint("a", 0.1, always, pull, where=lambda out: out.columns["view"] == "LAT"),
            "has no value 'LAT'",
        ),
        (Constraint("a", 0.1, always, pull, where=lambda out: out.labels == 9), "no validation image counts"),
        ("a", "instances of Constraint"),
    ],
)
def test_a_constraint_that_cannot_work_is_refused_before_any_training(study, tmp_path, constraint, message):
    with pytest.raises(InputError, match=message):
        study(constraints=[constraint])
    assert not (tmp_path / "out").exists()


def test_a_methods_own_decoding_is_scored_with_folds_and_needed_to_load(study, small_phantom):
    results = study(methods=NeverSevere(), folds=2)
    row = results.rows.iloc[0]
    assert "severe" not in set(results.predictions(row["predictions"])["prediction"])
    with pytest.raises(InputError, match="user's method"):
        load_model(results.folder / row["model"])
    model = load_model(results.folder / row["model"], method=NeverSevere())
    assert "severe" not in set(model.predict(small_phantom.parent / "images")["prediction"])


def test_tune_takes_a_users_backbone_constraint_and_method(small_phantom, tmp_path, quiet):
    recipe = Recipe(steps=8, image_size=16, batch_size=16, finish=False, device="cpu")
    rare = Constraint("rare", 0.5, lambda out: ~always(out), pull)
    settings = Tuning(small_phantom, 0.99, out=tmp_path, recipe=recipe, trials=2, backbones=(build, "small"))
    results = tune(replace(settings, methods=("lagrangian", SelfRepair()), constraints=rare), quiet)
    assert results.trials["method"].tolist() == ["lagrangian"] * 2 + ["self-repair"] * 2
    assert results.trials["backbone"][0] == "own:build" and "rare" in set(results.budgets["name"])
    stored = optuna.load_study(study_name="tune-self-repair", storage=f"sqlite:///{tmp_path / 'optuna.db'}")
    assert [set(trial.params) >= {"learning_rate", "self-repair:weight"} for trial in stored.trials] == [
        True
    ] * 2


def test_every_search_is_an_optuna_study_with_its_constraint(study, tmp_path):
    results = study("a b%20?", methods=("semantic", "lagrangian-nupi"), semantic_trials=2, dual_trials=3)
    results.folder.joinpath("optuna.db").rename(tmp_path / "optuna.db")
    for name, parameter in (("semantic", "semantic"), ("lagrangian-nupi", "step_size")):
        stored = optuna.load_study(
            study_name=f"{name}-eps0.2-seed0", storage=f"sqlite:///{tmp_path / 'optuna.db'}"
        )
        lines = results.trials[results.trials["method"] == name]
        assert [trial.value for trial in stored.trials] == pytest.approx(
            lines["validation_accuracy"].tolist()
        )
        assert [trial.params[parameter] for trial in stored.trials] == lines["weights"].astype(float).tolist()
        assert [trial.constraints["budget"] <= 0 for trial in stored.trials] == lines[
            "within_target"
        ].tolist()
        assert results.rows.set_index("method").loc[name, "trainings"] == len(lines)

    elsewhere = f"sqlite:///{tmp_path / 'shared.db'}"
    other = study("other", methods="semantic", semantic_trials=1, storage=elsewhere)
    assert len(optuna.get_all_study_names(elsewhere)) == 1 and not (other.folder / "optuna.db").exists()
    with pytest.raises(InputError, match="cannot use the database of --storage"):
        study("third", storage="nonsense")


def test_the_test_split_can_be_skipped_and_scored_later_without_training(study, trained, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("lagrange_consistency.studies.results_writer.TestCall", None)
        results = study(score_test=False)
    row = results.rows.iloc[0]
    assert 0 < row["validation_accuracy"] < 1 and np.isnan(row["balanced_accuracy"])
    assert not (results.folder / "predictions").exists() and load_model(results.folder / row["model"])
    scored = study().rows.iloc[0]
    assert scored["balanced_accuracy"] > 0 and scored["training"] == row["training"] and len(trained) == 2
    with pytest.raises(InputError, match="whose test split was scored"):
        study(score_test=False)


def test_a_frontier_is_chosen_on_validation_and_never_extrapolated(study):
    results = study(methods="semantic", semantic_trials=2, recipe=replace(LEARNS, steps=40))
    points = frontiers(results)
    assert len(points) > 1
    assert points[["validation_inconsistency", "validation_accuracy"]].diff()[1:].gt(0).all(axis=None)

    made_up = pd.DataFrame({"method": [*"aabb"], "seed": 0, "inconsistency": [0.01, 0.05, 0.03, 0.09]})
    made_up = made_up.assign(balanced_accuracy=made_up["inconsistency"] * 10, finding_balanced_accuracy=0.5)
    read = at_common_rates(made_up)
    assert read["rate"].between(0.03, 0.05).all() and set(read.groupby("rate").size()) == {2}
    assert read["balanced_accuracy"].tolist() == pytest.approx((read["rate"] * 10).tolist())


@pytest.mark.parametrize("seed", range(5))
def test_undominated_points_are_those_that_no_other_beats(seed):
    rates, accuracies = np.random.default_rng(seed).integers(8, size=(2, 30))
    points = set(zip(rates, accuracies, strict=True))
    expected = {p for p in points if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)}
    assert [(rates[i], accuracies[i]) for i in undominated(rates, accuracies)] == sorted(expected)


def test_a_library_call_leaves_the_process_as_it_found_it(study, monkeypatch):
    def state():
        cudnn = torch.backends.cudnn
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        levels = [logging.getLogger(name).level for name in (None, "optuna")]
        return (
            generators,
            dict(os.environ),
            levels,
            cudnn.benchmark,
            cudnn.deterministic,
            torch.get_num_threads(),
        )

    monkeypatch.setattr("ctypes.CDLL.__getattr__", lambda self, name: pytest.fail(name))  # the allocator
    before = state()
    results = study(methods="semantic", semantic_trials=1)
    load_model(results.folder / results.rows["model"][0])
    assert state() == before


def test_mlflow_can_be_switched_off(small_phantom, tmp_path):
    command = (
        f"budget --data {small_phantom} --methods repair --steps 2 --image-size 16 --no-finish --no-mlflow"
    )
    code = f"import sys; from lagrange_consistency.cli import main; main({command.split()}); "
    done = subprocess.run(
        [sys.executable, "-c", code + "print('mlflow' in sys.modules)"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.stdout.split()[-1] == "False" and len(list(tmp_path.glob("results/*/report.html"))) == 1


def test_no_module_but_a_methods_own_tests_for_its_name():
    package = Path(lagrange_consistency.__file__).parent
    names = "lagrangian|penalty|semantic-split|unconstrained|repair"
    test = re.compile(rf'(==|!=| in) [(\[]?"({names})"')
    found = [file.name for file in package.rglob("*.py") if test.search(file.read_text())]
    assert found == []
