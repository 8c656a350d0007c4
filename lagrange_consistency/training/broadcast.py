"""Under `torchrun`, rank 0 runs the study and broadcasts each training. The other ranks join in it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle

from lagrange_consistency.errors import InputError, TrainingError
from lagrange_consistency.training import ranks

ON_EVERY_RANK = InputError, TrainingError  # within a training, all ranks meet these at the same step


def to_other_ranks(call: Callable[[], Any]) -> None:
    """Have every other rank make a call. It may hold a user's lambdas."""
    if ranks.count() > 1:
        ranks.broadcast(cloudpickle.dumps(call))


@contextmanager
def leading(identity: str) -> Iterator[None]:
    """Let rank 0 broadcast calls within this block. The other ranks end as the block does."""
    ranks.close_at_exit(False)
    ranks.broadcast(identity)
    try:
        yield
    except ON_EVERY_RANK as error:  # after any other they may be in mid-step, and not listen
        _end(error)
        raise
    _end(None)


def follow(identity: str) -> None:
    """Make the calls that rank 0 broadcasts, until its study ends."""
    ranks.close_at_exit(False)
    if ranks.broadcast() != identity:
        raise InputError(f"rank {ranks.own()} has other images, labels or settings than rank 0")
    while isinstance(message := ranks.broadcast(), bytes):
        cloudpickle.loads(message)()
    ranks.close_at_exit(True)
    if message is not None:
        raise message


def _end(error: Exception | None) -> None:
    ranks.broadcast(error)
    ranks.close_at_exit(True)
