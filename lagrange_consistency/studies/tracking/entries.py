"""What a results folder says about each MLflow run. Nothing here talks to a store."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lagrange_consistency.results.format import KEY
from lagrange_consistency.results.reader import Results
from lagrange_consistency.settings import Limits
from lagrange_consistency.studies.tracking.keys import RESULT, STUDY, TRAINING, class_key, finding_key, safe

_TEXT = ("verdict", "collapsed", "training")
_ON_VALIDATION = ("validation_accuracy", "within_target", "target_used")
_OF_BUDGETS = ("rate", "upper", "met", "certified")


@dataclass
class Entry:
    """One part of one run. It is logged once, and again only if its `version` changes."""

    key: str  # of the run, within its study
    part: str
    name: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    tags: dict[str, Any] = field(default_factory=dict)
    metrics: list[tuple[str, float, int]] = field(default_factory=list)  # key, value, step
    files: list[Path] = field(default_factory=list)
    model: Path | None = None
    seconds: float = 0.0
    version: str = "yes"


def study_entry(results: Results) -> Entry:
    about, rules = results.manifest, results.rules
    tags = _common_tags(results, STUDY) | {f"class.{i}": name for i, name in enumerate(rules.classes)}
    tags |= {f"finding.{i}": name for i, name in enumerate(rules.findings)}
    params = _settings(about) | {f"{split}_images": count for split, count in about["images"].items()}
    return Entry(STUDY, STUDY, f"{about['task']} {about['kind']} {about['identity'][:8]}", params, tags)


def training_entry(results: Results, record: dict[str, Any]) -> Entry:
    aim = f" eps {record['eps']:g}" if record["eps"] else "".join(f" {w:g}" for w in record["weights"])
    fold = "" if record["fold"] is None else f" fold {record['fold']}"
    params = _params(results, record)
    name = f"{params['method']}{aim} seed {record['seed']}{fold}"
    tags = _common_tags(results, TRAINING) | {"training": record["training"]}
    entry = Entry(record["training"], TRAINING, name, params, tags, seconds=record["seconds"])
    columns = dict.fromkeys(column for reading in record["history"] for column in reading)
    for column in columns.keys() - {"step"}:
        kind, _, own = column.partition("/")
        key = f"{kind}/{safe(own)}" if own else "validation/accuracy" if kind == "accuracy" else kind
        entry.tags |= _originals([own] if own else [])
        entry.metrics += [(key, each[column], each["step"]) for each in record["history"] if column in each]
    entry.metrics.append(("training_seconds", record["seconds"], 0))
    return entry


def trial_entries(results: Results) -> Iterator[Entry]:
    """How each training of a tuning study did on validation. Trials with the same recipe share one."""
    for training, trials in results.trials.groupby("training"):
        tags = {"trial": _text(trials["trial"].tolist())}
        metrics = [(name, trials[name].iloc[0], 0) for name in _ON_VALIDATION]
        yield Entry(
            str(training), "trial", f"trial {tags['trial']} seed {trials['seed'].iloc[0]}", {}, tags, metrics
        )


def row_entries(results: Results, records: Mapping[str, dict[str, Any]]) -> list[Entry]:
    """One for each row of results.csv, in order."""
    table = results.rows
    if table.empty:
        return []
    findings, budgets = _by_row(results.findings), _by_row(results.budgets)
    limits = {each["eps"]: Limits(**each) for each in results.manifest["budgets"]}
    numbers = [name for name in table.select_dtypes(["number", "bool"]) if name not in KEY]
    entries, taken = [], set()
    for row in table.to_dict("records"):
        method, eps, seed = key = tuple(row[name] for name in KEY)
        name, params = f"{method} eps {eps:g} seed {seed}", _params(results, records[row["training"]])
        tags = _common_tags(results, RESULT) | {column: row[column] for column in _TEXT if row[column]}
        if takes := params["method"] == method and row["training"] not in taken:
            taken.add(row["training"])
        params |= {"method": method, "eps": eps, "limited": " ".join(limits[eps].by_rate(results.rules))}

        scores = {column: row[column] for column in numbers} | _by_predicted_class(
            results, row["predictions"]
        )
        for finding, each in zip((each.name for each in results.rules.variables), findings[key], strict=True):
            scores |= {finding_key(kind, finding): each[kind] for kind in ("accuracy", "balanced_accuracy")}
        for each in budgets[key]:
            if each["name"] not in scores:  # a subgroup's
                scores |= {f"budget/{safe(each['name'])}/{kind}": each[kind] for kind in _OF_BUDGETS}
        tags |= _originals([each["name"] for each in budgets[key]])
        tags |= _originals([*results.rules.classes, *results.rules.findings])
        metrics = [(metric, value, 0) for metric, value in scores.items()]
        run = row["training"] if takes else f"{method}-{eps}-{seed}"
        entries.append(Entry(run, RESULT, name, params, tags, metrics, model=results.folder / row["model"]))
    return entries


def _common_tags(results: Results, role: str) -> dict[str, Any]:
    return {"role": role} | {name: results.manifest[name] for name in ("task", "fingerprint")}


def _settings(about: dict[str, Any]) -> dict[str, str]:
    """As they were given, and with the plan's choices for what was left open."""
    made = {"image_size": about["preprocessing"]["size"], "kind": about["kind"], "release": about["release"]}
    return {name: _text(value) for name, value in (about["settings"] | about["plan"] | made).items()}


def _params(results: Results, record: dict[str, Any]) -> dict[str, Any]:
    params: dict[str, Any] = _settings(results.manifest)
    methods = params.pop("methods", "").split()
    del params["eps"], params["seeds"]
    plan = {name: _text(value) for name, value in record["plan"].items()}
    # A param never changes, so a training that only `repair` uses bears that name from the start.
    for_repair = record["method"] == "unconstrained" and "unconstrained" not in methods
    own = {"method": "repair" if for_repair else record["method"], "weights": _text(record["weights"])}
    own |= {name: record[name] for name in ("seed", "eps", "fold") if record[name] is not None}
    return params | plan | own


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={_text(each)}" for name, each in value.items())
    if isinstance(value, list):
        return " ".join(map(_text, value)) or "None"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _originals(names: Iterable[str]) -> dict[str, str]:
    return {f"name.{safe(name)}": name for name in names if safe(name) != name}


def _by_row(table: pd.DataFrame) -> dict[tuple[Any, ...], list[dict[Any, Any]]]:
    found = defaultdict(list)
    for each in table.to_dict("records"):
        found[tuple(each[name] for name in KEY)].append(each)
    return found


def _by_predicted_class(results: Results, predictions: str) -> dict[str, float]:
    classes, findings = results.decisions(predictions)
    broken = results.rules.broken_by(classes, findings)
    return {
        class_key(rule, name): float(np.mean(own & (classes == index)))
        for index, name in enumerate(results.rules.classes)
        for rule, own in zip(results.rules.names, broken.T, strict=True)
    }
