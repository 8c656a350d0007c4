"""The six regularizers of Wang (2022), 3.14 to 3.19.

Every function takes class logits [B, C] and finding logits [B, K], and returns one value an image.
`hard` looks at the predicted class alone; otherwise classes are weighted by their probability.
The maximum over findings is a log-sum-exp of logits, unless `exact_max` is set.
"""

from torch import Tensor
from torch.nn.functional import softplus

from lagrange_consistency.logic.gather import contradicting, of_predicted, supporting
from lagrange_consistency.logic.rules import Rules


def incompatibility_sum(classes: Tensor, findings: Tensor, rules: Rules, hard: bool = False) -> Tensor:
    """3.15, or 3.14 if `hard`: minus the sum of ln p(absent) over the incompatible findings."""
    return _over_classes(softplus(contradicting(findings, rules)).sum(dim=2), classes, hard)


def incompatibility_max(
    classes: Tensor, findings: Tensor, rules: Rules, hard: bool = False, exact_max: bool = False
) -> Tensor:
    """3.17, or 3.16 if `hard`: -ln(1 - max p(present)) over the incompatible findings."""
    return _over_classes(softplus(_maximum(contradicting(findings, rules), exact_max)), classes, hard)


def insufficiency_max(
    classes: Tensor, findings: Tensor, rules: Rules, hard: bool = False, exact_max: bool = False
) -> Tensor:
    """3.19, or 3.18 if `hard`: -ln max p(present) over the supporting findings."""
    return _over_classes(softplus(-_maximum(supporting(findings, rules), exact_max)), classes, hard)


def _maximum(logits: Tensor, exact: bool) -> Tensor:
    return logits.amax(dim=2) if exact else logits.logsumexp(dim=2)


def _over_classes(per_class: Tensor, classes: Tensor, hard: bool) -> Tensor:
    return of_predicted(per_class, classes) if hard else (classes.softmax(dim=1) * per_class).sum(dim=1)
