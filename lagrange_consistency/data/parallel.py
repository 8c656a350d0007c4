"""Work on many files, in threads where that pays."""

import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

QUICK_FILE = 3e-4  # seconds to decode one; below it, threads lose more to Python's lock than they gain
MOST_THREADS = 16
_TOLERATED = 0.1  # seconds of slowness before threads start, since a first file also loads its decoder

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], quick: float = QUICK_FILE, waiting: bool = False
) -> Iterator[Iterator[Result]]:
    """The results in order. Leaving the block drops the work that has not started.

    Threads take over once items are slower than `quick` seconds. `waiting`: the work is mostly waiting
    for a disk, so more threads than cores help.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool = ThreadPoolExecutor(MOST_THREADS if waiting else min(cores, MOST_THREADS))

    def results() -> Iterator[Result]:
        left, behind = iter(items), 0.0
        for item in left:
            started = time.monotonic()
            result = work(item)
            behind = max(0.0, behind + time.monotonic() - started - quick)
            yield result
            if behind > _TOLERATED:
                yield from pool.map(work, left)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL|pydicom")  # remarks on metadata, once for each file
        try:
            yield results()
        finally:
            pool.shutdown(cancel_futures=True)
