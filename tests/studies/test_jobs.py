"""Trainings side by side: in local processes, and on a Dask cluster on loopback."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from lagrange_consistency import Constraint, Method, Recipe, TrainingError
from lagrange_consistency.studies.jobs.capacity import capacity_for
from lagrange_consistency.studies.jobs.scheduling import Job, Scheduler
from lagrange_consistency.training.defaults import Plan

pytestmark = pytest.mark.usefixtures("no_reporting")
ROOT = Path(__file__).parents[2]


def own_parts(marker, fails):
    """A backbone, a constraint and a method that exist only here. The method `fails` once, in a worker."""
    study_process = os.getpid()

    class Fragile(Method):
        name = "fragile"

        def loss_term(self, problem, parameters):
            if os.getpid() != study_process and not marker.exists():
                marker.write_text(str(os.getpid()))
                fails()

    def backbone():
        return torch.nn.Sequential(torch.nn.Conv2d(1, 4, 5, 4), torch.nn.ReLU(), torch.nn.Flatten())

    rare = Constraint(
        "rare", 0.5, lambda out: out.classes.argmax(dim=1) == 3, lambda out: out.classes[:, 3].exp()
    )
    return {
        "methods": ("lagrangian", "semantic", Fragile()),
        "semantic_trials": 2,
        "seeds": (0, 1),
        "constraints": rare,
        "recipe": Recipe(
            backbone=backbone, steps=12, image_size=16, batch_size=16, finish=False, device="cpu"
        ),
    }


def outcome(results):
    rows = results.rows
    content = [(results.folder / name).read_bytes() for name in [*rows["model"], *rows["predictions"]]]
    return rows.drop(columns="seconds").to_csv(), results.trials.drop(columns="seconds").to_csv(), content


@pytest.fixture
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def workers_alive():
    return [child for child in psutil.Process().children() if "LokyProcess" in " ".join(child.cmdline())]


@pytest.mark.usefixtures("one_thread")
def test_three_jobs_give_the_results_of_one_even_if_one_is_killed(study, tmp_path):
    settings = own_parts(tmp_path / "killed", lambda: os.kill(os.getpid(), 9))
    assert outcome(study("three", jobs=3, **settings)) == outcome(study("one", jobs=1, **settings))
    assert (tmp_path / "killed").exists() and not workers_alive()


def test_a_job_that_runs_out_of_memory_is_run_again(study, tmp_path):
    def fails():
        raise torch.OutOfMemoryError

    settings = own_parts(tmp_path / "failed", fails)
    assert len(study(jobs=2, **settings | {"methods": settings["methods"][-1]}).rows) == 2
    assert (tmp_path / "failed").exists()


@pytest.mark.usefixtures("one_thread")
def test_a_killed_dask_workers_job_is_run_again_and_counted_once(study, tmp_path):
    import distributed

    settings = own_parts(tmp_path / "killed", lambda: os.kill(os.getpid(), 9))
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ) as cluster:
        on_cluster = study("cluster", scheduler=cluster.scheduler_address, **settings)
    assert (tmp_path / "killed").exists()
    assert outcome(on_cluster) == outcome(study("one", jobs=1, **settings))


SCRIPT = """
from lagrange_consistency import Comparison, Recipe, compare
recipe = Recipe(steps=10**6, image_size=16, batch_size=16, device="cpu")
compare(Comparison({task!r}, methods="repair", seeds=(0, 1), jobs=2, recipe=recipe, out="out", mlflow=False))
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_script_needs_no_main_guard_opens_no_port_and_leaves_no_process(small_phantom, tmp_path, ending):
    (tmp_path / "script.py").write_text(SCRIPT.format(task=str(small_phantom)))
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path)}
    script = psutil.Popen(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, stderr=subprocess.DEVNULL
    )
    try:
        while len(list(tmp_path.glob("progress-*/warm-up-*"))) < 2:  # until both workers train
            assert script.poll() is None
            time.sleep(0.1)
        children = script.children(recursive=True)
        assert not [each for process in (script, *children) for each in process.net_connections()]
    finally:
        script.send_signal(ending)
    script.wait(60)
    deadline = time.monotonic() + 60
    while any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in children):
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Shuffled:
    """Workers that take three jobs at once, and end them in a random order."""

    def __init__(self, seed):
        self.rng, self.running, self.started = np.random.default_rng(seed), {}, []

    def has_room_for(self, job):
        return len(self.running) < 3

    def submit(self, job):
        self.started.append(job.name)
        self.running[future := Future()] = job.prepare()
        return future

    def end_one(self, futures, return_when):
        future = list(self.running)[self.rng.integers(len(self.running))]
        try:
            future.set_result(self.running[future]())
        except TrainingError as error:
            future.set_exception(error)
        return type("Waited", (), {"done": [future]})

    def release(self, future):
        del self.running[future]
        return False


@pytest.mark.parametrize("seed", range(10))
def test_each_job_runs_once_and_after_what_it_needs_in_any_order(seed, monkeypatch):
    workers, ended, heard = Shuffled(seed), [], {}
    monkeypatch.setattr("lagrange_consistency.studies.jobs.scheduling.wait", workers.end_one)

    def job(name, after=None):
        def call():
            assert after is None or after.name in ended
            if name == "start 2":
                raise TrainingError(name)
            return name

        return Job(name, name, lambda: call, ended.append, after)

    def task(number):
        try:
            for trial in range(2):
                yield [job(f"{number}.{trial}", job(f"start {number % 3}"))]
            heard[number] = "done"
        except TrainingError as error:
            heard[number] = str(error)

    Scheduler(workers).run(map(task, range(6)))
    assert len(workers.started) == len(set(workers.started)) == 3 + 4 * 2
    assert heard == {number: "start 2" if number % 3 == 2 else "done" for number in range(6)}


def test_jobs_by_default_follow_the_cores_the_gpus_and_the_free_memory(monkeypatch):
    def capacity(cores, free, jobs=None, **plan):
        monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
        monkeypatch.setattr("lagrange_consistency.processes.cores", lambda: cores)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: type("Memory", (), {"available": free}))
        return capacity_for(Plan(batch_size=64, augmentation=None, ranks=1, **plan), 48, jobs)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (8e10, 8e10))
    assert [capacity(*machine).jobs for machine in [(2, 2e10), (16, 1e11), (16, 3e9), (1, 1e11)]] == [
        2,
        8,
        2,
        1,
    ]
    assert capacity(16, 1e11).threads == capacity(16, 3e9).threads  # free memory changes no result
    on_gpus = capacity(16, 1e11, device="cuda")
    assert (on_gpus.jobs, on_gpus.gpus) == (8, 2) and capacity(16, 1e11, device="cuda:1").jobs == 4
    assert (capacity(8, 1e9, jobs=4).jobs, capacity(8, 1e9, jobs=4).threads) == (4, 2)
