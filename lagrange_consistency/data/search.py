"""Finds the images that a user means by files, folders and tables."""

import os
import warnings
from pathlib import Path

import pandas as pd
from PIL import Image, UnidentifiedImageError

from lagrange_consistency.data.decoding import DICOM_SUFFIXES, FORMAT_NAMES, FORMATS, is_dicom
from lagrange_consistency.data.spelling import loose
from lagrange_consistency.errors import InputError

_BITMAP_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp")
IMAGE_SUFFIXES = (*_BITMAP_SUFFIXES, *DICOM_SUFFIXES)


def images_in(folder: Path) -> tuple[list[Path], dict[str, str]]:
    """Return the images under a folder, and for each other visible file why it is skipped."""
    try:
        files = _walk(str(folder), frozenset(), os.path.realpath(folder))
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    with warnings.catch_warnings(action="ignore"):  # remarks on metadata, once for each file
        skipped = {str(file): reason for file in files if (reason := _why_skipped(file))}
    if len(skipped) == len(files):
        raise InputError(f"{folder} holds no {FORMAT_NAMES} image")
    return [file for file in files if str(file) not in skipped], skipped


def image_column(table: pd.DataFrame) -> str | None:
    """Return the column called `image`, or else the only one that holds names of image files."""
    found = [name for name in table if loose(name) == "image"] or file_columns(table)
    return found[0] if len(found) == 1 else None


def file_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns in which most cells end like the name of an image file."""
    return [name for name in table if table[name].str.lower().str.endswith(IMAGE_SUFFIXES).mean() > 0.5]


def _why_skipped(path: Path) -> str:
    """Judge a file by its content, unless its name says that it is an image. Return "" for an image."""
    if path.suffix.lower() in _BITMAP_SUFFIXES:
        return ""
    if not path.is_file():
        return "" if path.suffix.lower() in DICOM_SUFFIXES else "not a file"
    try:
        with path.open("rb") as file:
            if not is_dicom(file, path):
                Image.open(file, formats=FORMATS)
                return ""
            from lagrange_consistency.data.dicom import object_without_image

            kind = object_without_image(file)
            return kind and f"DICOM without an image: {kind}"
    except UnidentifiedImageError:
        return f"not a {FORMAT_NAMES} image"
    except Exception as error:  # decoding reports a damaged image, together with the others
        return "" if path.suffix.lower() in DICOM_SUFFIXES else f"cannot be opened: {type(error).__name__}"


def _walk(folder: str, above: frozenset[str], real: str) -> list[Path]:
    """List the files under a folder, following links that do not lead back up. `real` has no links."""
    if real in above:
        return []
    found = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in ("DICOMDIR", "__MACOSX"):
            continue
        if entry.is_dir():
            own = os.path.realpath(entry) if entry.is_symlink() else real.rstrip(os.sep) + os.sep + entry.name
            found += _walk(entry.path, above | {real}, own)
        else:
            found.append(Path(entry))
    return found
