"""Which images a step sees, and what each of their labels weighs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from lagrange_consistency.data.schema import Cohort

LABELLED_SHARE = 0.5


class Batch(NamedTuple):
    inputs: Tensor  # uint8 images [B, S, S, channels], or cached features
    labels: Tensor  # int64 [B, 1 + K]: the class, then each finding; 0 where unknown
    weights: Tensor  # [B, 1 + K]: 0 where unknown
    subgroups: Tensor  # int64 [B, columns]
    marked: Tensor  # boolean [B]
    changes: Tensor  # [B, 8]: how to augment the images
    masks: Tensor | None = None  # boolean [B, S, S, 1]

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(*(function(part) for part in self if part is not None))


class Sampler:
    """Draws training rows, weighted so that the expected loss is 3.20 with all values of a label equal.

    By default half of a batch has labels and half is any image, so the rules cover unlabelled ones.
    With `one_label`, as in the thesis, each step draws one label and only images that have it.
    """

    def __init__(self, cohort: Cohort, batch_size: int, one_label: bool) -> None:
        self.rows, self.batch_size, self.one_label = cohort.rows("train"), batch_size, one_label
        self.labels = np.column_stack(
            [cohort.classes[self.rows].astype(np.int16), cohort.findings[self.rows]]
        )
        known = self.labels >= 0
        findings = known.shape[1] - 1
        self.importance = np.array([1.0] + [1 / max(findings, 1)] * findings) * known.any(axis=0)
        self.having = [np.flatnonzero(column) for column in known.T]

        labelled = np.zeros(len(self.rows))
        for having, importance in zip(self.having, self.importance, strict=True):
            labelled[having] += importance / max(len(having), 1) / self.importance.sum()
        self.cumulative = np.cumsum(labelled)
        self.labelled_count = round(LABELLED_SHARE * batch_size)
        share = self.labelled_count / batch_size
        chance = share * labelled + (1 - share) / len(self.rows)

        self.value_weights = np.zeros((1 + findings, len(cohort.rules.classes)), dtype=np.float32)
        for label, having in enumerate(self.having):
            drawn = np.full(len(having), 1 / max(len(having), 1)) if one_label else chance[having]
            mass = np.bincount(self.labels[having, label], drawn)
            values = np.flatnonzero(mass)
            importance = 1 if one_label else self.importance[label]
            self.value_weights[label, values] = importance / (mass[values] * len(values))

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The cohort's rows [B], their labels [B, 1 + K] and the labels' weights [B, 1 + K]."""
        columns = np.arange(self.labels.shape[1])
        used = np.ones(len(columns), dtype=bool)
        if self.one_label:
            label = rng.choice(columns, p=self.importance / self.importance.sum())
            picks, used = rng.choice(self.having[label], self.batch_size), columns == label
        else:
            labelled = np.searchsorted(self.cumulative, rng.random(self.labelled_count) * self.cumulative[-1])
            picks = np.r_[labelled, rng.integers(len(self.rows), size=self.batch_size - self.labelled_count)]
        labels = self.labels[picks].astype(np.int64)
        weights = self.value_weights[columns, labels] * ((labels >= 0) & used)
        return self.rows[picks], labels.clip(0), weights
