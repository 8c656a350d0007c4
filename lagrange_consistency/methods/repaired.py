"""This method trains with the rules for as long as they cost no accuracy, and repairs what is left."""

from collections.abc import Sequence
from dataclasses import replace

from lagrange_consistency.methods.lagrangian import Lagrangian
from lagrange_consistency.methods.method import Method, Training, ValidationScore
from lagrange_consistency.methods.problem import Problem
from lagrange_consistency.methods.unconstrained import Unconstrained

TIGHTEST = 0.05  # the rules teach at this budget; a tighter one only distorts the network
LEAD = 0.5  # standard errors of the validation accuracy; a smaller lead is mostly chance
_ON_RULES = ("eps", "incompatibility", "insufficiency", "inconsistency", "each_rule")


class RepairedLagrangian(Method):
    """This method keeps what the rules teach, and meets any budget on them by repair.

    It takes `lagrangian` under a budget no tighter than `TIGHTEST` if that leads on validation by more than
    chance, or else the unconstrained training, both after repair. A comparison usually has these two already.
    """

    name = "lagrangian-repaired"
    label = (
        "trains with the rules as far as they cost no accuracy, and repairs the predictions that break one"
    )
    repairs = True
    is_main = True

    def trainings(self, problem: Problem) -> list[Training]:
        limits = problem.limits
        loosened = {name: max(eps, TIGHTEST) for name in _ON_RULES if (eps := getattr(limits, name))}
        return [Training(Lagrangian(), replace(limits, **loosened)), *Unconstrained().trainings(problem)]

    def choose(self, scores: Sequence[ValidationScore]) -> int:
        with_rules, without = scores
        return super().choose(
            [with_rules, without._replace(accuracy=without.accuracy + LEAD * without.standard_error)]
        )

    def applies_to(self, problem: Problem) -> bool:
        return problem.limits_rules
