"""These baselines put a fixed weight on each surrogate, and search for the weights that meet the budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler

from lagrange_consistency.budget.constraints import PerImage, bind
from lagrange_consistency.budget.weights import FixedWeights, LossTerm
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.joint import check_semantic_loss
from lagrange_consistency.logic.semantic import semantic_loss
from lagrange_consistency.methods.homing import WEIGHTS, HomingSampler
from lagrange_consistency.methods.method import Method, Parameters, Training
from lagrange_consistency.methods.problem import Problem
from lagrange_consistency.settings import SHORTCUT


@dataclass(frozen=True, kw_only=True)
class Penalty(Method):
    """This method has a fixed weight on each rule's surrogate, as in the thesis.

    A search also covers a weight for the shortcut budget and for each of the user's constraints. To search
    weights on other surrogates, subclass it and override `rule_surrogates`.

    Attributes:
        weights: Use these, with no search: one for each of `rule_surrogates`, or one for all of them.
        shortcut_weight: Use this weight on the explanation penalty.
    """

    name: str = "penalty"
    label: str = "has a fixed weight for each rate"
    weights: Sequence[float] | None = None
    shortcut_weight: float | None = None
    trials: int | None = None

    uses_budget = False

    def rule_surrogates(self, problem: Problem) -> dict[str, PerImage]:
        """Return the functions that get a weight each. One that is not named after a rule acts on all."""
        return problem.rule_surrogates()

    def loss_term(self, problem: Problem, parameters: Parameters) -> LossTerm | None:
        surrogates = self._surrogates(problem)
        used = {name: weight for name, weight in parameters.items() if weight}
        return FixedWeights([surrogates[name] for name in used], list(used.values())) if used else None

    def search_space(self, problem: Problem) -> Mapping[str, BaseDistribution]:
        return {} if self._given(problem) else dict.fromkeys(self._surrogates(problem), WEIGHTS)

    def sampler(self, problem: Problem, seed: int) -> BaseSampler:
        rules, others = problem.rules.names, problem.other_surrogates()
        acts_on = {
            name: [name] if name in others else [*([name] if name in rules else rules), "inconsistency"]
            for name in self._surrogates(problem)
        }
        return HomingSampler(acts_on)

    def trainings(self, problem: Problem) -> list[Training]:
        return [Training(self, problem.limits, self._given(problem))]

    def needs_explanation(self, problem: Problem, parameters: Parameters) -> bool:
        return bool(parameters.get(SHORTCUT))

    def settings(self) -> dict[str, Any]:
        return {"weights": self.weights and list(self.weights), "shortcut_weight": self.shortcut_weight}

    def _surrogates(self, problem: Problem) -> dict[str, PerImage]:
        return (self.rule_surrogates(problem) if problem.limits_rules else {}) | problem.other_surrogates()

    def _given(self, problem: Problem) -> dict[str, float]:
        names = list(self.rule_surrogates(problem)) if problem.limits_rules else []
        given: dict[str, float | None] = dict.fromkeys(names)
        if names and self.weights:
            if len(self.weights) not in (1, len(names)):
                raise InputError(f"{self.name} takes one weight, or one for each of {', '.join(names)}")
            given = {name: self.weights[index % len(self.weights)] for index, name in enumerate(names)}
        if problem.limits.shortcut:
            given[SHORTCUT] = self.shortcut_weight
        known = {name: float(weight) for name, weight in given.items() if weight is not None}
        if 0 < len(known) < len(given):
            raise InputError(
                f"give {self.name} both its weights on the rules and --shortcut-weight, or neither"
            )
        return known


@dataclass(frozen=True, kw_only=True)
class SplitSemantic(Penalty):
    """This method has a fixed weight on each rule's own semantic loss, -ln p(that rule holds)."""

    name: str = "semantic-split"
    label: str = "has a fixed weight on each rule's part of semantic loss"

    def rule_surrogates(self, problem: Problem) -> dict[str, PerImage]:
        return problem.rule_surrogates("exact")

    def applies_to(self, problem: Problem) -> bool:
        return problem.limits_rules


@dataclass(frozen=True, kw_only=True)
class Semantic(Penalty):
    """This method has one fixed weight on semantic loss, -ln p(all rules hold)."""

    name: str = "semantic"
    label: str = "has one fixed weight on semantic loss"
    trials: int | None = 5

    def rule_surrogates(self, problem: Problem) -> dict[str, PerImage]:
        return {"semantic": bind(semantic_loss, problem.rules)}

    def applies_to(self, problem: Problem) -> bool:
        if problem.limits_rules:
            check_semantic_loss(problem.rules)
        return problem.limits_rules
