"""Logging beside a study, on a thread that the study never waits on for long."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from lagrange_consistency.results.reader import Results
from lagrange_consistency.studies.tracking import backlog
from lagrange_consistency.studies.tracking.folder import log_folder
from lagrange_consistency.studies.tracking.store import Store, cause, experiment_name, without_secrets

PAUSE = 5.0  # seconds before each pass: the first result is not held up, and short trainings share a pass
GRACE = 2.0  # seconds that a study which fails or is interrupted waits for its runs
ATTEMPTS = 3  # at the last pass


class Tracker:
    """Logs a results folder while its study runs, and the results once the block ends without an error.

    A failure to log raises nothing: `say` gets one line.
    """

    def __init__(
        self,
        results: Results,
        log_images: bool,
        say: Callable[[str], None],
    ) -> None:
        self.results, self.log_images, self.say = results, log_images, say
        self._experiment, self._status = experiment_name(), "RUNNING"
        self._store: Store | None = None
        self._failure: str | None = "no answer"  # None once the study is logged
        self._work, self._ending = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="mlflow", daemon=True)

    def __enter__(self) -> "Tracker":
        return self

    def notify(self) -> None:
        """A training has finished."""
        self._work.set()
        if self._thread.ident is None:
            self._thread.start()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and self._thread.ident is None:
            return
        self._status = "FINISHED" if kind is None else "FAILED" if issubclass(kind, Exception) else "KILLED"
        self._ending.set()
        self.notify()
        try:
            self._thread.join(GRACE if kind else 0)
            while not kind and self._thread.is_alive() and not (self._store and self._store.stalled()):
                self._thread.join(0.5)
        finally:
            if self._store:
                self._store.abandoned = True
        if kind is None and self._failure:
            where = f" at {without_secrets(self._store.uri)}" if self._store else ""
            self.say(
                f"Not logged to MLflow{where} ({self._failure}). "
                "The results are on disk, and the next run logs them."
            )

    def _run(self) -> None:
        while self._work.wait() and not self._ending.wait(PAUSE):
            self._work.clear()
            with suppress(Exception):  # the last pass makes up for it, or says why not
                self._log("RUNNING")
            if self._ending.is_set():
                break
        for attempt in range(ATTEMPTS):
            time.sleep(attempt / 4)
            try:
                return self._log(self._status)
            except Exception as error:
                self._failure = cause(error)

    def _log(self, status: str) -> None:
        store = self._store = self._store or Store()
        reminder = backlog.remember(store, self._experiment, self.results.folder, self.log_images)
        store.open()
        log_folder(store, self._experiment, Results(self.results.folder), self.log_images, status)
        if status == "FINISHED":
            self._failure = None
            with suppress(OSError):
                reminder.unlink()
            backlog.catch_up(store)
