"""The six regularizers of Wang (2022), 3.14 to 3.19.

Every function takes class logits [B, C] and raw finding logits [B, K], and returns one value an image. Below,
p_k is the probability of finding k, or of category k within its finding. I(c) holds the findings that are
incompatible with class c, and S(c) those that support it.

Each function defines a loss L(c) for every class. It returns the sum of p(c) L(c) over the classes, or L of
the predicted class alone if `hard`. The maximum is a log-sum-exp of the log odds, unless `exact_max` is set.
"""

from torch import Tensor
from torch.nn.functional import softplus

from lagrange_consistency.logic.by_class import Sets, check_shape, contradicting, supporting
from lagrange_consistency.logic.findings import log_odds
from lagrange_consistency.logic.rules import Rules


def incompatibility_sum(classes: Tensor, findings: Tensor, rules: Rules, hard: bool = False) -> Tensor:
    """Penalise every incompatible finding: L(c) = -sum of ln(1 - p_k) over I(c) (3.15; 3.14 if `hard`)."""
    return _over_classes(
        contradicting(rules, findings).total(softplus(_odds(findings, rules))), classes, hard
    )


def incompatibility_max(
    classes: Tensor, findings: Tensor, rules: Rules, hard: bool = False, exact_max: bool = False
) -> Tensor:
    """Penalise the likeliest incompatible one: L(c) = -ln(1 - max p_k over I(c)) (3.17; 3.16 if `hard`)."""
    largest = _maximum(contradicting(rules, findings), _odds(findings, rules), exact_max)
    return _over_classes(softplus(largest), classes, hard)


def insufficiency_max(
    classes: Tensor, findings: Tensor, rules: Rules, hard: bool = False, exact_max: bool = False
) -> Tensor:
    """Reward the likeliest supporting finding: L(c) = -ln max p_k over S(c) (3.19; 3.18 if `hard`)."""
    largest = _maximum(supporting(rules, findings), _odds(findings, rules), exact_max)
    return _over_classes(softplus(-largest), classes, hard)


def _odds(findings: Tensor, rules: Rules) -> Tensor:
    return log_odds(findings, rules) if rules.lists_categories else findings


def _maximum(sets: Sets, findings: Tensor, exact: bool) -> Tensor:
    return sets.largest(findings)[0] if exact else sets.soft_largest(findings)


def _over_classes(per_class: Tensor, classes: Tensor, hard: bool) -> Tensor:
    check_shape("class", classes, per_class.shape[1])
    if hard:
        return per_class.gather(1, classes.argmax(dim=1, keepdim=True)).squeeze(1)
    return (classes.softmax(dim=1) * per_class).sum(dim=1)
