import csv
import io
import itertools
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import yaml
from rich.console import Console

from lagrange_consistency import Comparison, Recipe, Results, compare
from lagrange_consistency.data.phantom import write_phantom
from lagrange_consistency.results.frontier import at_common_rates, frontiers
from lagrange_consistency.studies.tracking import Tracker, logging_process, logging_thread, models, store
from lagrange_consistency.studies.tracking.keys import PARENT, class_key, finding_key, safe

mlflow = store.library()
ROOT = Path(__file__).parents[2]
ODD_CLASS, ODD_FINDING = "grade ≥ 2 (50%)", "../lines, [B]?"
RECIPE = Recipe(steps=8, image_size=24, finish=False)
EXPERIMENTS = (f"tracking-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    task = write_phantom(tmp_path_factory.mktemp("task"), 120, 60)
    for file in (task, task.with_name("labels.csv")):
        text = file.read_text().replace("moderate", f'"{ODD_CLASS}"')
        file.write_text(text.replace("septal_lines", f'"{ODD_FINDING}"'))
    return task


@pytest.fixture(scope="module")
def logged(task, tmp_path_factory):
    """Four trainings and four rows, logged by the study itself. Tests that change it take a `copy`."""
    out, console = tmp_path_factory.mktemp("logged"), Console(file=io.StringIO())
    methods = ("repair", "lagrangian", "penalty", "unconstrained")
    settings = Comparison(
        task, methods=methods, penalty_trials=2, by_column=("view",), recipe=RECIPE, out=out
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_EXPERIMENT_NAME", "tracking")
        results = compare(settings, console)
    assert "MLflow" not in console.file.getvalue()
    return results


@pytest.fixture
def copy(logged, tmp_path, monkeypatch):
    """The `repair` row alone, in a folder that no store has seen, with an experiment of its own."""
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", next(EXPERIMENTS))
    monkeypatch.setenv("LAGRANGE_CONSISTENCY_CACHE", str(tmp_path / "cache"))  # which holds the backlog
    folder = shutil.copytree(
        logged.folder, tmp_path / "a copy%20", ignore=shutil.ignore_patterns(".mlflow-*", "rows")
    )
    for name in ("results.csv", "trials.csv", "budgets.csv", "findings.csv", "frontier.csv"):
        header, *lines = (folder / name).read_text().splitlines(keepends=True)
        (folder / name).write_text(header + "".join(line for line in lines if line.startswith("repair")))
    return Results(folder)


def log(results, log_images=False):
    said = []
    with Tracker(results, log_images, said.append):
        pass
    return said


def runs(name=None):
    client = mlflow.MlflowClient()
    experiment = client.get_experiment_by_name(name or store.experiment_name())
    return {run.info.run_id: run for run in client.search_runs([experiment.experiment_id])}


def contents():
    """What the experiment holds, without ids and times."""
    client, found = mlflow.MlflowClient(), []
    for run_id, run in runs().items():
        history = sorted(each.step for each in client.get_metric_history(run_id, "loss"))
        own = client.search_logged_models([run.info.experiment_id], f"source_run_id = '{run_id}'")
        outputs = len(client.get_run(run_id).outputs.model_outputs)
        files = [file.path for file in client.list_artifacts(run_id)]
        about = [str(model.status) for model in own], outputs, files, run.data.metrics, run.data.params
        found.append((run.info.run_name, run.info.status, history, *about))
    return sorted(found)


def python(code, folder, **environment):
    environment = {name: value for name, value in os.environ.items() if "MLFLOW" not in name} | environment
    return subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=folder,
        env=environment,
        stdout=-1,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_each_row_has_its_own_run_with_the_columns_as_metrics(logged):
    found, rows = runs("tracking"), logged.rows
    (parent,) = [run for run in found.values() if PARENT not in run.data.tags]
    assert len(found) == 1 + len(logged.trainings()) + 1 + len(rows)  # and a frontier for each method
    assert {run.info.status for run in found.values()} == {"FINISHED"}
    assert rows["run_id"].is_unique
    assert all(run_id in parent.data.tags["mlflow.note.content"] for run_id in rows["run_id"])
    for row in rows.to_dict("records"):
        data = found[row["run_id"]].data
        assert data.tags[PARENT] == parent.info.run_id
        assert [data.params[name] for name in ("method", "eps", "seed")] == [row["method"], "0.05", "0"]
        for name in (
            "incompatibility",
            "insufficiency_upper",
            "met",
            "accuracy",
            "auc",
            "trainings",
            "seconds",
        ):
            assert data.metrics[name] == row[name]
        for rule in ("incompatibility", "insufficiency"):
            shares = [data.metrics[class_key(rule, name)] for name in logged.rules.classes]
            assert sum(shares) == pytest.approx(row[rule])
    run_of = dict(zip(rows["method"], rows["run_id"], strict=True))
    assert found[run_of["repair"]].data.tags["reuses"] == run_of["unconstrained"]
    ours = found[run_of["lagrangian"]].data.params
    assert ours["method.dual_cap"] == "30" and ours["code"] == rows["code"][0]
    assert "reuses" not in found[run_of["penalty"]].data.tags


def test_frontiers_are_logged_with_accuracy_at_common_rates(logged):
    points, client = frontiers(logged), mlflow.MlflowClient()
    common, found = at_common_rates(points), runs("tracking")
    for run_id in [run_id for run_id, run in found.items() if run.data.tags["role"] == "frontier"]:
        method = found[run_id].data.params["method"]
        rates = client.get_metric_history(run_id, "frontier/seed 0/inconsistency")
        assert [each.value for each in rates] == list(points["inconsistency"][points["method"] == method])
        read = client.get_metric_history(run_id, "at_rate/balanced_accuracy")
        own = common[common["method"] == method]
        assert {each.step / 10_000: each.value for each in read} == dict(
            own[["rate", "balanced_accuracy"]].values
        )


def test_rates_targets_and_multipliers_are_logged_over_time(logged):
    row = logged.rows.set_index("method").loc["lagrangian"]
    history = logged.trainings()[row["training"]]["history"]
    for kind, name in itertools.product(("rate", "target", "multiplier"), ("", ": view = AP")):
        column, key = f"{kind}/incompatibility{name}", f"{kind}/{safe(f'incompatibility{name}')}"
        found = mlflow.MlflowClient().get_metric_history(row["run_id"], key)
        expected = [(each["step"], each[column]) for each in history if not pd.isna(each.get(column))]
        assert expected
        assert sorted((each.step, each.value) for each in found) == sorted(expected)


def test_names_become_valid_distinct_keys(logged):
    from mlflow.utils.validation import _validate_metric_name

    names = ["a b", "a  b", "a/b", "a?b", "a.b", " a b", "", "..", "%", "水肿", "x" * 300, "x" * 301, "a\n"]
    names.append(safe("a?b"))
    keys = [finding_key("balanced_accuracy", name) for name in names]
    assert len(set(keys)) == len(names)
    assert max(map(len, keys)) <= 250
    for key in keys:
        _validate_metric_name(key)
    assert safe("septal lines_2") == "septal lines_2"
    data = runs("tracking")[logged.rows["run_id"][0]].data
    assert finding_key("accuracy", ODD_FINDING) in data.metrics
    assert [data.tags[f"name.{safe(name)}"] for name in (ODD_CLASS, ODD_FINDING)] == [ODD_CLASS, ODD_FINDING]


def test_the_logged_model_predicts_as_evaluated_and_holds_no_pickle(logged, task, tmp_path):
    row = logged.rows.iloc[0]
    expected = logged.predictions(row["predictions"])
    model = mlflow.pyfunc.load_model(f"runs:/{row['run_id']}/model", dst_path=str(tmp_path))
    found = model.predict(pd.DataFrame({"image": [str(task.parent / name) for name in expected["image"]]}))
    assert found["prediction"].tolist() == expected["prediction"].tolist()
    assert found[ODD_FINDING].tolist() == expected[ODD_FINDING].tolist()
    assert {file.suffix for file in tmp_path.rglob("*.*")} <= {
        ".py",
        ".pyc",
        ".safetensors",
        ".txt",
        ".yaml",
        ".zip",
    }
    assert "lagrange" not in next(tmp_path.rglob("requirements.txt")).read_text()
    assert yaml.safe_load(next(tmp_path.rglob("MLmodel")).read_text())["run_id"] == row["run_id"]


def test_the_shipped_code_imports_alone_and_its_imports_are_required(tmp_path):
    (tmp_path / "code.zip").write_bytes(models._package())
    code = """
import re, sys
from importlib.metadata import packages_distributions
sys.path.insert(0, "code.zip")
from lagrange_consistency import load_model
own = [module for name, module in sys.modules.items() if name.startswith("lagrange_consistency")]
source = "".join(each.__loader__.get_source(each.__name__) for each in own if "code.zip" in each.__file__)
known = packages_distributions()
print(*{known[name][0] for name in re.findall(r"(?m)^ *(?:from|import) (\\w+)", source) if name in known})
"""
    imported = set(python(code, tmp_path).communicate()[0].lower().replace("_", "-").split())
    assert "torch" in imported
    assert imported - {"lagrange-consistency"} <= set(models.REQUIREMENTS)


def test_only_the_run_id_changes_in_the_table(copy):
    file = copy.folder / "results.csv"
    before = list(csv.DictReader(file.read_text().splitlines()))
    assert log(copy) == []
    (after,) = csv.DictReader(file.read_text().splitlines())
    assert after["run_id"] in runs()
    assert [after | {"run_id": before[0]["run_id"]}] == before


def test_logging_cut_short_after_every_write_ends_the_same(copy, monkeypatch):
    """Each attempt dies on its first write that no attempt has died on, once the store has taken it."""
    assert log(copy) == []
    expected, call, died = contents(), store.Store.call, set()

    def dying(self, method, *arguments, **options):
        answer = call(self, method, *arguments, **options)
        if not method.startswith(("get", "search")) and (write := (method, *arguments[:1])) not in died:
            died.add(write)
            raise OSError("cut short")
        return answer

    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", next(EXPERIMENTS))
    monkeypatch.setattr(store.Store, "call", dying)
    monkeypatch.setattr(logging_thread, "ATTEMPTS", 1)
    attempts = next(number for number in range(1, 60) if not log(copy))
    assert attempts > 15
    assert contents() == expected


def test_a_rerun_adds_nothing_and_deleted_runs_come_back(copy):
    log(copy)
    expected, first = contents(), runs()
    log(Results(copy.folder.rename(copy.folder.with_name("moved"))))
    copy.folder.with_name("moved").rename(copy.folder)
    assert runs().keys() == first.keys()
    gone = copy.rows["run_id"][0]
    for run_id in (gone, first[gone].data.tags[PARENT]):
        mlflow.MlflowClient().delete_run(run_id)
    assert log(copy) == []
    assert contents() == expected
    found = runs()
    assert copy.rows["run_id"][0] in found
    assert {run.data.tags.get(PARENT, run_id) for run_id, run in found.items()} < found.keys()


def test_a_process_logs_trainings_and_rows_while_the_study_runs_and_marks_its_end(logged, copy, monkeypatch):
    monkeypatch.setattr(logging_process, "GRACE", 60)
    shutil.copytree(logged.folder / "rows", copy.folder / "rows")
    (copy.folder / "results.csv").unlink()
    mlflow.MlflowClient().create_experiment(store.experiment_name())
    process = logging_process.LoggingProcess(copy.folder, False)
    process.start()
    for _ in range(1200):
        if sum("logged.result" in run.data.tags for run in runs().values()) == 4:
            break
        time.sleep(0.2)
    assert sorted(run.info.status for run in runs().values()) == ["FINISHED"] * 5 + ["RUNNING"]
    assert process.finish("KILLED") == ""
    assert sorted(run.info.status for run in runs().values()) == ["FINISHED"] * 5 + ["KILLED"]


def test_a_store_that_cannot_be_used_costs_one_line(copy, tmp_path, monkeypatch):
    monkeypatch.setattr(logging_thread, "ATTEMPTS", 1)
    client = mlflow.MlflowClient()
    client.delete_experiment(client.create_experiment(store.experiment_name()))
    assert "is deleted" in log(copy)[0]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", str(tmp_path / "mlruns"))
    assert len(log(copy)) == 1


def test_two_processes_create_the_default_store_silently_without_telemetry(copy, tmp_path):
    code = """
import os, sys
from lagrange_consistency import Results
from lagrange_consistency.studies.tracking import Tracker
with Tracker(Results({folder!r}), False, print):
    assert "mlflow" not in sys.modules
assert "MLFLOW_DISABLE_TELEMETRY" not in os.environ
assert sys.modules["mlflow"].telemetry.get_telemetry_client() is None
assert sys.modules["mlflow"].active_run() is None
"""
    shutil.copytree(copy.folder, tmp_path / "other")
    started = [
        python(code.format(folder=name), tmp_path, PYTHONPATH=str(ROOT))
        for name in (copy.folder.name, "other")
    ]
    assert [process.communicate()[0] for process in started] == ["", ""]
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")
    experiment = client.get_experiment_by_name("lagrange-consistency").experiment_id
    assert len(client.search_runs([experiment])) == 8
