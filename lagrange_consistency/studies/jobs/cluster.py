"""Workers on a Dask cluster. Dask itself runs a dead worker's job again, and gives one result for it."""

from concurrent.futures import Future
from typing import Any

from lagrange_consistency.errors import InputError, TrainingError
from lagrange_consistency.studies.jobs import worker
from lagrange_consistency.studies.jobs.scheduling import Job


class DaskWorkers:
    """These workers are a Dask cluster's. They need the task's files, but not the results folder.

    Args:
        scheduler: A `distributed.Client`, or a scheduler's address. TLS follows Dask's own configuration.
    """

    def __init__(self, scheduler: Any) -> None:
        try:
            import distributed
        except ImportError as error:
            raise InputError(
                '--scheduler needs Dask: install this package with the extra "[dask]"'
            ) from error
        self._killed, self._owned = distributed.KilledWorker, isinstance(scheduler, str)
        if not self._owned and not isinstance(scheduler, distributed.Client):
            raise InputError(f"scheduler takes an address or a Dask client, not {scheduler!r}")
        try:
            self.client = distributed.Client(scheduler, set_as_default=False) if self._owned else scheduler
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise InputError(f"cannot reach the Dask scheduler: {str(error).splitlines()[0]}") from error
        self._executor = self.client.get_executor(pure=False)

    def choose_device(self, name: str | None) -> str:
        """Ask a worker for its device, since this machine may be a login node without a GPU."""
        return str(self._executor.submit(_device_of_worker, name).result())

    def has_room_for(self, job: Job) -> bool:
        return True  # Dask queues the jobs, and a cluster that scales itself grows with that queue

    def submit(self, job: Job) -> Future[Any]:
        return self._executor.submit(worker.run_pickled, worker.pickled(job.prepare()), None)

    def release(self, future: Future[Any]) -> bool:
        if future.cancelled():
            raise TrainingError("the Dask scheduler was lost")
        if isinstance(future.exception(), self._killed):
            raise TrainingError(f"a job killed every Dask worker that took it; {worker.LESS_MEMORY}")
        return False

    def close(self) -> None:
        self._executor.shutdown(wait=False)
        if self._owned:
            self.client.close()


def _device_of_worker(name: str | None) -> str:
    from lagrange_consistency.training.device import choose_device

    return str(choose_device(name))
