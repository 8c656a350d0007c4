"""A study locks its results folder, so that nothing in it is overwritten or mixed with other results."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lagrange_consistency.errors import InputError
from lagrange_consistency.results.format import FOLDERS, MANIFEST, OPTUNA, REPORT, TABLES, TRUTH

_OWN_NAMES = (*(f"{name}.csv" for name in reversed(TABLES)), REPORT, TRUTH, OPTUNA, *FOLDERS)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder that is a study's, or that has nothing which a study would overwrite."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"another run is writing to {folder}; for several at once, give one --jobs"
        ) from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    with lock:
        taken = [name for name in _OWN_NAMES if (folder / name).exists()]
        if taken and not (folder / MANIFEST).exists():
            raise InputError(f"{folder} already holds {taken[0]}; choose another --out")
        for scratch in [*folder.glob(".partial-*"), *folder.glob("*/.partial-*")]:  # left by a kill
            scratch.unlink(missing_ok=True)
        yield
