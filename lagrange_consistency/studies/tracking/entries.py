"""Entries describe the MLflow runs of a results folder. Nothing here talks to a store."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lagrange_consistency import storage
from lagrange_consistency.results.format import KEY, TABLES
from lagrange_consistency.results.frontier import ACCURACIES, at_common_rates, frontiers
from lagrange_consistency.results.reader import Results
from lagrange_consistency.results.rows import Row
from lagrange_consistency.settings import Limits
from lagrange_consistency.studies.tracking.keys import (
    FRONTIER,
    RESULT,
    STUDY,
    TRAINING,
    as_text,
    can_grow,
    class_key,
    finding_key,
    safe,
)

_TEXT = ("verdict", "collapsed", "training", "code")
_ON_VALIDATION = ("validation_accuracy", "within_target", "target_used")
_OF_BUDGETS = ("budget", "rate", "upper", "met", "certified", "validation_rate", "target")
_STEPS_IN_A_RATE = 10_000  # a step is a whole number, so a rate is given in hundredths of a percent


@dataclass
class Entry:
    """An entry is one part of one run. It is logged once, and again only if its `version` changes.

    Attributes:
        key: Names the run within its study.
        part: Names the entry within its run.
        metrics: The key, value and step of each.
    """

    key: str
    part: str
    name: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    tags: dict[str, Any] = field(default_factory=dict)
    metrics: list[tuple[str, float, int]] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    model: Path | None = None
    seconds: float = 0.0
    version: str = "yes"


def study_entry(results: Results) -> Entry:
    """Describe the parent run. A param can never change, so its params are those that growth leaves alone."""
    about, rules = results.manifest, results.rules
    tags = _common_tags(results, STUDY) | {f"class.{i}": name for i, name in enumerate(rules.classes)}
    tags |= {f"finding.{i}": each.name for i, each in enumerate(rules.variables)}
    params = _settings(about) | {f"{split}_images": count for split, count in about["images"].items()}
    return Entry(STUDY, STUDY, f"{about['task']} {about['kind']} {about['identity'][:8]}", params, tags)


def growing_tags(results: Results) -> dict[str, str]:
    """Return the parent's tags that change as the study grows, such as its seeds, methods and eps."""
    tags = {name: as_text(value) for name, value in results.manifest["settings"].items() if can_grow(name)}
    codes = results.rows.get("code", [])
    return tags | {"code": " ".join(dict.fromkeys(codes)) or results.manifest["code"]}


def training_entry(results: Results, record: dict[str, Any]) -> Entry:
    """Describe a training, with its curves."""
    aim = f"eps {record['eps']:g}" if record["eps"] else " ".join(map(_short, record["weights"]))
    fold = "" if record["fold"] is None else f"fold {record['fold']}"
    name = " ".join(filter(None, [record["method"], aim, f"seed {record['seed']}", fold]))
    tags = _common_tags(results, TRAINING) | {"training": record["training"]}
    method = results.manifest["methods"].get(record["method"])
    params = _params(results, record) | (method_params(method) if method else {})
    entry = Entry(record["training"], TRAINING, name, params, tags)
    columns = dict.fromkeys(column for reading in record["history"] for column in reading)
    for column in columns.keys() - {"step"}:
        kind, _, own = column.partition("/")
        key = f"{kind}/{safe(own)}" if own else "validation/accuracy" if kind == "accuracy" else kind
        entry.tags |= _originals([own] if own else [])
        entry.metrics += [(key, each[column], each["step"]) for each in record["history"] if column in each]
    entry.seconds = record["seconds"]
    entry.metrics.append(("training_seconds", entry.seconds, 0))
    return entry


def method_params(method: dict[str, Any]) -> dict[str, str]:
    """Return a method's settings as params, from its `MethodInfo` as a dict."""
    return {f"method.{safe(name)}": as_text(value) for name, value in method["settings"].items()}


def trial_entries(results: Results) -> Iterator[Entry]:
    """Describe how each training of a tuning study did on validation. Trials with one recipe share one."""
    for training, trials in results.trials.groupby("training"):
        numbers = as_text(trials["trial"].tolist())
        name = f"trial {numbers} seed {trials['seed'].iloc[0]}"
        metrics = [(each, trials[each].iloc[0], 0) for each in _ON_VALIDATION]
        yield Entry(str(training), "trial", name, {}, {"trial": numbers}, metrics, version=numbers)


