"""A mirror writes a study's entries to its MLflow runs. Any step can be interrupted and repeated safely."""

import time
from typing import Any

import pandas as pd

from lagrange_consistency.studies.tracking.entries import Entry
from lagrange_consistency.studies.tracking.keys import PARENT, STUDY
from lagrange_consistency.studies.tracking.models import log_model
from lagrange_consistency.studies.tracking.store import Store, is_local

_BATCH = 800  # metrics, which leaves room for params and tags in one request
LONGEST = 5000  # characters in a value


class Mirror:
    """A mirror holds the MLflow runs of one results folder, found by its token and indexed by their keys.

    `local` tells whether both the store and its artifacts are on this machine.
    """

    def __init__(self, store: Store, experiment: str, token: str) -> None:
        found = store.experiment(experiment)
        self.store, self.token, self.experiment = store, token, found.experiment_id
        self.local = is_local(store.uri) and is_local(found.artifact_location)
        runs = store.runs([self.experiment], f"tags.`logged.study_id` = '{token}'")
        self.runs = {run.data.tags["logged.key"]: run for run in runs}

    def run_id(self, key: str) -> str:
        """Return the id of the run with this key."""
        return str(self.runs[key].info.run_id)

    def has(self, key: str, part: str, version: str = "yes") -> bool:
        """Tell whether this version of a part of the run, such as its curves, is logged in full."""
        return key in self.runs and self.runs[key].data.tags.get(f"logged.{part}") == version

    def put(self, entry: Entry) -> None:
        """Log whatever the store lacks of `entry`, and create its run if there is none."""
        from mlflow.entities import Param, RunTag

        call = self.store.call
        run = self.runs.get(entry.key) or self._create(entry)
        run_id = run.info.run_id
        self.adopt(entry.key)
        if self.has(entry.key, entry.part, entry.version):
            return
        new = {name: value for name, value in entry.params.items() if name not in run.data.params}
        params = [Param(name, str(value)[:LONGEST]) for name, value in new.items()]  # none can be changed
        tags = [RunTag(name, str(value)[:LONGEST]) for name, value in entry.tags.items()]
        metrics = self._missing(run, entry)
        if metrics or params or tags:
            call("log_batch", run_id, metrics[:_BATCH], params, tags)
        for start in range(_BATCH, len(metrics), _BATCH):
            call("log_batch", run_id, metrics[start : start + _BATCH])
        run.data.metrics.update({metric.key: metric.value for metric in metrics})
        run.data.params.update({param.key: param.value for param in params})
        run.data.tags.update({tag.key: tag.value for tag in tags})
        for file in entry.files:
            call("log_artifact", run_id, str(file), size=file.stat().st_size)
        if entry.model:
            log_model(self.store, self.experiment, run_id, entry.model, self.local)
        if entry.key != STUDY and entry.name and entry.name != run.info.run_name:
            call("update_run", run_id, name=entry.name)
        if entry.key != STUDY and run.info.status != "FINISHED":
            call("set_terminated", run_id, "FINISHED", run.info.start_time + round(1000 * entry.seconds))
            self.runs[entry.key] = call("get_run", run_id)
        self.tag(entry.key, f"logged.{entry.part}", entry.version)

    def tag(self, key: str, name: str, value: str) -> None:
        """Set a tag of the run with this key, unless it has that value already."""
        if self.runs[key].data.tags.get(name) != value:
            self.store.call("set_tag", self.run_id(key), name, value)
            self.runs[key].data.tags[name] = value

    def adopt(self, key: str) -> None:
        """Make a run the child of the study's own run, which is new if the earlier one was deleted."""
        if key != STUDY:
            self.tag(key, PARENT, self.run_id(STUDY))

    def delete(self, key: str) -> None:
        """Delete the run with this key."""
        self.store.call("delete_run", self.run_id(key))
        del self.runs[key]

    def mark(self, status: str) -> None:
        """Set the status of the study's own run."""
        if self.runs[STUDY].info.status != status:
            self.store.call(
                "update_run" if status == "RUNNING" else "set_terminated", self.run_id(STUDY), status
            )

    def _create(self, entry: Entry) -> Any:
        tags = {"logged.study_id": self.token, "logged.key": entry.key}
        if entry.key != STUDY:
            tags[PARENT] = self.run_id(STUDY)
        started = round(1000 * (time.time() - entry.seconds))
        self.runs[entry.key] = self.store.call("create_run", self.experiment, started, tags, entry.name)
        return self.runs[entry.key]

    def _missing(self, run: Any, entry: Entry) -> list[Any]:
        """Return the entry's metrics that have a value and that no earlier attempt has logged."""
        from mlflow.entities import Metric

        logged = {
            (key, metric.step)
            for key in run.data.metrics.keys() & {key for key, _, _ in entry.metrics}
            for metric in self.store.call("get_metric_history", run.info.run_id, key)
        }
        return [
            Metric(key, float(value), run.info.start_time, int(step))
            for key, value, step in entry.metrics
            if (key, step) not in logged and not pd.isna(value)
        ]
