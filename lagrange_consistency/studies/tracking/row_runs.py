"""Each row of results has one MLflow run, which it keeps however its study grows."""

from typing import Any

from lagrange_consistency import storage
from lagrange_consistency.results.reader import Results
from lagrange_consistency.results.rows import Row
from lagrange_consistency.studies.tracking import entries
from lagrange_consistency.studies.tracking.entries import Entry
from lagrange_consistency.studies.tracking.keys import REPLACED, RESULT
from lagrange_consistency.studies.tracking.mirror import Mirror


def log_row(mirror: Mirror, results: Results, row: Row, record: dict[str, Any], private: bool) -> str:
    """Log what the store lacks of a row, and return its run's key.

    Args:
        record: The record of the row's chosen training, which is logged already.
        private: The store may have the names of patients' images.
    """
    key, line = _run_key(mirror, row), row.result
    if not mirror.has(key, RESULT):
        mirror.put(entries.row_entry(results, key, row, record))
        for other, run in mirror.runs.items():  # at once, in case the study does not get to its end
            is_earlier = other != key and _identity(run.data)[:3] == _identity(mirror.runs[key].data)[:3]
            if is_earlier and run.data.tags.get("role") == RESULT:
                mirror.tag(other, "role", REPLACED)
    if key != line["training"]:
        mirror.tag(key, "reuses", mirror.run_id(line["training"]))
    mirror.adopt(key)
    if private and line["predictions"]:
        mirror.put(Entry(key, "predictions", files=[results.folder / line["predictions"]]))
    return key


def mark_results(mirror: Mirror, current: list[str]) -> None:
    """Let the runs with the keys `current` count as results, and no other of the study."""
    for key, run in mirror.runs.items():
        if key in current or run.data.tags.get("role") == RESULT:
            mirror.tag(key, "role", RESULT if key in current else REPLACED)


def _run_key(mirror: Mirror, row: Row) -> str:
    """Choose the run that has the row already, or else its training's if that is free, or else a new one."""
    (method, eps, seed), training = row.key, row.result["training"]
    identity = [method, str(eps), str(seed), training, float(row.result["trainings"]), row.is_scored]
    for key, run in mirror.runs.items():
        if _identity(run.data) == identity:
            return str(key)
    data = mirror.runs[training].data
    is_free = "trainings" not in data.metrics and data.params.get("eps", str(eps)) == str(eps)
    return str(training if is_free and data.params["method"] == method else f"row {storage.digest(identity)}")


def _identity(data: Any) -> list[Any]:
    key = [data.params.get(name) for name in ("method", "eps", "seed")]
    return [*key, data.tags.get("training"), data.metrics.get("trainings"), "met" in data.metrics]
