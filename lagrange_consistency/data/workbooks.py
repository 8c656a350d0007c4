"""Reading the right sheet of an Excel or OpenDocument workbook as rows of text."""

import re
import zipfile
from pathlib import Path

from python_calamine import CalamineSheet, CalamineWorkbook

from lagrange_consistency.data.delimited import HEADER_ROWS, Rows, Score
from lagrange_consistency.data.limits import check_size
from lagrange_consistency.data.spelling import loose
from lagrange_consistency.errors import InputError, suggest

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

_FILLED_CELL = re.compile(rb"""\sr=["']([A-Za-z]{1,7})(\d{1,10})["'][^>/]*>""")
_ODS_TAG = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)([\s/][^>]*)?>")
_ODS_SPAN = re.compile(rb"""rows-spanned=["'](\d{1,18})""")
_ODS_REPEATS = re.compile(rb"""-repeated=["'](\d{1,18})""")

Merges = list[tuple[tuple[int, int], tuple[int, int]]]  # the first and last (row, column) of each


def workbook_rows(path: Path, sheet: str, score: Score) -> Rows:
    """The named sheet, or else the only one with the most of the wanted columns.

    Where no column is wanted, a sheet with five times the cells of any other is taken.
    """
    suffix = path.suffix.lower()
    # An xls file needs no check, since it holds at most 65,536 rows of 256 cells.
    ods_merges = _check_extent(path) if suffix != ".xls" else []
    best: dict[str, Rows] = {}
    most = 0
    with CalamineWorkbook.from_path(path) as book:
        names = [name for name in book.sheet_names if not sheet or loose(name) == loose(sheet)]
        if not names:
            raise InputError(f"there is no sheet {sheet!r}; {suggest(sheet, book.sheet_names)}")
        for name in names:
            found = book.get_sheet_by_name(name, load_merged_cells=suffix != ".ods")
            if suffix == ".ods":  # calamine does not read its merged cells
                rows = _sheet(found, dict(enumerate(ods_merges)).get(book.sheet_names.index(name), []))
            else:
                rows = _sheet(found, found.merged_cell_ranges or [])
            wanted, filled = max(map(score, rows[:HEADER_ROWS]), default=(0, 0))
            if filled and wanted >= most:
                best, most = (best if wanted == most else {}) | {name: rows}, wanted
    if not most:
        cells = {name: sum(len(row) - row.count("") for row in rows) for name, rows in best.items()}
        best = {name: rows for name, rows in best.items() if 5 * cells[name] > max(cells.values())}
    if len(best) > 1:
        raise InputError(f"several sheets could be meant ({', '.join(map(repr, best))}); name one as `sheet`")
    return next(iter(best.values()), [])


def cell_text(value: object) -> str:
    """A typed cell as a spreadsheet would show it."""
    if value is None or value != value:
        return ""
    if isinstance(value, list):
        return "|".join(map(cell_text, value))
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _sheet(sheet: CalamineSheet, merges: Merges) -> Rows:
    """The sheet's rows, in which a cell that is merged down over several rows counts for each."""
    rows = [list(map(cell_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in merges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _check_extent(path: Path) -> list[Merges]:
    """Refuse a sheet with a far cell, which costs as much as a huge table, since it is read as a full grid.

    Returns the merged cells of each sheet of an OpenDocument file, which the same pass finds.
    """
    with zipfile.ZipFile(path) as archive:
        check_size(size=sum(member.file_size for member in archive.infolist()))
        if "content.xml" in archive.namelist():
            return _scan_ods(archive.read("content.xml"))
        for name in archive.namelist():
            rows, letters = 0, set()
            for cell in _FILLED_CELL.finditer(archive.read(name) if "worksheets/" in name else b""):
                rows = max(rows, int(cell[2]))
                letters.add(cell[1].upper())
            widths = (sum((c - 64) * 26**i for i, c in enumerate(reversed(word))) for word in letters)
            check_size(rows=rows, columns=max(widths, default=0))
    return []


def _scan_ods(content: bytes) -> list[Merges]:
    """Check each sheet's extent, in which one tag can stand for many rows or cells, and list its merges."""
    merges: list[Merges] = []
    row = column = width = 0
    for tag in _ODS_TAG.finditer(content):
        attributes = tag[2] or b""
        count = int(repeats[1]) if (repeats := _ODS_REPEATS.search(attributes)) else 1
        if tag[1] == b"table":
            row = width = 0
            merges.append([])
        elif tag[1] == b"table-row":
            row, column = row + count, 0
        else:
            if merges and (span := _ODS_SPAN.search(attributes)):
                merges[-1].append(((row - 1, column), (row - 2 + int(span[1]), column)))
            column += count
            if b"value-type" in attributes:
                check_size(rows=row, columns=(width := max(width, column)))
    return merges
