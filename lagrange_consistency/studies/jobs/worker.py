"""What runs inside a worker. It imports nothing heavy itself, since a Dask scheduler imports it too."""

import gc
import pickle
import threading
from collections.abc import Callable
from typing import Any

import cloudpickle

from lagrange_consistency import collector
from lagrange_consistency.errors import InputError, TrainingError
from lagrange_consistency.processes import follow_parent

LESS_MEMORY = "try --accumulate 2, or a smaller --batch-size or --image-size"
_ONE_AT_A_TIME = threading.Lock()  # a process has one random generator, and a Dask worker may have threads


class OutOfMemory(TrainingError):
    """A job ran out of memory."""


def pickled(call: Callable[[], Any]) -> bytes:
    """Pickle a call for `run_pickled`, with any function or class of the user's script that it holds."""
    from lagrange_consistency.provenance import code_digest

    try:
        return pickle.dumps((code_digest(), cloudpickle.dumps(call)))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"the settings cannot be sent to a worker ({error}); give jobs=1") from error


def run_pickled(payload: bytes, threads: int | None) -> Any:
    """Run a call that `pickled` made in the study's process."""
    from lagrange_consistency.provenance import code_digest

    code, call = pickle.loads(payload)
    if code != code_digest():
        raise InputError("a worker has other code than the study; install the same release on every machine")
    with _ONE_AT_A_TIME:
        return run(pickle.loads(call), threads)


def run(call: Callable[[], Any], threads: int | None) -> Any:
    """Run a job's call on this many threads, or on as many as the process has."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        return call()
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise OutOfMemory(f"a training ran out of memory; {LESS_MEMORY}") from None
        raise
    finally:
        torch.set_num_threads(before)


def initialise(parent: int, gpu: int | None) -> None:
    """Set up a local worker: import the libraries, and take the GPU that it is given."""
    follow_parent(parent)
    with collector.paused():
        import torch

        import lagrange_consistency.studies.jobs.calls  # noqa: F401
        from lagrange_consistency.training.device import keep_freed_memory
    gc.freeze()
    keep_freed_memory()
    if gpu is not None:
        torch.cuda.set_device(gpu)
