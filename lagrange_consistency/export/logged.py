"""These functions download studies from MLflow, so that they can be read like results folders."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from lagrange_consistency.errors import InputError, suggest
from lagrange_consistency.export.selection import Selection
from lagrange_consistency.report.wording import counted
from lagrange_consistency.results.format import REPORT, TRUTH
from lagrange_consistency.results.reader import Results
from lagrange_consistency.studies.tracking.isolation import isolated
from lagrange_consistency.studies.tracking.keys import PARENT, RESULT, STUDY, can_grow
from lagrange_consistency.studies.tracking.store import Store, cause, experiment_name, without_secrets


class LoggedStudy(Results):
    """This is a downloaded study, without the rows whose runs were deleted or replaced.

    Attributes:
        metrics: The metrics of each row's run, by its id.
    """

    def __init__(self, folder: Path, metrics: dict[str, dict[str, float]]) -> None:
        super().__init__(folder)
        self.metrics = metrics

    def table(self, name: str) -> pd.DataFrame:
        table = super().table(name)
        return table[table["run_id"].isin(list(self.metrics))] if name == "results" else table


@contextmanager
def downloaded(selection: Selection, **required: str) -> Iterator[list[LoggedStudy]]:
    """Yield the chosen studies that have the `required` settings, oldest first. All share their data."""
    with tempfile.TemporaryDirectory(prefix="mlflow-") as scratch:
        with isolated():
            store = Store()
            if store.file and not store.file.exists():
                raise InputError(
                    f"there is no {store.file}; go to where the studies ran, or set MLFLOW_TRACKING_URI"
                )
            try:
                studies = _download(store, selection, required, Path(scratch))
            except InputError:
                raise
            except Exception as error:
                where = without_secrets(store.uri)
                raise InputError(f"cannot read MLflow at {where}: {cause(error)}") from error
        yield studies


def _download(
    store: Store, selection: Selection, required: dict[str, str], folder: Path
) -> list[LoggedStudy]:
    name = selection.experiment or experiment_name()
    if not (found := store.find_experiment(name)) or found.lifecycle_stage != "active":
        known = [each.name for each in store.search("search_experiments")]
        raise InputError(f"there is no experiment {name!r}; {suggest(name, known)}")
    metrics: dict[str, dict[str, dict[str, float]]] = {}
    for run in store.runs([found.experiment_id], f"tags.role = '{RESULT}'"):
        if "met" in run.data.metrics:
            metrics.setdefault(run.data.tags.get(PARENT), {})[run.info.run_id] = run.data.metrics
    parents = store.runs([found.experiment_id], f"tags.role = '{STUDY}'")
    finished = [run for run in parents if run.info.run_id in metrics and "logged.report" in run.data.tags]
    if not (chosen := _choose(finished, selection, required)):
        wanted = " ".join([*selection.where, *(f"{key}={value}" for key, value in required.items())])
        raise InputError(f"experiment {name!r} has no finished study{f' with {wanted}' if wanted else ''}")
    _check_same_data(chosen)
    run_ids = [run.info.run_id for run in sorted(chosen, key=lambda run: run.info.start_time)]
    return [_download_study(store, each, metrics[each], folder / each) for each in run_ids]


def _download_study(store: Store, run_id: str, metrics: dict[str, Any], folder: Path) -> LoggedStudy:
    (folder / "predictions").mkdir(parents=True)
    for file in store.call("list_artifacts", run_id):
        if not file.is_dir and file.path != REPORT:
            store.call("download_artifacts", run_id, file.path, str(folder))
    study = LoggedStudy(folder, metrics)
    if (folder / TRUTH).exists():
        for child, predictions in study.rows[["run_id", "predictions"]].values:
            if (name := Path(predictions).name) in [
                each.path for each in store.call("list_artifacts", child)
            ]:
                store.call("download_artifacts", child, name, str(folder / "predictions"))
    return study


def _settings(run: Any) -> dict[str, str]:
    """Return a parent's params, and the tags that hold the settings which change as its study grows."""
    tags = {name: value for name, value in run.data.tags.items() if can_grow(name) or name == "code"}
    return dict(run.data.params) | tags


def _choose(studies: list[Any], options: Selection, required: dict[str, str]) -> list[Any]:
    if options.runs:
        named: dict[str, Any] = {}
        for given in options.runs:
            found = [
                run for run in studies if run.info.run_id.startswith(given) or run.info.run_name == given
            ]
            if not found:
                hint = suggest(given, [run.info.run_id for run in studies])
                raise InputError(f"{given!r} is not the parent run of a finished study; {hint}")
            named |= {run.info.run_id: run for run in found}
        studies = list(named.values())
    if task := options.task:
        names = dict.fromkeys(run.data.tags["task"] for run in studies)
        if task in names:
            studies = [run for run in studies if run.data.tags["task"] == task]
        elif not (studies := [run for run in studies if _has_fingerprint(run, task)]):
            raise InputError(f"no study is of the task {task!r}; {suggest(task, names)}")
    conditions = list(required.items())
    for condition in options.where:
        key, equals, value = condition.partition("=")
        known = sorted({key for run in studies for key in _settings(run)})
        if not equals or key not in known:
            raise InputError(f"--where takes PARAM=VALUE, not {condition!r}; {suggest(key, known)}")
        conditions.append((key, value))
    return [run for run in studies if all(_settings(run).get(key) == value for key, value in conditions)]


def _class_only(run: Any) -> bool:
    return bool(run.data.params["architecture"] == "class-only")


def _has_fingerprint(run: Any, start: str) -> bool:
    """Tell whether the run's fingerprint begins with `start`. A class-only model has only its first half."""
    return bool(
        run.data.tags["fingerprint"].startswith(start.partition("-")[0] if _class_only(run) else start)
    )


def _check_same_data(studies: list[Any]) -> None:
    full = [run for run in studies if not _class_only(run)]
    alone = [
        run
        for run in studies
        if _class_only(run) and not any(_has_fingerprint(run, each.data.tags["fingerprint"]) for each in full)
    ]
    groups = Counter(
        (run.data.tags["fingerprint"], run.data.params.get("folds", "None")) for run in full + alone
    )
    if len(groups) > 1:
        names = {run.data.tags["fingerprint"]: run.data.tags["task"] for run in studies}
        repeats = Counter(names[fingerprint] for fingerprint, _ in groups)
        choices = [
            f"--task {names[fingerprint] if repeats[names[fingerprint]] == 1 else fingerprint} "
            f"({counted(count, 'parent run')}{'' if folds == 'None' else f' with {folds} folds'})"
            for (fingerprint, folds), count in groups.items()
        ]
        raise InputError(
            f"runs on different data or splits cannot be pooled; pick with --runs, or {' or '.join(choices)}"
        )
