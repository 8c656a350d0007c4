"""A method is one vector of weights, fixed or learnt, on a set of surrogates."""

from dataclasses import dataclass, replace

from lagrange_consistency.budget.budget import Budget
from lagrange_consistency.budget.constraints import bind
from lagrange_consistency.budget.weights import FixedWeights, Weighted
from lagrange_consistency.logic.rules import RULES
from lagrange_consistency.logic.semantic import semantic_loss
from lagrange_consistency.logic.surrogates import PAIRS
from lagrange_consistency.settings import Limits
from lagrange_consistency.training.validation import Judge

WEIGHT_NAMES = {"penalty": RULES, "semantic-split": RULES, "semantic": ("semantic",)}
"""The methods with fixed weights, and what each of their weights is on."""


@dataclass(frozen=True)
class Method:
    name: str = "unconstrained"
    weights: tuple[float, ...] = ()  # where they are fixed
    limits: Limits | None = None  # where they are learnt

    def __str__(self) -> str:
        weights = "".join(f" {weight:g}" for weight in self.weights)
        return self.name + (f" at eps {self.limits.eps:g}" if self.limits else weights)

    def build(self, judge: Judge, regularizer: str) -> Weighted | None:
        rules = judge.cohort.rules
        if self.limits is not None:
            constraints = judge.gauge(self.limits, regularizer).constraints
            if self.name == "surrogate":
                return Budget(
                    constraints=[replace(c, broken=c.surrogate) for c in constraints], confidence=None
                )
            return Budget(constraints=constraints, confidence=judge.confidence, alike=judge.alike)
        if not any(self.weights):
            return None
        pair = PAIRS["exact" if self.name == "semantic-split" else regularizer]
        functions = [semantic_loss] if self.name == "semantic" else pair
        return FixedWeights([bind(function, rules) for function in functions], self.weights)
