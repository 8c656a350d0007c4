"""Keeps decoded images on disk, in one memory-mapped file for each list of paths and array shape.

Beside `pixels`, an index holds a stamp and the facts of each row that is surely on disk. A row whose stamp
differs from that of its file and settings is decoded again, which both resumes a stopped build and notices a
change.
"""

import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from lagrange_consistency import storage
from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.images import FACTS, IMAGES, Problem, Region, Source, Unreadable
from lagrange_consistency.data.parallel import QUICK_FILE, in_parallel
from lagrange_consistency.errors import InputError

FORMAT = 4  # changes whenever the layout or the decoding does
CHUNK = 32
STAMPED, QUICK_STAMP = 500, 3e-5  # files at once, and the seconds for each on a disk that needs no threads
SAVE_SECONDS = 5
KEEP_DAYS = 30
_INDEX = np.dtype([("stamp", np.int64), ("facts", FACTS)])

Progress = Callable[[int, int], None]
_File = tuple[Path, Region]
_Chunk = list[tuple[int, _File]]


class Cached(NamedTuple):
    """The cache holds a square and some facts for each file."""

    pixels: np.ndarray  # uint8 [N, size, size, channels], read-only
    facts: np.ndarray  # FACTS [N]

    @property
    def hashes(self) -> np.ndarray:
        """Return the hash of each file's content, as uint64 [N]."""
        return self.facts["hash"].astype(np.uint64)


def cache_root() -> Path:
    """Return the private folder of all image caches, creating it if need be."""
    root = storage.cache_folder() / "images"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    return root


def stamp(path: Path, *settings: float) -> int:
    """Return a number that changes with the file or the settings. It is never 0, the mark of an empty row."""
    try:
        status = path.stat()
    except OSError:
        return 1
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns, *settings)) or 2


def cached_images(
    paths: Sequence[Path],
    preprocessing: Preprocessing,
    progress: Progress | None,
    places: Sequence[str] = (),
    source: Source = IMAGES,
    regions: np.ndarray | None = None,
) -> Cached:
    """Return the files as squares, decoding those that the cache lacks. `regions` has a row for each."""
    shape = (len(paths), preprocessing.size, preprocessing.size, preprocessing.channels)
    if not paths:  # an empty file cannot be mapped
        return Cached(np.zeros(shape, np.uint8), np.zeros(0, FACTS))
    kind = FORMAT, source.name, shape, preprocessing.grey_rule, regions is None
    folder = cache_root() / storage.digest(*kind, list(map(str, paths)))
    files = list(zip(paths, [()] * len(paths) if regions is None else regions.tolist(), strict=True))
    with FileLock(folder.with_suffix(".lock")):
        folder.mkdir(mode=0o700, exist_ok=True)
        os.utime(folder)
        stamps = _stamps(files, preprocessing)
        index = _open(folder, shape)
        if len(rows := np.flatnonzero(index["stamp"] != stamps)):
            _prune(folder.parent)
            if index["stamp"][rows].any():
                _detach(folder / "pixels")
                index["stamp"][rows] = 0
                _save(folder, index)
            write = partial(_write, folder / "pixels", source, preprocessing)
            if problems := _fill(
                folder, index, {row: files[row] for row in rows.tolist()}, stamps, write, progress
            ):
                raise Unreadable.of(problems, paths, places, source)
        return Cached(np.memmap(folder / "pixels", np.uint8, "r", shape=shape), index["facts"])


def _stamps(files: Sequence[_File], preprocessing: Preprocessing) -> np.ndarray:
    per_image = replace(preprocessing, least_contrast=0.0, most_contrast=0.0)  # these judge whole sets
    settings = int(storage.digest(astuple(per_image)), 16)

    def of(start: int) -> list[int]:
        return [stamp(path, settings, *region) for path, region in files[start : start + STAMPED]]

    with in_parallel(of, range(0, len(files), STAMPED), STAMPED * QUICK_STAMP, waiting=True) as results:
        return np.array([each for part in results for each in part])


def _open(folder: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Read the index. A damaged cache starts again."""
    pixels, size = folder / "pixels", int(np.prod(shape))
    with suppress(OSError, ValueError):
        if pixels.stat().st_size == size:
            return np.fromfile(folder / "index", _INDEX).reshape(shape[0])
    (folder / "index").unlink(missing_ok=True)
    pixels.unlink(missing_ok=True)
    if size > shutil.disk_usage(folder).free:
        raise OSError(0, f"{size / 1e9:.1f} GB are needed, and the disk has less room")
    pixels.touch(mode=0o600)
    os.truncate(pixels, size)
    return np.zeros(shape[0], _INDEX)


def _detach(pixels: Path) -> None:
    """Change a copy from here on, since another process may be training on the original."""
    copy = pixels.with_suffix(".copy")
    try:
        shutil.copy(pixels, copy)
        copy.replace(pixels)
    finally:
        copy.unlink(missing_ok=True)


def _write(
    pixels: Path, source: Source, preprocessing: Preprocessing, chunk: _Chunk
) -> dict[int, tuple | Problem]:
    """Decode some rows straight to disk, and return the facts or the problem of each."""
    outcomes: dict[int, tuple | Problem] = {}
    with pixels.open("r+b") as file:
        for row, (path, region) in chunk:
            try:
                image, outcomes[row] = source.read(path, preprocessing, region)
            except InputError as error:
                outcomes[row] = Problem.of(error)
                continue
            file.seek(row * image.nbytes)
            file.write(image.data)
    return outcomes


def _fill(
    folder: Path,
    index: np.ndarray,
    files: dict[int, _File],
    stamps: np.ndarray,
    write: Callable[[_Chunk], dict[int, tuple | Problem]],
    progress: Progress | None,
) -> dict[int, Problem]:
    """Write `files` to their rows and enter them in the index. Return the rows that cannot be read."""
    problems, waiting = {}, list(files.items())
    chunks = [waiting[start : start + CHUNK] for start in range(0, len(waiting), CHUNK)]
    done, saved = len(index) - len(files), time.monotonic()
    try:
        with in_parallel(write, chunks, CHUNK * QUICK_FILE, processes=True) as results:
            for outcomes in results:
                for row, outcome in outcomes.items():
                    if isinstance(outcome, Problem):
                        problems[row] = outcome
                    else:
                        index[row] = stamps[row], outcome
                done += len(outcomes)
                if time.monotonic() - saved > SAVE_SECONDS:
                    _save(folder, index)
                    saved = time.monotonic()
                if progress:
                    progress(done, len(index))
    finally:
        _save(folder, index)
    return problems


def _save(folder: Path, index: np.ndarray) -> None:
    with (folder / "pixels").open("r+b") as file:
        os.fsync(file.fileno())
    storage.write_bytes(folder / "index", index.tobytes())


def _prune(root: Path) -> None:
    """Delete the caches that nobody has opened for a long time."""
    for lock in root.glob("*.lock"):
        folder = lock.with_suffix("")
        with suppress(OSError, Timeout):
            if time.time() - folder.stat().st_mtime > KEEP_DAYS * 86400:
                with FileLock(lock, timeout=0):
                    shutil.rmtree(folder)
