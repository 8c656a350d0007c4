"""A `Store` is the connection to MLflow, which tells a slow server from a lost one.

MLflow takes a second to import and reads settings as it does, so only `library` imports it first.
Wrap a whole study in `isolated`. Without that, each request applies and takes back the settings itself.
"""

import os
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from filelock import FileLock

from lagrange_consistency import collector, storage
from lagrange_consistency.errors import InputError
from lagrange_consistency.studies.tracking.isolation import is_isolated, isolated
from lagrange_consistency.studies.tracking.keys import EXPERIMENT

PATIENCE = 4.0  # seconds in which a working server answers a small request
SLOWEST_UPLOAD = 50_000  # bytes a second
_SQLITE = "sqlite:///"
_DATABRICKS = re.compile(r"(?:\.databricks\.com|\.azuredatabricks\.net)$")
_DEFAULT_FILE = "mlflow.db"
_SEPARATE_ARTIFACTS = Path("mlartifacts", EXPERIMENT)


def library() -> ModuleType:
    """Import MLflow with its telemetry off, and without letting it configure logging."""
    with isolated(), collector.paused():
        import mlflow

    return mlflow


def experiment_name() -> str:
    """Return the name of the experiment that studies are logged to."""
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT


def is_local(uri: str) -> bool:
    """Tell whether a store or an artifact location is a file or folder on this machine."""
    parts = urlsplit(uri)
    if uri.startswith("databricks"):
        return False
    return len(parts.scheme) < 2 or (parts.scheme in ("file", "sqlite") and not parts.netloc)


def cause(error: BaseException) -> str:
    """Say in a few words why a request failed, without any password."""
    text = without_secrets(" ".join(str(error).split()))
    if re.search("ConnectionError|Connection aborted|[Ff]ailed to resolve|Connection refused", text):
        return "no connection"
    return text[:200] or type(error).__name__


def without_secrets(text: str) -> str:
    """Remove the user name and password from every URL in `text`."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


class Store:
    """This is a client of the store at MLflow's tracking URI, or of ./mlflow.db if none is set.

    Every request goes through `call`, so that another thread can see whether it has `stalled`.
    """

    def __init__(self) -> None:
        mlflow = library()
        self.uri: str = mlflow.get_tracking_uri()
        self._artifacts: str | None = None  # where a new experiment keeps its files, if not in the default
        if not mlflow.is_tracking_uri_set() and not self.uri.startswith(_SQLITE):
            # MLflow has picked an older file store in ./mlruns, which it then refuses. That stays untouched.
            self.uri = _SQLITE + quote(Path(_DEFAULT_FILE).absolute().as_posix(), safe="/:")
            self._artifacts = _SEPARATE_ARTIFACTS.absolute().as_uri()
        self.file: Path | None = None  # of a SQLite store
        if self.uri.startswith(_SQLITE) and "?" not in self.uri:
            self.file = Path(unquote(self.uri.removeprefix(_SQLITE))).absolute()
        self.abandoned = False
        self._client: Any = None
        self._pending: tuple[float, float] | None = None  # when a request began, and how long it may take

    def open(self) -> None:
        """Create a SQLite store that does not exist yet, and connect to a local store."""
        if is_local(self.uri):
            with isolated(), collector.paused():
                if self.file:
                    _create(self.file)
                self._connect()  # its imports take seconds, which is no sign of a lost server

    def call(self, method: str, *arguments: Any, size: int = 0, **options: Any) -> Any:
        """Call a method of `MlflowClient` that sends about `size` bytes."""
        return self.watch(lambda: getattr(self._connect(), method)(*arguments, **options), size)

    def watch(self, request: Callable[[], Any], size: int = 0) -> Any:
        """Run `request`, and record when it began and how long its `size` in bytes allows it to take."""
        if self.abandoned:
            raise TimeoutError("no answer")
        self._pending = time.monotonic(), 4 * PATIENCE + size / SLOWEST_UPLOAD
        try:
            # A request that hangs must not keep the settings in force once its study has returned.
            with nullcontext() if is_isolated() else isolated():
                return request()
        finally:
            self._pending = None

    def stalled(self) -> bool:
        """Tell another thread whether the pending request is overdue, or its server has gone silent."""
        pending = self._pending
        if pending is None or (waited := time.monotonic() - pending[0]) < PATIENCE / 4:
            return False
        return waited > pending[1] or (not self._answers() and self._pending is pending)

    def accepts(self, name: str) -> bool:
        """Tell whether this store allows an experiment of this name. Databricks allows only paths."""
        host = urlsplit(self.uri).hostname or ""
        return name.startswith("/") or not (self.uri.startswith("databricks") or _DATABRICKS.search(host))

    def find_experiment(self, name: str) -> Any:
        """Return the experiment of this name, or None if there is none."""
        if not self.accepts(name):
            raise _needs_path()
        return self._naming("get_experiment_by_name", name)

    def experiment(self, name: str) -> Any:
        """Return the experiment of this name, and create it if there is none."""
        from mlflow.exceptions import MlflowException

        if (found := self.find_experiment(name)) is None:
            try:
                self._naming("create_experiment", name, self._artifacts)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another process was first
                    raise
            found = self.find_experiment(name)
        if found.lifecycle_stage != "active":
            raise InputError(f"experiment {name!r} is deleted; restore it or set MLFLOW_EXPERIMENT_NAME")
        return found

    def runs(self, experiments: Sequence[str], condition: str) -> Iterator[Any]:
        """Yield the runs that are not deleted and meet `condition`, newest first."""
        return self.search("search_runs", list(experiments), condition, max_results=200)

    def search(self, method: str, *arguments: Any, **options: Any) -> Iterator[Any]:
        """Yield the results of one of the client's `search_` methods, from every page."""
        token = None
        while True:
            page = self.call(method, *arguments, **options, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _naming(self, method: str, *arguments: Any) -> Any:
        """Make a call that names an experiment. Behind a proxy, only its refusal shows it is Databricks."""
        from mlflow.exceptions import MlflowException

        try:
            return self.call(method, *arguments)
        except MlflowException as error:
            if error.error_code == "INVALID_PARAMETER_VALUE" and "absolute path" in str(error):
                raise _needs_path() from error
            raise

    def _connect(self) -> Any:
        self._client = self._client or library().MlflowClient(self.uri)
        return self._client

    def _answers(self) -> bool:
        answered = threading.Event()

        def ask() -> None:
            with suppress(Exception):
                self._connect().get_experiment_by_name(experiment_name())
                answered.set()

        threading.Thread(target=ask, daemon=True).start()
        return answered.wait(PATIENCE)


def _needs_path() -> InputError:
    return InputError(
        "Databricks needs a workspace path as the experiment's name; "
        f"set MLFLOW_EXPERIMENT_NAME=/Users/YOUR_LOGIN/{EXPERIMENT}"
    )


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
