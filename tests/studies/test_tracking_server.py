import io
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from rich.console import Console
from werkzeug.serving import WSGIRequestHandler, make_server

from lagrange_consistency import Comparison, Recipe, Results, compare, storage
from lagrange_consistency.errors import InputError
from lagrange_consistency.export.logged import downloaded
from lagrange_consistency.export.paper import export_results
from lagrange_consistency.export.selection import Selection
from lagrange_consistency.studies.tracking import Tracker, logging_thread, store

mlflow = store.library()


@pytest.fixture(scope="module")
def finished(small_phantom, tmp_path_factory):
    out, recipe = tmp_path_factory.mktemp("finished"), Recipe(steps=4, image_size=24, finish=False)
    settings = Comparison(small_phantom, methods=("unconstrained",), recipe=recipe, out=out, mlflow=False)
    compare(settings, Console(quiet=True))
    return out


@pytest.fixture
def copy(finished, tmp_path, monkeypatch):
    """A study that no store has seen, with an experiment and a backlog of its own."""
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    monkeypatch.setenv("LAGRANGE_CONSISTENCY_CACHE", str(tmp_path / "cache"))
    return Results(shutil.copytree(finished, tmp_path / "copy"))


class Quiet(WSGIRequestHandler):
    def log(self, *arguments):
        pass


@pytest.fixture
def server(copy, tmp_path, monkeypatch):
    """MLflow's own server on loopback, before the tests' store. `before` can delay or refuse a request."""
    from mlflow.server import app, handlers
    from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

    state = SimpleNamespace(before=lambda path: None, refusal=b"", received=[], client=mlflow.MlflowClient())
    state.client.create_experiment(store.experiment_name(), "mlflow-artifacts:/served")
    monkeypatch.setattr(handlers, "_tracking_store", state.client._tracking_client.store)
    monkeypatch.setattr(handlers, "_artifact_repo", LocalArtifactRepository(str(tmp_path / "artifacts")))
    monkeypatch.setenv("_MLFLOW_SERVER_SERVE_ARTIFACTS", "true")

    def serve(request, respond):
        body = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        state.received.append(request["PATH_INFO"].encode() + body)
        if status := state.before(request["PATH_INFO"]):
            respond(status, [])
            return [state.refusal]
        return app(request | {"wsgi.input": io.BytesIO(body)}, respond)

    listening = make_server("127.0.0.1", 0, serve, threaded=True, request_handler=Quiet)
    threading.Thread(target=listening.serve_forever, args=(0.02,), daemon=True).start()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{listening.port}")
    yield state
    listening.shutdown()


def log(results, log_images=False):
    said = []
    with Tracker(results, log_images, said.append):
        pass
    return said


def run_ids(server):
    experiment = server.client.get_experiment_by_name(store.experiment_name())
    return {run.info.run_id for run in server.client.search_runs([experiment.experiment_id])}


def test_a_remote_server_gets_no_image_or_name_unless_asked(copy, server):
    image = copy.predictions(copy.rows["predictions"][0])["image"][0]
    storage.write_json(copy.folder / "study.json", copy.manifest | {"notes": [f"Set aside {image!r}."]})
    copy, private = (
        Results(copy.folder),
        (Path(image).name.encode(), b"data:image/", b"image,prediction,"),
    )
    assert log(copy) == []
    sent = b"".join(server.received)
    assert b"/report.html<!" in sent
    assert [text for text in (*private, b".png") if text in sent] == []
    assert b"truth.npz" not in sent
    said = []
    written = {file.name for file in export_results([], copy.folder.parent / "paper", say=said.append)}
    assert "comparison.tex" in written and "roc.pdf" not in written and "left out" in said[-1]
    assert log(copy, log_images=True) == []
    assert all(text in b"".join(server.received) for text in private)


def test_a_slow_and_flaky_server_gets_everything(copy, server, monkeypatch):
    def before(path):
        if path.endswith("safetensors"):
            time.sleep(2.6)
        return "503 Busy" if len(server.received) == 6 else None

    monkeypatch.setattr(store, "PATIENCE", 2.0)
    server.before = before
    assert log(copy, log_images=True) == []
    assert len(run_ids(server)) == 3
    assert copy.rows["run_id"][0] in run_ids(server)


