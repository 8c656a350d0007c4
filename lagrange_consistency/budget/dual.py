"""The dual problem: Cooper's multipliers, penalty coefficients and dual optimiser, on the CPU."""

from copy import deepcopy
from typing import Any

import cooper
import numpy as np
import torch
from torch import Tensor

from lagrange_consistency.budget.schemes import DualInputs, DualScheme
from lagrange_consistency.errors import InputError, TrainingError

PENALTY_GROWTH_LIMIT = 100  # or the coefficient of a target that is out of reach would overflow


class _CappedMultiplier(cooper.multipliers.DenseMultiplier):
    def __init__(self, init: Tensor, cap: float) -> None:
        super().__init__(init=init)
        self.cap = cap

    @torch.no_grad()
    def post_step_(self) -> None:
        self.weight.clamp_(0, self.cap)


class DualProblem(cooper.ConstrainedMinimizationProblem):
    """The state of a dual scheme for rates with the budgets `eps`, optionally restored from `progress`.

    All rates are one vector constraint, because Cooper orders several multipliers differently in each
    process, and a resumed optimiser could then swap their states.
    """

    @torch.inference_mode(False)
    def __init__(self, scheme: DualScheme, eps: np.ndarray, progress: dict[str, Any] | None = None) -> None:
        super().__init__()
        if not scheme.formulation.expects_multiplier:
            raise InputError(f"the formulation of the dual scheme {scheme.name!r} must have multipliers")
        self.scheme, self.eps, self.updates = scheme, eps, 0
        self.violations = torch.zeros(len(eps))  # the last strict violation of each rate
        self.multiplier = _CappedMultiplier(torch.full((len(eps),), float(scheme.start)), scheme.cap)
        self.penalty = cooper.penalty_coefficients.DensePenaltyCoefficient(
            torch.full((len(eps),), float(scheme.initial_penalty()))
        )
        self.rates = cooper.Constraint(
            cooper.ConstraintType.INEQUALITY,
            scheme.formulation,
            self.multiplier,
            self.penalty if scheme.formulation.expects_penalty_coefficient else None,
        )
        self.ascent = scheme.optimizer(self.multiplier.parameters())
        if not all(group.get("maximize") for group in self.ascent.param_groups):
            raise InputError(f"the optimiser of the dual scheme {scheme.name!r} needs maximize=True")
        self.optimizer = cooper.optim.SimultaneousOptimizer(self, [], self.ascent)
        if progress:
            self._restore(progress)

    @property
    def values(self) -> Tensor:
        """The multipliers [M]."""
        return self.multiplier.weight.data

    def compute_cmp_state(self, rates: np.ndarray, targets: np.ndarray) -> cooper.CMPState:
        """Return Cooper's state for counted rates. Only its `strict_violation` takes part in a step."""
        inputs = DualInputs(rates, targets, self.eps, self.values.numpy().copy(), self.updates)
        given = np.asarray(self.scheme.strict_violation(inputs))
        if given.shape != self.eps.shape:
            raise InputError(f"the dual scheme {self.scheme.name!r} must give one violation for each rate")
        strict = torch.from_numpy(np.where(np.isnan(rates), 0, given)).float()
        if not strict.isfinite().all():
            raise TrainingError(f"the dual scheme {self.scheme.name!r} gave a violation that is not finite")
        state = cooper.ConstraintState(
            torch.zeros_like(strict), strict_violation=strict, contributes_to_primal_update=False
        )
        return cooper.CMPState(observed_constraints={self.rates: state})

    def step(self, rates: np.ndarray, targets: np.ndarray) -> None:
        """Take one dual step. A rate that is NaN, because no image counts, keeps all of its state."""
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            before = {key: value.clone() for key, value in self._per_rate().items()}
            self.updates += 1
            self.optimizer.zero_grad()
            state = self.compute_cmp_state(rates, targets)
            state.compute_dual_lagrangian().backward()
            self.optimizer.dual_step()
            self.violations = state.observed_constraints[self.rates].extract_violations()[1]
            if updater := self.scheme.penalty_updater():
                updater.step(state.observed_constraints)
                self.penalty.value.clamp_(max=PENALTY_GROWTH_LIMIT * self.penalty.init)
            unobserved, after = torch.from_numpy(np.isnan(rates)), self._per_rate()
            for key, value in before.items():
                after[key][unobserved] = value[unobserved]

    def adopt(self, eps: np.ndarray) -> None:
        """Rescale multipliers that were learnt under the budgets `eps` to suit this problem's."""
        self.values.copy_(self.scheme.rescale(self.values, torch.from_numpy(eps / self.eps).float()))
        self.multiplier.post_step_()

    def progress(self) -> dict[str, Any]:
        """Return a copy of the state that `torch.load` accepts under `weights_only`.

        The optimiser's settings are left out: the scheme states them, and nuPI's include an enum.
        """
        return {
            "updates": self.updates,
            "multipliers": self.values.tolist(),
            "penalties": self.penalty.value.tolist(),
            "violations": self.violations.tolist(),
            "optimizer": deepcopy(self.ascent.state_dict()["state"]),
        }

    def _restore(self, progress: dict[str, Any]) -> None:
        self.updates, self.violations = progress["updates"], torch.tensor(progress["violations"])
        self.values.copy_(torch.tensor(progress["multipliers"]))
        self.penalty.value = torch.tensor(progress["penalties"])
        self.ascent.load_state_dict(self.ascent.state_dict() | {"state": deepcopy(progress["optimizer"])})

    def _per_rate(self) -> dict[Any, Tensor]:
        """Return every tensor of the state that has one value for each rate."""
        held = self.ascent.state.get(self.multiplier.weight, {})
        return {
            "multipliers": self.values,
            "penalties": self.penalty.value,
            "violations": self.violations,
            **{
                ("optimizer", key): value
                for key, value in held.items()
                if isinstance(value, Tensor) and value.shape == self.values.shape
            },
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return DualProblem, (self.scheme, self.eps, self.progress())  # Cooper's problems cannot be copied
