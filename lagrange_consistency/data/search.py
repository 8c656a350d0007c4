"""The images that a user means by files, folders and tables."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from lagrange_consistency import collector
from lagrange_consistency.data.cells import SUFFIXES as TABLE_SUFFIXES
from lagrange_consistency.data.decoding import DICOM_SUFFIXES, is_dicom
from lagrange_consistency.data.spelling import loose
from lagrange_consistency.data.table import image_paths, read_table
from lagrange_consistency.errors import InputError, suggest

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", *DICOM_SUFFIXES)


@collector.paused()
def find_images(inputs: Sequence[Path], column: str | None = None) -> tuple[list[str], list[Path]]:
    """Names and paths. A name is the table's cell, or else the path as the user would type it."""
    names: list[str] = []
    paths: list[Path] = []
    for source in inputs:
        if not source.exists():
            raise InputError(f"{source} does not exist")
        if source.is_file() and source.suffix.lower() in TABLE_SUFFIXES:
            table = read_table(source, [column] if column else [])
            chosen = column or image_column(table)
            if chosen is None:
                raise InputError(f"{source}: name the column of images; {suggest('image', table.columns)}")
            names += table[chosen].tolist()
            paths += map(Path, image_paths(table[chosen], source.absolute().parent))
            continue
        try:
            found = _walk(str(source), frozenset(), os.path.realpath(source)) if source.is_dir() else [source]
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
        if not found:
            raise InputError(f"{source} holds no PNG, JPEG, TIFF, BMP or DICOM file")
        names += map(str, found)
        paths += found
    return names, paths


def image_column(table: pd.DataFrame) -> str | None:
    """The column called `image`, or else the only one that holds names of image files."""
    found = [name for name in table if loose(name) == "image"] or file_columns(table)
    return found[0] if len(found) == 1 else None


def file_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table if table[name].str.lower().str.endswith(IMAGE_SUFFIXES).mean() > 0.5]


def _walk(folder: str, above: frozenset[str], real: str) -> list[Path]:
    """Links to folders are followed, unless they lead back up. `real` is the folder's path without links."""
    if real in above:
        return []
    found = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in ("DICOMDIR", "__MACOSX"):
            continue
        if entry.is_dir():
            own = os.path.realpath(entry) if entry.is_symlink() else real.rstrip(os.sep) + os.sep + entry.name
            found += _walk(entry.path, above | {real}, own)
        elif entry.name.lower().endswith(IMAGE_SUFFIXES) or (entry.is_file() and is_dicom(Path(entry))):
            found.append(Path(entry))
    return found
