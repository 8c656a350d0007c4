"""Which predictions break a rule. The mean over images is the rate.

Every function takes class logits [B, C] and raw finding logits [B, K]. Below, y is the class with the largest
logit, and z_k is 1 if finding k is decided present. I(c) holds the findings that are incompatible with class
c, and S(c) those that support it. Numbers are equations of Wang (2022).
"""

import torch
from torch import Tensor

from lagrange_consistency.logic.by_class import check_shapes, contradicting, supporting
from lagrange_consistency.logic.findings import decided
from lagrange_consistency.logic.margins import margins
from lagrange_consistency.logic.rules import RULES, Rules


def incompatible_count(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """Count the predicted findings that contradict the predicted class: the sum of z_k over I(y) (3.8)."""
    return contradicting(rules, findings).of_predicted(classes, decided(findings, rules))[0].sum(dim=1)


def incompatible(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """Tell whether a predicted finding contradicts the predicted class: max of z_k over I(y) (3.9)."""
    return incompatible_count(classes, findings, rules) > 0


def insufficient(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """Tell whether the predicted class lacks the support that it needs: 1 - max of z_k over S(y) (3.13)."""
    support, needs_none = supporting(rules, findings).of_predicted(classes, decided(findings, rules))
    return ~(support.any(dim=1) | needs_none)


def inconsistent(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    """Tell whether the prediction breaks any rule."""
    if rules.definitions:
        return broken(classes, findings, rules).any(dim=1)
    return incompatible(classes, findings, rules) | insufficient(classes, findings, rules)


def broken(classes: Tensor, findings: Tensor, rules: Rules, names: tuple[str, ...] | None = None) -> Tensor:
    """Return boolean [B, R]: whether the prediction breaks each of `rules.each`, or each rule in `names`."""
    names = rules.names if names is None else names
    named = tuple(name for name in names if name not in RULES)
    found = {name: RATES[name](classes, findings, rules) for name in names if name in RULES}
    if named:
        check_shapes(classes, findings, rules)
        decisions = as_logits(classes.argmax(dim=1), decided(findings, rules), rules)  # no margin is then 0
        found |= zip(named, (margins(*decisions, rules, named) < 0).unbind(dim=1), strict=True)
    return torch.stack([found[name] for name in names], dim=1)


def as_logits(chosen: Tensor, present: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    """Return logits that decide as given, so that decisions can be measured like any model's output."""
    one_hot = chosen[:, None] == torch.arange(len(rules.classes), device=chosen.device)
    return one_hot.float(), present.float() * 2 - 1


RATES = {"incompatibility": incompatible, "insufficiency": insufficient, "inconsistency": inconsistent}
"""The rates that the thesis reports, by name."""
