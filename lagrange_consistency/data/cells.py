"""Reading a table file of any format as rows of text, the way a spreadsheet would show them."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError

from lagrange_consistency.data import workbooks
from lagrange_consistency.data.delimited import Rows, Score, delimited_blocks
from lagrange_consistency.data.limits import check_size
from lagrange_consistency.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".pq", *workbooks.SUFFIXES)


def read_cells(path: Path, sheet: str, score: Score, encoding: str = "", spaces: bool = False) -> Rows:
    """Every row, blank ones included. `score` says how much a row looks like the header."""
    return [row for block in read_blocks(path, sheet, score, encoding, spaces) for row in block]


def read_blocks(path: Path, sheet: str, score: Score, encoding: str, spaces: bool) -> Iterator[Rows]:
    """The rows of `read_cells`, some thousands at a time. The first block holds the header."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".numbers":
            raise InputError("save the table as xlsx or CSV")
        check_size(size=path.stat().st_size)
        if suffix in workbooks.SUFFIXES:
            yield workbooks.workbook_rows(path, sheet, score)
        elif suffix in (".parquet", ".pq"):
            yield from _parquet_blocks(path)
        else:
            yield from delimited_blocks(path, score, check_encoding(encoding), spaces)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except UnicodeError as error:
        cure = "give its `encoding`: cp1252 for Excel's plain CSV, or utf-16 for its 'Unicode Text'"
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text; save it as 'CSV UTF-8', or {cure}"
        ) from error
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, CalamineError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise InputError(f"cannot read the table {path}: {cause}") from error


def check_encoding(encoding: str) -> str:
    """Return `encoding`, or raise if it is neither empty nor the name of a text encoding."""
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, ValueError) as error:
        raise InputError(f"{encoding!r} is not an encoding; try utf-8, cp1252 or utf-16") from error
    return encoding


def _parquet_blocks(path: Path) -> Iterator[Rows]:
    meta = pq.read_metadata(path)
    size = sum(meta.row_group(index).total_byte_size for index in range(meta.num_row_groups))
    check_size(size, meta.num_rows, meta.num_columns)
    with pq.ParquetFile(path) as file:
        yield [file.schema_arrow.names]
        size = 0
        for batch in file.iter_batches(batch_size=1024):
            size += batch.nbytes
            check_size(size)
            columns = (map(workbooks.cell_text, column.to_pylist()) for column in batch.columns)
            yield list(map(list, zip(*columns, strict=True)))
