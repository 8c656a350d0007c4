"""Outlasting a short loss of the database or the MLflow server."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from optuna.exceptions import StorageInternalError, UpdateFinishedTrialError

from lagrange_consistency.errors import InputError
from lagrange_consistency.studies.tracking.store import cause
from lagrange_consistency.training.exchange import Busy

SECONDS = 300.0
AT_FIRST = 3.0  # a wrong address is told at once, but workers that start together may collide on new tables
Result = TypeVar("Result")


def patiently(what: str, request: Callable[[], Result], first: bool = False) -> Result:
    deadline = time.monotonic() + (AT_FIRST if first else SECONDS)
    while True:
        try:
            return request()
        except UpdateFinishedTrialError:  # this worker was silent for so long that it lost its job
            raise Busy from None
        except InputError:
            raise
        except Exception as error:  # drivers, SQLAlchemy, requests and MLflow each raise kinds of their own
            if time.monotonic() > deadline:
                raise (InputError if first else OSError)(f"cannot {what}: {cause(_origin(error))}") from error
        pause()


def pause() -> None:
    """Of a random length, so that two workers which collided do not collide again."""
    time.sleep(random.uniform(0.2, 0.8))


def _origin(error: Exception) -> BaseException:
    """Optuna blames any error of the database on the data."""
    return error.__cause__ or error if isinstance(error, StorageInternalError) else error
