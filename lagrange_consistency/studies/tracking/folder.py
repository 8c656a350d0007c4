"""These functions log one results folder, from what is on its disk alone."""

import csv
import io
import json
import tempfile
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from filelock import FileLock

from lagrange_consistency import storage
from lagrange_consistency.results.format import MANIFEST, REPORT, TABLES, TRUTH
from lagrange_consistency.results.reader import Results
from lagrange_consistency.results.rows import Row, read_rows
from lagrange_consistency.studies.tracking import entries
from lagrange_consistency.studies.tracking.entries import Entry
from lagrange_consistency.studies.tracking.keys import FRONTIER, RESULT, STUDY, TRAINING
from lagrange_consistency.studies.tracking.mirror import LONGEST, Mirror
from lagrange_consistency.studies.tracking.row_runs import log_row, mark_results
from lagrange_consistency.studies.tracking.store import Store

TOKEN = ".mlflow-id"


def token(folder: Path) -> str:
    """Return what ties a folder to its runs, also once it is moved. A study started afresh gets another.

    A tuning study has a folder for each number of trials, and these share one token.
    """
    file = folder / TOKEN
    if not file.exists():
        is_tuning = Results(folder).manifest["kind"] == "tuning"
        others = sorted(folder.parent.glob(f"trials-*/{TOKEN}")) if is_tuning else []
        storage.write_bytes(file, others[-1].read_bytes() if others else uuid.uuid4().hex.encode())
    return uuid.UUID(file.read_text().strip()).hex


def is_complete(folder: Path) -> bool:
    """Tell whether a study has written its tables and, if it scored the test split, its report."""
    if not (folder / MANIFEST).exists() or not (results := Results(folder)).finished:
        return False
    return (folder / REPORT).exists() or not results.manifest["settings"]["score_test"]


def log_folder(store: Store, experiment: str, results: Results, log_images: bool, status: str) -> None:
    """Log what the store lacks: each finished training and row and, if `status` is FINISHED, the tables."""
    # Against other processes only: in this one, a thread that was given up on may hold it but writes no more.
    lock = FileLock(results.folder / ".mlflow-lock", thread_local=False, is_singleton=True)
    with store.watch(lambda: lock.acquire(timeout=5)):
        mirror = Mirror(store, experiment, token(results.folder))
        mirror.put(entries.study_entry(results))
        private, is_newest = log_images or mirror.local, _has_most_trials(mirror, results)
        if status == "FINISHED":
            _log_finished(mirror, results, private, is_newest)
        else:
            mirror.mark(status)
            rows = read_rows(results)  # before the trainings, so that each row's is among them
            records = results.trainings()
            _log_trainings(mirror, results, records)
            trainings = results.folder / results.manifest["trainings"]
            for row in rows if status == "RUNNING" and is_newest else []:
                if not row.damaged_file(results.folder, trainings):
                    log_row(mirror, results, row, records[row.result["training"]], private)


def _has_most_trials(mirror: Mirror, results: Results) -> bool:
    """Tell whether no tuning study with more trials is logged under the same parent."""
    data = mirror.runs[STUDY].data
    logged = int(data.tags.get("trials") or data.params.get("trials") or 0)
    return bool(results.manifest["settings"].get("trials", 0) >= logged)


def _log_trainings(mirror: Mirror, results: Results, records: dict[str, dict[str, Any]]) -> None:
    for name, record in records.items():
        if not mirror.has(name, TRAINING):
            mirror.put(entries.training_entry(results, record))
        mirror.adopt(name)
        # The manifest names a method that is new to the study only once the study ends.
        method = results.manifest["methods"].get(record["method"])
        params = entries.method_params(method) if method else {}
        if params.keys() - mirror.runs[name].data.params.keys():
            mirror.put(Entry(name, "method", params=params))


