"""Workers, with a PostgreSQL server and an MLflow server that these tests start on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

from lagrange_consistency import InputError, Recipe, Results, Tuning, tune
from lagrange_consistency.cli import main
from lagrange_consistency.errors import TrainingError
from lagrange_consistency.studies.tracking.store import library
from lagrange_consistency.studies.workers import patience
from lagrange_consistency.studies.workers.board import Board, open_database
from lagrange_consistency.studies.workers.crew import Crew
from lagrange_consistency.training.exchange import Busy

ROOT = Path(__file__).parents[2]
WORKER = """
import sys, time
from pathlib import Path
from lagrange_consistency.cli import main
from lagrange_consistency.studies.running import Run
from lagrange_consistency.training import cache as workshop

def on_step(run, description, step, steps):
    with open("steps", "a") as file:
        print(description, step, file=file)
    if Path("doomed").exists() and step == 30:
        workshop.CHECKPOINT_SECONDS = 600
        Path("waiting").write_text(description)
        time.sleep(600)

Run.on_step = on_step
if Path("doomed").exists():
    workshop.CHECKPOINT_SECONDS = workshop.CHECKPOINT_SPACING = 0
sys.exit(main(sys.argv[1:]))
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, process):
    deadline = time.monotonic() + 240
    while time.monotonic() < deadline and process.poll() is None:
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.1)
    pytest.fail(f"waited in vain for {process.args}")


@pytest.fixture(scope="module")
def postgres():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not found:
        pytest.skip("needs PostgreSQL's server")
    programs, port = Path(found).parent, free_port()
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=me", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C")
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-F -h 127.0.0.1 -p {port} -k {folder}")
        yield f"postgresql+psycopg://me:secret@127.0.0.1:{port}/postgres"
        run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def server(tmp_path, monkeypatch):
    address, folder = f"127.0.0.1:{free_port()}", tmp_path / "server"
    folder.mkdir()
    command = [sys.executable, "-m", "mlflow", "server", "--workers=1", "--host=127.0.0.1"]
    command += [f"--port={address.partition(':')[2]}", f"--backend-store-uri=sqlite:///{folder}/mlflow.db"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, start_new_session=True
    ) as process:
        try:
            wait_for(lambda: urllib.request.urlopen(f"http://{address}/health").read(), process)
            monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{address}")
            yield folder
        finally:
            os.killpg(process.pid, 9)


def test_a_killed_workers_training_is_taken_up_and_none_counts_twice(
    postgres, server, small_phantom, tmp_path, no_reporting
):
    options = (
        f"budget --data {small_phantom} --eps 0.3 --steps 40 --image-size 16 --batch-size 8 --device cpu"
    )
    options += " --penalty-trials 2 --semantic-trials 1"
    shared = [*options.split(), "--storage", postgres, "--worker-timeout", "8", "--out", "out"]
    homes = doomed, survivor = tmp_path / "doomed", tmp_path / "survivor"  # nothing on disk is common
    for home in homes:
        home.mkdir()
    (doomed / "doomed").touch()

    def start(home):
        environment = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(home), "OMP_NUM_THREADS": "1"}
        workers.append(subprocess.Popen([sys.executable, "-c", WORKER, *shared], cwd=home, env=environment))
        return workers[-1]

    workers = []
    try:
        wait_for((doomed / "waiting").exists, start(doomed))
        wait_for((survivor / "steps").exists, start(survivor))
        workers[0].kill()
        assert main([*options.split(), "--out", str(tmp_path / "alone")]) == 0
        assert workers[1].wait(300) == 0
    finally:
        for worker in workers:
            worker.kill()

    results, alone = Results(survivor / "out"), Results(tmp_path / "alone")
    varying = ["seconds", "run_id"]
    assert len(results.rows) == 5 and (survivor / "out" / "report.html").exists()
    same_threads = os.environ.get("OMP_NUM_THREADS") == "1"
    columns = results.rows.columns.drop(varying) if same_threads else ["method", "trainings"]
    assert results.rows[columns].equals(alone.rows[columns])

    steps = [line for home in homes for line in (home / "steps").read_text().splitlines()]
    assert len(steps) == len(set(steps)) == 20 + 5 * 20
    assert f"{(doomed / 'waiting').read_text()} 31" in (survivor / "steps").read_text()

    name = min(name for name in optuna.get_all_study_names(postgres) if "phantom" in name)
    trials = optuna.load_study(study_name=name, storage=postgres).trials
    done = Counter(trial.user_attrs["job"] for trial in trials if trial.state == TrialState.COMPLETE)
    assert set(done.values()) == {1} and set(done) > set(results.trainings()) and len(done) == 6
    assert [trial.state for trial in trials if trial.state != TrialState.COMPLETE] == [TrialState.FAIL]

    client = library().MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("lagrange-consistency").experiment_id])
    assert len(runs) == 7 and {run.info.status for run in runs} == {"FINISHED"}  # with the study and `repair`
    assert set(results.rows["run_id"]) < {run.info.run_id for run in runs}
    assert not list(server.rglob("*.checkpoint.pt"))
    assert (
        b"secret@" not in (survivor / "out" / "study.json").read_bytes() + (server / "mlflow.db").read_bytes()
    )


