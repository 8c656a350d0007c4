"""The six regularizers of Wang (2022), 3.14 to 3.19.

Every function takes class logits [B, C] and finding logits [B, K], and returns one value an image.
`hard` looks at the predicted class alone; otherwise classes are weighted by their probability.
The maximum over findings is a log-sum-exp of logits, unless `exact_max` is set.
"""

from torch import Tensor
from torch.nn.functional import softplus

from lagrange_consistency.logic.by_class import Sets, check_shape, contradicting, supporting
from lagrange_consistency.logic.rules import Rules


def incompatibility_sum(classes: Tensor, findings: Tensor, rules: Rules, hard: bool = False) -> Tensor:
    """3.15, or 3.14 if `hard`: minus the sum of ln p(absent) over the incompatible findings."""
    return _over_classes(contradicting(rules, findings).total(softplus(findings)), classes, hard)


def incompatibility_max(
    classes: Tensor, findings: Tensor, rules: Rules, hard: bool = False, exact_max: bool = False
) -> Tensor:
    """3.17, or 3.16 if `hard`: -ln(1 - max p(present)) over the incompatible findings."""
    return _over_classes(
        softplus(_maximum(contradicting(rules, findings), findings, exact_max)), classes, hard
    )


def insufficiency_max(
    classes: Tensor, findings: Tensor, rules: Rules, hard: bool = False, exact_max: bool = False
) -> Tensor:
    """3.19, or 3.18 if `hard`: -ln max p(present) over the supporting findings."""
    return _over_classes(softplus(-_maximum(supporting(rules, findings), findings, exact_max)), classes, hard)


def _maximum(sets: Sets, findings: Tensor, exact: bool) -> Tensor:
    return sets.largest(findings)[0] if exact else sets.soft_largest(findings)


def _over_classes(per_class: Tensor, classes: Tensor, hard: bool) -> Tensor:
    check_shape("class", classes, per_class.shape[1])
    if hard:
        return per_class.gather(1, classes.argmax(dim=1, keepdim=True)).squeeze(1)
    return (classes.softmax(dim=1) * per_class).sum(dim=1)
