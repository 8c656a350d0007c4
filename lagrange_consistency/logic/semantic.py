"""Exact semantic loss: -ln p(the rules hold), for all rules together and for each one.

The probability is that of a class and findings drawn independently from their logits (3.23 of Wang, 2022).
Functions take class logits [B, C] and raw finding logits [B, K], and return one value an image. Below, I(c)
holds the findings that are incompatible with class c, and S(c) those that support it. The closed forms serve
binary findings; formulas and listed categories go through a circuit.
"""

from torch import Tensor
from torch.nn.functional import logsigmoid

from lagrange_consistency.logic.by_class import CERTAIN, check_shapes, contradicting, supporting
from lagrange_consistency.logic.circuits import Circuit, joint_circuit, rule_circuit, slots, widened
from lagrange_consistency.logic.joint import check_semantic_loss
from lagrange_consistency.logic.rules import RULES, Rules


def semantic_loss(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """Return -ln p(all rules hold) (3.22), or raise an `InputError` if their joint circuit is too large.

    For the thesis's rules, p = sum_c p(c) prod_{I(c)} (1 - p_k) (1 - prod_{S(c)} (1 - p_k)) (3.24).
    """
    if rules.closed_form:
        return _loss(classes, _log_none(findings, rules) + _log_any(findings, rules))
    check_semantic_loss(rules)
    circuit = joint_circuit(rules, findings.device)
    assert circuit is not None
    return _circuit_loss(circuit, classes, findings, rules)[:, 0]


def semantic_incompatibility(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """Return -ln p(no finding contradicts the class), where p = sum_c p(c) prod_{I(c)} (1 - p_k)."""
    if rules.lists_categories:
        return semantic_each(classes, findings, rules, RULES[:1])[:, 0]
    return _loss(classes, _log_none(findings, rules))


def semantic_insufficiency(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """Return -ln p(the class has its support), where p = sum_c p(c) (1 - prod_{S(c)} (1 - p_k))."""
    if rules.lists_categories:
        return semantic_each(classes, findings, rules, RULES[1:])[:, 0]
    return _loss(classes, _log_any(findings, rules))


def semantic_each(classes: Tensor, findings: Tensor, rules: Rules, names: tuple[str, ...]) -> Tensor:
    """Return [B, len(names)]: -ln p(the rule holds) for each of these rules, from one circuit."""
    return _circuit_loss(rule_circuit(rules, names, findings.device), classes, findings, rules)


def _circuit_loss(circuit: Circuit, classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    check_shapes(classes, findings, rules)
    log_holds = circuit(slots(rules, findings.device).log_probabilities(widened(findings)))
    return _loss(
        widened(classes)[:, :, None], log_holds.unflatten(0, (-1, len(rules.classes))).permute(2, 1, 0)
    )


def _loss(classes: Tensor, log_holds: Tensor) -> Tensor:
    return -(classes.log_softmax(dim=1) + log_holds).logsumexp(dim=1)


def _log_none(findings: Tensor, rules: Rules) -> Tensor:
    """Return [B, C]: ln p(none of the findings that contradict the class is present)."""
    return contradicting(rules, findings).total(logsigmoid(-findings))


def _log_any(findings: Tensor, rules: Rules) -> Tensor:
    """Return [B, C]: ln p(a finding that supports the class is present). expm1 keeps a tiny p exact."""
    sets = supporting(rules, findings)
    log_none = sets.total(logsigmoid(-sets.widened(findings))).masked_fill(sets.empty, -CERTAIN)
    return (-log_none.expm1()).log().to(findings.dtype)
