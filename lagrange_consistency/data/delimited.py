"""Reading a text table whose cells are divided by commas, semicolons, tabs, bars or spaces."""

import csv
import gzip
import io
from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from lagrange_consistency.data.limits import check_size
from lagrange_consistency.errors import InputError

HEADER_ROWS = 50  # the header is among this many first rows
BLOCK = 20_000  # rows that are held as Python lists at a time
ROW_NAMES = "image"  # the name of a first column that a space-separated header leaves out
_ONE_COLUMN = "\x1f"  # a delimiter that text does not hold

Rows = list[list[str]]
Score = Callable[[list[str]], tuple[int, int]]  # for a row: the wanted names in it, and its filled cells


def delimited_blocks(path: Path, score: Score, encoding: str, spaces: bool) -> Iterator[Rows]:
    """The rows, a block at a time. With `spaces`, runs of spaces may be the delimiter."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    size = lines = delimiters = 0
    with opener(path, "rb") as file:
        while chunk := file.read(2**22):
            size += len(chunk)
            lines += max(chunk.count(b"\n"), chunk.count(b"\r"))
            delimiters += max(map(chunk.count, b",;\t|"))
            check_size(size, lines)
            check_size(rows=1, columns=delimiters)
    with opener(path, "rt", encoding=encoding or "utf-8", newline="") as file:
        start = file.read(2**17 - 1).removeprefix("\ufeff")  # under the csv module's limit for one cell
        if "\0" in start:
            raise UnicodeError
        delimiter = _delimiter(start, score, spaces, ".csv" in path.name.lower())
        blocks = _parse(file, delimiter)
        first = next(blocks, [])
        if delimiter == " ":
            header, *rest = _without_count(first) or [[]]
            if rest and len(header) == _usual_width(rest)[0] - 1:
                header.insert(0, ROW_NAMES)
        yield first
        yield from blocks


def _delimiter(start: str, score: Score, spaces: bool, named_csv: bool) -> str:
    """The delimiter that reveals the most wanted names, or else that cuts most rows alike."""
    ranks, heads = {}, {}
    for delimiter in ",;\t|" + " " * spaces:
        lines = (line.rstrip(" \r\n") for line in io.StringIO(start, newline=""))
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        head = heads[delimiter] = [row for row in islice(reader, HEADER_ROWS) if row]
        width, count = _usual_width(head)
        wanted = max((score(row)[0] for row in head), default=0)
        ranks[delimiter] = (wanted, width > 1, count * (width > 1), max(map(len, head), default=0))
    best = max(",;\t|", key=ranks.__getitem__)
    if spaces and (ranks[" "][0] > ranks[best][0] + ranks[best][1] or (not named_csv and not ranks[best][1])):
        header, *rest = _without_count(heads[" "]) or [[]]
        width, count = _usual_width(rest or [header])
        fits = len(header) > 1 or len(heads[" "]) > len(rest) + 1
        regular = fits and width > 1 and len(header) in (width, width - 1) and count >= 0.9 * len(rest)
        if ranks[" "][0] > max(ranks[best][0], 1) or (regular and ranks[" "][0] >= ranks[best][0]):
            return " "
    if (
        not ranks[best][1]
        and ranks[best][0] < 2
        and all(len(head[0]) == 1 for key, head in heads.items() if head and key != " ")
    ):
        return _ONE_COLUMN
    return best


def _usual_width(rows: Rows) -> tuple[int, int]:
    """The most frequent number of cells in a row, and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))


def _without_count(rows: Rows) -> Rows:
    """The first filled rows, without a first line that only says how many follow."""
    filled = [row for row in rows[:HEADER_ROWS] if row]
    return filled[1:] if filled and len(filled[0]) == 1 and filled[0][0].isdecimal() else filled


def _parse(file: TextIO, delimiter: str, strict: bool = False) -> Iterator[Rows]:
    file.seek(0)
    lines = (line.rstrip(" \r\n").removeprefix("\ufeff") + "\n" for line in file)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    count = width = 0
    while True:
        block: Rows = []
        try:
            block.extend(islice(reader, BLOCK))
        except csv.Error as error:
            row = count + len(block) + 1
            raise InputError(f"row {row} has a quote that is not closed, or a huge cell") from error
        if not block:
            break
        count, width = count + len(block), max(width, *map(len, block))
        check_size(rows=count, columns=width)
        yield block
    if reader.line_num > count and not strict:  # a cell spans lines: a stray quote may have eaten rows
        deque(_parse(file, delimiter, strict=True), maxlen=0)