def _log_finished(mirror: Mirror, results: Results, private: bool, is_newest: bool) -> None:
    """Log a finished study. `private` says that the store may have patients' images and their names."""
    records, rows = results.trainings(), entries.rows_in_tables(results)
    # A tuning study shares its folder of trainings with longer ones.
    _log_trainings(mirror, results, {name: records[name] for name in results.trials["training"]})
    if results.manifest["kind"] == "tuning" and is_newest:
        for entry in entries.trial_entries(results):
            mirror.put(entry)
    before = [key for key, run in mirror.runs.items() if run.data.tags.get("role") == RESULT]
    keys = [log_row(mirror, results, row, records[row.result["training"]], private) for row in rows]
    mark_results(mirror, keys if is_newest else before)
    run_ids = list(map(mirror.run_id, keys))
    _write_run_ids(results.folder / "results.csv", run_ids)
    if is_newest:
        _log_frontiers(mirror, results)
        _log_summary(mirror, results, _links(mirror, rows, run_ids), private)
    mirror.mark("FINISHED")


def _log_frontiers(mirror: Mirror, results: Results) -> None:
    """Log a run for each method's frontier. A metric cannot be changed, so an outdated run is deleted."""
    current = {entry.key: entry for entry in entries.frontier_entries(results)}
    for key in [key for key in mirror.runs if key.startswith(f"{FRONTIER} ") and key not in current]:
        mirror.delete(key)
    for entry in current.values():
        mirror.put(entry)


def _log_summary(mirror: Mirror, results: Results, links: str, private: bool) -> None:
    """Bring the parent's tags, tables and report up to date."""

    def present(*names: str) -> list[Path]:
        return [results.folder / name for name in names if (results.folder / name).exists()]

    tables = present(*(f"{name}.csv" for name in TABLES))
    tags = entries.growing_tags(results) | {"mlflow.note.content": links}
    version = storage.digest(tags, [file.read_bytes() for file in tables])
    mirror.put(Entry(STUDY, "tables", tags=tags, files=tables, version=version))
    if private:
        mirror.put(Entry(STUDY, "report", files=present(MANIFEST, REPORT, TRUTH), version=f"full {version}"))
    elif not any(mirror.has(STUDY, "report", f"{kind} {version}") for kind in ("full", "anonymous")):
        with tempfile.TemporaryDirectory() as scratch:
            files = _anonymous(results, Path(scratch))
            mirror.put(Entry(STUDY, "report", files=files, version=f"anonymous {version}"))


def _links(mirror: Mirror, rows: list[Row], run_ids: list[str]) -> str:
    """Write the parent's description, which leads to the UI's comparison at each eps."""
    text = ""
    for eps in dict.fromkeys(row.result["eps"] for row in rows):
        runs = [run_id for row, run_id in zip(rows, run_ids, strict=True) if row.result["eps"] == eps]
        query = urlencode({"runs": json.dumps(runs), "experiments": json.dumps([mirror.experiment])})
        line = f"- [Compare the methods at eps {eps:g}](#/compare-runs?{query.replace('+', '')})\n"
        text += line if len(text + line) <= LONGEST else ""
    return text


def _anonymous(results: Results, folder: Path) -> list[Path]:
    """Write the manifest and any report with no image, and without the notes, which may name one."""
    from lagrange_consistency.report.page import render

    storage.write_json(folder / MANIFEST, results.manifest | {"notes": []})
    if results.manifest["settings"]["score_test"]:
        storage.write_bytes(folder / REPORT, render(results, images=False).encode())
    return sorted(folder.iterdir())


def _write_run_ids(file: Path, run_ids: list[str]) -> None:
    """Fill in the column `run_id` of results.csv. Every other cell keeps its text."""
    header, *rows = csv.reader(io.StringIO(file.read_bytes().decode(), newline=""))
    column = header.index("run_id")
    if [row[column] for row in rows] != run_ids:
        for row, run_id in zip(rows, run_ids, strict=True):
            row[column] = run_id
        text = io.StringIO(newline="")
        csv.writer(text, lineterminator="\n").writerows([header, *rows])
        storage.write_bytes(file, text.getvalue().encode())