def test_only_one_of_many_holds_a_job(postgres):
    inside, most = [], []

    def work(index):
        board = Board(open_database(postgres, 60), "contest")
        for _ in range(3):
            with board.turn("job"):
                inside.append(index)
                time.sleep(0.01)
                most.append(len(inside))
                inside.remove(index)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert most == [1] * 12


@pytest.fixture
def crews(tmp_path):
    """Two workers on one machine, each with the files of one job."""
    files = [[tmp_path / name / "job.json"] for name in "ab"]
    for (file,) in files:
        file.parent.mkdir()
    return [(Crew(f"sqlite:///{tmp_path}/optuna.db", 60, "study"), own) for own in files]


def test_a_worker_that_comes_back_from_the_dead_changes_nothing(crews, tmp_path):
    (late, late_files), (other, files) = crews
    with pytest.raises(Busy), late.claim(late_files, tmp_path / "none"):
        with pytest.raises(Busy):
            other.fetch(files)
        other.board.study.tell(0, state=TrialState.FAIL)  # as its silence would
        with other.claim(files, tmp_path / "none"):
            files[0].write_text("counted")
        late_files[0].write_text("late")
    assert late.fetch(late_files) and late_files[0].read_text() == "counted"


def test_a_training_that_diverges_is_not_repeated_and_an_interrupted_one_is_free_at_once(crews, tmp_path):
    (first, first_files), (second, files) = crews
    with pytest.raises(KeyboardInterrupt), first.claim(first_files, tmp_path / "none"):
        raise KeyboardInterrupt
    assert not second.fetch(files)
    with pytest.raises(TrainingError), second.claim(files, tmp_path / "none"):
        raise TrainingError.not_finite(7)
    with pytest.raises(TrainingError, match="by step 7"):
        first.fetch(first_files)


@pytest.mark.usefixtures("no_reporting")
def test_waiting_for_other_workers_changes_no_trial_of_a_tuning_study(
    small_phantom, tmp_path, quiet, monkeypatch
):
    recipe = Recipe(steps=8, image_size=16, batch_size=8, device="cpu", finish=False)
    alone = Tuning(small_phantom, (0.5,), trials=8, parallel=2, recipe=recipe, out=tmp_path / "alone")
    fetch, refused = Crew.fetch, set()

    def first_busy(crew, files):
        if files[-1] not in refused and len(refused) % 3 == 0:
            refused.add(files[-1])
            raise Busy
        refused.add(files[-1])
        return fetch(crew, files)

    monkeypatch.setattr(Crew, "fetch", first_busy)
    monkeypatch.setattr("lagrange_consistency.studies.workers.board.pause", lambda: None)
    shared = replace(alone, storage=f"sqlite:///{tmp_path}/optuna.db", out=tmp_path / "shared")
    fewer, more = tune(replace(shared, trials=3), quiet), tune(shared, quiet)
    assert tune(replace(shared, storage="no longer there"), quiet).rows.equals(more.rows)
    assert more.trials[:3].equals(fewer.trials)
    assert more.trials.drop(columns="seconds").equals(tune(alone, quiet).trials.drop(columns="seconds"))


def test_wrong_addresses_are_named_without_their_password(tmp_path, monkeypatch):
    monkeypatch.setattr(patience, "AT_FIRST", 0)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for url, message in {
            f"postgresql+psycopg://me:secret@127.0.0.1:{unused.getsockname()[1]}/db": "no connection",
            "mysql+mariadbconnector://me:secret@127.0.0.1/db": "needs a database driver",
            "postgresql+psycopg://me:p@secret@127.0.0.1/db": "as %40",
            "me:secret": "cannot open the database",
        }.items():
            with pytest.raises(InputError, match=message) as raised:
                open_database(url, 60)
            assert "secret" not in str(raised.value)
    Crew(url := f"sqlite:///{tmp_path}/optuna.db", 60, "study")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/another.db")
    with pytest.raises(InputError, match="the same MLFLOW_TRACKING_URI"):
        Crew(url, 60, "study")