@pytest.mark.parametrize("failure", ["refuses", "hangs", "is gone"])
def test_a_lost_server_costs_one_line(copy, server, monkeypatch, capfd, failure):
    released = threading.Event()
    monkeypatch.setattr(store, "PATIENCE", 0.3)
    monkeypatch.setattr(logging_thread, "ATTEMPTS", 1)
    server.before = lambda path: (failure == "refuses" or released.wait()) and "503 Busy"
    with socket.socket() as unused:
        if failure == "is gone":
            unused.bind(("127.0.0.1", 0))
            monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{unused.getsockname()[1]}")
        (line,) = log(copy)
    released.set()
    assert line.startswith("Not logged to MLflow at http://127.0.0.1:")
    assert "secret" not in line
    assert len(server.received) <= 2
    assert capfd.readouterr() == ("", "")


def test_the_next_study_logs_what_a_lost_server_missed(copy, server, tmp_path, monkeypatch):
    monkeypatch.setattr(logging_thread, "ATTEMPTS", 1)
    other = Results(shutil.copytree(copy.folder, tmp_path / "other"))
    server.before = lambda path: "503 Busy"
    assert log(copy, log_images=True)
    server.before = lambda path: None
    assert log(other, log_images=True) == []
    assert copy.rows["run_id"][0] != other.rows["run_id"][0]
    assert {copy.rows["run_id"][0], other.rows["run_id"][0]} < run_ids(server)
    assert not list(storage.cache_folder().rglob("*.json"))


def change_model(results, tensors=(), **about):
    file = results.folder / results.rows["model"][0]
    with safetensors.safe_open(file, "np") as opened:
        about = json.loads(opened.metadata()["lagrange_consistency"]) | about
    tensors = safetensors.numpy.load_file(file) | dict(tensors)
    file.write_bytes(safetensors.numpy.save(tensors, {"lagrange_consistency": json.dumps(about)}))
    return file


def statuses(server):
    return {server.client.get_run(run_id).info.status for run_id in run_ids(server)}


@pytest.mark.parametrize(
    ("status", "body"),
    [("404 Not Found", b"<h1>Not Found</h1>"), ("400 Bad Request", b'{"error": "unsupported endpoint"}')],
)
def test_without_logged_models_the_model_is_among_the_runs_artifacts(
    copy, server, small_phantom, status, body
):
    server.before, server.refusal = lambda path: "logged-models" in path and status, body
    assert log(copy, log_images=True) == []
    assert statuses(server) == {"FINISHED"}
    row = copy.rows.iloc[0]
    assert server.client.get_run(row["run_id"]).data.metrics["accuracy"] == row["accuracy"]
    expected = copy.predictions(row["predictions"])[:3]
    with store.isolated():
        model = mlflow.pyfunc.load_model(f"runs:/{row['run_id']}/model")
    found = model.predict(pd.DataFrame({"image": [str(small_phantom.parent / n) for n in expected["image"]]}))
    assert found["prediction"].tolist() == expected["prediction"].tolist()


def test_a_busy_server_is_not_taken_for_one_without_logged_models(copy, server, tmp_path, monkeypatch):
    monkeypatch.setattr(logging_thread, "ATTEMPTS", 1)
    server.before = lambda path: "logged-models" in path and "503 Busy"
    assert len(log(copy)) == 1
    assert not list(tmp_path.glob("artifacts/**/MLmodel"))


def test_patient_hashes_never_reach_a_remote_store(copy, server, tmp_path):
    hashes = np.random.default_rng(0).integers(2**62, size=4)
    original = safetensors.numpy.load_file(change_model(copy, {"seen_patients": hashes}))
    assert log(copy, log_images=True) == []
    assert hashes.tobytes() not in b"".join(server.received)
    (file,) = tmp_path.glob("artifacts/**/*.safetensors")
    sent = safetensors.numpy.load_file(file)
    assert sent.keys() == original.keys() - {"seen_patients"}
    assert all(np.array_equal(sent[name], original[name]) for name in sent)


def test_a_model_that_needs_the_users_code_is_a_plain_file_and_whole_in_a_local_store(copy):
    file = change_model(copy, {"seen_patients": np.arange(3)}, needs=["backbone"])
    assert log(copy) == []
    client, run_id = mlflow.MlflowClient(), copy.rows["run_id"][0]
    (artifact,) = client.list_artifacts(run_id, "model")
    assert Path(client.download_artifacts(run_id, artifact.path)).read_bytes() == file.read_bytes()
    assert not client.get_run(run_id).outputs.model_outputs


def test_databricks_is_told_by_its_address_and_gets_no_request(copy, monkeypatch):
    monkeypatch.setattr(store.Store, "call", lambda *arguments, **options: pytest.fail("a request"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks://profile")
    with pytest.raises(InputError, match="set MLFLOW_EXPERIMENT_NAME=/Users/"):
        store.Store().experiment("plain")
    assert store.Store().accepts("/Users/ada/plain")


def test_a_server_that_wants_a_path_gets_the_cure_named(copy, server, monkeypatch):
    monkeypatch.setattr(logging_thread, "ATTEMPTS", 1)
    message = "Got an invalid experiment name. An experiment name must be an absolute path."
    server.before = lambda path: "experiments" in path and "400 Bad Request"
    server.refusal = json.dumps({"error_code": "INVALID_PARAMETER_VALUE", "message": message}).encode()
    (line,) = log(copy)
    assert "set MLFLOW_EXPERIMENT_NAME=/Users/" in line


def test_analysis_finds_an_experiment_beyond_the_first_page(copy, monkeypatch):
    assert log(copy) == []
    for index in range(3):
        mlflow.MlflowClient().create_experiment(f"newer {index}")
    search = mlflow.MlflowClient.search_experiments
    monkeypatch.setattr(
        mlflow.MlflowClient, "search_experiments", lambda self, **page: search(self, max_results=2, **page)
    )
    with downloaded(Selection()) as (study,):
        assert study.rows["run_id"].tolist() == copy.rows["run_id"].tolist()
    misspelt = Selection(experiment=store.experiment_name() + "x")
    with pytest.raises(InputError, match=f"did you mean '{store.experiment_name()}'"), downloaded(misspelt):
        pass


def test_a_new_process_beside_an_older_file_store_logs_silently_and_is_left_as_it_was(copy, tmp_path):
    older = tmp_path / "mlruns" / "1" / "meta.yaml"
    older.parent.mkdir(parents=True)
    older.write_text("name: older\n")
    code = """
import logging, os, sys, warnings
from lagrange_consistency import Results
from lagrange_consistency.studies.tracking import Tracker, store

logging.basicConfig(level=logging.INFO)
logging.getLogger("alembic").setLevel(logging.DEBUG)

def state():
    loggers = map(logging.getLogger, ["", "mlflow", "alembic", "sqlalchemy.engine", "huey"])
    loggers = [(each.level, each.handlers[:], each.propagate) for each in loggers]
    return dict(os.environ), warnings.filters[:], loggers

results, before = Results("copy"), state()
with store.isolated(), Tracker(results, False, print):
    assert "mlflow" not in sys.modules
assert state() == before
import mlflow
assert mlflow.telemetry.get_telemetry_client() is None
assert not mlflow.is_tracking_uri_set() and mlflow.active_run() is None
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW")}
    environment["PYTHONPATH"] = str(Path(__file__).parents[2])
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")
    run = mlflow.MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}").get_run(copy.rows["run_id"][0])
    assert run.info.status == "FINISHED"
    assert list((tmp_path / "mlruns").rglob("*.*")) == [older]


def test_the_users_own_run_and_model_are_left_alone(copy, monkeypatch):
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_LOGGING", "true")
    client = mlflow.MlflowClient()
    experiment = client.create_experiment("the user's own")
    model_id = client.create_logged_model(experiment).model_id
    monkeypatch.setenv("MLFLOW_ACTIVE_MODEL_ID", model_id)  # which every new thread would take up
    with mlflow.start_run(experiment_id=experiment) as own, mlflow.set_active_model(model_id=model_id):
        before = dict(os.environ), mlflow.get_tracking_uri()
        with store.isolated():
            assert log(copy) == []
        assert (dict(os.environ), mlflow.get_tracking_uri()) == before
        assert (mlflow.active_run(), mlflow.get_active_model_id()) == (own, model_id)
        assert [run.info.status for run in client.search_runs([experiment])] == ["RUNNING"]
    assert not client.get_run(own.info.run_id).data.metrics
    assert not client.get_logged_model(model_id).metrics


def test_settings_last_until_the_outermost_block_ends_even_by_an_error(monkeypatch):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    before = dict(os.environ)
    with pytest.raises(KeyboardInterrupt), store.isolated():
        store.library()
        assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
        assert os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] == "3"
        raise KeyboardInterrupt
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    "uri", ["http://127.0.0.1:5000", "postgresql://host/db", "s3://bucket", "file://host/a", "databricks"]
)
def test_what_counts_as_remote(uri):
    assert not store.is_local(uri)
    assert all(map(store.is_local, ["sqlite:///mlflow.db", "/data/mlruns/1", "file:///data", "C:\\data"]))
