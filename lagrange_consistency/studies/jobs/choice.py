"""A study on this machine trains in its own process, or in local ones if that pays for starting them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import torch

from lagrange_consistency.errors import InputError
from lagrange_consistency.studies.data import StudyData
from lagrange_consistency.studies.jobs import worker
from lagrange_consistency.studies.jobs.capacity import capacity_for
from lagrange_consistency.studies.jobs.local import LocalProcesses, OwnProcess
from lagrange_consistency.studies.jobs.scheduling import Workers
from lagrange_consistency.training.defaults import Plan

WORTH_A_PROCESS = 4e8  # pixels that a small network trains on in all; that takes one core about 20 seconds
LARGE_NETWORK = 10  # times the work of a small one, at least
FROZEN_TRAINING = 2e7  # the heads on a frozen backbone take as long as this many pixels


@contextmanager
def choose_workers(data: StudyData, plan: Plan, trainings: int, at_once: int) -> Iterator[Workers]:
    """Yield the workers for this many trainings, of which `at_once` could run side by side."""
    size, jobs = data.preprocessing.size, data.study.jobs
    capacity = capacity_for(plan, size, 1 if plan.ranks > 1 else jobs)
    pixels = plan.steps * plan.batch_size * size**2 * (1 if plan.is_small else LARGE_NETWORK)
    work = trainings * (FROZEN_TRAINING if plan.freeze else pixels)
    if min(capacity.jobs, at_once) < 2 or not (jobs or (work >= WORTH_A_PROCESS and _can_be_sent(data))):
        yield OwnProcess(capacity)
        return
    torch.set_num_threads(1)  # this process only chooses and writes, and idle threads would take a core
    with closing(LocalProcesses(capacity)) as workers:
        workers.start(at_once)
        yield workers


def _can_be_sent(data: StudyData) -> bool:
    try:
        worker.pickled(lambda: data)
    except InputError:
        return False
    return True
