"""Exact semantic loss in closed form: -ln p(the rules hold), whole and for each rule.

Every public function takes class logits [B, C] and finding logits [B, K], and returns one value an image.
"""

from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from lagrange_consistency.logic.gather import contradicting, supporting
from lagrange_consistency.logic.rules import Rules


def semantic_loss(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """3.22 and 3.24: -ln p(both rules hold)."""
    return _loss(classes, _log_none(contradicting(findings, rules)) + _log_any(supporting(findings, rules)))


def semantic_incompatibility(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """-ln p(no finding contradicts the class)."""
    return _loss(classes, _log_none(contradicting(findings, rules)))


def semantic_insufficiency(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """-ln p(the class has the support that it needs)."""
    return _loss(classes, _log_any(supporting(findings, rules)))


def _loss(classes: Tensor, log_holds: Tensor) -> Tensor:
    return -(classes.log_softmax(dim=1) + log_holds).logsumexp(dim=1)


def _log_none(logits: Tensor) -> Tensor:
    return logsigmoid(-logits).sum(dim=2)


def _log_any(logits: Tensor) -> Tensor:
    # Summing over which finding is the first present one avoids the cancellation in 1 - p(none).
    none_before = pad(logsigmoid(-logits[..., :-1]).cumsum(dim=2), (1, 0))
    return (none_before + logsigmoid(logits)).logsumexp(dim=2)
