"""These functions give a method's figures, and its differences from others, with intervals."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models import prediction_reader
from lagrange_consistency.report import metrics
from lagrange_consistency.report.intervals import Difference, Estimate
from lagrange_consistency.report.roles import subject_name
from lagrange_consistency.report.summary import ACCURACIES
from lagrange_consistency.results.reader import Results


class Answers(NamedTuple):
    """These are the contents of one predictions file, as arrays."""

    classes: np.ndarray  # [N]
    findings: np.ndarray  # [N, K] of 0 and 1
    class_probabilities: np.ndarray  # [N, C]
    finding_probabilities: np.ndarray  # [N, K]


@lru_cache(maxsize=32)
def answers(results: Results, predictions: str) -> Answers:
    """Read a file of the `predictions` column once, however many tables and figures need it."""
    table, rules = results.predictions(predictions), results.rules
    classes, findings = prediction_reader.probabilities(table, rules)
    return Answers(*prediction_reader.decisions(table, rules), classes.copy(), findings.astype(np.float32))


def finding_values(findings: np.ndarray, rules: Rules) -> np.ndarray:
    """Turn columns [N, K] into one value for each finding [N, V]: 0 or 1, a category's position, or -1."""
    values = findings[:, [each.columns[0] for each in rules.variables]].astype(np.int16)
    for position, each in enumerate(rules.variables):
        if each.categories:
            chosen = findings[:, list(each.columns)] == 1
            values[:, position] = np.where(chosen.any(axis=1), chosen.argmax(axis=1), -1)
    return values


def estimates(results: Results, rows: pd.DataFrame, confidence: float = 0.95) -> dict[str, Estimate]:
    """Return one method's `balanced_accuracy`, `finding_balanced_accuracy` and `auc`, with intervals.

    `rows` has one row of `Results.rows` for each seed. If the classes are ordered, there is also `kappa`.
    """
    classes, groups, own = results.truth["classes"], results.truth["groups"], _by_seed(results, rows)
    found = {
        name: metrics.balanced_mean(hits, labels, groups, confidence)
        for name, (hits, labels) in _hits(results, own).items()
    }
    found["auc"] = metrics.auc(own.class_probabilities, classes, groups, confidence)
    if results.manifest.get("ordinal"):
        found["kappa"] = metrics.weighted_kappa(own.classes, classes, groups, confidence)
    return found


def with_intervals(results: Results) -> pd.DataFrame:
    """Return a study's rows with `NAME_low` and `NAME_high` for each of the `estimates`, and any `kappa`.

    These are of the mean over seeds, so all rows of one method and eps have the same.
    """
    rows, confidence, lines = results.rows, results.manifest["settings"]["confidence"], []
    for (eps, method), own in rows.groupby(["eps", "method"], sort=False):
        lines.append(line := {"eps": eps, "method": method})
        for name, found in estimates(results, own, confidence).items():
            line |= {f"{name}_low": found.low, f"{name}_high": found.high}
            line |= {} if name in rows else {name: found.value}
    added = pd.DataFrame(lines)
    return rows.drop(columns=added.columns[2:], errors="ignore").merge(
        added, on=["eps", "method"], how="left"
    )


def paired_difference(
    results_a: Results,
    rows_a: pd.DataFrame,
    results_b: Results,
    rows_b: pd.DataFrame,
    confidence: float = 0.95,
    auc: bool = False,
) -> dict[str, Difference]:
    """Return A less B in `balanced_accuracy`, `finding_balanced_accuracy` and, if asked, `auc`.

    Each side is one row of its `Results.rows` for each seed, and only the seeds that both have count. The two
    folders may be one and the same.
    """
    seeds = set(rows_a["seed"]) & set(rows_b["seed"])
    if not seeds or not (rows_a["seed"].is_unique and rows_b["seed"].is_unique):
        raise InputError("a paired difference needs one row for each seed, and a seed that both sides have")
    if results_a is not results_b and not _same_images(results_a, rows_a, results_b, rows_b):
        raise InputError(f"{results_a.folder} and {results_b.folder} differ in their test images or labels")
    a, b = (
        _by_seed(results, rows[rows["seed"].isin(seeds)])
        for results, rows in ((results_a, rows_a), (results_b, rows_b))
    )
    classes, groups, theirs = results_a.truth["classes"], results_a.truth["groups"], _hits(results_b, b)
    found = {
        name: balanced_difference(hits - theirs[name][0], labels, groups, confidence)
        for name, (hits, labels) in _hits(results_a, a).items()
    }
    if auc:
        probabilities = a.class_probabilities, b.class_probabilities
        found["auc"] = metrics.auc_difference(*probabilities, classes, groups, confidence)
    return found


def balanced_difference(
    gains: np.ndarray, labels: np.ndarray, groups: np.ndarray, confidence: float = 0.95
) -> Difference:
    """Return a difference in balanced accuracy. `gains` [S, N, J] is 1 or -1 where only A or B is right."""
    return Difference(*metrics.balanced_mean(gains, labels, groups, confidence, lowest=-1), len(gains))


def difference_table(results: Results, method: str | None = None) -> pd.DataFrame:
    """Return `method` less each other method, with a row for each eps, other method and metric.

    The default is the method that the report is about. Intervals are at the study's confidence, and `winner`
    is empty where the difference is within the noise. Methods that share no seed are not compared.
    """
    confidence, records = results.manifest["settings"]["confidence"], []
    for eps, rows in results.rows.groupby("eps", sort=False):
        sides, name = dict(list(rows.groupby("method", sort=False))), method or subject_name(results, rows)
        if (own := sides.pop(name, None)) is None:
            continue
        for other, theirs in sides.items():
            if not theirs["seed"].isin(own["seed"]).any():
                continue
            for metric, found in paired_difference(
                results, own, results, theirs, confidence, auc=True
            ).items():
                if not math.isnan(found.difference):
                    records.append((eps, name, other, metric, *found, ("", name, other)[found.ahead]))
    return pd.DataFrame(records, columns=["eps", "method", "other", "metric", *Difference._fields, "winner"])


def _by_seed(results: Results, rows: pd.DataFrame) -> Answers:
    """Return the answers of several rows, with a leading axis of seeds in rising order."""
    each = [answers(results, file) for file in rows.sort_values("seed")["predictions"]]
    return Answers(*map(np.stack, zip(*each, strict=True)))


def _hits(results: Results, own: Answers) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return, for each balanced accuracy, whether each answer is right [S, N, J], and the labels [N, J]."""
    values = finding_values(results.truth["findings"], results.rules)
    # A finding has a balanced accuracy only if its labels have two values or more.
    is_scored = ((values >= 0) & (values != values.max(axis=0))).any(axis=0)
    labels = results.truth["classes"][:, None], np.where(is_scored, values, -1)
    said = own.classes[..., None], np.stack([finding_values(each, results.rules) for each in own.findings])
    return {
        name: ((answer == truth).astype(np.int8), truth)
        for name, answer, truth in zip(ACCURACIES, said, labels, strict=True)
    }


def _same_images(a: Results, rows_a: pd.DataFrame, b: Results, rows_b: pd.DataFrame) -> bool:
    """Compare by the names in the user's table, since the data may have moved between the two studies."""
    first, second = (
        results.predictions(rows["predictions"].iloc[0])["image"]
        for results, rows in ((a, rows_a), (b, rows_b))
    )
    labels = (np.array_equal(a.truth[name], b.truth[name]) for name in ("classes", "findings"))
    return first.equals(second) and all(labels)
