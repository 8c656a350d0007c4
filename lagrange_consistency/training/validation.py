"""The validator steers and judges every method on the validation split."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency.budget import bounds
from lagrange_consistency.budget.constraints import Constraint, Outputs, Parts, limited, with_parts
from lagrange_consistency.budget.counting import RateCounter
from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.logic.rates import inconsistent
from lagrange_consistency.logic.repair import decide
from lagrange_consistency.methods.method import ValidationScore
from lagrange_consistency.methods.problem import Problem
from lagrange_consistency.settings import DEFAULT_REGULARIZER, SHORTCUT, Limits
from lagrange_consistency.shortcuts.replacement import logit_change
from lagrange_consistency.training.facts import Facts, FactTable
from lagrange_consistency.training.own_constraints import check_names, fitted
from lagrange_consistency.training.scores import overall_accuracy, overall_standard_error


class Validator:
    """A validator builds the constraints of a budget, sets their targets and scores logits by them.

    Args:
        dataset: The images, with their splits.
        confidence: The level of the bounds that targets aim for.
        by_class: Also hold the rules' and the shortcut's budgets within each predicted class.
        by_column: Also hold every budget within each value of these columns.
        constraints: Further constraints.
        facts: The dataset's `FactTable`, if it exists already.
    """

    def __init__(
        self,
        dataset: Dataset,
        confidence: float = 0.95,
        by_class: bool = False,
        by_column: Sequence[str] = (),
        constraints: Sequence[Constraint] = (),
        facts: FactTable | None = None,
    ) -> None:
        cohort = self.cohort = dataset.cohort
        self.confidence, self.rows, self.has_masks = confidence, cohort.rows("val"), dataset.masks is not None
        self.facts = facts or FactTable(dataset, by_column, with_columns=bool(constraints))
        self.column_parts = [
            Parts.by_column(column, values, partial(_subgroup, position))
            for position, (column, values) in enumerate(self.facts.subgroup_values.items())
        ]
        self.parts = [Parts.by_class(cohort.rules)] * by_class + self.column_parts
        self.alike = self._likeness_of_labels()
        check_names(constraints, [*cohort.rules.names, "inconsistency", "semantic", SHORTCUT])
        self.own_constraints = [fitted(each, self._random_outputs(np.arange(2), 0)) for each in constraints]
        self.folds = [self]  # the validators of a cross-validation, which share their targets
        self._counters: dict[tuple[Limits, str], RateCounter] = {}

    def problem(self, limits: Limits, regularizer: str = DEFAULT_REGULARIZER) -> Problem:
        counter = self.counter(limits, regularizer)
        return Problem(self.cohort.rules, limits, regularizer, counter, self.own_constraints)

    def counter(self, limits: Limits, regularizer: str = DEFAULT_REGULARIZER) -> RateCounter:
        """Return all constraints of a budget. Targets are fixed, unless logits decide what is counted."""
        if (limits, regularizer) not in self._counters:
            constraints = limited(self.cohort.rules, limits, regularizer, self.parts)
            constraints += with_parts(self.own_constraints, self.column_parts)
            counter = RateCounter(constraints, self.confidence, self.alike)
            found = [fold._fixed_targets(replace(counter, alike=fold.alike)) for fold in self.folds]
            targets = {name: min(each[name] for each in found) for name in set.intersection(*map(set, found))}
            self._counters[limits, regularizer] = replace(counter, targets=targets)
        return self._counters[limits, regularizer]

    def outputs(self, logits: Sequence[Tensor], rows: np.ndarray) -> Outputs:
        """Add the facts about `rows` to their logits, which have a second view where the task has masks."""
        classes, findings = (part.detach().cpu() for part in logits)
        context = self.facts.context(Facts(*map(torch.from_numpy, self.facts[rows])))
        if not self.has_masks:
            return Outputs(classes, findings, context)
        own, replaced = classes.unbind(dim=1)
        context |= {"replaced": replaced, "explanation": logit_change(own, replaced)}
        return Outputs(own, findings[:, 0], context)

    def accuracy(self, outputs: Outputs, rows: np.ndarray) -> float:
        """Return what models are chosen by: the mean of the class's and the findings' balanced accuracy."""
        return overall_accuracy(*self._decisions_and_labels(outputs, rows), self.cohort.rules)

    def score(self, logits: Sequence[Tensor], counter: RateCounter) -> ValidationScore:
        """Score the decoded logits of the whole validation split."""
        outputs, rules = self.outputs(logits, self.rows), self.cohort.rules
        compared = self._decisions_and_labels(outputs, self.rows)
        return ValidationScore(
            counter.read(outputs, self.cohort.groups[self.rows]),
            overall_accuracy(*compared, rules),
            inconsistent(outputs.classes, outputs.findings, rules).double().mean().item(),
            overall_standard_error(*compared, rules),
        )

    def counted(self, counter: RateCounter, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the images among `rows` that each rate counts, for the rates where logits play no part."""
        one, other = (counter.measure(self._random_outputs(rows, seed))[1].T for seed in (0, 1))
        by_class = {rate.name for rate in counter.rates if not rate.overall and rate.column is None}
        pairs = zip(counter.names, one, other, strict=True)
        return {name: rows[a] for name, a, b in pairs if name not in by_class and np.array_equal(a, b)}

    def _decisions_and_labels(
        self, outputs: Outputs, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        predicted, present = decide(outputs.classes, outputs.findings, self.cohort.rules)
        return predicted.numpy(), present.numpy(), self.cohort.classes[rows], self.cohort.findings[rows]

    def _fixed_targets(self, counter: RateCounter) -> dict[str, float]:
        if not len(self.rows):
            return {}
        reading = counter.read(self._random_outputs(self.rows, 0), self.cohort.groups[self.rows])
        fixed = self.counted(counter, self.rows)
        return {
            name: float(each)
            for name, each in zip(counter.names, reading.targets, strict=True)
            if name in fixed
        }

    def _random_outputs(self, rows: np.ndarray, seed: int) -> Outputs:
        rules, generator = self.cohort.rules, torch.Generator().manual_seed(seed)
        shape = (len(rows), 2) if self.has_masks else (len(rows),)
        logits = [
            torch.randn(*shape, len(each), generator=generator) for each in (rules.classes, rules.findings)
        ]
        return self.outputs([4 * part for part in logits], rows)

    def _likeness_of_labels(self) -> float:
        """Estimate how alike a patient's images are. No model exists yet whose errors could show it."""
        cohort = self.cohort
        seen = np.r_[cohort.rows("train"), self.rows][:20_000]
        labels = np.column_stack([cohort.classes[seen], cohort.findings[seen]]).astype(float)
        labels[labels < 0] = np.nan
        of_class = np.where(
            np.isnan(labels[:, :1]), np.nan, labels[:, :1] == range(len(cohort.rules.classes))
        )
        return bounds.likeness(np.column_stack([of_class, labels[:, 1:]]), cohort.groups[seen])


def _subgroup(position: int, outputs: Outputs) -> Tensor:
    return outputs.context["subgroups"][:, position]
