"""Choosing and setting up the device."""

import ctypes
import platform
from functools import cache

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency.errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or CUDA when it is present."""
    available = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.cuda.is_available():
        available.append("cuda")
    if name is not None and name not in available:
        raise InputError(f"there is no device {name!r} here; choose from {', '.join(available)}")
    return torch.device(name or available[-1])


@cache
def has_bf16(device: torch.device) -> bool:
    """Whether bf16 runs in hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and (
        torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    )


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, has_bf16(device))


def prepare_for_training(device: torch.device) -> None:
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        # Otherwise each step returns its activations to the kernel, and the next one faults them back in.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def seed_device(device: torch.device, seed: int) -> None:
    """Seed this device's generator alone, which is quick enough for every step."""
    cuda = device.type == "cuda"
    (torch.cuda.default_generators[device.index or 0] if cuda else torch.default_generator).manual_seed(seed)


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to the device without waiting for it."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
