"""A thread logs a results folder in passes, and nobody waits for long on a store that does not answer."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from lagrange_consistency.results.reader import Results
from lagrange_consistency.studies.tracking import backlog, models
from lagrange_consistency.studies.tracking.folder import log_folder
from lagrange_consistency.studies.tracking.store import Store, cause, experiment_name, without_secrets

INTERVAL = 1.0  # seconds between two looks at the folder
RETRY = 30.0  # seconds that a running study leaves a store alone after a failure
GRACE = 2.0  # seconds that a study which fails or is interrupted waits for its runs
ATTEMPTS = 3  # at the last pass


class LoggingThread:
    """This thread logs each training and row as it appears in a folder, until `finish` is called."""

    def __init__(self, folder: Path, log_images: bool) -> None:
        self.folder, self.log_images = folder, log_images
        self._experiment, self._status = experiment_name(), "RUNNING"
        self._store: Store | None = None
        self._failure: str | None = "no answer"  # None once the study is logged
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run, name="mlflow", daemon=True)

    def start(self) -> None:
        """Begin to log while the study runs."""
        self._thread.start()

    def finish(self, status: str) -> str:
        """Make the last pass with the study's status. Return why a finished study is not logged, or ""."""
        self._status, finished = status, status == "FINISHED"
        self._ending.set()
        if self._thread.ident is None:
            self.start()
        try:
            self._thread.join(0 if finished else GRACE)
            while finished and self._thread.is_alive() and not (self._store and self._store.stalled()):
                self._thread.join(0.5)
        finally:
            if self._store:
                self._store.abandoned = True
        if not (finished and self._failure):
            return ""
        return f"{f'at {without_secrets(self._store.uri)} ' if self._store else ''}({self._failure})"

    def _run(self) -> None:
        logged = None
        while not self._ending.is_set():
            try:
                if (state := self._finished_work()) != logged:
                    self._log("RUNNING")
                    if logged is None:
                        models.prepare()
                    logged = state
                self._ending.wait(INTERVAL)
            except Exception:  # the last pass makes up for it, or says why not
                self._ending.wait(RETRY)
        for attempt in range(ATTEMPTS):
            time.sleep(attempt / 4)
            try:
                return self._log(self._status)
            except Exception as error:
                self._failure = cause(error)

    def _finished_work(self) -> dict[Path, int]:
        """Return when each record of a training or a row was written."""
        folders = "rows", Results(self.folder).manifest["trainings"]
        files = (file for name in folders for file in (self.folder / name).glob("[!.]*.json"))
        return {file: file.stat().st_mtime_ns for file in files}

    def _log(self, status: str) -> None:
        store = self._store = self._store or Store()
        reminder = backlog.remember(store, self._experiment, self.folder, self.log_images)
        store.open()
        log_folder(store, self._experiment, Results(self.folder), self.log_images, status)
        if status == "FINISHED":
            self._failure = None
            with suppress(OSError):
                reminder.unlink()
            backlog.catch_up(store)
