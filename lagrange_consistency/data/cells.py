"""A table file as rows of text, the way a spreadsheet would show them."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from lagrange_consistency.data.spelling import loose
from lagrange_consistency.errors import InputError, suggest

MAX_BYTES = 512 * 2**20  # after decompression
MAX_ROWS = 2_000_000
MAX_CELLS = 50_000_000
HEADER_ROWS = 50  # the header is among this many first rows
SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".xlsx", ".xlsm", ".parquet", ".pq")

Rows = list[list[str]]
Score = Callable[[list[str]], tuple[int, int]]  # how much a row looks like the header

_FILLED_CELL = re.compile(rb"""\sr=["']([A-Za-z]{1,7})(\d{1,10})["'][^>/]*>""")


def read_cells(path: Path, sheet: str, score: Score) -> Rows:
    """Every row, blank ones included. Of the usual delimiters, the one that gives the best header is used."""
    suffix = path.suffix.lower()
    try:
        if suffix in (".xls", ".ods", ".numbers"):
            raise InputError("save the table as xlsx or CSV")
        _limit(size=path.stat().st_size)
        if suffix in (".xlsx", ".xlsm"):
            return _workbook(path, sheet, score)
        if suffix in (".parquet", ".pq"):
            return _parquet(path)
        return _delimited(path, score)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8' or as xlsx") from error
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, CalamineError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise InputError(f"cannot read the table {path}: {cause}") from error


def _limit(size: int = 0, rows: int = 0, columns: int = 0) -> None:
    if size > MAX_BYTES:
        raise InputError(f"the table is over the limit of {MAX_BYTES >> 20} MB, uncompressed")
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise InputError(f"the table is over the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells")


def _delimited(path: Path, score: Score) -> Rows:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    size = lines = delimiters = 0
    with opener(path, "rb") as file:
        while block := file.read(2**22):
            size += len(block)
            lines += max(block.count(b"\n"), block.count(b"\r"))
            delimiters += max(map(block.count, b",;\t|"))
            _limit(size, lines)
            _limit(rows=1, columns=delimiters)
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        start = file.read(2**17 - 1)  # under the csv module's limit for one cell
        if "\0" in start:
            raise InputError("the file is not UTF-8 text; save it as 'CSV UTF-8' or as xlsx")

        def best_header(delimiter: str) -> tuple[int, int]:
            head = csv.reader(io.StringIO(start, newline=""), delimiter=delimiter, skipinitialspace=True)
            return max(map(score, islice(head, HEADER_ROWS)), default=(0, 0))

        return _parse(file, max(",;\t|", key=best_header))


def _parse(file: TextIO, delimiter: str, strict: bool = False) -> Rows:
    file.seek(0)
    lines = (line.rstrip(" \r\n") + "\n" for line in file)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    rows: Rows = []
    try:
        rows.extend(reader)
    except csv.Error as error:
        raise InputError(f"row {len(rows) + 1} has a quote that is not closed, or a huge cell") from error
    if reader.line_num > len(rows) and not strict:  # a cell spans lines: a stray quote may have eaten rows
        return _parse(file, delimiter, strict=True)
    _limit(rows=len(rows), columns=max(map(len, rows), default=0))
    return rows


def _workbook(path: Path, sheet: str, score: Score) -> Rows:
    """The named sheet, or else the only one with the most of the wanted columns."""
    _limit_workbook(path)
    best: dict[str, Rows] = {}
    most = 0
    with CalamineWorkbook.from_path(path) as book:
        names = [name for name in book.sheet_names if not sheet or loose(name) == loose(sheet)]
        if not names:
            raise InputError(f"there is no sheet {sheet!r}; {suggest(sheet, book.sheet_names)}")
        for name in names:
            rows = _sheet(book.get_sheet_by_name(name, load_merged_cells=True))
            wanted, filled = max(map(score, rows[:HEADER_ROWS]), default=(0, 0))
            if filled and wanted >= most:
                best, most = (best if wanted == most else {}) | {name: rows}, wanted
    if len(best) > 1:
        raise InputError(f"several sheets could be meant ({', '.join(map(repr, best))}); name one as `sheet`")
    return next(iter(best.values()), [])


def _sheet(sheet: CalamineSheet) -> Rows:
    """A cell that is merged down over several rows counts for each."""
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _limit_workbook(path: Path) -> None:
    """A sheet is read as a full grid, so one far cell costs as much as a huge table."""
    with zipfile.ZipFile(path) as archive:
        _limit(size=sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            rows, letters = 0, set()
            for cell in _FILLED_CELL.finditer(archive.read(name) if "worksheets/" in name else b""):
                rows = max(rows, int(cell[2]))
                letters.add(cell[1].upper())
            widths = (sum((c - 64) * 26**i for i, c in enumerate(reversed(word))) for word in letters)
            _limit(rows=rows, columns=max(widths, default=0))


def _parquet(path: Path) -> Rows:
    meta = pq.read_metadata(path)
    size = sum(meta.row_group(index).total_byte_size for index in range(meta.num_row_groups))
    _limit(size, meta.num_rows, meta.num_columns)
    with pq.ParquetFile(path) as file:
        rows, size = [file.schema_arrow.names], 0
        for batch in file.iter_batches(batch_size=1024):
            size += batch.nbytes
            _limit(size)
            rows += map(list, zip(*(map(_text, column.to_pylist()) for column in batch.columns), strict=True))
    return rows


def _text(value: object) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, list):
        return "|".join(map(_text, value))
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
