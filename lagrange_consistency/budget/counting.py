"""Count constraints' rates on held-out images, and set the targets that they are held to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from lagrange_consistency.budget import bounds
from lagrange_consistency.budget.constraints import Constraint, Outputs
from lagrange_consistency.budget.evaluation import Evaluation
from lagrange_consistency.errors import InputError, suggest


class Rate(NamedTuple):
    """A description of one rate that has a budget: a constraint over all images, or within one subgroup."""

    name: str  # as it is displayed, such as "incompatibility: site = A"
    rule: str  # "incompatibility"
    column: str | None  # "site"; None for an overall rate, and within a predicted class
    subgroup: str | None  # "A", or the predicted class; None for an overall rate
    eps: float
    overall: bool


class MeasuredRates(NamedTuple):
    """The measured value and the target of each of a counter's M rates."""

    rates: np.ndarray  # NaN where no image counts
    targets: np.ndarray

    @property
    def excess(self) -> float:
        """How far the worst rate is above its target. Within the targets it is 0 or less."""
        over = (self.rates - self.targets).round(9)
        return float(np.nanmax(over, initial=-1.0))


@dataclass(frozen=True)
class RateCounter:
    """A counter of the rates of some constraints, which also gives each rate its target.

    Attributes:
        constraints: The constraints. One with subgroups has a rate for each of them.
        confidence: A target is so low that its upper bound at this level is within eps. None aims at eps.
        alike: The correlation to expect between the images of one patient.
        targets: Targets by the rate's name, which replace those that follow from the images counted.
    """

    constraints: Sequence[Constraint]
    confidence: float | None = 0.95
    alike: float = 0.5
    targets: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        names = set(self.names)
        for name, target in (self.targets or {}).items():
            if name not in names:
                raise InputError(f"there is no rate {name!r} to give a target; {suggest(name, self.names)}")
            if not 0 < target <= 1:
                raise InputError(f"the target of {name!r} must be above 0 and at most 1, not {target:g}")

    @cached_property
    def rates(self) -> list[Rate]:
        """The description of each of the M rates, in the order that every array here has."""
        return [
            Rate(name, each.rule, each.parts.column if each.parts else None, value, each.eps, not each.parts)
            for each in self.constraints
            for name, value in zip(each.names, each.parts.values if each.parts else [None], strict=True)
        ]

    @property
    def names(self) -> list[str]:
        """The displayed name of each rate."""
        return [rate.name for rate in self.rates]

    @property
    def eps(self) -> np.ndarray:
        """The budget of each rate."""
        return np.array([rate.eps for rate in self.rates])

    @torch.no_grad()
    def measure(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each image breaks each rate, and whether it counts towards it. Both are [N, M]."""
        evaluation = Evaluation(self.constraints, outputs)
        evaluation.check_subgroups()
        return evaluation.broken().cpu().double().numpy(), evaluation.eligible().cpu().numpy()

    def read(self, outputs: Outputs, groups: np.ndarray | None = None) -> MeasuredRates:
        """Return the rates and targets of some held-out outputs. `groups` holds each image's patient."""
        return self.count(*self.measure(outputs), groups)

    def count(self, broken: np.ndarray, eligible: np.ndarray, groups: np.ndarray | None) -> MeasuredRates:
        """Return the rates and targets that follow from the matrices of `measure`."""
        sizes = eligible.sum(axis=0)
        rates = np.where(sizes > 0, broken.sum(axis=0) / sizes.clip(1), np.nan)
        patients = np.arange(len(broken)) if groups is None else np.unique(groups, return_inverse=True)[1]
        given = self.targets or {}
        targets = [
            given.get(rate.name) or self._target(rate, patients[rows])
            for rate, rows in zip(self.rates, eligible.T, strict=True)
        ]
        return MeasuredRates(rates, np.array(targets))

    def _target(self, rate: Rate, patients: np.ndarray) -> float:
        eps, size = rate.eps, len(patients)
        if self.confidence is None:
            return eps
        if not rate.overall and size * eps < 2:
            # One unlucky image would put so small a subgroup over any strict target for good.
            return max(eps, bounds.tolerated(eps, size, self.confidence))
        return bounds.target(eps, size, self.confidence, bounds.crowding(patients), self.alike)
