"""Reading one task's rows of results from MLflow, whichever commands logged them."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from lagrange_consistency.errors import InputError, suggest
from lagrange_consistency.report.wording import counted
from lagrange_consistency.studies.tracking.keys import PARENT, RESULT, STUDY
from lagrange_consistency.studies.tracking.store import Store, cause, experiment_name, without_secrets


@dataclass(frozen=True)
class Options:
    """The command-line options that choose which logged studies to read."""

    experiment: str | None = None
    """Default: MLFLOW_EXPERIMENT_NAME, or else lagrange-consistency."""
    runs: tuple[str, ...] = ()
    """Only these studies: the names of their parent runs, or their ids or the start of them."""
    task: str | None = None
    """Only the studies of this task: its name, or the start of its fingerprint."""
    where: tuple[str, ...] = ()
    """Only the studies with these params, such as steps=900 or folds=5."""
    out: Path | None = None
    """The folder to write to. Default: a new one under results/."""


@dataclass(frozen=True)
class Logged:
    """The logged results of one task.

    `rows` has each run's metrics, `method`, `eps`, `seed`, `run_id` and `params`, oldest first.
    """

    task: str
    classes: list[str]
    findings: list[str]
    rows: pd.DataFrame


def read(options: Options, **required: str) -> Logged:
    """Read the rows of the chosen studies that have the `required` params. They must share their data."""
    name = options.experiment or experiment_name()
    studies, results = _fetch(name)
    with_rows = {run.data.tags.get(PARENT) for run in results}
    studies = _choose([run for run in studies if run.info.run_id in with_rows], options, required)
    if not studies:
        wanted = " ".join([*options.where, *(f"{key}={value}" for key, value in required.items())])
        raise InputError(f"experiment {name!r} has no finished study{f' with {wanted}' if wanted else ''}")
    _check_same_data(studies)
    started = {run.info.run_id: run.info.start_time for run in studies}
    results = [run for run in results if run.data.tags.get(PARENT) in started]
    results.sort(key=lambda run: (started[run.data.tags[PARENT]], run.info.start_time))
    tags = max(studies, key=lambda run: not _class_only(run)).data.tags
    return Logged(
        tags["task"], _names(tags, "class"), _names(tags, "finding"), pd.DataFrame(map(_row, results))
    )


def _fetch(name: str) -> tuple[list[Any], list[Any]]:
    """Return the experiment's parent runs, and its runs that hold a row of results."""
    store = Store()
    if store.file and not store.file.exists():
        raise InputError(f"there is no {store.file}; go to where the studies ran, or set MLFLOW_TRACKING_URI")
    try:
        if (found := store.find_experiment(name)) and found.lifecycle_stage == "active":
            studies = list(store.runs([found.experiment_id], f"tags.role = '{STUDY}'"))
            return studies, list(store.runs([found.experiment_id], f"tags.`logged.{RESULT}` = 'yes'"))
        known = [each.name for each in store.search("search_experiments")]
    except Exception as error:
        raise InputError(f"cannot read MLflow at {without_secrets(store.uri)}: {cause(error)}") from error
    raise InputError(f"there is no experiment {name!r}; {suggest(name, known)}")


def _choose(studies: list[Any], options: Options, required: dict[str, str]) -> list[Any]:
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
        known = sorted({key for run in studies for key in run.data.params})
        if not equals or key not in known:
            raise InputError(f"--where takes PARAM=VALUE, not {condition!r}; {suggest(key, known)}")
        conditions.append((key, value))
    return [run for run in studies if all(run.data.params.get(key) == value for key, value in conditions)]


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


def _names(tags: dict[str, str], kind: str) -> list[str]:
    return [tags[f"{kind}.{index}"] for index in range(sum(key.startswith(f"{kind}.") for key in tags))]


def _row(run: Any) -> dict[str, Any]:
    params = run.data.params
    key = {"method": params["method"], "eps": float(params["eps"]), "seed": int(params["seed"])}
    return {**key, **run.data.metrics, "run_id": run.info.run_id, "params": params}
