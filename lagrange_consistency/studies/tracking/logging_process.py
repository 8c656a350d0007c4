"""A process of its own logs a long study, since a thread would take the interpreter from the training.

The study writes its status to the process's input, and reads from its output why logging failed, if it did.
An input that closes without a status means that the study was killed.
"""

import os
import subprocess
import sys
from pathlib import Path

from lagrange_consistency.studies.tracking.isolation import isolated
from lagrange_consistency.studies.tracking.logging_thread import GRACE, LoggingThread

_ANSWER = "answer:"  # marks it among whatever a plugin of MLflow prints


class LoggingProcess:
    """This runs a `LoggingThread` in another process, and has the same two methods."""

    def __init__(self, folder: Path, log_images: bool) -> None:
        self._command = [sys.executable, "-P", "-m", __name__, str(folder.absolute()), str(log_images)]

    def start(self) -> None:
        """Begin to log while the study runs."""
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONIOENCODING": "utf-8"},
            encoding="utf-8",
            start_new_session=True,  # Ctrl-C is for the study, which then says that it was interrupted
        )

    def finish(self, status: str) -> str:
        """Make the last pass with the study's status. Return why a finished study is not logged, or ""."""
        with self._process as process:
            try:
                output, _ = process.communicate(status, None if status == "FINISHED" else GRACE)
            except subprocess.TimeoutExpired:
                return ""
            finally:
                process.kill()
        _, answered, answer = output.rpartition(_ANSWER + "\n")
        return answer if answered else "(the logging process was stopped)"


def _main(folder: str, log_images: str) -> None:
    with isolated():
        thread = LoggingThread(Path(folder), log_images == "True")
        thread.start()
        if status := sys.stdin.read():
            print(_ANSWER, thread.finish(status), sep="\n", end="", flush=True)
        else:
            thread.finish("KILLED")
        os._exit(0)  # the study is waiting, and unloading MLflow would take a while


if __name__ == "__main__":
    _main(*sys.argv[1:])
