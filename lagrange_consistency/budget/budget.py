"""The budget: a loss term whose weights are steered by rates on held-out images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from lagrange_consistency.budget.constraints import Constraint, Outputs, Parts, limited
from lagrange_consistency.budget.counting import MeasuredRates, RateCounter
from lagrange_consistency.budget.dual import Dual
from lagrange_consistency.budget.weights import Weighted
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.settings import DEFAULT_REGULARIZER, Limits, check_confidence


class Budget(Weighted):
    """Holds rates within their budgets on new images.

    Add `loss` to each training step, and call `update` with held-out logits some 30 times or more
    over the run. The loss is zero until the first update, so delaying that gives a warm-up.

    Args:
        rules: The rules that `eps` applies to. Leave it out to use only your own constraints.
        eps: The budget for incompatibility and for insufficiency, or `Limits` that set them apart.
        constraints: Further constraints, each with its own multiplier.
        parts: Hold the rules' budgets within each of these parts too.
        regularizer: The pair of surrogates.
        confidence: Rates are aimed so low that their bound at this level is within eps.
        alike: The correlation to expect between images of one group.
        across_ranks: Each rank of `torch.distributed` gives `update` its own share of the held-out images.
    """

    def __init__(
        self,
        rules: Rules | None = None,
        eps: float | Limits = 0.05,
        *,
        constraints: Sequence[Constraint] = (),
        parts: Sequence[Parts] = (),
        regularizer: str = DEFAULT_REGULARIZER,
        confidence: float | None = 0.95,
        alike: float = 0.5,
        across_ranks: bool = False,
    ) -> None:
        limits = eps if isinstance(eps, Limits) else Limits.of(eps)
        constraints = [*limited(rules, limits, regularizer, parts), *constraints]
        counter = RateCounter(constraints, confidence, alike)
        if not constraints or len(set(counter.names)) < len(counter.names):
            raise InputError("a budget needs rules or constraints, and each constraint a name of its own")
        if confidence is not None:
            check_confidence(confidence)
        super().__init__([0.0] * len(counter.names))
        self.counter, self.across_ranks = counter, across_ranks
        self._dual = Dual(counter.eps)

    @property
    def multipliers(self) -> dict[str, float]:
        return dict(zip(self.counter.names, self.weights.tolist(), strict=True))

    def surrogates(self, outputs: Outputs) -> Tensor:
        return torch.cat([each.evaluate(each.surrogate, outputs) for each in self.counter.constraints], dim=1)

    def update(self, classes: Tensor, findings: Tensor, groups: Any = None, **context: Any) -> MeasuredRates:
        """Move the multipliers, given held-out logits in evaluation mode and each image's patient.

        The reading's `excess` is 0 or less when the model that gave these logits is within its targets.
        """
        outputs = Outputs(classes.float(), findings.float(), context)
        patients = groups.cpu().numpy() if isinstance(groups, Tensor) else groups
        shares = [(outputs.finite(), *self.counter.measure(outputs), patients)]
        if self.across_ranks and dist.is_initialized():
            own, shares = shares[0], shares * dist.get_world_size()
            dist.all_gather_object(shares, own)
        finite, broken, eligible, given = zip(*shares, strict=True)
        if not all(finite):
            raise InputError("the held-out logits are not finite, so no rate can be counted")
        patients = None if groups is None else np.concatenate(given)
        reading = self.counter.count(np.concatenate(broken), np.concatenate(eligible), patients)
        self.step(reading)
        return reading

    def step(self, reading: MeasuredRates) -> None:
        """Move the multipliers, given rates that were counted elsewhere."""
        self.weights.copy_(self._dual.step(*reading))

    def adopt(self, eps: np.ndarray) -> None:
        """Suit the multipliers to this budget, after loading the state of one that had these `eps`."""
        self.weights.copy_(self._dual.adopt(eps))

    def get_extra_state(self) -> dict[str, Any]:
        return {"format": 1, "names": self.counter.names, **self._dual.progress()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if state["names"] != self.counter.names:
            raise InputError(f"this state is of a budget on {state['names']}, not on {self.counter.names}")
        self._dual = Dual(self.counter.eps, state["multipliers"], state["updates"])
