"""Exact semantic loss in closed form: -ln p(the rules hold), whole and for each rule.

Every public function takes class logits [B, C] and finding logits [B, K], and returns one value an image.
"""

from torch import Tensor
from torch.nn.functional import logsigmoid

from lagrange_consistency.logic.by_class import CERTAIN, contradicting, supporting
from lagrange_consistency.logic.rules import Rules


def semantic_loss(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """3.22 and 3.24: -ln p(both rules hold)."""
    return _loss(classes, _log_none(findings, rules) + _log_any(findings, rules))


def semantic_incompatibility(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """-ln p(no finding contradicts the class)."""
    return _loss(classes, _log_none(findings, rules))


def semantic_insufficiency(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """-ln p(the class has the support that it needs)."""
    return _loss(classes, _log_any(findings, rules))


def _loss(classes: Tensor, log_holds: Tensor) -> Tensor:
    return -(classes.log_softmax(dim=1) + log_holds).logsumexp(dim=1)


def _log_none(findings: Tensor, rules: Rules) -> Tensor:
    """[B, C]: ln p(none of the findings that contradict the class is present)."""
    return contradicting(rules, findings).total(logsigmoid(-findings))


def _log_any(findings: Tensor, rules: Rules) -> Tensor:
    """[B, C]: ln p(one of the findings that support the class is present). expm1 keeps a tiny p exact."""
    sets = supporting(rules, findings)
    log_none = sets.total(logsigmoid(-sets.widened(findings))).masked_fill(sets.empty, -CERTAIN)
    return (-log_none.expm1()).log().to(findings.dtype)
