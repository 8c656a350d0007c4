"""Reading a download of MIMIC-CXR-JPG and its reports, in which any number of files may be missing."""

import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from lagrange_consistency.data.table import read_table, refuse
from lagrange_consistency.errors import InputError

IDS = ("dicom_id", "study_id", "subject_id")  # from the narrowest
FRONTAL = ("PA", "AP")

_REPORT = re.compile(r"(?:^|/)s(\d+)\.txt$")
_THREADS = 16  # The files are often on a network disk, where waiting dominates.
_CHUNK = 512


def find_table(root: Path, kind: str) -> Path | None:
    """Find the release's "metadata" or "split" table, whether it is zipped or not."""
    return next(
        (path for end in ("csv.gz", "csv") for path in sorted(root.glob(f"mimic-cxr-*-{kind}.{end}"))), None
    )


def plain_ids(column: pd.Series) -> pd.Series:
    """Return ids as the metadata writes them, from forms such as p10000032, 10000032.0 or a file's name."""
    return column.str.replace(r"^[ps](?=\d+$)|\.(?:0|jpg|dcm)$", "", regex=True)


def read_metadata(root: Path) -> pd.DataFrame:
    """Return a row for each image of the release: `image` (its path under `root`), the `IDS` and `view`."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    if (path := find_table(root, "metadata")) is None:
        raise InputError(
            f"{root} has no mimic-cxr-2.0.0-metadata.csv.gz, which tells frontal views from others"
        )
    table = read_table(path, [*IDS, "ViewPosition"])
    for name in IDS:
        pattern = r"[\w][\w-]*" if name == "dicom_id" else r"\d+"
        refuse(table[name], ~table[name].str.fullmatch(pattern), "is not an id")
    table = table.drop_duplicates("dicom_id").reset_index(drop=True)
    dicom, study, subject = (table[name] for name in IDS)
    image = "files/p" + subject.str[:2] + "/p" + subject + "/s" + study + "/" + dicom + ".jpg"
    return pd.DataFrame(
        {
            "image": image,
            "subject_id": subject,
            "study_id": study,
            "dicom_id": dicom,
            "view": table["ViewPosition"],
        }
    )


def image_states(root: Path, images: Sequence[str]) -> Iterator[str]:
    """Yield "whole", "missing" or "damaged" for each image."""
    chunks = (images[start : start + _CHUNK] for start in range(0, len(images), _CHUNK))
    with ThreadPoolExecutor(_THREADS) as pool:
        for states in pool.map(lambda chunk: [_state(root / image) for image in chunk], chunks):
            yield from states


def _state(path: Path) -> str:
    """Check a JPEG's first and last markers. A download that stopped early lacks the last."""
    try:
        with path.open("rb", buffering=0) as file:
            start = file.read(2)
            file.seek(max(0, file.seek(0, os.SEEK_END) - 64))
            return "whole" if start == b"\xff\xd8" and b"\xff\xd9" in file.read() else "damaged"
    except (FileNotFoundError, NotADirectoryError):
        return "missing"
    except OSError:
        return "damaged"


@contextmanager
def open_reports(source: Path) -> Iterator[Callable[[str, str], str]]:
    """Yield a function from a subject and a study to the report's text, which is "" if there is none."""
    if source.is_dir():
        files = _files_folder(source)
        yield lambda subject, study: _text((files / f"p{subject[:2]}/p{subject}/s{study}.txt").read_bytes)
        return
    try:
        archive = zipfile.ZipFile(source)
    except zipfile.BadZipFile as error:
        raise InputError(
            f"{source} is neither a folder nor a whole zip file; did its download finish?"
        ) from error
    except OSError as error:
        raise InputError(f"cannot read the reports at {source}: {error.strerror}") from error
    with archive:
        members = {match[1]: name for name in archive.namelist() if (match := _REPORT.search(name))}
        yield lambda _, study: _text(lambda: archive.read(members[study]))


def _files_folder(source: Path) -> Path:
    """Find the folder that holds the reports' folders p10 to p19."""
    for pattern in ("files/p[0-9][0-9]", "p[0-9][0-9]", "*/files/p[0-9][0-9]"):
        if found := next(source.glob(pattern), None):
            return found.parent
    raise InputError(f"{source} has no reports laid out as files/p10/p10000032/s50414267.txt")


def _text(read: Callable[[], bytes]) -> str:
    try:
        return read().decode(errors="replace").strip()
    except (KeyError, OSError, EOFError, zipfile.BadZipFile, zlib.error):
        return ""
