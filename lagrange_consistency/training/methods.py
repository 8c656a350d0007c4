"""A method is one vector of weights, fixed or learnt, on a set of surrogates."""

from dataclasses import dataclass, replace

from lagrange_consistency.budget.budget import Budget
from lagrange_consistency.budget.constraints import bind, explanation, rule_surrogates
from lagrange_consistency.budget.weights import FixedWeights, Weighted
from lagrange_consistency.logic.semantic import semantic_loss
from lagrange_consistency.settings import SHORTCUT, Limits
from lagrange_consistency.training.validation import Validator


@dataclass(frozen=True)
class Method:
    name: str = "unconstrained"
    weights: tuple[tuple[str, float], ...] = ()  # where they are fixed: what each is on, and its value
    limits: Limits | None = None  # where they are learnt
    stem: Limits | None = None  # the budget whose training this one follows up to the plan's branch step

    def __str__(self) -> str:
        weights = "".join(f" {weight:g}" for _, weight in self.weights)
        return self.name + (f" at eps {self.limits.eps:g}" if self.limits else weights)

    @property
    def explains(self) -> bool:
        """Whether its steps need an explanation penalty, which takes further passes."""
        return bool(self.limits.shortcut if self.limits else dict(self.weights).get(SHORTCUT))

    def build(self, validator: Validator, regularizer: str) -> Weighted | None:
        if self.limits is not None:
            constraints = validator.counter(self.limits, regularizer).constraints
            if self.name == "surrogate":
                on_values = [replace(each, broken=each.surrogate) for each in constraints]
                return Budget(constraints=on_values, confidence=None)
            return Budget(constraints=constraints, confidence=validator.confidence, alike=validator.alike)
        rules = validator.cohort.rules
        surrogates = rule_surrogates(rules, "exact" if self.name == "semantic-split" else regularizer)
        surrogates |= {"semantic": bind(semantic_loss, rules), SHORTCUT: explanation}
        used = {name: weight for name, weight in self.weights if weight}
        return FixedWeights([surrogates[name] for name in used], list(used.values())) if used else None
