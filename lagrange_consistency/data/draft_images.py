"""Guessing which column of a table names the images, and in which folders and under which suffix they lie."""

import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from lagrange_consistency.data.files import walk_files
from lagrange_consistency.data.identifiers import evenly, words_of
from lagrange_consistency.data.search import IMAGE_SUFFIXES, file_columns
from lagrange_consistency.data.spelling import plain_paths
from lagrange_consistency.errors import InputError

SEARCHED = 500_000  # files and folders around the table
LISTED_FOLDERS = 16  # with more, the folder above them all is named
MASK = re.compile(r"mask|ignore|segment|\broi\b|ground ?truth")
_IMAGE = re.compile(r"image|img|file|path\b|dicom|photo|picture")
_TABLES_FOLDER = re.compile(r"meta|label|annot|anno\b|csv|table|split|publish")


@dataclass(frozen=True)
class ImagePlace:
    """Where the images of a column were found."""

    folders: list[Path]
    suffix: str
    missing: int  # names that were not found
    nested: bool = False  # the files lie in folders beneath the one that is named


class ImageSearch:
    """The image files around a table."""

    def __init__(self, table: Path) -> None:
        self.home = table.parent.resolve()

    def columns(self, frame: pd.DataFrame) -> list[str]:
        """The columns that may name the images, the likeliest first."""
        with_suffix, ranks = file_columns(frame), {}
        for name in frame:
            values = pd.Index(plain_paths(frame[name]).unique()).drop("", errors="ignore")
            if len(values) < min(2, len(frame)) or MASK.search(words_of(name)):
                continue
            sample = evenly(values, 50)
            direct = name in with_suffix and self._direct(sample)
            found = 1.0 if direct else sum(bool(self._hits(cell)) for cell in sample) / len(sample)
            named = bool(_IMAGE.search(words_of(name)))
            if name in with_suffix or named or found * len(values) >= min(0.2 * len(frame), 20):
                whole = not re.search("crop|thumb", words_of(name))
                many = len(values) >= 0.02 * len(frame) + 1
                ranks[name] = (
                    many,
                    found > 0.1,
                    name in with_suffix,
                    whole,
                    named,
                    bool(direct),
                    len(values),
                    "/" in sample[0],
                )
        return sorted(ranks, key=ranks.__getitem__, reverse=True)

    def place(self, column: pd.Series) -> ImagePlace | None:
        """The fewest folders that hold the column's images, or None if no image is found."""
        names = plain_paths(column).unique().tolist()
        if folder := self._direct(evenly(pd.Index(names), 50)):
            return ImagePlace([folder], "", sum(not _is_file(folder, name) for name in names))
        hits = {name: found for name in names if (found := self._hits(name))}
        if not hits:
            return None
        usable = [hit for own in hits.values() for hit in own if not self._of_masks(hit[0])]
        suffix = Counter(suffix for _, suffix in usable or next(iter(hits.values()))).most_common(1)[0][0]
        held: dict[str, set[str]] = defaultdict(set)
        for name, own in hits.items():
            for root in (root for root, ending in own if ending == suffix):
                held[root].add(name)
        folders, covered = [], set[str]()
        for root in sorted(held, key=lambda root: (self._of_masks(root), -len(held[root]), root)):
            if covered.isdisjoint(held[root]):
                folders.append(root)
                covered |= held[root]
        if nested := len(folders) > LISTED_FOLDERS or len(folders) > len(covered) / 2 > 1:
            folders = [os.path.commonpath(folders)]
        return ImagePlace(sorted(map(Path, folders)), suffix, len(names) - len(covered), nested)

    def _of_masks(self, folder: str) -> bool:
        return bool(MASK.search(Path(folder).name.lower()))

    def _direct(self, names: list[str]) -> Path | None:
        """The table's folder, or the one above, if the names are paths from there."""
        for folder in (self.home, self.home.parent):
            if 2 * sum(_is_file(folder, name) for name in names) > len(names):
                return folder
        return None

    def _hits(self, name: str) -> list[tuple[str, str]]:
        """Each folder and suffix with which `name` is an image file."""
        hits = []
        for path, suffix in self._files.get(name.rpartition("/")[2], ()):
            if path.endswith(end := f"/{name}{suffix}"):
                hits.append((path.removesuffix(end), suffix))
        return hits

    @cached_property
    def _files(self) -> dict[str, list[tuple[str, str]]]:
        """The image files by name, with and without their suffix. A folder of tables has them beside it."""
        files = defaultdict(list)
        top = self.home.parent if _TABLES_FOLDER.match(self.home.name.lower()) else self.home
        with suppress(InputError):  # past the limit, the draft goes by the files seen so far
            for found in walk_files(top, SEARCHED):
                path = found.replace(os.sep, "/")
                stem, dot, suffix = path.rpartition("/")[2].rpartition(".")
                if f".{suffix.lower()}" in IMAGE_SUFFIXES:
                    files[stem + dot + suffix].append((path, ""))
                    files[stem].append((path, dot + suffix))
        return files


def _is_file(folder: Path, name: str) -> bool:
    return os.path.isfile(folder / name)  # noqa: PTH113  (Path.is_file raises for a cell of long text)
