from dataclasses import replace
from pathlib import Path

import pytest

from lagrange_consistency import Comparison, Recipe, Tuning, compare, tune
from lagrange_consistency.data.phantom import write_phantom
from lagrange_consistency.export.pooling import Pooled, open_study
from lagrange_consistency.export.recipes import CHANGE_NO_RESULT
from lagrange_consistency.studies.manifest import BY_ROW, FREE
from lagrange_consistency.studies.tracking import store, tracker
from lagrange_consistency.studies.tracking.keys import PARENT, can_grow

mlflow = store.library()
RECIPE = Recipe(steps=4, image_size=24, finish=False)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    task = write_phantom(tmp_path_factory.mktemp("task"), 120, 60)
    task.write_text(
        task.read_text() + 'rules:\n  "lines, or cuffs?": septal_lines or peribronchial_cuffing\n'
    )
    return task


@pytest.fixture(autouse=True)
def own_experiment(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    monkeypatch.setattr(
        "lagrange_consistency.report.page.write_report", lambda own: (own.folder / "report.html").touch()
    )


def runs(role):
    client = mlflow.MlflowClient()
    experiment = client.get_experiment_by_name(store.experiment_name()).experiment_id
    return {run.info.run_id: run.data for run in client.search_runs([experiment], f"tags.role = '{role}'")}


def test_a_grown_study_keeps_its_parent_and_its_runs_and_a_replaced_row_is_no_result(
    task, tmp_path, quiet, monkeypatch
):
    monkeypatch.setattr(tracker, "PAUSE", 0)  # so that passes also run beside the trainings
    first = Comparison(task, methods=("repair", "penalty"), penalty_trials=1, recipe=RECIPE, out=tmp_path)
    before = compare(first, quiet).rows.set_index("method")["run_id"]
    (parent,) = runs("study")
    more = replace(first, methods=("unconstrained", "penalty"), penalty_trials=2, eps=(0.1, 0.05))
    rows = compare(more, quiet).rows
    assert "MLflow" not in quiet.file.getvalue()

    assert runs("study").keys() == {parent}
    tags, found = runs("study")[parent].tags, runs("result")
    assert (tags["methods"], tags["eps"]) == ("repair penalty unconstrained", "0.05 0.1")
    assert not {"methods", "eps", "seeds"} & runs("study")[parent].params.keys()
    assert found.keys() == set(rows["run_id"]) and len(found) == 5
    assert before["repair"] in found and runs("replaced").keys() == {before["penalty"]}
    assert all(run_id in tags["mlflow.note.content"] for run_id in found)
    assert sorted(each.params["method"] for each in runs("frontier").values()) == sorted(set(rows["method"]))
    for row in rows.to_dict("records"):
        data = found[row["run_id"]]
        assert (data.params["method"], float(data.params["eps"])) == (row["method"], row["eps"])
        assert (data.metrics["trainings"], data.tags[PARENT]) == (row["trainings"], parent)
        assert (
            sum(key.startswith("budget/lines or cuffs.") and key.endswith("/rate") for key in data.metrics)
            == 1
        )
    table = mlflow.MlflowClient().download_artifacts(parent, "results.csv")
    assert Path(table).read_bytes() == (tmp_path / "results.csv").read_bytes()


def test_more_trials_keep_one_parent_and_each_trial_is_a_child(task, tmp_path, quiet):
    settings = Tuning(task, methods=("repair",), trials=1, recipe=RECIPE, out=tmp_path)
    (first,) = tune(settings, quiet).rows["run_id"]
    longer = tune(replace(settings, trials=2), quiet)
    tune(settings, quiet)
    (parent,) = runs("study").values()
    assert parent.tags["trials"] == "2"
    assert runs("result").keys() == set(longer.rows["run_id"]) and runs("replaced").keys() == {first}
    assert Pooled([open_study(tmp_path)]).rows["run_id"].tolist() == longer.rows["run_id"].tolist()
    children = [*runs("training").values(), *runs("result").values(), *runs("replaced").values()]
    children = {each.tags["trial"]: each for each in children if "trial" in each.tags}
    for trial in longer.trials.to_dict("records"):
        data = children.pop(str(trial["trial"]))
        assert float(data.params["learning_rate"]) == trial["learning_rate"]
        assert data.metrics["validation_accuracy"] == trial["validation_accuracy"]
    assert not children


def test_a_row_without_test_figures_has_its_validation_figures_and_model(task, tmp_path, quiet):
    settings = Comparison(task, methods=("lagrangian",), score_test=False, recipe=RECIPE, out=tmp_path)
    row = compare(settings, quiet).rows.iloc[0]
    metrics = runs("result")[row["run_id"]].metrics
    assert metrics["validation_accuracy"] == row["validation_accuracy"]
    assert "budget/incompatibility/validation_rate" in metrics and "balanced_accuracy" not in metrics
    assert mlflow.MlflowClient().get_run(row["run_id"]).outputs.model_outputs
    scored = compare(replace(settings, score_test=True), quiet).rows.iloc[0]
    assert runs("result").keys() == {scored["run_id"]}
    assert runs("result")[scored["run_id"]].metrics["accuracy"] == scored["accuracy"]


def test_no_setting_that_growth_can_change_is_taken_for_a_part_of_the_recipe():
    assert {name for name in (*BY_ROW, *FREE) if not can_grow(name)} <= set(CHANGE_NO_RESULT)
