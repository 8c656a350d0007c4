"""The most probable prediction among those that keep the rules."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from lagrange_consistency.logic.gather import contradicting, indices, supporting
from lagrange_consistency.logic.rules import Rules


def repair(classes: Tensor, findings: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    """Class logits [B, C] and finding logits [B, K] -> a class [B] and boolean findings [B, K].

    Flipping a finding costs the magnitude of its logit. So each class pays for dropping the findings
    that contradict it and, if it lacks support, for adding the likeliest supporting one.
    """
    best_support, position = supporting(findings, rules).max(dim=2)
    cost = contradicting(findings, rules).relu().sum(dim=2) + (-best_support).relu()
    chosen = (classes - cost).argmax(dim=1)

    against, support = indices(rules, findings.device)
    added = support[chosen].gather(1, position.gather(1, chosen[:, None]))
    present = pad(findings > 0, (0, 2))  # room for the two padding columns
    present = present.scatter(1, against[chosen], False).scatter(1, added, True)
    return chosen, present[:, :-2]


def decide(classes: Tensor, findings: Tensor, rules: Rules, repaired: bool = False) -> tuple[Tensor, Tensor]:
    """The predicted class [B] and findings [B, K]: 3.1 and 3.2, or their repair."""
    return repair(classes, findings, rules) if repaired else (classes.argmax(dim=1), findings > 0)


def as_logits(chosen: Tensor, present: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
    """Logits that decide as given, so that decisions can be measured like any model's output."""
    return torch.nn.functional.one_hot(chosen, len(rules.classes)).float(), present.float() * 2 - 1
