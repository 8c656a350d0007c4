"""A study that is called from Python leaves the process as it found it."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import optuna
import torch

from lagrange_consistency.studies.tracking.store import isolated


@contextmanager
def process_restored() -> Iterator[None]:
    """Restore the random generators, the environment, the loggers and the number of threads afterwards."""
    environment, threads = dict(os.environ), torch.get_num_threads()
    python_state, numpy_state = random.getstate(), np.random.get_state()
    logger = optuna.logging.get_logger("optuna")
    level = logger.level
    logger.setLevel(optuna.logging.WARNING)
    try:
        with isolated(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        logger.setLevel(level)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_num_threads(threads)
        for name in os.environ.keys() - environment.keys():  # libraries set some as they are first used
            del os.environ[name]
