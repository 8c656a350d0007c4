"""Claiming a results folder, so that nothing in it is overwritten or mixed with other results."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lagrange_consistency import storage
from lagrange_consistency.errors import InputError
from lagrange_consistency.results.reader import FORMAT, MANIFEST

_OUTPUTS = ("results.csv", "report.html", "budgets.csv", "findings.csv", "trials.csv", "truth.npz")
_FOLDERS = ("attributions", "models", "predictions", "trainings")


@contextmanager
def claim(folder: Path, manifest: dict[str, Any], shared: bool = False) -> Iterator[None]:
    """Hold `folder` for the study that `manifest` describes: a new folder, or that same study's.

    Workers that may have it in common wait for each other.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(timeout=-1 if shared else 0)
    except Timeout:
        raise InputError(
            f"another run is writing to {folder}; to share the work, give both --storage"
        ) from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    with lock:
        if (folder / MANIFEST).exists():
            _check_same(storage.read_json(folder / MANIFEST), manifest, folder)
        elif taken := [name for name in _OUTPUTS + _FOLDERS if (folder / name).exists()]:
            raise InputError(f"{folder} already holds {taken[0]}; choose another --out")
        else:
            storage.write_json(folder / MANIFEST, manifest)
        for scratch in [*folder.glob(".partial-*"), *folder.glob("*/.partial-*")]:  # left by a kill
            with suppress(FileNotFoundError):
                if not shared or time.time() - scratch.stat().st_mtime > 3600:  # or else it may be in use
                    scratch.unlink()
        yield


def _check_same(old: dict[str, Any], new: dict[str, Any], folder: Path) -> None:
    storage.check_format(old.get("format"), FORMAT, folder / MANIFEST)
    if old["identity"] != new["identity"]:
        changed = [key for key, value in new["settings"].items() if old["settings"].get(key, value) != value]
        cause = "another release, device, number of ranks, task file or file of weights"
        if old["fingerprint"] != new["fingerprint"] or changed:
            cause = (
                f"another --{changed[0].replace('_', '-')}" if changed else "other images, labels or rules"
            )
        raise InputError(f"{folder} holds the results of {cause}; choose another --out")
