"""A problem is what a method is asked to solve: the rules, and the constraints that judge its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from lagrange_consistency.budget.budget import Budget
from lagrange_consistency.budget.constraints import (
    Constraint,
    Outputs,
    PerImage,
    explanation,
    rule_surrogates,
)
from lagrange_consistency.budget.counting import RateCounter
from lagrange_consistency.budget.evaluation import Evaluation
from lagrange_consistency.budget.schemes import DualScheme
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.settings import SHORTCUT, Limits


@dataclass(frozen=True)
class Problem:
    """A problem holds what a method needs to build its loss term.

    Attributes:
        rules: The task's classes, findings and rules.
        limits: The budget.
        regularizer: The name of the rules' surrogates, from the recipe.
        counter: All constraints, subgroups included, with their validation targets.
        own_constraints: Those among them that the user added, and floors on sensitivity.
    """

    rules: Rules
    limits: Limits
    regularizer: str
    counter: RateCounter
    own_constraints: Sequence[Constraint] = ()

    @property
    def limits_rules(self) -> bool:
        """Whether any of the task's rules has a budget."""
        return bool(set(self.limits.by_rate(self.rules)) - {SHORTCUT})

    def rule_surrogates(self, regularizer: str | None = None) -> dict[str, PerImage]:
        """Return each rule's surrogate by name, or nothing if no rule has a budget."""
        surrogates = rule_surrogates(self.rules, regularizer or self.regularizer)
        return {name: surrogates[name] for name in self.rules.names if self.limits_rules}

    def other_surrogates(self) -> dict[str, PerImage]:
        """Return the surrogates of the shortcut budget and of the user's constraints, by name."""
        shortcut: dict[str, PerImage] = {SHORTCUT: explanation} if self.limits.shortcut else {}
        return shortcut | {each.name: partial(_surrogate, each) for each in self.own_constraints}

    def budget(self, dual: str | DualScheme = "relative", kind: type[Budget] = Budget) -> Budget:
        """Build a `Budget` on all constraints. The loop steers it by their validation rates."""
        counter = self.counter
        return kind(
            constraints=counter.constraints,
            dual=dual,
            confidence=counter.confidence,
            alike=counter.alike,
            targets=counter.targets,
        )


def _surrogate(constraint: Constraint, outputs: Outputs) -> Tensor:
    return Evaluation([constraint], outputs).surrogates().sum(dim=1)
