"""Paired differences in balanced accuracy, with intervals over seeds and test patients."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from lagrange_consistency.errors import InputError
from lagrange_consistency.report.summary import ACCURACIES
from lagrange_consistency.results.reader import Results

OURS = "lagrangian"

# Several tables need the same predictions files.
decisions = lru_cache(maxsize=128)(Results.decisions)


class Difference(NamedTuple):
    """The first method less the second, as a share. NaN where the labels cannot tell."""

    difference: float
    low: float
    high: float
    seeds: int

    @property
    def ahead(self) -> int:
        """1 or -1 if the first or the second is ahead beyond the noise, and else 0.

        One seed shows nothing of the noise of training, so it puts no method ahead.
        """
        return 0 if self.seeds < 2 else int(self.low > 0) - int(self.high < 0)


def paired_difference(
    results_a: Results,
    rows_a: pd.DataFrame,
    results_b: Results,
    rows_b: pd.DataFrame,
    confidence: float = 0.95,
) -> dict[str, Difference]:
    """A less B, in `balanced_accuracy` and in `finding_balanced_accuracy`.

    Each side is one row of its `Results.rows` for each seed. The two folders may be one and the same.
    """
    truth, seeds = results_a.truth, sorted(rows_a["seed"])
    if not seeds or seeds != sorted(rows_b["seed"]) or len(set(seeds)) < len(seeds):
        raise InputError("a paired difference needs one row for each seed, and the same seeds on both sides")
    if results_a is not results_b and not _same_images(results_a, rows_a, results_b, rows_b):
        raise InputError(f"{results_a.folder} and {results_b.folder} differ in their test images or labels")
    a, b = (
        zip(*(decisions(results, file) for file in rows.sort_values("seed")["predictions"]), strict=True)
        for results, rows in ((results_a, rows_a), (results_b, rows_b))
    )
    # A finding has a balanced accuracy only if it has both positive and negative labels.
    scored = (truth["findings"] == 0).any(axis=0) & (truth["findings"] == 1).any(axis=0)
    labels = truth["classes"][:, None], np.where(scored, truth["findings"], -1)
    found = {}
    for metric, own, *sides in zip(ACCURACIES, labels, a, b, strict=True):
        first, second = (np.stack(side).reshape(len(seeds), *own.shape) == own for side in sides)
        found[metric] = balanced_difference(first.astype(np.int8) - second, own, truth["groups"], confidence)
    return found


def balanced_difference(
    gains: np.ndarray, labels: np.ndarray, groups: np.ndarray, confidence: float = 0.95
) -> Difference:
    """From `gains` [seeds, N, J], which are 1 where only A is right and -1 where only B is.

    Each value of each column of `labels` [N, J] weighs the same, and -1 is unknown. The variance is that
    over patients of the mean over seeds, plus that between seeds, with Welch's degrees of freedom.
    """
    seeds, (image, column) = len(gains), np.nonzero(labels >= 0)
    if not len(image):
        return Difference(math.nan, math.nan, math.nan, seeds)
    cell = column * (int(labels.max()) + 1) + labels[image, column]
    sizes = np.bincount(cell)
    size = sizes[cell]
    weights, known = 1 / (size * np.count_nonzero(sizes)), gains[:, image, column]
    by_seed, by_image = known @ weights, known.mean(axis=0)
    # A label that only one image has cannot give its own mean, so that image's whole gain counts as noise.
    centred = np.where(size > 1, by_image - np.bincount(cell, by_image)[cell] / size, by_image)
    influence = weights * centred * np.sqrt(size / (size - 1).clip(1))
    by_patient = np.bincount(np.unique(groups, return_inverse=True)[1][image], influence)
    labelled = groups[np.unique(image)]
    mean, patients = float(by_seed.mean()), len(np.unique(labelled))
    if patients < 2:
        return Difference(mean, math.nan, math.nan, seeds)
    parts = [((by_patient**2).sum() * (1 - 1 / len(labelled)) / (1 - 1 / patients), patients - 1)]
    if seeds > 1:
        parts.append((by_seed.var(ddof=1) / seeds, seeds - 1))
    half = 0.0
    if (variance := sum(part for part, _ in parts)) > 0:
        freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
        half = float(stdtrit(freedom, (1 + confidence) / 2)) * math.sqrt(variance)
    return Difference(mean, max(mean - half, -1.0), min(mean + half, 1.0), seeds)


def difference_table(results: Results, method: str = OURS) -> pd.DataFrame:
    """`method` less each other method, at the study's confidence: a row for each eps, other and metric.

    `winner` is empty where the difference is within the noise.
    """
    confidence, records = results.manifest["settings"]["confidence"], []
    for eps, rows in results.rows.groupby("eps", sort=False):
        sides = dict(list(rows.groupby("method", sort=False)))
        if (own := sides.pop(method, None)) is None:
            continue
        for other, theirs in sides.items():
            for metric, found in paired_difference(results, own, results, theirs, confidence).items():
                if not math.isnan(found.difference):
                    records.append((eps, method, other, metric, *found, ("", method, other)[found.ahead]))
    return pd.DataFrame(records, columns=["eps", "method", "other", "metric", *Difference._fields, "winner"])


def _same_images(a: Results, rows_a: pd.DataFrame, b: Results, rows_b: pd.DataFrame) -> bool:
    """By the names in the user's table, since the data may have moved between the two studies."""
    first, second = (
        results.predictions(rows["predictions"].iloc[0])["image"]
        for results, rows in ((a, rows_a), (b, rows_b))
    )
    labels = (np.array_equal(a.truth[name], b.truth[name]) for name in ("classes", "findings"))
    return first.equals(second) and all(labels)
