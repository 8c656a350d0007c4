"""Decoded images on disk: one memory-mapped file for each list of paths and array shape.

Beside `pixels`, an index holds a stamp, a content hash and the full size of each row that is surely on disk.
A row whose stamp differs from its file's is decoded again, which both resumes a stopped build and notices a
change.
"""

import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from lagrange_consistency import storage
from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.images import IMAGES, Source, unreadable
from lagrange_consistency.data.parallel import QUICK_FILE, in_parallel
from lagrange_consistency.errors import InputError

FORMAT = 3  # changes whenever the layout or the decoding does
CHUNK = 32
STAMPED, QUICK_STAMP = 500, 3e-5  # files at once, and the seconds for each on a disk that needs no threads
SAVE_SECONDS = 5
KEEP_DAYS = 30

Progress = Callable[[int, int], None]


class Cached(NamedTuple):
    pixels: np.ndarray  # uint8 [N, size, size, channels], read-only
    hashes: np.ndarray  # uint64 [N]: of the content
    shapes: np.ndarray  # int64 [N, 2]: height and width at full size


def cache_root() -> Path:
    root = storage.cache_folder() / "images"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    return root


def stamp(path: Path, *settings: float) -> int:
    """A number that changes with the file or the settings. It is never 0, which marks an empty row."""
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
) -> Cached:
    """The files as squares. Those that the cache lacks are decoded first."""
    shape = (len(paths), preprocessing.size, preprocessing.size, preprocessing.channels)
    if not paths:  # an empty file cannot be mapped
        return Cached(np.zeros(shape, np.uint8), np.zeros(0, np.uint64), np.zeros((0, 2), np.int64))
    folder = cache_root() / storage.digest(FORMAT, source.name, shape, list(map(str, paths)))
    with FileLock(folder.with_suffix(".lock")):
        folder.mkdir(mode=0o700, exist_ok=True)
        os.utime(folder)
        stamps = _stamps(paths, preprocessing.black, preprocessing.white)
        index = _open(folder, shape)
        if len(rows := np.flatnonzero(index[:, 0] != stamps)):
            _prune(folder.parent)
            if index[rows, 0].any():
                _detach(folder / "pixels")
                index[rows] = 0
                _save(folder, index)
            if problems := _fill(folder, index, rows, stamps, paths, preprocessing, progress, source):
                raise unreadable(problems, paths, places, source)
        pixels = np.memmap(folder / "pixels", np.uint8, "r", shape=shape)
        return Cached(pixels, index[:, 1].astype(np.uint64), index[:, 2:])


def _stamps(paths: Sequence[Path], *settings: float) -> np.ndarray:
    def of(start: int) -> list[int]:
        return [stamp(path, *settings) for path in paths[start : start + STAMPED]]

    with in_parallel(of, range(0, len(paths), STAMPED), STAMPED * QUICK_STAMP, waiting=True) as results:
        return np.array([each for part in results for each in part])


def _open(folder: Path, shape: tuple[int, ...]) -> np.ndarray:
    """The index, int64 [N, 4]. A damaged cache starts again."""
    pixels, size = folder / "pixels", int(np.prod(shape))
    with suppress(OSError, ValueError):
        if pixels.stat().st_size == size:
            return np.fromfile(folder / "index", np.int64).reshape(shape[0], 4)
    (folder / "index").unlink(missing_ok=True)
    pixels.unlink(missing_ok=True)
    if size > shutil.disk_usage(folder).free:
        raise OSError(0, f"{size / 1e9:.1f} GB are needed, and the disk has less room")
    pixels.touch(mode=0o600)
    os.truncate(pixels, size)
    return np.zeros((shape[0], 4), dtype=np.int64)


def _detach(pixels: Path) -> None:
    """Change a copy from here on, since another process may be training on the original."""
    copy = pixels.with_suffix(".copy")
    try:
        shutil.copy(pixels, copy)
        copy.replace(pixels)
    finally:
        copy.unlink(missing_ok=True)


def _fill(
    folder: Path,
    index: np.ndarray,
    rows: np.ndarray,
    stamps: np.ndarray,
    paths: Sequence[Path],
    preprocessing: Preprocessing,
    progress: Progress | None,
    source: Source,
) -> dict[int, str]:
    """Decode `rows` straight to disk. Return the cause for each that cannot be read."""
    problems: dict[int, str] = {}

    def write(chunk: list[int]) -> dict[int, tuple[int, ...]]:
        entries: dict[int, tuple[int, ...]] = {}
        with (folder / "pixels").open("r+b") as file:
            for row in chunk:
                try:
                    picture = source.decode(paths[row], preprocessing.size)
                except InputError as error:
                    problems[row] = str(error)
                    continue
                image = source.render(picture, preprocessing)
                file.seek(row * image.nbytes)
                file.write(image.data)
                entries[row] = stamps[row], picture.content_hash(), *picture.shape
        return entries

    chunks = [rows[start : start + CHUNK].tolist() for start in range(0, len(rows), CHUNK)]
    done, saved = len(paths) - len(rows), time.monotonic()
    try:
        with in_parallel(write, chunks, CHUNK * QUICK_FILE) as results:
            for chunk, entries in zip(chunks, results, strict=True):
                for row, entry in entries.items():
                    index[row] = entry
                done += len(chunk)
                if time.monotonic() - saved > SAVE_SECONDS:
                    _save(folder, index)
                    saved = time.monotonic()
                if progress:
                    progress(done, len(paths))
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
