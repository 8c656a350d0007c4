"""Ranks are the processes that `torchrun` starts, one for each device. Without it there is one rank."""

import atexit
import os
from collections.abc import Iterable
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def count() -> int:
    """Return the world size."""
    return int(os.environ["WORLD_SIZE"]) if dist.is_available() and dist.is_torchelastic_launched() else 1


def own() -> int:
    """Return this process's rank."""
    return int(os.environ["RANK"]) if count() > 1 else 0


def on_this_machine() -> tuple[int, int]:
    """Return the local rank and the local world size."""
    return (int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])) if count() > 1 else (0, 1)


@cache
def connect() -> Any:
    """Join the process group. Return a Gloo group for messages, on which a rank may wait for days."""
    if not dist.is_initialized():
        # A machine with an empty image cache joins hours after one with a full cache.
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, timeout=timedelta(hours=12))
    return dist.new_group(backend="gloo", timeout=timedelta(days=30))


def close_at_exit(in_step: bool) -> None:
    """Set whether to destroy the process group at exit, which waits for the other ranks.

    A rank that fails alone must not wait. It just exits, and torchrun stops the rest.
    """
    atexit.unregister(_close)
    if in_step and count() > 1:
        atexit.register(_close)


def _close() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def broadcast(message: Any = None) -> Any:
    """Return rank 0's message on every rank."""
    box = [message]
    if count() > 1:
        dist.broadcast_object_list(box, 0, connect())
    return box[0]


def copy_from_first(tensors: Iterable[Tensor]) -> None:
    """Overwrite these tensors with rank 0's."""
    if count() > 1:
        connect()
        for tensor in tensors:
            dist.broadcast(tensor, 0)


def share(size: int) -> slice:
    """Return this rank's slice of `size` items. A rank for which none is left repeats the last one."""
    each = -(-size // count())
    start = min(own() * each, size - 1)
    return slice(start, start + each)


def gather(part: Tensor, size: int) -> Tensor:
    """Return [size, ...] on every rank, from each rank's values for its `share`."""
    if count() == 1:
        return part
    connect()
    padded = part.new_zeros(-(-size // count()), *part.shape[1:])
    padded[: len(part)] = part
    parts = [torch.empty_like(padded) for _ in range(count())]
    dist.all_gather(parts, padded)
    return torch.cat(parts)[:size]
