"""Labels for a table of report texts."""

import re
from pathlib import Path

import pandas as pd

from lagrange_consistency import storage
from lagrange_consistency.data.mimic.labeller import COLUMNS, label_report
from lagrange_consistency.data.spelling import loose
from lagrange_consistency.data.table import read_table
from lagrange_consistency.errors import InputError

_TEXT_COLUMNS = ("report", "report text", "text", "radiology report", "findings", "impression")
_FORMULA = re.compile(r"(?![+-]\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?\Z)[=+\-@]")


def label_table(table: Path, out: Path, column: str | None = None) -> Path:
    """Write `table` to the CSV file `out`, adding the labels of the reports in `column`."""
    if out.suffix.lower() != ".csv":
        raise InputError(f"the labels are written as CSV, so {out} must end in .csv")
    refuse_existing(out)
    frame = read_table(table, [column] if column else [])
    if taken := [name for name in frame if loose(name) in map(loose, COLUMNS)]:
        raise InputError(
            f"{table} already has the column {taken[0]!r}; rename it to keep it beside the labels"
        )
    texts = frame[column or _text_column(frame, table)]
    labelled = frame.map(_inert).rename(columns=_inert)
    labelled[list(COLUMNS)] = [label_report(text).cells() for text in texts]
    write_text(out, labelled.to_csv(index=False, lineterminator="\n"))
    return out


def refuse_existing(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} already exists; remove it or choose another place")


def write_text(path: Path, text: str) -> None:
    try:
        storage.write_bytes(path, text.encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _text_column(frame: pd.DataFrame, table: Path) -> str:
    """The only column, or the only one with a usual name."""
    names = [name for name in frame if loose(name) in _TEXT_COLUMNS] or list(frame)
    if len(names) > 1:
        raise InputError(
            f"{table}: name the column with the reports, one of {', '.join(map(repr, names[:12]))}"
        )
    return names[0]


def _inert(cell: str) -> str:
    """`cell` in a form that a spreadsheet does not run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell
