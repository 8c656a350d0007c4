"""The most probable prediction among those that keep all rules."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from lagrange_consistency.logic.by_class import check_shapes, contradicting, supporting
from lagrange_consistency.logic.circuits import Circuit, joint_circuit, slots, widened
from lagrange_consistency.logic.findings import decided
from lagrange_consistency.logic.joint import check_semantic_loss
from lagrange_consistency.logic.rates import as_logits as as_logits
from lagrange_consistency.logic.rates import inconsistent
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.logic.solver import contradiction, program

_DEAREST = 1e6  # the solver needs finite costs


def repair(classes: Tensor, findings: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    """Return the most probable class [B] and boolean findings [B, K] that keep all rules.

    A prediction that already keeps them is unchanged. The result is exact for any rules: it comes from a
    closed form, from their joint circuit, or from an integer program if that circuit is too large.
    """
    if rules.closed_form:
        return _by_closed_form(classes, findings, rules)
    check_shapes(classes, findings, rules)
    classes, findings = widened(classes.detach()), widened(findings.detach())
    if (circuit := joint_circuit(rules, findings.device)) is None:
        return _by_solver(classes, findings, rules)
    check_semantic_loss(rules)  # refuses rules that no prediction keeps
    batches = zip(classes.split(circuit.rows_at_once), findings.split(circuit.rows_at_once), strict=True)
    chosen, present = zip(*(_by_circuit(circuit, *batch, rules) for batch in batches), strict=True)
    return torch.cat(chosen), torch.cat(present)


def decide(classes: Tensor, findings: Tensor, rules: Rules, repaired: bool = False) -> tuple[Tensor, Tensor]:
    """Return the predicted class [B] and boolean findings [B, K]: the likeliest of each, or their repair."""
    return repair(classes, findings, rules) if repaired else (classes.argmax(dim=1), decided(findings, rules))


def _by_closed_form(classes: Tensor, findings: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    """Repair the thesis's rules, where flipping a finding costs the magnitude of its logit.

    Each class pays for dropping the findings that contradict it and, if it lacks support, for adding the
    likeliest supporting one.
    """
    against = contradicting(rules, findings)
    best_support, column = supporting(rules, findings).largest(findings)
    cost = against.total(findings.relu()) + (-best_support).relu()
    chosen = (classes - cost).argmax(dim=1)

    kept = decided(findings, rules) & ~against.members[chosen]
    present = pad(kept, (0, 1))  # a class that needs no support adds column K
    return chosen, present.scatter(1, column.gather(1, chosen[:, None]), True)[:, :-1]


def _by_circuit(circuit: Circuit, classes: Tensor, findings: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    layout, own = slots(rules, findings.device), decided(findings, rules)
    weights = layout.log_ratios(findings.clamp(-_DEAREST, _DEAREST))
    best, values = circuit.up(weights, best=True)
    chosen = (classes.clamp(-_DEAREST, _DEAREST) + best.T).argmax(dim=1)
    through = circuit.down(weights, values, as_logits(chosen, own, rules)[0].T.to(weights.dtype), best=True)
    return chosen, layout.marginals(through, layout.of_columns(own, ~own)) > 0.5


def _by_solver(classes: Tensor, findings: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    """Solve an integer program, on the CPU, for each image that breaks a rule."""
    device, classes, findings = classes.device, classes.cpu(), findings.cpu()
    chosen, present = decide(classes, findings, rules)
    layout, count = slots(rules, findings.device), len(rules.classes)
    ratios = torch.cat([classes - classes.amax(dim=1, keepdim=True), layout.log_ratios(findings).T], dim=1)
    costs = (-ratios).nan_to_num(_DEAREST).clamp(max=_DEAREST).numpy()
    for row in inconsistent(classes, findings, rules).nonzero()[:, 0].tolist():
        if (values := program(rules).solve(costs[row])) is None:
            raise contradiction(rules)
        solution = torch.from_numpy(values)
        chosen[row], present[row] = solution[:count].int().argmax(), solution[count:][layout.present]
    return chosen.to(device), present.to(device)
