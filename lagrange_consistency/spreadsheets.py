"""CSV files in which users' text stays text when a spreadsheet opens them."""

import re
from pathlib import Path

import pandas as pd

from lagrange_consistency import storage

_FORMULA = re.compile(r"(?![+-]\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?\Z|[+-]+\Z)[=+\-@\t\r]")


def inert(cell: object) -> object:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def csv_bytes(frame: pd.DataFrame) -> bytes:
    safe = frame.apply(lambda cells: cells if pd.api.types.is_numeric_dtype(cells) else cells.map(inert))
    return safe.rename(columns=inert).to_csv(index=False, lineterminator="\n").encode()


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    storage.write_bytes(path, csv_bytes(frame))
