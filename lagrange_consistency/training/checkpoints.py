"""A checkpoint is a file of tensors and plain values. Loading one runs no pickled code."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from lagrange_consistency import storage

FORMAT = 1


def dumps(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save({"format": FORMAT, **state}, buffer)
    return buffer.getvalue()


def loads(content: bytes, source: Path = Path("a checkpoint")) -> dict[str, Any]:
    state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    storage.check_format(state["format"], FORMAT, source)
    return state


def load(path: Path) -> dict[str, Any]:
    return loads(path.read_bytes(), path)


def is_whole(path: Path) -> bool:
    """Return whether a checkpoint exists and matches its own checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (FileNotFoundError, zipfile.BadZipFile):
        return False
