"""Logging one results folder, from what is on its disk alone."""

import csv
import io
import json
import tempfile
import uuid
from pathlib import Path
from urllib.parse import urlencode

from filelock import FileLock

from lagrange_consistency import storage
from lagrange_consistency.results.format import MANIFEST
from lagrange_consistency.results.reader import Results
from lagrange_consistency.studies.tracking import entries
from lagrange_consistency.studies.tracking.entries import Entry
from lagrange_consistency.studies.tracking.keys import STUDY, TRAINING
from lagrange_consistency.studies.tracking.mirror import LONGEST, Mirror
from lagrange_consistency.studies.tracking.store import Store

TOKEN = ".mlflow-id"
_TABLES = ("results.csv", "budgets.csv", "findings.csv", "trials.csv")
_REPORT = "report.html"


def token(folder: Path) -> str:
    """What ties a folder to its runs, also once it is moved. A study repeated from nothing gets another."""
    file = folder / TOKEN
    if not file.exists():
        storage.write_bytes(file, uuid.uuid4().hex.encode())
    return uuid.UUID(file.read_text().strip()).hex


def is_complete(folder: Path) -> bool:
    return all((folder / name).exists() for name in (MANIFEST, _TABLES[0], _REPORT))


def log_folder(store: Store, experiment: str, results: Results, log_images: bool, status: str) -> None:
    """Log what the store lacks: each finished training and, if `status` is FINISHED, the results."""
    # Against other processes only: in this one, a thread that was given up on may hold it but writes no more.
    lock = FileLock(results.folder / ".mlflow-lock", thread_local=False, is_singleton=True)
    with store.watch(lambda: lock.acquire(timeout=5)):
        mirror = Mirror(store, experiment, token(results.folder))
        mirror.put(entries.study_entry(results))
        # Another worker may have finished it already.
        if status != "FINISHED" and not results.finished and mirror.runs[STUDY].info.status != "FINISHED":
            mirror.mark(status)
        records = results.trainings()
        if results.finished:  # a tuning study shares its trainings with longer ones
            records = {name: records[name] for name in results.trials["training"]}
        for name, record in records.items():
            if status == "FINISHED" or not mirror.has(name, TRAINING):
                mirror.put(entries.training_entry(results, record))
        if status == "FINISHED":
            _log_results(mirror, results, entries.row_entries(results, records), log_images or mirror.local)
            mirror.mark(status)


def _log_results(mirror: Mirror, results: Results, rows: list[Entry], private: bool) -> None:
    """`private`: the store may have patients' images, and their names."""
    if results.manifest["kind"] == "tuning":
        for entry in entries.trial_entries(results):
            mirror.put(entry)
    for entry, predictions in zip(rows, results.rows["predictions"], strict=True):
        mirror.put(entry)
        if entry.key != (training := entry.tags["training"]):
            mirror.tag(entry.key, "reuses", mirror.run_id(training))
        if private:
            mirror.put(Entry(entry.key, "predictions", files=[results.folder / predictions]))
    run_ids = [mirror.run_id(entry.key) for entry in rows]
    _write_run_ids(results.folder / _TABLES[0], run_ids)
    tables = [results.folder / name for name in _TABLES]
    links = {"mlflow.note.content": _links(mirror, rows)}
    mirror.put(Entry(STUDY, "tables", tags=links, files=tables, version=storage.digest(run_ids)))
    if private:
        files = [results.folder / MANIFEST, results.folder / _REPORT]
        mirror.put(Entry(STUDY, "report", files=files, version="full"))
    elif not any(mirror.has(STUDY, "report", version) for version in ("full", "anonymous")):
        with tempfile.TemporaryDirectory() as scratch:
            mirror.put(Entry(STUDY, "report", files=_anonymous(results, Path(scratch)), version="anonymous"))


def _links(mirror: Mirror, rows: list[Entry]) -> str:
    """The parent's description, which leads to the UI's comparison at each eps."""
    text = ""
    for eps in dict.fromkeys(entry.params["eps"] for entry in rows):
        runs = [mirror.run_id(entry.key) for entry in rows if entry.params["eps"] == eps]
        query = urlencode({"runs": json.dumps(runs), "experiments": json.dumps([mirror.experiment])})
        line = f"- [Compare the methods at eps {eps:g}](#/compare-runs?{query.replace('+', '')})\n"
        text += line if len(text + line) <= LONGEST else ""
    return text


def _anonymous(results: Results, folder: Path) -> list[Path]:
    """The manifest and the report with no image, and without the notes, which may name one."""
    from lagrange_consistency.report.page import render

    storage.write_json(folder / MANIFEST, results.manifest | {"notes": []})
    storage.write_bytes(folder / _REPORT, render(results, images=False).encode())
    return [folder / MANIFEST, folder / _REPORT]


def _write_run_ids(file: Path, run_ids: list[str]) -> None:
    """Every other cell keeps its text."""
    header, *rows = csv.reader(io.StringIO(file.read_bytes().decode(), newline=""))
    column = header.index("run_id")
    if [row[column] for row in rows] != run_ids:
        for row, run_id in zip(rows, run_ids, strict=True):
            row[column] = run_id
        text = io.StringIO(newline="")
        csv.writer(text, lineterminator="\n").writerows([header, *rows])
        storage.write_bytes(file, text.getvalue().encode())
