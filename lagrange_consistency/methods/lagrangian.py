"""These methods learn a Lagrange multiplier for each rate while they train."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, FloatDistribution

from lagrange_consistency.budget.batch import BatchBudget
from lagrange_consistency.budget.budget import Budget
from lagrange_consistency.budget.schemes import DualScheme, dual_scheme
from lagrange_consistency.methods.method import Method, Parameters
from lagrange_consistency.methods.problem import Problem


@dataclass(frozen=True, kw_only=True)
class Lagrangian(Method):
    """This method holds the budget in one training, with multipliers that validation rates steer.

    Attributes:
        dual: The dual scheme, by name or as an instance.
    """

    name: str = "lagrangian"
    label: str = "learns a weight for each rate while it trains, to hold the budget"
    dual: str | DualScheme = "relative"

    is_main = True
    branches = True

    def __post_init__(self) -> None:
        dual_scheme(self.dual)

    def loss_term(self, problem: Problem, parameters: Parameters) -> Budget:
        return problem.budget(self.dual)

    def settings(self) -> dict[str, Any]:
        return {f"dual_{name}": value for name, value in dual_scheme(self.dual).settings().items()}


@dataclass(frozen=True, kw_only=True)
class SearchedLagrangian(Lagrangian):
    """This method runs a dual scheme whose step size is searched, and charged, like a baseline's weight.

    Attributes:
        step_size: Use this step size, with no search.
        on_batches: Take a dual step on every training batch, in place of one on each validation count.
    """

    name: str = field()
    label: str = "learns its multipliers by a dual scheme that needs a step size"
    step_size: float | None = None
    on_batches: bool = False
    trials: int = 5

    is_main = False
    branches = False

    def search_space(self, problem: Problem) -> Mapping[str, BaseDistribution]:
        low, high = dual_scheme(self.dual).step_sizes
        return {} if self.step_size else {"step_size": FloatDistribution(low, high, log=True)}

    def first_trials(self, problem: Problem) -> list[Parameters]:
        """Cover the range on a log scale, from its middle outwards. Further trials are TPE's."""
        grid = np.geomspace(*dual_scheme(self.dual).step_sizes, 5)
        return [{"step_size": float(f"{grid[index]:.2g}")} for index in (2, 3, 1, 4, 0)]

    def loss_term(self, problem: Problem, parameters: Parameters) -> Budget:
        scheme = replace(dual_scheme(self.dual), step_size=self.step_size or parameters["step_size"])
        return problem.budget(scheme, BatchBudget if self.on_batches else Budget)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"dual_step_size": self.step_size}


class SurrogateBound(Method):
    """This method holds the surrogates' own values under eps, in place of the counted rates."""

    name = "surrogate"
    label = "bounds the regularizers' values instead of the counted rates"
    steered_by = "surrogate"

    def loss_term(self, problem: Problem, parameters: Parameters) -> Budget:
        limited = problem.limits.by_rate(problem.rules)
        constraints = [
            replace(each, broken=each.surrogate) if each.rule in limited else each
            for each in problem.counter.constraints
        ]
        return Budget(constraints=constraints, confidence=None)
