"""A tracker logs a study to MLflow beside its trainings, so that little is left to log when they end."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from lagrange_consistency.results.reader import Results
from lagrange_consistency.studies.tracking.logging_thread import LoggingThread

PAUSE = 3.0  # seconds before logging begins; a study that is over by then is logged in one pass


class Tracker:
    """This context manager logs a results folder while its study runs, and its tables once the block ends.

    A failure to log raises nothing: `say` gets one line.
    """

    def __init__(self, results: Results, log_images: bool, say: Callable[[str], None]) -> None:
        self.folder, self.log_images, self.say = results.folder, log_images, say
        self._finish: Callable[[str], str] | None = None
        self._timer = threading.Timer(PAUSE, self._start)

    def __enter__(self) -> "Tracker":
        self._timer.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._timer.cancel()
        self._timer.join()
        if kind is not None:
            if self._finish:
                self._finish("FAILED" if issubclass(kind, Exception) else "KILLED")
        elif failure := (self._finish or LoggingThread(self.folder, self.log_images).finish)("FINISHED"):
            self.say(f"Not logged to MLflow {failure}. The results are on disk, and the next run logs them.")

    def _start(self) -> None:
        from lagrange_consistency.studies.tracking.logging_process import LoggingProcess

        # A caller who has imported MLflow may have set it up in ways that no other process would see.
        logger = (LoggingThread if "mlflow" in sys.modules else LoggingProcess)(self.folder, self.log_images)
        with suppress(OSError):  # no process could be started, so all is logged at the end
            logger.start()
            self._finish = logger.finish
