"""Opening the MLflow store, and telling a slow one from a lost one.

MLflow takes a second to import and reads settings as it does, so only `library` imports it first.
"""

import logging
import os
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from lagrange_consistency import storage
from lagrange_consistency.errors import InputError
from lagrange_consistency.studies.tracking.keys import EXPERIMENT

PATIENCE = 4.0  # seconds in which a working server answers a small request
SLOWEST_UPLOAD = 50_000  # bytes a second
_SQLITE = "sqlite:///"
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the default blocks for minutes, and can create a run twice
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",  # or the working folder's project files are logged with each model
}


def library() -> ModuleType:
    """MLflow, silent and without telemetry unless the environment says otherwise."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    import mlflow

    logging.getLogger("mlflow").setLevel(os.environ["MLFLOW_LOGGING_LEVEL"].upper())
    return mlflow


def experiment_name() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT


def is_local(uri: str) -> bool:
    parts = urlsplit(uri)
    if uri.startswith("databricks"):
        return False
    return len(parts.scheme) < 2 or (parts.scheme in ("file", "sqlite") and not parts.netloc)


def cause(error: BaseException) -> str:
    """Why a call failed, in a few words."""
    text = without_secrets(" ".join(str(error).split()))
    if re.search("ConnectionError|Connection aborted|[Ff]ailed to resolve|Connection refused", text):
        return "no connection"
    return text[:200] or type(error).__name__


def without_secrets(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


class Store:
    """The store that MLflow's own conventions name. Every request goes through `call`."""

    def __init__(self) -> None:
        self.uri: str = library().get_tracking_uri()
        self.file: Path | None = None  # of a SQLite store
        if self.uri.startswith(_SQLITE) and "?" not in self.uri:
            self.file = Path(unquote(self.uri.removeprefix(_SQLITE))).absolute()
        self.abandoned = False
        self._client: Any = None
        self._pending: tuple[float, float] | None = None  # when a request began, and how long it may take

    def open(self) -> None:
        if self.file:
            _create(self.file)
        if is_local(self.uri):
            self._connect()  # its imports take seconds, which is no sign of a lost server

    def call(self, method: str, *arguments: Any, size: int = 0, **options: Any) -> Any:
        """Call a method of `MlflowClient` that sends about `size` bytes."""
        return self.watch(lambda: getattr(self._connect(), method)(*arguments, **options), size)

    def watch(self, request: Callable[[], Any], size: int = 0) -> Any:
        if self.abandoned:
            raise TimeoutError("no answer")
        self._pending = time.monotonic(), 4 * PATIENCE + size / SLOWEST_UPLOAD
        try:
            return request()
        finally:
            self._pending = None

    def stalled(self) -> bool:
        """For another thread: whether a request is pending that should not be waited for."""
        pending = self._pending
        if pending is None or (waited := time.monotonic() - pending[0]) < PATIENCE / 4:
            return False
        return waited > pending[1] or (not self._answers() and self._pending is pending)

    def experiment(self, name: str) -> Any:
        """The experiment of this name, created if there is none."""
        from mlflow.exceptions import MlflowException

        if (found := self.call("get_experiment_by_name", name)) is None:
            try:
                self.call("create_experiment", name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another process was first
                    raise
            found = self.call("get_experiment_by_name", name)
        if found.lifecycle_stage != "active":
            raise InputError(f"experiment {name!r} is deleted; restore it or set MLFLOW_EXPERIMENT_NAME")
        return found

    def runs(self, experiments: Sequence[str], condition: str) -> Iterator[Any]:
        """The runs that are not deleted and meet `condition`, newest first."""
        token = None
        while True:
            page = self.call("search_runs", list(experiments), condition, max_results=200, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _connect(self) -> Any:
        self._client = self._client or library().MlflowClient(self.uri)
        return self._client

    def _answers(self) -> bool:
        answered = threading.Event()

        def ask() -> None:
            with suppress(Exception):
                self._connect().get_experiment_by_name(EXPERIMENT)
                answered.set()

        threading.Thread(target=ask, daemon=True).start()
        return answered.wait(PATIENCE)


def _create(file: Path) -> None:
    """Build a new SQLite store aside and move it in, so that no kill or second process finds half of one."""
    if file.exists() and file.stat().st_size:
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # the migrations sync hundreds of times
    with FileLock(f"{file}.lock", timeout=120):
        if not (file.exists() and file.stat().st_size):
            with tempfile.TemporaryDirectory(dir=memory, ignore_cleanup_errors=True) as folder:
                scratch = Path(folder) / "mlflow.db"
                library().MlflowClient(f"{_SQLITE}{scratch}").get_experiment_by_name(EXPERIMENT)
                storage.write_bytes(file, scratch.read_bytes())
