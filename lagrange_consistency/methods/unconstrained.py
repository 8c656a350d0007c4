"""These baselines train on the labels alone."""

from lagrange_consistency.methods.method import Method, Training, ValidationScore
from lagrange_consistency.methods.problem import Problem


class Unconstrained(Method):
    """This method ignores the constraints. Its checkpoint is the most accurate, so no budget touches it."""

    name = "unconstrained"
    label = "is trained on the labels alone"
    uses_budget = False
    trains_on_rules = False

    def rank(self, score: ValidationScore) -> float:
        return score.accuracy


class Repair(Unconstrained):
    """This method takes the unconstrained training, and repairs each prediction that breaks a rule."""

    name = "repair"
    label = "replaces the unconstrained model's predictions by the most probable consistent ones"
    repairs = True

    def trainings(self, problem: Problem) -> list[Training]:
        return Unconstrained().trainings(problem)

    def applies_to(self, problem: Problem) -> bool:
        return problem.limits_rules
