"""A baseline of your own in the comparison: `python -m examples.own_method`."""

import torch
from optuna.distributions import FloatDistribution

from lagrange_consistency import Comparison, LossTerm, Method, Outputs, Problem, Rules, compare
from lagrange_consistency.logic.repair import repair
from lagrange_consistency.methods.method import Parameters


class TowardsRepair(LossTerm):
    """This is the cross entropy of each prediction against its own repair."""

    def __init__(self, rules: Rules, weight: float) -> None:
        super().__init__()
        self.rules, self.weight = rules, weight

    def forward(self, outputs: Outputs) -> torch.Tensor:
        classes, findings = repair(outputs.classes.detach(), outputs.findings.detach(), self.rules)
        of_findings = torch.nn.functional.binary_cross_entropy_with_logits(outputs.findings, findings.float())
        return self.weight * (torch.nn.functional.cross_entropy(outputs.classes, classes) + of_findings)


class SelfRepair(Method):
    name = "self-repair"
    label = "learns its own repaired predictions"
    trials = 4
    uses_budget = False

    def search_space(self, problem: Problem) -> dict[str, FloatDistribution]:
        return {"weight": FloatDistribution(0.05, 5, log=True)}

    def loss_term(self, problem: Problem, parameters: Parameters) -> LossTerm:
        return TowardsRepair(problem.rules, parameters["weight"])


if __name__ == "__main__":
    compare(Comparison(methods=("lagrangian", SelfRepair())))
