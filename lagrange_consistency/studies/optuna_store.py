"""A study's searches are stored as Optuna studies, which `optuna.load_study` and optuna-dashboard open."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

import optuna
from optuna.storages import RDBStorage
from sqlalchemy.exc import SQLAlchemyError

from lagrange_consistency.errors import InputError
from lagrange_consistency.results.format import OPTUNA


class OptunaStore:
    """This store is the results folder's optuna.db, or the database at `url`. It is opened on first use.

    Args:
        folder: The results folder.
        url: Another database. Other studies may share it, so there each name starts with `prefix`.
    """

    def __init__(self, folder: Path, url: str | None, prefix: str) -> None:
        self.file, self.url, self.prefix = (folder / OPTUNA).absolute(), url, f"{prefix}-" if url else ""

    def check(self) -> None:
        """Refuse a database of the user's that cannot be opened, before anything is trained."""
        if self.url and self.url.count("@") > 1:  # the rest of a password would be shown as the host
            raise InputError("--storage has more than one @; write one in a name or a password as %40")
        if self.url or self.file.exists():
            with self._reporting():
                self._storage.get_all_studies()

    def save(self, name: str, study: optuna.Study) -> None:
        """Add the finished trials that the stored study lacks. One of other trainings is replaced."""
        trials = [trial for trial in study.get_trials(deepcopy=False) if trial.state.is_finished()]
        opened = partial(
            optuna.create_study, study_name=self.prefix + name, direction="maximize", load_if_exists=True
        )
        with self._reporting():
            stored = opened(storage=self._storage)
            pairs = zip(stored.get_trials(deepcopy=False), trials, strict=False)
            if any(old.user_attrs.get("trainings") != new.user_attrs.get("trainings") for old, new in pairs):
                optuna.delete_study(study_name=stored.study_name, storage=self._storage)
                stored = opened(storage=self._storage)
            stored.add_trials(trials[len(stored.get_trials(deepcopy=False)) :])

    def close(self) -> None:
        if "_storage" in vars(self):
            self._storage.remove_session()
            self._storage.engine.dispose()

    @cached_property
    def _storage(self) -> RDBStorage:
        if self.url:
            return RDBStorage(self.url, {"pool_pre_ping": True})  # a connection idles for a whole training
        # A path may hold characters that a URL cannot.
        return RDBStorage(f"sqlite:///{OPTUNA}", {"creator": partial(sqlite3.connect, self.file)})

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, ImportError, optuna.exceptions.StorageInternalError) as error:
            cause = str(getattr(error, "orig", None) or error.__cause__ or error).splitlines()[0]
            if self.url:
                raise InputError(f"cannot use the database of --storage: {cause}") from error
            raise InputError(
                f"cannot use {self.file} ({cause}); remove it, and run the command again"
            ) from error