def rows_in_tables(results: Results) -> list[Row]:
    """Return the rows of a finished folder, in the order of results.csv."""
    lines: dict[tuple[Any, ...], dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for name in reversed(TABLES):
        for line in results.table(name).to_dict("records"):
            lines[tuple(line[column] for column in KEY)][name].append(line)
    limits = {each["eps"]: each for each in results.manifest["budgets"]}
    return [
        Row(tables, results.manifest["methods"][method], limits[eps], {})
        for (method, eps, _), tables in lines.items()
        if tables["results"]
    ]


def row_entry(results: Results, key: str, row: Row, record: dict[str, Any]) -> Entry:
    """Describe a row, whose chosen training has this `record`, as a part of the run `key`."""
    rules, line, (method, eps, seed) = results.rules, row.result, row.key
    limited = " ".join(Limits(**row.limits).by_rate(rules))
    params = _params(results, record) | method_params(row.method)
    params |= {"method": method, "eps": eps, "limited": limited}

    scores = {safe(name): each for name, each in line.items() if not (isinstance(each, str) or name in KEY)}
    for variable, each in zip(rules.variables, row.tables["findings"], strict=False):
        scores |= {finding_key(kind, variable.name): each[kind] for kind in ("accuracy", "balanced_accuracy")}
    for each in row.tables["budgets"]:
        scores |= {f"budget/{safe(each['name'])}/{kind}": each.get(kind) for kind in _OF_BUDGETS}
    if line["predictions"]:
        scores |= _by_predicted_class(results, line["predictions"])

    names = [*rules.classes, *rules.names, *(each.name for each in rules.variables)]
    tags = _common_tags(results, RESULT) | {column: line[column] for column in _TEXT if line.get(column)}
    tags |= _originals([*names, *(each["name"] for each in row.tables["budgets"])])
    metrics = [(metric, value, 0) for metric, value in scores.items()]
    name = f"{method} eps {eps:g} seed {seed}"
    return Entry(key, RESULT, name, params, tags, metrics, model=results.folder / line["model"])


def frontier_entries(results: Results) -> Iterator[Entry]:
    """Describe each method's frontier and its accuracy at common rates. Other figures give another key."""
    points = frontiers(results)
    common = at_common_rates(points)
    for method, own in points.groupby("method", sort=False):
        metrics = [
            (f"frontier/seed {seed}/{name}", value, step)
            for seed, of_seed in own.groupby("seed")
            for name in ["inconsistency", *ACCURACIES]
            for step, value in enumerate(of_seed[name])
        ]
        metrics += [
            (f"at_rate/{name}", line[name], round(line["rate"] * _STEPS_IN_A_RATE))
            for line in common[common["method"] == method].to_dict("records")
            for name in ACCURACIES
        ]
        key, tags = f"{FRONTIER} {storage.digest(method, metrics)}", _common_tags(results, FRONTIER)
        yield Entry(key, FRONTIER, f"{method} frontier", {"method": method}, tags, metrics)


def _common_tags(results: Results, role: str) -> dict[str, Any]:
    return {"role": role} | {name: results.manifest[name] for name in ("task", "fingerprint")}


def _settings(about: dict[str, Any]) -> dict[str, str]:
    """Return the settings that all rows share, with the plan's choices for what was left open."""
    made = {"image_size": about["preprocessing"]["size"], "kind": about["kind"], "release": about["release"]}
    settings = about["settings"] | about["plan"] | made
    return {name: as_text(value) for name, value in settings.items() if not can_grow(name)}


def _params(results: Results, record: dict[str, Any]) -> dict[str, Any]:
    own = record["plan"] | {name: record[name] for name in ("method", "weights", "code")}
    own |= {f"searched.{safe(name)}": value for name, value in record.get("parameters", {}).items()}
    params = _settings(results.manifest) | {name: as_text(value) for name, value in own.items()}
    return params | {name: record[name] for name in ("seed", "eps", "fold") if record[name] is not None}


def _short(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _originals(names: Iterable[str]) -> dict[str, str]:
    return {f"name.{safe(name)}": name for name in names if safe(name) != name}


def _by_predicted_class(results: Results, predictions: str) -> dict[str, float]:
    classes, findings = results.decisions(predictions)
    broken = results.rules.broken_by(classes, findings)
    return {
        class_key(rule, name): float(np.mean(own & (classes == index)))
        for index, name in enumerate(results.rules.classes)
        for rule, own in zip(results.rules.names, broken.T, strict=True)
    }
