"""Which predictions break a rule. The mean over images is the rate.

Every function takes class logits [B, C] and finding logits [B, K], and returns one value an image.
"""

from torch import Tensor

from lagrange_consistency.logic.by_class import contradicting, supporting
from lagrange_consistency.logic.rules import Rules


def incompatible_count(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """3.8: how many predicted findings contradict the predicted class."""
    return contradicting(rules, findings).of_predicted(classes, findings)[0].sum(dim=1)


def incompatible(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """3.9: a predicted finding contradicts the predicted class."""
    return incompatible_count(classes, findings, rules) > 0


def insufficient(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """3.13: the predicted class needs support, and no predicted finding gives it."""
    support, needs_none = supporting(rules, findings).of_predicted(classes, findings)
    return ~(support.any(dim=1) | needs_none)


def inconsistent(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """The prediction breaks either rule."""
    return incompatible(classes, findings, rules) | insufficient(classes, findings, rules)


RATES = {"incompatibility": incompatible, "insufficiency": insufficient, "inconsistency": inconsistent}
