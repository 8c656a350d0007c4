"""Which predictions break a rule. The mean over images is the rate.

Every function takes class logits [B, C] and finding logits [B, K], and returns one value an image.
"""

from torch import Tensor

from lagrange_consistency.logic.gather import contradicting, of_predicted, supporting
from lagrange_consistency.logic.rules import Rules


def incompatible_count(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """3.8: how many predicted findings contradict the predicted class."""
    return of_predicted((contradicting(findings, rules) > 0).sum(dim=2), classes)


def incompatible(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """3.9: a predicted finding contradicts the predicted class."""
    return incompatible_count(classes, findings, rules) > 0


def insufficient(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """3.13: the predicted class needs support, and no predicted finding gives it."""
    return of_predicted(supporting(findings, rules).amax(dim=2) <= 0, classes)


def inconsistent(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """The prediction breaks either rule."""
    return incompatible(classes, findings, rules) | insufficient(classes, findings, rules)


RATES = {"incompatibility": incompatible, "insufficiency": insufficient, "inconsistency": inconsistent}
