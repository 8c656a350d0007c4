"""The most probable prediction among those that keep the rules."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from lagrange_consistency.logic.by_class import contradicting, supporting
from lagrange_consistency.logic.rules import Rules


def repair(classes: Tensor, findings: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    """Class logits [B, C] and finding logits [B, K] -> a class [B] and boolean findings [B, K].

    Flipping a finding costs the magnitude of its logit. So each class pays for dropping the findings
    that contradict it and, if it lacks support, for adding the likeliest supporting one.
    """
    against = contradicting(rules, findings)
    best_support, column = supporting(rules, findings).largest(findings)
    cost = against.total(findings.relu()) + (-best_support).relu()
    chosen = (classes - cost).argmax(dim=1)

    present = pad((findings > 0) & ~against.members[chosen], (0, 1))  # a class that needs no support adds K
    return chosen, present.scatter(1, column.gather(1, chosen[:, None]), True)[:, :-1]


def decide(classes: Tensor, findings: Tensor, rules: Rules, repaired: bool = False) -> tuple[Tensor, Tensor]:
    """The predicted class [B] and findings [B, K]: 3.1 and 3.2, or their repair."""
    return repair(classes, findings, rules) if repaired else (classes.argmax(dim=1), findings > 0)


def as_logits(chosen: Tensor, present: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    """Logits that decide as given, so that decisions can be measured like any model's output."""
    return torch.nn.functional.one_hot(chosen, len(rules.classes)).float(), present.float() * 2 - 1
