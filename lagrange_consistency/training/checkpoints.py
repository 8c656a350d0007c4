"""Tensors and plain values in a file. Loading one runs no pickled code."""

import io
from pathlib import Path
from typing import Any

import torch

from lagrange_consistency import storage

FORMAT = 1


def save(path: Path, state: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # torch reports a full disk as a RuntimeError that does not name the cause
    torch.save({"format": FORMAT, **state}, buffer)
    storage.write_bytes(path, buffer.getvalue())


def load(path: Path) -> dict[str, Any]:
    state = torch.load(path, map_location="cpu", weights_only=True)
    storage.check_format(state["format"], FORMAT, path)
    return state
