"""These functions choose the device, set it up and move data to it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency.errors import InputError
from lagrange_consistency.training import ranks

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def choose_device(name: str | None = None) -> torch.device:
    """Return the named device, or by default CUDA when it is present."""
    available = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.cuda.is_available():
        available.append("cuda")
    if name is not None and name not in available:
        raise InputError(f"there is no device {name!r} here; choose from {', '.join(available)}")
    device, (_, here) = torch.device(name or available[-1]), ranks.on_this_machine()
    if ranks.count() > 1 and device.index is not None:
        raise InputError("under torchrun each rank takes a GPU of its own; choose with CUDA_VISIBLE_DEVICES")
    if device.type == "cuda" and here > torch.cuda.device_count():
        raise InputError(f"torchrun started {here} ranks here, on {torch.cuda.device_count()} GPUs")
    return device


@cache
def has_bf16(device: torch.device) -> bool:
    """Return whether bf16 runs in hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and (
        torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    )


def mixed_precision(device: torch.device, precision: str = "auto") -> torch.autocast:
    enabled = has_bf16(device) if precision == "auto" else precision != "fp32"
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", dtype, enabled)


@contextmanager
def using_device(device: torch.device) -> Iterator[None]:
    """Set a device up for repeatable work, and afterwards restore its settings and the random generators."""
    with ExitStack() as stack:
        gpus = []
        if device.type == "cuda":
            own = ranks.on_this_machine()[0] if ranks.count() > 1 else device.index
            gpus.append(torch.cuda.current_device() if own is None else own)
            stack.enter_context(torch.cuda.device(gpus[0]))
            # cuDNN's benchmark picks other kernels in each process, so a seed would not repeat.
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True))
        stack.enter_context(torch.random.fork_rng(devices=gpus))
        stack.enter_context(torch.enable_grad())
        yield


def keep_freed_memory() -> None:
    """Tell glibc to keep freed memory, so that a step need not fault the last one's activations back in.

    This lasts as long as the process, so only the command and its workers call it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def seed_device(device: torch.device, seed: int) -> None:
    """Seed the current device's generator alone, which is quick enough for every step."""
    (torch.cuda if device.type == "cuda" else torch.default_generator).manual_seed(seed)


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to the device without waiting for it."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def take(images: np.ndarray | Tensor, rows: np.ndarray, device: torch.device) -> Tensor:
    """Return some rows on the device. The images are there already, or go through pinned memory."""
    return images[send(rows, device)] if isinstance(images, Tensor) else send(images[rows], device)
