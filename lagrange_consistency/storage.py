"""These helpers write files atomically, hash contents and find the cache folder."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from lagrange_consistency.errors import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=1, default=str).encode())


def refuse_existing(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} already exists; remove it or choose another place")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def check_format(found: object, supported: int, source: Path) -> None:
    if found != supported:
        raise InputError(f"{source} has format {found}, but this release reads format {supported}")


def digest(*parts: Any) -> str:
    """Return a short, stable hash of arrays, paths and values that JSON can hold."""

    def text(value: Any) -> str:
        return hashlib.sha256(value.tobytes()).hexdigest() if hasattr(value, "tobytes") else str(value)

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=text).encode()).hexdigest()[:16]


def cache_folder() -> Path:
    """Return the folder for decoded images, features and the phantom. All of it can be rebuilt."""
    chosen = os.environ.get("LAGRANGE_CONSISTENCY_CACHE")
    return Path(chosen) if chosen else platformdirs.user_cache_path("lagrange-consistency")
