"""How many trainings fit on this machine at once, and how many threads each gets."""

from dataclasses import dataclass

import psutil
import torch

from lagrange_consistency import processes
from lagrange_consistency.training.defaults import Plan

MOST_THREADS = {True: 4, False: 16}  # that still speed up one training, by whether its network is small
GPU_THREADS, JOBS_PER_GPU = 2, 4
PROCESS_BYTES = 1.0e9  # Python with torch, or CUDA's context, and the weights with their optimiser
PIXEL_BYTES = {True: 300, False: 1500}  # of activations for each pixel in a micro-batch, likewise
SHARE_OF_FREE = 0.8


@dataclass(frozen=True)
class Capacity:
    """A capacity says what may run at once on this machine.

    The number of threads changes how sums are rounded. By default it therefore depends on the machine and
    on the kind of job alone, and never on what else a study holds.

    Attributes:
        jobs: The most jobs at once.
        cores: The most threads of all of them together.
        threads: The threads of one job.
        trial_threads: The threads of one trial of a search. Trials are many, so fewer threads waste less.
        gpus: The GPUs among which jobs are spread.
    """

    jobs: int
    cores: int
    threads: int
    trial_threads: int
    gpus: int = 0


def capacity_for(plan: Plan, image_size: int, jobs: int | None) -> Capacity:
    """Return the capacity for `jobs` at once, or by default for what cores, GPUs and free memory allow."""
    cores = min(torch.get_num_threads(), processes.cores())  # torch follows OMP_NUM_THREADS
    device = torch.device(plan.device)
    gpus = torch.cuda.device_count() if device.type == "cuda" and device.index is None else 0
    if jobs:
        threads = max(1, cores // jobs)
        return Capacity(jobs, jobs * threads, threads, threads, gpus)

    pixels = plan.batch_size // plan.accumulate * image_size**2
    needed = PROCESS_BYTES + pixels * PIXEL_BYTES[plan.is_small]
    free = SHARE_OF_FREE * psutil.virtual_memory().available
    if plan.freeze:  # heads are trained on the CPU, and are too small for a second thread
        return Capacity(max(1, min(cores, int(free / PROCESS_BYTES))), cores, 1, 1)
    if device.type == "cpu":
        threads = min(cores, MOST_THREADS[plan.is_small])
        trial_threads = max(1, threads // 2)
        return Capacity(
            max(1, min(cores // trial_threads, int(free / needed))), cores, threads, trial_threads
        )
    free_on_gpu = SHARE_OF_FREE * torch.cuda.mem_get_info(device)[0]
    on_each = max(1, min(JOBS_PER_GPU, int(free_on_gpu / needed)))
    jobs = max(
        1, min(on_each * max(gpus, 1), max(gpus, cores // GPU_THREADS), int(free / (3 * PROCESS_BYTES)))
    )
    threads = min(cores, GPU_THREADS)
    return Capacity(jobs, jobs * threads, threads, threads, gpus)
