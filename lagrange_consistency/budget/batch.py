"""The textbook scheme: a dual step on every training batch."""

from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from lagrange_consistency.budget.budget import Budget
from lagrange_consistency.budget.counting import MeasuredRates
from lagrange_consistency.budget.evaluation import Evaluation
from lagrange_consistency.budget.outputs import Outputs
from lagrange_consistency.budget.schemes import BatchAscent, DualScheme


class BatchBudget(Budget):
    """A `Budget` whose multipliers follow the rates of the training batches instead of held-out ones.

    It takes the arguments of `Budget`. `loss` also counts its batch, and `after_step`, which you call
    after each optimiser step, takes one dual step from those counts. They are summed over micro-batches,
    and over the ranks of `torch.distributed`. A rate that no image of the batch counts towards is skipped.

    `update` and `step` move no multiplier. They set the targets, which are those of any other budget, and
    the first of them ends the warm-up. They also supply the rates that a batch cannot count, such as the
    shortcut's.
    """

    def __init__(self, *args: Any, dual: str | DualScheme = BatchAscent(), **kwargs: Any) -> None:  # noqa: B008
        super().__init__(*args, dual=dual, **kwargs)
        constraints = self.counter.constraints
        self._counted = [each for each in constraints if not each.held_out_only]
        self._is_counted = np.array([not each.held_out_only for each in constraints for _ in each.names])
        # Broken and eligible images. It is no buffer, because DDP would overwrite it with rank 0's.
        self._counts = torch.zeros(2, int(self._is_counted.sum()))
        self._held_out: MeasuredRates | None = None

    def forward(self, outputs: Outputs) -> Tensor:
        if self._counted and torch.is_grad_enabled():  # a loss that is only reported is no training batch
            with torch.no_grad():
                batch = Evaluation(self._counted, outputs)
                self._counts = self._counts.to(outputs.classes.device)
                self._counts += torch.stack([batch.broken().sum(dim=0), batch.eligible().sum(dim=0)])
        return super().forward(outputs)

    def after_step(self) -> None:
        """Take a dual step from the images that `loss` has seen since the last one."""
        if self._held_out is not None:
            if self._counted and dist.is_available() and dist.is_initialized():
                dist.all_reduce(self._counts)
            broken, eligible = self._counts.cpu().double().numpy()
            rates = self._held_out.rates.copy()
            rates[self._is_counted] = np.where(eligible > 0, broken / eligible.clip(1), np.nan)
            super().step(MeasuredRates(rates, self._held_out.targets))
        self._counts.zero_()

    def step(self, reading: MeasuredRates) -> None:
        """Take the targets from rates that were counted on held-out images."""
        self._held_out = reading

    def get_extra_state(self) -> dict[str, Any]:
        held_out = self._held_out and [each.tolist() for each in self._held_out]
        return super().get_extra_state() | {"held_out": held_out}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        held_out = state.get("held_out")
        self._held_out = MeasuredRates(*np.array(held_out)) if held_out else None
        self._counts.zero_()
