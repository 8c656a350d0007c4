"""Workers on this machine: the study's own process, or a process for each job that runs at once."""

import os
from collections import Counter
from concurrent.futures import BrokenExecutor, Future
from dataclasses import replace
from typing import Any

import loky

from lagrange_consistency.errors import TrainingError
from lagrange_consistency.studies.jobs import worker
from lagrange_consistency.studies.jobs.capacity import Capacity
from lagrange_consistency.studies.jobs.scheduling import Job

TRIES_ALONE = 2
_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}  # loky would take a worker's data for a leak


class OwnProcess:
    """These workers run one job at a time, in the calling thread."""

    def __init__(self, capacity: Capacity) -> None:
        self.capacity, self._busy = capacity, False

    def has_room_for(self, job: Job) -> bool:
        return not self._busy

    def submit(self, job: Job) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(worker.run(job.prepare(), _threads(job, self.capacity)))
        except TrainingError as error:
            future.set_exception(error)
        self._busy = True
        return future

    def release(self, future: Future[Any]) -> bool:
        self._busy = False
        return False

    def close(self) -> None:
        pass


class LocalProcesses:
    """These workers are processes that open no port, and need no `__main__` guard in the user's script.

    Each has an executor of its own, so that it keeps its GPU and its death ends no other job. A job that is
    killed or runs out of memory is run again, with fewer beside it.
    """

    def __init__(self, capacity: Capacity) -> None:
        self.capacity = capacity
        self._executors: dict[int, loky.ProcessPoolExecutor] = {}
        self._running: dict[Future[Any], tuple[int, Job]] = {}
        self._failures_alone: Counter[str] = Counter()

    def start(self, count: int) -> None:
        """Let the first workers import their libraries while the study gets ready."""
        for slot in range(min(count, self.capacity.jobs)):
            self._executor(slot).submit(int)

    def has_room_for(self, job: Job) -> bool:
        jobs = [job, *(each for _, each in self._running.values())]
        threads = sum(_threads(each, self.capacity) for each in jobs)
        return len(jobs) <= self.capacity.jobs and threads <= self.capacity.cores

    def submit(self, job: Job) -> Future[Any]:
        slot = min(set(range(self.capacity.jobs)) - {slot for slot, _ in self._running.values()})
        call = worker.run_pickled, worker.pickled(job.prepare()), _threads(job, self.capacity)
        try:
            future = self._executor(slot).submit(*call)
        except BrokenExecutor:  # the worker was killed while it was idle
            self._stop(slot)
            future = self._executor(slot).submit(*call)
        self._running[future] = slot, job
        return future

    def release(self, future: Future[Any]) -> bool:
        _, job = self._running.pop(future)
        if not isinstance(future.exception(), BrokenExecutor | worker.OutOfMemory):
            return False
        self._failures_alone[job.name] += self.capacity.jobs == 1
        self.capacity = replace(self.capacity, jobs=max(1, min(self.capacity.jobs - 1, len(self._running))))
        for idle in set(self._executors) - {slot for slot, _ in self._running.values()}:
            self._stop(idle)  # they hold memory too
        if self._failures_alone[job.name] < TRIES_ALONE:
            return True
        if isinstance(future.exception(), BrokenExecutor):
            raise TrainingError(f"{job.description} was killed each time, even alone; {worker.LESS_MEMORY}")
        return False

    def close(self) -> None:
        for slot in list(self._executors):
            self._stop(slot)

    def _executor(self, slot: int) -> loky.ProcessPoolExecutor:
        if slot not in self._executors:
            gpu = slot % self.capacity.gpus if self.capacity.gpus else None
            self._executors[slot] = loky.ProcessPoolExecutor(
                1, initializer=worker.initialise, initargs=(os.getpid(), gpu), env=_ENVIRONMENT
            )
        return self._executors[slot]

    def _stop(self, slot: int) -> None:
        self._executors.pop(slot).shutdown(kill_workers=True)


def _threads(job: Job, capacity: Capacity) -> int:
    return capacity.trial_threads if job.is_trial else capacity.threads
