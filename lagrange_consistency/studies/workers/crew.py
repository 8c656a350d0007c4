"""Sharing a study's trainings, with no file system in common."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from optuna.trial import FrozenTrial, TrialState

from lagrange_consistency.errors import InputError, TrainingError
from lagrange_consistency.studies.tracking.store import Store, experiment_name
from lagrange_consistency.studies.workers.board import Board, open_database
from lagrange_consistency.studies.workers.patience import patiently
from lagrange_consistency.training.exchange import Busy, Exchange


class Crew(Exchange):
    """Each attempt at a job has a folder among the artifacts of one MLflow run.

    Only the files of the attempt that completed are ever used, so a worker that was given up for dead
    and comes back changes nothing.
    """

    def __init__(self, url: str, timeout: int, name: str) -> None:
        self.name, self.store = name, Store()
        patiently("open the MLflow store", self._open_experiment, first=True)
        database = open_database(url, timeout)
        self.board, self.turns = Board(database, name), Board(database, f"{name}-turns")
        self.run_id = self._join()

    def fetch(self, files: Sequence[Path]) -> bool:
        if files[-1].exists():
            return True
        for trial in self.board.attempts(files[-1].stem):
            if trial.state == TrialState.COMPLETE:
                for file in files:
                    self._download(trial.user_attrs["folder"], file)
                return True
            if trial.state == TrialState.RUNNING:
                raise Busy
            if "error" in trial.user_attrs:
                raise TrainingError(trial.user_attrs["error"])
        return False

    @contextmanager
    def claim(self, files: Sequence[Path], checkpoint: Path) -> Iterator[Callable[[], None]]:
        job, saves = files[-1].stem, 0

        def share_checkpoint() -> None:
            nonlocal saves
            # Two places in turn, so that a kill in mid-upload leaves the one before.
            place = f"{attempt}/checkpoints/{saves % 2}"
            self._upload(place, checkpoint)
            self.board.note(attempt, "checkpoint", place)
            saves += 1

        try:
            with self.board.hold(job) as attempt:
                earlier = self.board.attempts(job)
                if any(trial.state == TrialState.COMPLETE for trial in earlier):
                    raise Busy  # it was completed since `fetch` looked
                for place in _checkpoints(earlier)[-1:]:
                    with suppress(OSError):  # without it, the job starts again
                        self._download(place, checkpoint)
                try:
                    yield share_checkpoint
                except TrainingError as error:  # it would meet every other worker too
                    self.board.note(attempt, "error", str(error))
                    raise
                for file in files:
                    self._upload(str(attempt), file)
                self.board.note(attempt, "folder", str(attempt))
        except BaseException:
            files[-1].unlink(missing_ok=True)
            raise
        self._remove_checkpoints(job)

    def _open_experiment(self) -> None:
        self.store.open()
        self.experiment = self.store.experiment(f"{experiment_name()}-exchange").experiment_id

    def _join(self) -> str:
        """The run that holds the files. The first worker leaves one there, which each other must find."""
        with self.turns.turn("join") as attempt, tempfile.TemporaryDirectory() as scratch:
            marker, joins = Path(scratch) / "study.txt", self.turns.attempts("join")
            if runs := [each.user_attrs["run"] for each in joins if "run" in each.user_attrs]:
                self._check(runs[0], marker)
                return str(runs[0])
            create = partial(self.store.call, "create_run", self.experiment, run_name=self.name)
            run_id: str = patiently("create a run in MLflow", create).info.run_id
            marker.write_text(f"The files that the workers of the Optuna study {self.name} share.\n")
            for request in (("log_artifact", run_id, str(marker)), ("set_terminated", run_id)):
                patiently("upload to MLflow", partial(self.store.call, *request), first=True)
            self.turns.note(attempt, "run", run_id)
            return run_id

    def _check(self, run_id: str, marker: Path) -> None:
        get = partial(self.store.call, "download_artifacts", run_id, marker.name, str(marker.parent))
        try:
            patiently(f"read the other workers' files in MLflow run {run_id}", get, first=True)
        except InputError as error:
            raise InputError(
                f"{error}. Give all the same MLFLOW_TRACKING_URI, of a server that serves its artifacts. If "
                f"you removed that run, also delete the Optuna studies {self.name} and {self.name}-turns"
            ) from error

    def _upload(self, place: str, file: Path) -> None:
        patiently("upload to MLflow", partial(self.store.call, "log_artifact", self.run_id, str(file), place))

    def _download(self, place: str, file: Path) -> None:
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            get = partial(self.store.call, "download_artifacts", self.run_id, f"{place}/{file.name}", scratch)
            Path(patiently("download another worker's training from MLflow", get)).replace(file)

    def _remove_checkpoints(self, job: str) -> None:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        with suppress(Exception):  # a store that cannot delete only fills up sooner
            for place in _checkpoints(self.board.attempts(job)):
                root = self.store.call("get_run", self.run_id).info.artifact_uri
                get_artifact_repository(root, self.store.uri).delete_artifacts(place.rpartition("/")[0])


def _checkpoints(attempts: Sequence[FrozenTrial]) -> list[str]:
    return [trial.user_attrs["checkpoint"] for trial in attempts if "checkpoint" in trial.user_attrs]
