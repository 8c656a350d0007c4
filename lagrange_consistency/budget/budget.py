"""The budget: a loss term whose Lagrange multipliers are steered by rates on held-out images."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency.budget.constraints import Constraint, Outputs, Parts, limited
from lagrange_consistency.budget.counting import MeasuredRates, RateCounter
from lagrange_consistency.budget.dual import DualProblem
from lagrange_consistency.budget.evaluation import Evaluation
from lagrange_consistency.budget.held_out import count_held_out
from lagrange_consistency.budget.schemes import DualScheme, dual_scheme
from lagrange_consistency.budget.weights import LossTerm
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.settings import DEFAULT_REGULARIZER, Limits, check_confidence

FORMAT = 2


class Budget(LossTerm):
    """A loss term that holds rates within their budgets on new images.

    Add `loss` to each training step, and call `update` with held-out logits some 30 times or more
    over the run. The loss is zero until the first update, so delaying that gives a warm-up. `loss`
    changes no state and reads nothing from the device.

    Args:
        rules: The rules that `eps` applies to. Leave it out to use only your own constraints.
        eps: The budget for each rule, or `Limits` that set them apart.
        constraints: Further constraints, each with its own multiplier.
        parts: Hold the rules' budgets within each of these subgroups too.
        regularizer: The name of the rules' surrogates.
        dual: How the multipliers move: "relative" (the default), "ascent", "nupi", "augmented", or an
            instance of `DualScheme`.
        confidence: Rates are aimed so low that their bound at this level is within eps. None aims at eps.
        alike: The correlation to expect between images of one group.
        targets: Targets by the rate's name, in place of those that follow from `confidence`.
        across_ranks: Each rank of `torch.distributed` gives `update` its own share of the held-out images.
    """

    # Copies of the dual problem's state on the model's device. They are only ever updated in place.
    weights: Tensor
    penalties: Tensor
    violations: Tensor

    def __init__(
        self,
        rules: Rules | None = None,
        eps: float | Limits = 0.05,
        *,
        constraints: Sequence[Constraint] = (),
        parts: Sequence[Parts] = (),
        regularizer: str = DEFAULT_REGULARIZER,
        dual: str | DualScheme = "relative",
        confidence: float | None = 0.95,
        alike: float = 0.5,
        targets: Mapping[str, float] | None = None,
        across_ranks: bool = False,
    ) -> None:
        super().__init__()
        limits = eps if isinstance(eps, Limits) else Limits.of(eps)
        constraints = [*limited(rules, limits, regularizer, parts), *constraints]
        counter = RateCounter(constraints, confidence, alike, targets)
        if not constraints or len(set(counter.names)) < len(counter.names):
            raise InputError("a budget needs rules or constraints, and each constraint a name of its own")
        if confidence is not None:
            check_confidence(confidence)
        self.counter, self.dual, self.across_ranks = counter, dual_scheme(dual), across_ranks
        self._problem = DualProblem(self.dual, counter.eps)
        self.register_buffer("weights", torch.zeros(len(counter.names)))
        self.register_buffer("penalties", self._problem.penalty(), persistent=False)
        self.register_buffer("violations", torch.zeros(len(counter.names)), persistent=False)

    @property
    def multipliers(self) -> dict[str, float]:
        """The multiplier that the loss now gives to each rate, by the rate's name."""
        return dict(zip(self.counter.names, self.weights.tolist(), strict=True))

    def forward(self, outputs: Outputs) -> Tensor:
        means = Evaluation(self.counter.constraints, outputs).surrogates().mean(dim=0)
        # Autograd keeps copies, so that an update between `loss` and `backward` does not disturb it.
        state = (each.to(means, copy=True) for each in (self.weights, self.penalties, self.violations))
        return self.dual.loss(means, *state)

    def update(
        self, class_logits: Tensor, finding_logits: Tensor, groups: Any = None, **context: Any
    ) -> MeasuredRates:
        """Count the rates on held-out images, and move the multipliers.

        Args:
            class_logits: The class logits [N, C] of the held-out images, from evaluation mode.
            finding_logits: Their finding logits [N, K].
            groups: Each image's patient, where patients have several images.
            **context: Whatever else the constraints read, such as `labels` or a column's subgroups.

        Returns:
            The rates and their targets. Its `excess` is 0 or less if the model is within all targets.

        Raises:
            InputError: For probabilities in place of logits, no images, lengths that differ, a keyword
                that no constraint reads, or an index that names no subgroup.
            TrainingError: For logits that are not finite.
        """
        outputs = Outputs(class_logits.detach().float(), finding_logits.detach().float(), context)
        reading = count_held_out(self.counter, outputs, groups, self.across_ranks)
        self.step(reading)
        return reading

    def step(self, reading: MeasuredRates) -> None:
        """Move the multipliers, given rates that were counted elsewhere."""
        if not reading.rates.shape == reading.targets.shape == self.weights.shape:
            raise InputError(f"this budget needs {len(self.weights)} rates and as many targets")
        self._problem.step(*reading)
        self._fill_buffers()

    def adopt(self, eps: np.ndarray) -> None:
        """Suit the multipliers to this budget, after loading the state of one that had these `eps`."""
        self._problem.adopt(eps)
        self._fill_buffers()

    def get_extra_state(self) -> dict[str, Any]:
        header = {"format": FORMAT, "names": self.counter.names, "dual": self.dual.name}
        return header | self._problem.progress()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._problem = DualProblem(self.dual, self.counter.eps, self._checked(state))
        self._fill_buffers()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:  # type: ignore[override]
        if (key := f"{prefix}_extra_state") in state_dict:
            self._checked(state_dict[key])  # before torch has overwritten any buffer
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _checked(self, state: dict[str, Any]) -> dict[str, Any]:
        """Return a saved state in the current format, or refuse one that is not of such a budget."""
        if state.get("format") == 1:
            state = _from_format_1(state)
        if state.get("format") != FORMAT:
            raise InputError(
                f"this budget's state has format {state.get('format')}, and this version reads formats 1 to "
                f"{FORMAT}; upgrade lagrange-consistency"
            )
        if state["names"] != self.counter.names:
            raise InputError(f"this state is of a budget on {state['names']}, not on {self.counter.names}")
        if state["dual"] != self.dual.name:
            raise InputError(f"this state is of the dual scheme {state['dual']!r}, not {self.dual.name!r}")
        return state

    def _fill_buffers(self) -> None:
        problem = self._problem
        self.weights.copy_(problem.values * (problem.updates > 0))
        if self.dual.formulation.expects_penalty_coefficient:
            self.penalties.copy_(problem.penalty.value)
            self.violations.copy_(problem.violations)


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Migrate format 1, which had only the relative scheme. That has no state beyond its multipliers."""
    unused = [0.0] * len(state["names"])
    return state | {
        "format": 2,
        "dual": "relative",
        "penalties": unused,
        "violations": unused,
        "optimizer": {},
    }
