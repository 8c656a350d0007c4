"""Count constraints' rates on held-out images, and set the targets that they are held to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from lagrange_consistency.budget import bounds
from lagrange_consistency.budget.constraints import Constraint, Outputs


class MeasuredRates(NamedTuple):
    """One value for each of a counter's M rates."""

    rates: np.ndarray  # NaN where no image counts
    targets: np.ndarray

    @property
    def excess(self) -> float:
        """How far the worst rate is above its target. Within the targets it is 0 or less."""
        over = (self.rates - self.targets).round(9)
        return float(np.nanmax(over, initial=-1.0))


@dataclass(frozen=True)
class RateCounter:
    constraints: Sequence[Constraint]
    confidence: float | None = 0.95  # None aims at eps itself
    alike: float = 0.5  # the expected correlation between one patient's images

    @property
    def names(self) -> list[str]:
        return [name for constraint in self.constraints for name in constraint.names]

    @property
    def eps(self) -> np.ndarray:
        return np.array([constraint.eps for constraint in self.constraints for _ in constraint.names])

    @torch.no_grad()
    def measure(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """Violations and eligibility, both [N, M]."""
        broken = torch.cat([each.evaluate(each.broken, outputs).float() for each in self.constraints], dim=1)
        eligible = torch.cat([each.eligible(outputs) for each in self.constraints], dim=1)
        return broken.double().cpu().numpy(), eligible.cpu().numpy()

    def read(self, outputs: Outputs, groups: np.ndarray | None = None) -> MeasuredRates:
        return self.count(*self.measure(outputs), groups)

    def count(self, broken: np.ndarray, eligible: np.ndarray, groups: np.ndarray | None) -> MeasuredRates:
        sizes = eligible.sum(axis=0)
        rates = np.where(sizes > 0, broken.sum(axis=0) / sizes.clip(1), np.nan)
        patients = np.arange(len(broken)) if groups is None else np.asarray(groups)
        owners = [constraint for constraint in self.constraints for _ in constraint.names]
        targets = [
            self._target(owner, patients[rows]) for owner, rows in zip(owners, eligible.T, strict=True)
        ]
        return MeasuredRates(rates, np.array(targets))

    def _target(self, constraint: Constraint, patients: np.ndarray) -> float:
        eps, size = constraint.eps, len(patients)
        if self.confidence is None:
            return eps
        if constraint.parts and size * eps < 2:
            # One unlucky image would put so small a part over any strict target for good.
            return max(eps, bounds.tolerated(eps, size, self.confidence))
        return bounds.target(eps, size, self.confidence, bounds.crowding(patients), self.alike)
