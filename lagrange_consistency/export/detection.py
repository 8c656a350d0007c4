"""These tables show how well each class and each finding is detected."""

from collections.abc import Sequence

import numpy as np

from lagrange_consistency.export import captions
from lagrange_consistency.export.pooling import Pooled
from lagrange_consistency.export.tables import with_interval, with_spread
from lagrange_consistency.report import metrics
from lagrange_consistency.report.diagnostics import one_against_rest
from lagrange_consistency.report.differences import Answers, answers
from lagrange_consistency.report.intervals import share_interval
from lagrange_consistency.report.wording import UNKNOWN, Cell, Table

Detections = tuple[np.ndarray, np.ndarray]  # the decisions and the probabilities, both [seeds, N, J]


def classes(results: Pooled, eps: float) -> Table:
    """Tabulate the sensitivity, specificity and AUC of each class against the rest."""
    names = results.rules.classes
    methods = {
        method: (own.classes[..., None] == np.arange(len(names)), own.class_probabilities)
        for method, own in _by_method(results, eps).items()
    }
    labels = one_against_rest(results.truth["classes"], len(names))
    return _table(results, eps, "Class", "Each class against the rest", names, labels, methods)


def findings(results: Pooled, eps: float) -> Table:
    """Tabulate the sensitivity, specificity and AUC of each finding, and of each category of one."""
    methods = {
        name: (own.findings, own.finding_probabilities) for name, own in _by_method(results, eps).items()
    }
    labels = results.truth["findings"]
    return _table(results, eps, "Finding", "Each finding", results.rules.findings, labels, methods)


def finding_accuracies(results: Pooled, eps: float) -> Table:
    """Tabulate each finding's balanced accuracy, which needs no predictions."""
    lines = results.findings
    lines = lines[lines["eps"] == eps]
    methods, by_finding = lines["method"].unique(), lines.groupby("finding", sort=False)
    body = [
        [
            Cell(variable.name),
            *(with_spread("accuracy", own["balanced_accuracy"][own["method"] == each]) for each in methods),
        ]
        for variable, (_, own) in zip(results.rules.variables, by_finding, strict=False)
    ]
    spread = " ± is one standard deviation." * any(cell.below for row in body for cell in row)
    caption = f"{captions.source(results.manifest)} {captions.seeds(lines)}{spread}"
    title = f"Balanced accuracy on each finding at eps {eps:g}"
    return Table(title, [Cell("Finding"), *map(Cell, methods)], body, caption)


def _by_method(results: Pooled, eps: float) -> dict[str, Answers]:
    """Return each method's answers at one eps, with a leading axis of seeds."""
    rows = results.rows
    return {
        str(method): Answers(*map(np.stack, zip(*(answers(results, each) for each in files), strict=True)))
        for method, files in rows[rows["eps"] == eps].groupby("method", sort=False)["predictions"]
    }


def _table(
    results: Pooled,
    eps: float,
    kind: str,
    title: str,
    names: Sequence[str],
    labels: np.ndarray,
    methods: dict[str, Detections],
) -> Table:
    groups, confidence, body = results.truth["groups"], results.manifest["settings"]["confidence"], []

    def share(hits: np.ndarray, side: np.ndarray) -> Cell:
        if not side.any():
            return Cell(UNKNOWN)
        limits = np.mean([share_interval(each[side], groups[side], confidence) for each in hits], axis=0)
        return with_interval("accuracy", hits[:, side].mean(), *limits)

    for index, (name, truth) in enumerate(zip(names, labels.T, strict=True)):
        about = [Cell(name), Cell(f"{(truth == 1).sum():,} / {(truth == 0).sum():,}")]
        for method, (said, probabilities) in methods.items():
            hits, own = said[..., index] == truth, probabilities[..., index]
            auc = metrics.auc(np.stack([-own, own], axis=-1), truth, groups, confidence)
            cells = [share(hits, truth == 1), share(hits, truth == 0), with_interval("auc", *auc)]
            body.append([*about, Cell(method), *(Cell(f"{c.text} {c.below}".strip()) for c in cells)])
            about = [Cell(""), Cell("")]
    rows = results.rows
    caption = (
        f"{captions.source(results.manifest)} {captions.seeds(rows[rows['eps'] == eps])} Intervals are at "
        f"{captions.level(results)}, over patients. Those of sensitivity and specificity are each seed's, "
        "averaged."
    )
    header = [kind, "With / without", "Method", "Sensitivity", "Specificity", "AUC"]
    return Table(f"{title} at eps {eps:g}", list(map(Cell, header)), body, caption)
