"""A saved model's file is safetensors with one entry of JSON metadata, and checksums of both."""

import hashlib
import json
from collections import Counter
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from lagrange_consistency import storage
from lagrange_consistency.errors import InputError

FORMAT = 2
KEY = "lagrange_consistency"
REMOVABLE = ("seen", "seen_patients")
"""The tensors that tell who was in the training data. A copy without them is still a whole model."""


def write_file(path: Path, about: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Write the file atomically. The same content gives the same bytes."""
    # Safetensors refuses tied weights, so those are cloned. The rest is written without a copy.
    users = Counter(each.untyped_storage().data_ptr() for each in tensors.values())
    tensors = {
        name: each.to("cpu", copy=users[each.untyped_storage().data_ptr()] > 1).contiguous()
        for name, each in tensors.items()
    }
    about = json.loads(json.dumps({"format": FORMAT, **about}))
    text = json.dumps(about | {"checksums": _checksums(about, tensors)})
    with storage.atomic(path) as scratch:
        scratch.touch()
        usual_mode = scratch.stat().st_mode  # safetensors makes a file that only its owner can read
        try:
            safetensors.torch.save_file(tensors, scratch, {KEY: text})
        except safetensors.SafetensorError as error:
            raise OSError(0, str(error), str(path)) from error
        scratch.chmod(usual_mode)


def read_file(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the metadata and the tensors of a file of any format so far."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            about = dict(json.loads((file.metadata() or {})[KEY]))
        tensors = safetensors.torch.load_file(path)
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        cause = (
            "is not a saved model, or is cut short; give a .safetensors file from a result's models folder"
        )
        raise InputError(f"{path} {cause if path.exists() else 'does not exist'}") from error
    if about.get("format") != 1:
        storage.check_format(about.get("format"), FORMAT, path)
        stored = about.pop("checksums", None)
        found = _checksums(about, tensors)
        if not isinstance(stored, dict) or not found.items() <= stored.items():
            raise damaged(path)
    return about, tensors


def damaged(path: Path) -> InputError:
    """Return the error for a file that differs from what was saved."""
    return InputError(f"{path} was damaged or altered after it was saved; copy it again from its study")


def _checksums(about: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, str]:
    digests = {"model": hashlib.sha256(json.dumps(about, sort_keys=True).encode())}
    for name, tensor in sorted(tensors.items()):
        digest = digests.setdefault(name if name in REMOVABLE else "model", hashlib.sha256())
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return {name: digest.hexdigest() for name, digest in digests.items()}
