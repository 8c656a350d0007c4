"""Works on many files at once, in threads or processes where that pays."""

import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from lagrange_consistency.processes import cores, follow_parent

QUICK_FILE = 3e-4  # seconds to decode one; below it, threads lose more to Python's lock than they gain
MOST_WORKERS = 16
PROCESS_START = 1.0  # seconds until a new process has imported the decoders
_TOLERATED = 0.1  # seconds of slowness before threads start
_FIRST_ITEM = 0.5  # seconds that the first item may take uncounted, since it also loads a decoder
_THREADS_SCALE = 10  # times `quick`: an item this slow spends most of its time outside Python's lock

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def in_parallel(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    quick: float = QUICK_FILE,
    waiting: bool = False,
    processes: bool = False,
) -> Iterator[Iterator[Result]]:
    """Yield the results in order. Leaving the block drops the work that has not started.

    The first items are timed here. Threads take over if they are slower than `quick` seconds. `waiting`: the
    work is mostly waiting for a disk, so more threads than cores help. `processes`: the work and the items
    can be pickled, so processes take over where Python's lock would hold threads back for long.
    """
    workers = MOST_WORKERS if waiting else min(cores(), MOST_WORKERS)

    def results(stack: ExitStack) -> Iterator[Result]:
        behind, spent, computed, timed = 0.0, 0.0, 0.0, 0
        for done, item in enumerate(items, 1):
            started, started_cpu = time.monotonic(), time.thread_time()
            result = work(item)
            seconds, cpu_seconds = time.monotonic() - started, time.thread_time() - started_cpu
            yield result
            if done == 1 and seconds < _FIRST_ITEM:
                continue
            behind = max(0.0, behind + seconds - quick)
            spent, computed, timed = spent + seconds, computed + cpu_seconds, timed + 1
            if processes and spent > _TOLERATED and computed / timed < _THREADS_SCALE * quick:
                saved = computed / timed * (len(items) - done) * (1 - 1 / workers)
                if saved > 2 * PROCESS_START and not multiprocessing.current_process().daemon:
                    yield from _in_processes(work, items[done:], workers, stack)
                    return
            if behind > _TOLERATED:
                # Half of a quick item holds Python's lock, and further threads would only wait for it.
                useful = max(2, int(2 * spent / timed / quick))
                pool = ThreadPoolExecutor(workers if waiting else min(workers, useful))
                stack.callback(pool.shutdown, cancel_futures=True)
                yield from pool.map(work, items[done:])
                return

    with warnings.catch_warnings(), ExitStack() as stack:
        _ignore_remarks()
        yield results(stack)


def _in_processes(
    work: Callable[[Item], Result], items: Sequence[Item], workers: int, stack: ExitStack
) -> Iterator[Result]:
    from loky import ProcessPoolExecutor

    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    pool = ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(os.getpid(),), env=threads)
    stack.callback(pool.shutdown, kill_workers=True)
    futures = [pool.submit(work, item) for item in items]
    return (future.result() for future in futures)


def _start_worker(parent: int) -> None:
    follow_parent(parent)
    _ignore_remarks()


def _ignore_remarks() -> None:
    warnings.filterwarnings("ignore", module="PIL|pydicom")  # remarks on metadata, once for each file
