"""Dual ascent on Cooper, with a step that needs no tuning."""

from typing import Any

import cooper
import numpy as np
import torch
from torch import Tensor

GAIN = 0.2  # the share by which one update changes a multiplier whose rate is twice its target
START = 0.7
FLOOR = 0.02  # added to a multiplier to scale its step, so that it can reach zero and leave it
CAP = 30.0
AIM = 0.9  # of the target, so that several noisy rates are often within their targets at once
STEEPNESS = 1.5  # the multiplier that a budget needs grows about as this power of 1 / eps
PATIENCE = 40  # updates until multipliers fall as fast as they rise


class _CappedMultiplier(cooper.multipliers.DenseMultiplier):
    @torch.no_grad()
    def post_step_(self) -> None:
        self.weight.clamp_(0, CAP)


class Dual(cooper.ConstrainedMinimizationProblem):
    """One vector of multipliers, on the CPU.

    A rate falls roughly as a power of its multiplier, so the error is relative to the target and the
    step relative to the multiplier. That suits every eps and every scale of surrogate. Clipping the
    error keeps a model that has not learnt yet from winding its multipliers up. Multipliers fall slowly
    at first, because the rules also supervise unlabelled images, even where the budget is loose.
    """

    def __init__(self, eps: np.ndarray, multipliers: list[float] | None = None, updates: int = 0) -> None:
        super().__init__()
        self.eps, self.updates = eps, updates
        self.multiplier = _CappedMultiplier(init=torch.tensor(multipliers or [START] * len(eps)))
        self.rates = cooper.Constraint(cooper.ConstraintType.INEQUALITY, multiplier=self.multiplier)
        ascent = torch.optim.SGD(self.multiplier.parameters(), lr=GAIN, maximize=True)
        self.optimizer = cooper.optim.SimultaneousOptimizer(self, [], ascent)

    def compute_cmp_state(self, rates: np.ndarray, targets: np.ndarray) -> cooper.CMPState:
        error = (rates - AIM * targets) / np.maximum(targets, self.eps / 4)
        fall = min(1, (self.updates / PATIENCE) ** 2)
        # Only a rate over its target raises its multiplier, and one with no images leaves it alone.
        error = np.nan_to_num(error).clip(-fall, np.where(rates > targets, 1, 0))
        violation = torch.from_numpy(error).float() * (self.multiplier().detach() + FLOOR)
        return cooper.CMPState(observed_constraints={self.rates: cooper.ConstraintState(violation)})

    def step(self, rates: np.ndarray, targets: np.ndarray) -> Tensor:
        """The multipliers after one step."""
        with torch.inference_mode(False), torch.enable_grad():
            self.updates += 1
            self.optimizer.zero_grad()
            self.compute_cmp_state(rates, targets).compute_dual_lagrangian().backward()
            self.optimizer.dual_step()
            return self.multiplier().detach()

    def adopt(self, eps: np.ndarray) -> Tensor:
        """The multipliers, scaled from those that suited `eps`."""
        self.multiplier.weight.data *= torch.from_numpy(eps / self.eps).float() ** STEEPNESS
        self.multiplier.post_step_()
        return self.multiplier().detach()

    def progress(self) -> dict[str, Any]:
        return {"multipliers": self.multiplier().tolist(), "updates": self.updates}

    def __reduce__(self) -> tuple[Any, ...]:
        return Dual, (self.eps, *self.progress().values())  # Cooper's problems cannot be copied as they are
