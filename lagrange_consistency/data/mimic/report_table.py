"""Labels for a table of report texts."""

from pathlib import Path

import pandas as pd

from lagrange_consistency.data.mimic.labeller import COLUMNS, label_report
from lagrange_consistency.data.spelling import loose
from lagrange_consistency.data.table import read_table
from lagrange_consistency.errors import InputError
from lagrange_consistency.spreadsheets import write_csv
from lagrange_consistency.storage import refuse_existing

_TEXT_COLUMNS = ("report", "report text", "text", "radiology report", "findings", "impression")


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
    frame[list(COLUMNS)] = [label_report(text).cells() for text in texts]
    write_csv(out, frame)
    return out


def _text_column(frame: pd.DataFrame, table: Path) -> str:
    """The only column, or the only one with a usual name."""
    names = [name for name in frame if loose(name) in _TEXT_COLUMNS] or list(frame)
    if len(names) > 1:
        raise InputError(
            f"{table}: name the column with the reports, one of {', '.join(map(repr, names[:12]))}"
        )
    return names[0]
