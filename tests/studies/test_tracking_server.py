import io
import shutil
import socket
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.console import Console
from werkzeug.serving import WSGIRequestHandler, make_server

from lagrange_consistency import Comparison, Recipe, Results, compare, storage
from lagrange_consistency.studies.tracking import Tracker, store, tracker

mlflow = store.library()


@pytest.fixture(scope="module")
def finished(small_phantom, tmp_path_factory):
    out, recipe = tmp_path_factory.mktemp("finished"), Recipe(steps=4, image_size=24, finish=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tracker, "_log", lambda *arguments: None)
        compare(
            Comparison(small_phantom, methods=("unconstrained",), recipe=recipe, out=out), Console(quiet=True)
        )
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

    state = SimpleNamespace(before=lambda path: None, received=[], client=mlflow.MlflowClient())
    state.client.create_experiment(store.experiment_name(), "mlflow-artifacts:/served")
    monkeypatch.setattr(handlers, "_tracking_store", state.client._tracking_client.store)
    monkeypatch.setattr(handlers, "_artifact_repo", LocalArtifactRepository(str(tmp_path / "artifacts")))
    monkeypatch.setenv("_MLFLOW_SERVER_SERVE_ARTIFACTS", "true")

    def serve(request, respond):
        body = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        state.received.append(request["PATH_INFO"].encode() + body)
        if status := state.before(request["PATH_INFO"]):
            respond(status, [])
            return [b""]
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
    assert len(run_ids(server)) == 2
    assert copy.rows["run_id"][0] in run_ids(server)


@pytest.mark.parametrize("failure", ["refuses", "hangs", "is gone"])
def test_a_lost_server_costs_one_line(copy, server, monkeypatch, capfd, failure):
    released = threading.Event()
    monkeypatch.setattr(store, "PATIENCE", 0.3)
    monkeypatch.setattr(tracker, "ATTEMPTS", 1)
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
    monkeypatch.setattr(tracker, "ATTEMPTS", 1)
    other = Results(shutil.copytree(copy.folder, tmp_path / "other"))
    server.before = lambda path: "503 Busy"
    assert log(copy, log_images=True)
    server.before = lambda path: None
    assert log(other, log_images=True) == []
    assert copy.rows["run_id"][0] != other.rows["run_id"][0]
    assert {copy.rows["run_id"][0], other.rows["run_id"][0]} < run_ids(server)
    assert not list(storage.cache_folder().rglob("*.json"))


@pytest.mark.parametrize(
    "uri", ["http://127.0.0.1:5000", "postgresql://host/db", "s3://bucket", "file://host/a", "databricks"]
)
def test_what_counts_as_remote(uri):
    assert not store.is_local(uri)
    assert all(map(store.is_local, ["sqlite:///mlflow.db", "/data/mlruns/1", "file:///data", "C:\\data"]))
