"""Each finished row is kept as one record, and the tables are built from those records.

A study can therefore grow by more rows, and a damaged table can be written again.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors

from lagrange_consistency import storage
from lagrange_consistency.errors import InputError
from lagrange_consistency.results.format import FORMAT, KEY, TABLES, attributions_file, row_name
from lagrange_consistency.results.reader import Results, read_record
from lagrange_consistency.spreadsheets import csv_bytes

Lines = list[dict[str, Any]]


@dataclass(frozen=True)
class Row:
    """A row is all that is known of one method at one budget with one seed.

    Attributes:
        tables: Its lines in each of `TABLES`.
        method: The method's `MethodInfo`, as a dict.
        limits: The budget's `Limits`, as a dict.
        sizes: The bytes in each of its files, by their paths within the results folder.
    """

    tables: dict[str, Lines]
    method: dict[str, Any]
    limits: dict[str, Any]
    sizes: dict[str, int]

    @property
    def result(self) -> dict[str, Any]:
        """This is its line in results.csv."""
        return self.tables["results"][0]

    @property
    def key(self) -> tuple[str, float, int]:
        return self.result["method"], self.result["eps"], self.result["seed"]

    @property
    def trials(self) -> int:
        """This is the number of trials that it was chosen from."""
        return max(line["trial"] for line in self.tables["trials"])

    @property
    def is_scored(self) -> bool:
        """Whether it has figures on the test split."""
        return "met" in self.result

    def save(self, folder: Path, if_missing: bool = False) -> None:
        """Write the record. It comes after the row's files, so a row that has one is finished."""
        tables = {name: list(map(_plain, lines)) for name, lines in self.tables.items()}
        content = {"format": FORMAT} | asdict(self) | {"tables": tables}
        file = folder / "rows" / f"{row_name(*self.key)}.json"
        if not (if_missing and _read_row(file)):
            storage.write_json(file, content)

    def damaged_file(self, folder: Path, trainings: Path) -> Path | None:
        """Return one of its files that is missing or cut short, if there is any."""
        for name, size in self.sizes.items():
            if not (file := folder / name).is_file() or file.stat().st_size != size:
                return file
        for line in self.tables["trials"]:
            try:
                read_record(file := trainings / f"{line['training']}.json")
            except InputError:
                return file
        return None


def read_rows(results: Results) -> list[Row]:
    """Return a folder's finished rows. One without a whole record is read from the tables."""
    files = sorted((results.folder / "rows").glob("[!.]*.json"))
    rows = {file.stem: row for file in files if (row := _read_row(file))}
    if results.finished:
        # Tables of format 1 are the only copy of their rows, so damage to them must not pass.
        only_copy = not rows and results.manifest.get("first_format") == 1
        try:
            listed = {row_name(*key) for key in results.rows[KEY].itertuples(index=False)}
            if only_copy and len(listed) < _rows_of_format_1(results):
                raise InputError(f"{results.folder / 'results.csv'} is damaged")
            if listed - set(rows):
                rows = {row_name(*row.key): row for row in _from_tables(results)} | rows
        except InputError as error:
            if only_copy:
                raise InputError(
                    f"{str(error).partition(';')[0]}; restore it, or choose another --out"
                ) from error
    return list(rows.values())


def write_tables(results: Results, rows: Iterable[Row], unchosen: Lines) -> bool:
    """Write the tables of `rows`, and of trials that led to no row. Return whether any table changed."""
    lines: dict[str, Lines] = {name: [] for name in TABLES}
    for row in rows:
        for name, own in row.tables.items():
            lines[name] += own
    lines["trials"] += unchosen
    with suppress(InputError):  # MLflow's ids are written into the table, and not into the records
        logged = {_identity(line): line["run_id"] for line in results.rows.to_dict("records")}
        lines["results"] = [each | {"run_id": logged.get(_identity(each), "")} for each in lines["results"]]
    changed = False
    for name, first in TABLES.items():
        table, file = pd.DataFrame(lines[name]), results.folder / f"{name}.csv"
        content = csv_bytes(table.reindex(columns=list(dict.fromkeys([*first, *table.columns]))))
        if not file.exists() or file.read_bytes() != content:
            storage.write_bytes(file, content)
            changed = True
    return changed


def _read_row(file: Path) -> Row | None:
    """Return the row in a record, or None if the file is missing or damaged."""
    try:
        content = dict(storage.read_json(file))
        storage.check_format(content.pop("format"), FORMAT, file)
        return Row(**content)
    except InputError:
        raise
    except (FileNotFoundError, ValueError, TypeError, KeyError):
        return None


def _identity(line: dict[Any, Any]) -> tuple[Any, ...]:
    return tuple(line[name] for name in [*KEY, "training", "trainings"])


def _plain(line: dict[str, Any]) -> dict[str, Any]:
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in line.items()}


def _rows_of_format_1(results: Results) -> int:
    """Return how many rows a finished folder of format 1 has: one for each of its saved models."""
    return len(list(results.folder.glob("models/[!.]*.safetensors")))


def _from_tables(results: Results) -> list[Row]:
    by_key: dict[tuple[Any, ...], dict[str, Lines]] = {}
    for name in TABLES:
        for line in results.table(name).to_dict("records"):
            tables = by_key.setdefault(tuple(line[column] for column in KEY), {each: [] for each in TABLES})
            tables[name].append({str(column): value for column, value in line.items()})
    limits = {each["eps"]: each for each in results.manifest["budgets"]}
    return [
        Row(
            tables,
            results.manifest["methods"][method],
            limits[eps],
            _whole_sizes(results, *tables["results"]),
        )
        for (method, eps, _), tables in by_key.items()
        if tables["results"] and tables["trials"]
    ]


def _whole_sizes(results: Results, line: dict[str, Any]) -> dict[str, int]:
    """Return the sizes of a row's files, with -1 for one that is not whole."""
    predictions, model = line["predictions"], line["model"]
    sizes = dict.fromkeys(filter(None, [model, predictions]), -1)
    with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(results.folder / model, "np"):
        sizes[model] = (results.folder / model).stat().st_size
    with suppress(InputError):
        if predictions and len(results.predictions(predictions)) == len(results.truth["groups"]):
            sizes[predictions] = (results.folder / predictions).stat().st_size
    if (file := results.folder / attributions_file(predictions)).exists():
        sizes[attributions_file(predictions)] = file.stat().st_size
    return sizes
