"""Jobs that one worker at a time may hold. Each attempt at one is a trial in Optuna's database."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import optuna
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from lagrange_consistency.errors import InputError
from lagrange_consistency.studies.workers.patience import Result, patiently, pause
from lagrange_consistency.training.exchange import Busy

BEATS = 6  # in the time after which a silent worker counts as dead


def open_database(url: str, timeout: int) -> RDBStorage:
    if url.count("@") > 1:  # the rest of the password would be taken for the host, and shown
        raise InputError("--storage has more than one @; write one in a name or a password as %40")

    def connect() -> RDBStorage:
        try:
            options = {"pool_pre_ping": True}  # a connection may idle for a whole training
            return RDBStorage(url, options, heartbeat_interval=max(1, timeout // BEATS), grace_period=timeout)
        except ImportError as error:
            hint = "for PostgreSQL, install psycopg[binary] and write postgresql+psycopg://"
            raise InputError(f"--storage needs a database driver ({error.__cause__}); {hint}") from error

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    warnings.filterwarnings(
        "ignore", ".*(heartbeat|fail_stale_trials)", optuna.exceptions.ExperimentalWarning
    )
    return patiently("open the database of --storage", connect, first=True)


class Board:
    """One Optuna study. An attempt is RUNNING while its worker's heart beats, then COMPLETE or FAIL."""

    def __init__(self, database: RDBStorage, name: str) -> None:
        self.database = database
        self.study = _ask(
            partial(optuna.create_study, storage=database, study_name=name, load_if_exists=True)
        )
        self.id = _ask(partial(database.get_study_id_from_name, name))

    def attempts(self, job: str) -> list[FrozenTrial]:
        """Oldest first. Those of dead workers have failed."""
        _ask(partial(optuna.storages.fail_stale_trials, self.study))
        trials = _ask(partial(self.study.get_trials, deepcopy=False))
        return [trial for trial in trials if trial.user_attrs.get("job") == job]

    def note(self, attempt: int, key: str, value: str) -> None:
        _ask(partial(self.database.set_trial_user_attr, attempt, key, value))

    @contextmanager
    def hold(self, job: str) -> Iterator[int]:
        """Yields the attempt's id. Raises `Busy` if another worker has the job, or has taken it over."""
        if self._running(job):
            raise Busy
        attempt = _ask(partial(self.database.create_new_trial, self.id))
        ended = threading.Event()
        try:
            # The heartbeat comes before the name, since a trial without one never counts as dead.
            _ask(partial(self.database.record_heartbeat, attempt))
            threading.Thread(target=self._beat, args=(attempt, ended), daemon=True).start()
            # Each worker signs and then looks, so of two that come at once at least one sees the other.
            self.note(attempt, "job", job)
            if self._running(job) != 1:
                raise Busy
            yield attempt
            _ask(partial(self.database.set_trial_state_values, attempt, TrialState.COMPLETE, [0.0]))
        except BaseException:
            with suppress(Exception):  # or else it fails once its heart has stopped
                self.database.set_trial_state_values(attempt, TrialState.FAIL)
            raise
        finally:
            ended.set()

    @contextmanager
    def turn(self, job: str) -> Iterator[int]:
        """Wait for the job, and hold it."""
        with ExitStack() as stack:
            yield until_done(lambda: stack.enter_context(self.hold(job)))

    def _running(self, job: str) -> int:
        return sum(trial.state == TrialState.RUNNING for trial in self.attempts(job))

    def _beat(self, attempt: int, ended: threading.Event) -> None:
        while not ended.wait(self.database.heartbeat_interval):
            with suppress(Exception):  # the next beat may get through
                self.database.record_heartbeat(attempt)


def until_done(work: Callable[[], Result]) -> Result:
    while True:
        with suppress(Busy):
            return work()
        pause()


def _ask(request: Callable[[], Result]) -> Result:
    return patiently("reach the database of --storage", request)
