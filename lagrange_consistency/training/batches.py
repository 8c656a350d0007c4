"""The sampler decides which images a step sees, and what each of their labels weighs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency.data.schema import Cohort
from lagrange_consistency.training.facts import Facts
from lagrange_consistency.training.scores import finding_values

LABELLED_SHARE = 0.5


class Batch(NamedTuple):
    """This is a batch or micro-batch on the device. It is flat, so each field can be copied or indexed."""

    inputs: Tensor  # uint8 images [B, S, S, channels], or cached features
    weights: Tensor  # [B, 1 + K]: what each label weighs, and 0 where it is unknown
    labels: Tensor  # this field and the next three are those of `Facts`
    subgroups: Tensor
    marked: Tensor
    columns: Tensor
    changes: Tensor  # [B, 8]: how to augment the images; with self-training, the stronger view's follow
    masks: Tensor | None = None  # boolean [B, S, S, 1]

    @property
    def facts(self) -> Facts:
        return Facts(self.labels, self.subgroups, self.marked, self.columns)

    @staticmethod
    def joined(batches: Sequence["Batch"]) -> "Batch":
        """Concatenate batches."""
        return Batch(*(torch.cat(parts) for parts in zip(*batches, strict=True) if parts[0] is not None))

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(*(function(part) for part in self if part is not None))


class Sampler:
    """A sampler draws training rows, weighted so that all values of a label count equally in the loss.

    The first `labelled_share` of a batch has labels. The rest is any image, so rules cover unlabelled ones.
    With `one_label`, as in the thesis, each step draws one label and only images that have it.
    """

    def __init__(
        self, cohort: Cohort, batch_size: int, one_label: bool, labelled_share: float = LABELLED_SHARE
    ) -> None:
        self.rows, self.batch_size, self.one_label = cohort.rows("train"), batch_size, one_label
        rules = cohort.rules
        of_findings = finding_values(cohort.findings[self.rows], rules)
        self.labels = np.column_stack([cohort.classes[self.rows].astype(np.int16), of_findings])
        # For each column of a batch's labels: the label that it belongs to, and its category or else -1.
        variables = list(enumerate(rules.variables, 1))
        self.label_of = np.array([0, *(label for label, each in variables for _ in each.columns)])
        self.category = np.array(
            [-1, *(i for _, each in variables for i in range(len(each.categories)) or [-1])]
        )
        known = self.labels >= 0
        findings = known.shape[1] - 1
        self.importance = np.array([1.0] + [1 / max(findings, 1)] * findings) * known.any(axis=0)
        self.having = [np.flatnonzero(column) for column in known.T]

        labelled = np.zeros(len(self.rows))
        for having, importance in zip(self.having, self.importance, strict=True):
            labelled[having] += importance / max(len(having), 1) / (self.importance.sum() or 1)
        self.cumulative = np.cumsum(labelled)
        self.labelled_count = round(labelled_share * batch_size)
        share = self.labelled_count / batch_size
        self.chance = chance = share * labelled + (1 - share) / len(self.rows)

        self.value_weights = np.zeros((1 + findings, max(2, self.labels.max() + 1)), dtype=np.float32)
        for label, having in enumerate(self.having):
            drawn = np.full(len(having), 1 / max(len(having), 1)) if one_label else chance[having]
            mass = np.bincount(self.labels[having, label], drawn)
            values = np.flatnonzero(mass)
            importance = 1 if one_label else self.importance[label]
            self.value_weights[label, values] = importance / (mass[values] * len(values))

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the cohort's rows [B] and their labels' weights [B, 1 + K]."""
        columns = np.arange(self.labels.shape[1])
        used = np.ones(len(columns), dtype=bool)
        if self.one_label:
            label = rng.choice(columns, p=self.importance / self.importance.sum())
            picks, used = rng.choice(self.having[label], self.batch_size), columns == label
        else:
            labelled = np.searchsorted(self.cumulative, rng.random(self.labelled_count) * self.cumulative[-1])
            picks = np.r_[labelled, rng.integers(len(self.rows), size=self.batch_size - self.labelled_count)]
        return self.rows[picks], self.weights_of(picks, used)

    def weights_of(self, picks: np.ndarray, used: np.ndarray | bool = True) -> np.ndarray:
        """Return the weights [B, 1 + K] of the `used` labels, for some positions in `rows`.

        A categorical finding's weight is on the column of its true category alone.
        """
        labels, columns = self.labels[picks].astype(np.int64), np.arange(self.labels.shape[1])
        weights = self.value_weights[columns, labels] * ((labels >= 0) & used)
        is_true = (self.category < 0) | (labels[:, self.label_of] == self.category)
        return np.ascontiguousarray(weights[:, self.label_of] * is_true)
