"""Adding labels to a table of report texts."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from lagrange_consistency.data.mimic.labeller import COLUMNS, label_report
from lagrange_consistency.data.spelling import loose
from lagrange_consistency.data.table import read_table
from lagrange_consistency.errors import InputError
from lagrange_consistency.spreadsheets import write_csv
from lagrange_consistency.storage import refuse_existing

_PREFIX = r"(?:(?:radiology|radiologist'?s?|report|section|cxr|final|full|free) ?)*"
_WHOLE = re.compile(rf"{_PREFIX}(?:reports?|texts?)(?: ?text)?:?")
_SECTION = re.compile(rf"{_PREFIX}(?:finding|impression|conclusion|opinion)s?(?: ?(?:text|section))?:?")
_BETWEEN_COLUMNS = "\n\nREPORT: "  # a heading, so that a history at the end of one column stops there


def label_table(
    table: Path, out: Path, column: str | Sequence[str] | None = None, sheet: str = "", encoding: str = ""
) -> Path:
    """Write `table` to the CSV file `out`, adding the labels of the reports in `column`.

    Several columns are read as one report. By default they are found by their names.
    """
    if out.suffix.lower() != ".csv":
        raise InputError(f"the labels are written as CSV, so {out} must end in .csv")
    refuse_existing(out)
    names = [column] if isinstance(column, str) and column else list(column or ())
    frame = read_table(table, names, sheet, encoding=encoding)
    if not names and _lacks_header(frame):
        if len(frame.columns) > 1:
            raise InputError(
                f"{table} has no header, since its first row holds a report; add a row that names the columns"
            )
        frame = read_table(table, sheet=sheet, encoding=encoding, columns=["report"])
    if taken := [name for name in frame if loose(name) in map(loose, COLUMNS)]:
        raise InputError(
            f"{table} already has the column {taken[0]!r}; rename it to keep it beside the labels"
        )
    texts = frame[names or _text_columns(frame, table)].to_numpy()
    frame[list(COLUMNS)] = [label_report(_BETWEEN_COLUMNS.join(parts)).cells() for parts in texts]
    write_csv(out, frame)
    return out


def _lacks_header(frame: pd.DataFrame) -> bool:
    """Tell whether the row that was taken for the header is a report."""
    if any(pattern.fullmatch(loose(name)) for name in frame for pattern in (_WHOLE, _SECTION)):
        return False
    if any(re.search(r"[a-z]{3}\.(?: |$)|^\w+: \w|^(?:\S+ ){6}", name, re.I) for name in frame):
        return True
    # A lone column's name has nothing to be labelled in it, unlike "Lungs clear".
    return len(frame.columns) == 1 and any(label_report(frame.columns[0]).cells())


def _text_columns(frame: pd.DataFrame, table: Path) -> list[str]:
    """Return the only column, the one named like a report, or all those named like a report's sections."""
    whole = [name for name in frame if _WHOLE.fullmatch(loose(name))]
    sections = [name for name in frame if _SECTION.fullmatch(loose(name))]
    if sections and not whole:
        return sections
    if len(names := whole + sections or list(frame)) > 1:
        raise InputError(
            f"{table}: name the column with the reports, one of {', '.join(map(repr, names[:12]))}; "
            "repeat --column to read several as one report"
        )
    return names
