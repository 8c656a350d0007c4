"""MLflow's process-wide settings are applied for the length of a block and then taken back."""

import logging
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the default blocks for minutes, and can create a run twice
    "MLFLOW_CONFIGURE_LOGGING": "false",  # or importing MLflow replaces other libraries' log handlers
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",  # or the working folder's project files are logged with each model
}
# The caller's own MLflow settings, which would attach our metrics to their model or reorder our writes.
_HIDDEN = ("MLFLOW_ACTIVE_MODEL_ID", "_MLFLOW_ACTIVE_MODEL_ID", "MLFLOW_ENABLE_ASYNC_LOGGING")
# The last is one of MLflow's database migrations, which sets a level on a logger of its own.
_LOGGERS = ("mlflow", "alembic", "89d4b8295536_create_latest_metrics_table_py")

_lock = threading.Lock()
_undo = ExitStack()
_open_blocks = 0


@contextmanager
def isolated() -> Iterator[None]:
    """Keep MLflow silent and without telemetry inside the block, on every thread.

    When the last open block ends, the environment variables, loggers and warnings filters are as they were
    before the first began. A variable that the user has set keeps its value. This does not import MLflow.
    """
    global _open_blocks
    with _lock:
        if not _open_blocks:
            _apply()
        _open_blocks += 1
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if not _open_blocks:
                _undo.close()


def is_isolated() -> bool:
    """Tell whether any thread is inside an `isolated` block."""
    return _open_blocks > 0


def _apply() -> None:
    for name in _DEFAULTS.keys() - os.environ.keys():
        os.environ[name] = _DEFAULTS[name]
        _undo.callback(os.environ.pop, name, None)
    _undo.callback(os.environ.update, {name: os.environ.pop(name) for name in _HIDDEN if name in os.environ})

    asked = os.environ.get("MLFLOW_LOGGING_LEVEL", "").upper()
    for logger in map(logging.getLogger, _LOGGERS):
        _undo.callback(_configure, logger, logger.level, logger.handlers, logger.propagate)
        level = logging.getLevelNamesMapping().get(asked, logging.CRITICAL)
        _configure(logger, level, [logging.StreamHandler() if asked else logging.NullHandler()], False)

    _undo.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", module=r"(?:mlflow|alembic)\b")


def _configure(logger: logging.Logger, level: int, handlers: list[logging.Handler], propagate: bool) -> None:
    logger.setLevel(level)
    logger.handlers, logger.propagate = handlers, propagate
