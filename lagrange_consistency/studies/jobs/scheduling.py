"""The scheduler starts each job once the job that it needs is done, and resumes the tasks that wait."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from lagrange_consistency.errors import TrainingError

Result = TypeVar("Result")


@dataclass(frozen=True)
class Job:
    """A job is one call that a worker makes, such as a training.

    Attributes:
        name: Jobs of one name are the same job, and run once.
        description: What progress messages call it.
        prepare: Builds the call just before it starts, so that waiting jobs hold no weights in memory.
        keep: Stores the call's result. It runs in the study's own process.
        after: The job whose result this one starts from.
        is_trial: It is one of a search's many trainings, which get fewer threads each.
        ends_a_row: A row waits for it alone, so it goes before other jobs.
    """

    name: str
    description: str
    prepare: Callable[[], Callable[[], Any]]
    keep: Callable[[Any], None]
    after: "Job | None" = None
    is_trial: bool = False
    ends_a_row: bool = False


Task = Generator[Sequence[Job], None, Result]
"""A task is a generator that yields the jobs that it waits for, and is resumed when all are done."""


class Workers(Protocol):
    """Workers run jobs through `concurrent.futures` executors."""

    def has_room_for(self, job: Job) -> bool: ...

    def submit(self, job: Job) -> Future[Any]: ...

    def release(self, future: Future[Any]) -> bool:
        """Free what a finished job held. Return whether it failed in a way that calls for another try."""


class Scheduler:
    """A scheduler runs tasks side by side. No result depends on the order in which jobs end."""

    def __init__(self, workers: Workers) -> None:
        self.workers = workers
        self._known: set[str] = set()
        self._queue: list[Job] = []
        self._running: dict[Future[Any], Job] = {}
        self._ended: dict[str, TrainingError | None] = {}

    def start(self, jobs: Iterable[Job]) -> None:
        """Queue jobs without waiting for them."""
        for job in jobs:
            if job.name not in self._known:
                self.start([job.after] if job.after else [])
                self._known.add(job.name)
                self._queue.append(job)

    def run(self, tasks: Iterable[Task[None]]) -> None:
        """Run the tasks to their ends. A job's `TrainingError` is raised in the tasks that wait for it."""
        waiting: deque[tuple[Task[None], Sequence[Job]]] = deque((task, ()) for task in tasks)
        while True:
            for _ in range(len(waiting)):
                task, jobs = waiting.popleft()
                if (still := self._advance(task, jobs)) is not None:
                    waiting.append((task, still))
            if not waiting:
                return
            if not any(self._are_done(jobs) for _, jobs in waiting):
                self._submit()
                self._collect()

    def _advance(self, task: Task[None], jobs: Sequence[Job]) -> Sequence[Job] | None:
        """Resume a task for as long as it need not wait. Return what it waits for, or None at its end."""
        try:
            while self._are_done(jobs):
                error = next(filter(None, (self._ended[job.name] for job in jobs)), None)
                jobs = task.throw(error) if error else next(task)
                self.start(jobs)
        except StopIteration:
            return None
        return jobs

    def _are_done(self, jobs: Sequence[Job]) -> bool:
        return all(job.name in self._ended for job in jobs)

    def _submit(self) -> None:
        # Trials go last, since each other training leads to a row, or lets several start.
        for job in sorted(self._queue, key=lambda job: (not job.ends_a_row, job.is_trial)):
            if job.after and job.after.name not in self._ended:
                continue
            if job.after and (error := self._ended[job.after.name]):
                self._ended[job.name] = error
            elif self.workers.has_room_for(job):
                self._running[self.workers.submit(job)] = job
            else:
                return
            self._queue.remove(job)

    def _collect(self) -> None:
        for future in wait(self._running, return_when=FIRST_COMPLETED).done:
            job = self._running.pop(future)
            if self.workers.release(future):
                self._queue.insert(0, job)
                continue
            try:
                job.keep(future.result())
                self._ended[job.name] = None
            except TrainingError as error:
                self._ended[job.name] = error
