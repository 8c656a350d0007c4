"""The validation split, as every method is steered and judged on it."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency.budget import bounds
from lagrange_consistency.budget.constraints import Outputs, Parts, limited
from lagrange_consistency.budget.counting import MeasuredRates, RateCounter
from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.data.subgroups import subgroups
from lagrange_consistency.logic.repair import as_logits, decide
from lagrange_consistency.settings import DEFAULT_REGULARIZER, Limits
from lagrange_consistency.shortcuts.replacement import logit_change
from lagrange_consistency.training.scores import overall_accuracy


class ValidationScore(NamedTuple):
    reading: MeasuredRates
    accuracy: float

    @property
    def rank(self) -> tuple[float, float]:
        """Larger is better: the most accurate within the targets, or else the nearest to them."""
        return -max(self.reading.excess, 0.0), self.accuracy


class Validator:
    """Builds the gauges for a cohort's budgets, and reads them on its rows."""

    def __init__(
        self,
        dataset: Dataset,
        confidence: float = 0.95,
        by_class: bool = False,
        by_column: Sequence[str] = (),
    ) -> None:
        cohort = self.cohort = dataset.cohort
        self.confidence, self.by_class = confidence, by_class
        self.marked = None if dataset.masks is None else dataset.masks.marked
        self.columns, self.subgroups = subgroups(cohort, by_column)
        self.parts = [
            Parts.by_column(column, values, partial(_subgroup, position))
            for position, (column, values) in enumerate(self.columns.items())
        ]
        if by_class:
            self.parts.insert(0, Parts.by_class(cohort.rules))
        self.rows = cohort.rows("val")
        # No model exists yet whose errors could show how alike a patient's images are, but the labels do.
        seen = np.r_[cohort.rows("train"), self.rows][:20_000]
        labels = np.column_stack([cohort.classes[seen], cohort.findings[seen]]).astype(float)
        labels[labels < 0] = np.nan
        of_class = np.where(
            np.isnan(labels[:, :1]), np.nan, labels[:, :1] == range(len(cohort.rules.classes))
        )
        self.alike = bounds.likeness(np.column_stack([of_class, labels[:, 1:]]), cohort.groups[seen])

    def counter(self, limits: Limits, regularizer: str = DEFAULT_REGULARIZER) -> RateCounter:
        constraints = limited(self.cohort.rules, limits, regularizer, self.parts)
        return RateCounter(constraints, self.confidence, self.alike)

    def outputs(self, logits: Sequence[Tensor], rows: np.ndarray, repaired: bool = False) -> Outputs:
        """From the heads' output on `Network.features`, which has a second view where the task has masks."""
        classes, findings = (part.detach().cpu() for part in logits)
        if repaired:
            rules, shape = self.cohort.rules, classes.shape[:-1]
            decided = decide(classes.flatten(0, -2), findings.flatten(0, -2), rules, repaired=True)
            classes, findings = (part.unflatten(0, shape) for part in as_logits(*decided, rules))
        context = {"subgroups": torch.from_numpy(self.subgroups[rows])}
        if self.marked is None:
            return Outputs(classes, findings, context)
        own, replaced = classes.unbind(dim=1)
        context |= {"marked": torch.from_numpy(self.marked[rows]), "replaced": replaced}
        return Outputs(own, findings[:, 0], context | {"explanation": logit_change(own, replaced)})

    def accuracy(self, outputs: Outputs, rows: np.ndarray) -> float:
        predicted, present = decide(outputs.classes, outputs.findings, self.cohort.rules)
        labels = self.cohort.classes[rows], self.cohort.findings[rows]
        return overall_accuracy(predicted.numpy(), present.numpy(), *labels)

    def score(
        self, logits: Sequence[Tensor], counter: RateCounter, repaired: bool = False
    ) -> ValidationScore:
        """Of logits for the whole validation split."""
        outputs = self.outputs(logits, self.rows, repaired)
        return ValidationScore(
            counter.read(outputs, self.cohort.groups[self.rows]), self.accuracy(outputs, self.rows)
        )


def _subgroup(position: int, outputs: Outputs) -> Tensor:
    return outputs.context["subgroups"][:, position]
