"""A study's folder knows which rows are finished, takes new ones, and ends with its tables and its report."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rich.console import Console

from lagrange_consistency import storage
from lagrange_consistency.errors import InputError
from lagrange_consistency.provenance import code_digest
from lagrange_consistency.report.wording import counted, listed
from lagrange_consistency.results.format import MANIFEST, REPORT
from lagrange_consistency.results.reader import Results, read_manifest
from lagrange_consistency.results.rows import Lines, Row, read_rows, write_tables
from lagrange_consistency.studies import manifest as manifests
from lagrange_consistency.studies.data import StudyData
from lagrange_consistency.studies.results_writer import write_truth

Key = tuple[str, float, int]  # a row's method, eps and seed


class StudyFolder:
    """This is a locked results folder, to which a run adds rows. Rows that it has already are kept.

    Attributes:
        unchosen: The lines of trials.csv that belong to no row, because none of them was feasible.
    """

    def __init__(self, path: Path, manifest: manifests.Manifest, say: Callable[[str], None]) -> None:
        self.path, self.manifest, self.say = path, manifest, say
        if not (path / MANIFEST).exists():
            storage.write_json(path / MANIFEST, manifest)
        self.old = read_manifest(path)
        rows = read_rows(Results(path, self.old))
        manifests.check_rows(rows, manifest, path)
        self.rows = {row.key: row for row in rows}
        self.unchosen: Lines = []
        self._added = 0
        self._damaged = {
            row.key: file for row in rows if (file := row.damaged_file(path, path / manifest["trainings"]))
        }
        settings = manifest["settings"]
        asked = settings["methods"], settings["eps"], settings["seeds"]
        for key, file in self._damaged.items():
            if not all(part in own for part, own in zip(key, asked, strict=True)):
                raise InputError(
                    f"{file} is damaged or missing; to rebuild it, also ask for its {_named(key)}"
                )
            say(f"{file} is damaged or missing, so the row of {_named(key)} is made again.")

    def has(self, key: Key, trials: int = 1) -> bool:
        """Return whether a row is finished and whole, and was chosen from at least this many trials."""
        row = self.rows.get(key)
        if row is None or key in self._damaged or row.trials < trials:
            return False
        return row.is_scored or not self.manifest["settings"]["score_test"]

    def add(self, row: Row) -> None:
        self.rows[row.key] = row
        self._added += 1

    def conclude(self, data: StudyData, console: Console) -> Results:
        """Bring the manifest, the tables and the report up to date, and print the results."""
        from lagrange_consistency.report.page import write_report
        from lagrange_consistency.report.terminal import print_results

        scored = self.manifest["settings"]["score_test"]
        rows = [row for row in self.rows.values() if row.is_scored == scored]
        manifest = manifests.grown(self.old, self.manifest, rows)
        order = manifest["settings"]
        rows.sort(key=lambda row: _position(row.key, order))
        for row in rows:
            row.save(self.path, if_missing=True)  # those of format 1 were only in the tables
        if self._added:
            (self.path / REPORT).unlink(missing_ok=True)
        if scored:
            write_truth(self.path, data)
        storage.write_json(self.path / MANIFEST, manifest)
        results = Results(self.path)
        changed = write_tables(results, rows, self.unchosen)
        if rows and not self._added:
            self.say(f"{self.path} already holds these results.")
        if scored:
            print_results(results, console)
            if changed or not self._has_whole_report():
                write_report(results)
        self._name_other_code(rows)
        self.say(f"Report: {self.path / REPORT}" if scored else f"Results: {self.path / 'results.csv'}")
        return results

    def _has_whole_report(self) -> bool:
        with suppress(FileNotFoundError):
            return (self.path / REPORT).read_bytes().rstrip().endswith(b"</html>")
        return False

    def _name_other_code(self, rows: list[Row]) -> None:
        if others := [row.result["code"] for row in rows if row.result["code"] != code_digest()]:
            self.say(
                f"Other code ({listed(others)}) than this ({code_digest()}) made "
                f"{counted(len(others), 'row')} of these, as the column `code` shows. "
                "For results of this code alone, choose another --out."
            )


def _position(key: Key, order: dict[str, list[object]]) -> tuple[int, int, int]:
    method, eps, seed = key
    return order["seeds"].index(seed), order["methods"].index(method), order["eps"].index(eps)


def _named(key: Key) -> str:
    return "method {}, eps {:g} and seed {}".format(*key)
