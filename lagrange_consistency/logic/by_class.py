"""Reduce finding logits [B, K] over each class's findings, to [B, C].

No floating-point tensor is [B, C, K], so hundreds of classes and findings stay cheap.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import Rules

CERTAIN = 1e4
"""A logit whose probability is exactly 1 in floating point, with finite values and gradients."""
_AT_ONCE = 2**23  # elements of the one tensor that grows with images times rules


class Sets:
    """Holds a set of findings for each class. An empty set reduces to the logit `if_empty`."""

    def __init__(self, members: np.ndarray, if_empty: float, device: torch.device) -> None:
        self.if_empty, count = if_empty, members.shape[1]
        self.wide = torch.float32 if device.type == "mps" else torch.float64
        self.members = torch.tensor(members, device=device)  # boolean [C, K]
        self.empty = ~self.members.any(dim=1)
        self._matrix = self.members.T.to(self.wide)
        # [C, L]: each set's columns, repeated to one length. Column K holds `if_empty`.
        columns = [np.flatnonzero(row) if row.any() else np.array([count]) for row in members]
        length = max(map(len, columns))
        self._columns = torch.tensor(np.stack([np.resize(own, length) for own in columns]), device=device)
        self._ranks = torch.arange(
            count + 1, dtype=torch.int16 if count < 2**15 else torch.int32, device=device
        )

    def of_predicted(self, classes: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """Return the present findings in the predicted class's set [B, K], and if that set is empty [B]."""
        check_shape("class", classes, len(self.members))
        predicted = classes.argmax(dim=1)
        return self.members[predicted] & self._checked(present), self.empty[predicted]

    def total(self, values: Tensor) -> Tensor:
        """Return each set's sum of values [B, K], which is 0 for an empty set."""
        return (self._checked(values).to(self.wide) @ self._matrix).to(values.dtype)

    def largest(self, findings: Tensor) -> tuple[Tensor, Tensor]:
        """Return each set's largest logit and its column, by ranks, which take two bytes a finding."""
        padded = torch.nn.functional.pad(self._checked(findings), (0, 1), value=self.if_empty)
        rising, order = padded.sort(dim=1)
        ranks = self._ranks.new_empty(order.shape).scatter_(1, order, self._ranks.expand_as(order))
        tops = [
            part.T.contiguous()
            .index_select(0, self._columns.flatten())
            .unflatten(0, self._columns.shape)
            .amax(1)
            for part in ranks.split(max(1, _AT_ONCE // self._columns.numel()))
        ]
        top = torch.cat(tops, dim=1).T.long()
        return rising.gather(1, top), order.gather(1, top)

    def soft_largest(self, findings: Tensor) -> Tensor:
        """Return the log-sum-exp of each set's logits."""
        logs = (self.total(self.widened(findings).exp()) + self.empty).log()
        return logs.masked_fill(self.empty, self.if_empty).to(findings.dtype)

    def widened(self, findings: Tensor) -> Tensor:
        """Return logits whose exponentials are finite and above 0. One beyond about 600 counts as 600."""
        wide, limit = findings.to(self.wide), 0.85 * math.log(torch.finfo(self.wide).max)
        return wide + (wide.clamp(-limit, limit) - wide).detach()

    def _checked(self, findings: Tensor) -> Tensor:
        check_shape("finding", findings, self.members.shape[1])
        return findings


@lru_cache(maxsize=32)
def sets(rules: Rules, device: torch.device) -> tuple[Sets, Sets]:
    """Return the findings that contradict each class, and those that support it.

    A class that needs no support has one surely present finding, and so is never insufficient.
    """
    with torch.inference_mode(False):  # a cached inference tensor could not serve a later backward pass
        return Sets(rules.contradicts, -CERTAIN, device), Sets(rules.supports, CERTAIN, device)


def contradicting(rules: Rules, findings: Tensor) -> Sets:
    return sets(rules, findings.device)[0]


def supporting(rules: Rules, findings: Tensor) -> Sets:
    return sets(rules, findings.device)[1]


def check_shape(kind: str, logits: Tensor, count: int) -> None:
    if logits.shape[1:] != (count,):
        raise InputError(f"these rules take {kind} logits of shape [B, {count}], not {list(logits.shape)}")


def check_shapes(classes: Tensor, findings: Tensor, rules: Rules) -> None:
    check_shape("class", classes, len(rules.classes))
    check_shape("finding", findings, len(rules.findings))
