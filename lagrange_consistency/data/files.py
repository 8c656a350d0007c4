"""Finding the files that a table names, in one folder, in several, or in the folders beneath them."""

import glob
import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency.data.identifiers import evenly
from lagrange_consistency.data.table import image_paths, refuse
from lagrange_consistency.errors import InputError

MAX_ENTRIES = 5_000_000  # files and folders that are searched beneath one folder


def find_files(
    column: pd.Series, folders: Sequence[Path], suffix: str = "", search: bool = True
) -> np.ndarray:
    """The path of each cell's file. One that is in no folder gets its path in the first.

    With `search`, a folder that holds none of the files itself is searched to any depth.
    """
    direct = [np.array(image_paths(column, folder, suffix), dtype=object) for folder in folders]
    if "*" in suffix:
        found = [_by_wildcard(column, folder, suffix) for folder in folders]
    elif len(folders) == 1 and (not search or any(map(os.path.exists, evenly(pd.Index(direct[0]), 100)))):
        return direct[0]
    else:
        found = [_in_folder(column, folder, paths) for folder, paths in zip(folders, direct, strict=True)]
    chosen = found[0]
    for other in found[1:]:
        _refuse_twice(column, (chosen != "") & (other != "") & (chosen != other), chosen, other)
        chosen = np.where(chosen == "", other, chosen)
    return np.where(chosen == "", direct[0], chosen)


def walk_files(folder: Path, most: int = MAX_ENTRIES) -> Iterator[str]:
    """The paths of the visible files beneath a folder. Each linked folder is entered once."""
    entered, count = set(), 0
    for parent, children, files in os.walk(folder.resolve(), followlinks=True):
        if (real := os.path.realpath(parent)) in entered:
            children.clear()
            continue
        entered.add(real)
        children[:] = sorted(name for name in children if not name.startswith((".", "__MACOSX")))
        if (count := count + len(children) + len(files)) > most:
            raise InputError(
                f"{folder} holds over the limit of {most:,} files to search; name a folder in it"
            )
        yield from (parent + os.sep + name for name in sorted(files) if not name.startswith("."))


def _in_folder(column: pd.Series, folder: Path, direct: np.ndarray) -> np.ndarray:
    """Each file's path if it is at its `direct` one, or else if none is, wherever it is beneath `folder`."""
    listing = cache(_names_in)
    splits = (path.rpartition(os.sep) for path in direct)
    there = np.array([name in listing(parent) for parent, _, name in splits], dtype=bool)
    if there.any() or not folder.is_dir():
        return np.where(there, direct, "")
    root = f"{folder.resolve()}{os.sep}"
    ends = [path.removeprefix(root) for path in direct]
    wanted, depths = set(ends), {end.count(os.sep) + 1 for end in ends}
    first: dict[str, str] = {}
    second: dict[str, str] = {}
    for path in walk_files(folder):
        for depth in depths:
            if (end := os.sep.join(path.split(os.sep)[-depth:])) in wanted:  # noqa: PTH118, PTH206
                (second if end in first else first)[end] = path
    found, again = (np.array([each.get(end, "") for end in ends], dtype=object) for each in (first, second))
    _refuse_twice(column, again != "", found, again)
    return found


def _names_in(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return set()


def _by_wildcard(column: pd.Series, folder: Path, suffix: str) -> np.ndarray:
    positions, starts = pd.factorize(np.array(image_paths(column, folder), dtype=object))
    hits = [[*sorted(glob.glob(glob.escape(start) + suffix, recursive=True)), "", ""] for start in starts]  # noqa: PTH207
    found, again = (np.array([own[index] for own in hits], dtype=object)[positions] for index in (0, 1))
    _refuse_twice(column, again != "", found, again)
    return found


def _refuse_twice(column: pd.Series, twice: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    if twice.any():
        both = f"{first[twice][0]!r} and {second[twice][0]!r}"
        refuse(column, twice, f"is found twice, as {both}; name only the folders that hold the right files")
