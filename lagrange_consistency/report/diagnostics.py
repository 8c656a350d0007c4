"""These tables show how right one model is by class and by finding, with intervals over patients."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.report.intervals import share_interval
from lagrange_consistency.report.wording import UNKNOWN, Cell, Table, percent

LARGEST_MATRIX, MOST_CONFUSIONS = 10, 20


def detection(
    kind: str,
    names: Sequence[str],
    said: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    confidence: float,
) -> Table:
    """List sensitivity and specificity for each column of the decisions `said` and `labels`, both [N, J]."""
    body = []
    for name, own, truth in zip(names, said.T, labels.T, strict=True):
        sides = [truth == 1, truth == 0]
        sizes = Cell(f"{sides[0].sum():,} / {sides[1].sum():,}")
        body.append(
            [Cell(name), sizes, *(_share((own == truth)[side], groups[side], confidence) for side in sides)]
        )
    header = [Cell(kind), Cell("Images with / without"), Cell("Sensitivity"), Cell("Specificity")]
    return Table("", header, body)


def one_against_rest(classes: np.ndarray, count: int) -> np.ndarray:
    """Turn classes [N] into columns [N, count] of 1, 0 and, where the class is unknown, -1."""
    return np.where(classes[:, None] < 0, -1, classes[:, None] == np.arange(count)).astype(np.int8)


def confusion(
    names: Sequence[str], predicted: np.ndarray, classes: np.ndarray, groups: np.ndarray, confidence: float
) -> Table:
    """Lay out the confusion matrix, or for many classes only the commonest mistakes."""

    def cell(true: int, given: int) -> Cell:
        hits = predicted[classes == true] == given
        share = _share(hits, groups[classes == true], confidence)
        return share._replace(text=f"{hits.sum():,} · {share.text}") if len(hits) else share

    if len(names) <= LARGEST_MATRIX:
        body = [[Cell(name), *(cell(i, j) for j in range(len(names)))] for i, name in enumerate(names)]
        return Table("Confusion matrix", [Cell("True class ↓", "predicted →"), *map(Cell, names)], body)
    wrong = (classes >= 0) & (classes != predicted)
    pairs = Counter(zip(classes[wrong], predicted[wrong], strict=True)).most_common(MOST_CONFUSIONS)
    body = [[Cell(names[i]), Cell(names[j]), cell(i, j)] for (i, j), _ in pairs]
    header = [Cell("True class"), Cell("Predicted"), Cell("Images", "share of the true class")]
    return Table(f"The commonest confusions among {len(names):,} classes", header, body)


def rates_by_class(rules: Rules, predicted: np.ndarray, present: np.ndarray) -> pd.DataFrame:
    """Return for each class the `images` given it, and the share of those that break each rule."""
    sizes = np.bincount(predicted, minlength=len(rules.classes))
    rates = {
        name: np.bincount(predicted, broken, len(sizes)) / sizes.clip(1)
        for name, broken in zip(rules.names, rules.broken_by(predicted, present).T, strict=True)
    }
    return pd.DataFrame({"class": rules.classes, "images": sizes, **rates})


def _share(hits: np.ndarray, groups: np.ndarray, confidence: float) -> Cell:
    if not len(hits):
        return Cell(UNKNOWN)
    low, high = share_interval(hits, groups, confidence)
    return Cell(percent(hits.mean(), 0), f"({100 * low:.0f} to {100 * high:.0f})", bar=hits.mean())
