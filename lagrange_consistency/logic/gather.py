"""Lay out finding logits by class, so that every rule is a reduction over the last axis."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import Rules

CERTAIN = 1e4
"""A logit whose probability is exactly 1 in floating point, with finite values and gradients."""


def contradicting(findings: Tensor, rules: Rules) -> Tensor:
    """[B, K] -> [B, C, L]: each class's incompatible findings, padded with surely absent ones."""
    return _gather(findings, rules, 0)


def supporting(findings: Tensor, rules: Rules) -> Tensor:
    """[B, K] -> [B, C, L]: each class's supporting findings, padded with surely absent ones.

    A class that needs no support gets one surely present finding, and so is never insufficient.
    """
    return _gather(findings, rules, 1)


@lru_cache(maxsize=32)
def indices(rules: Rules, device: torch.device) -> tuple[Tensor, Tensor]:
    """Both rules as [C, L] columns of the findings, where K is "absent" and K + 1 is "present"."""
    absent = len(rules.findings)

    def table(mask: np.ndarray, if_empty: int) -> Tensor:
        rows = [np.flatnonzero(row).tolist() or [if_empty] for row in mask]
        width = max(map(len, rows))
        return torch.tensor([row + [absent] * (width - len(row)) for row in rows], device=device)

    with torch.inference_mode(False):  # a cached inference tensor could not serve a later backward pass
        return table(rules.contradicts, absent), table(rules.supports, absent + 1)


def _gather(findings: Tensor, rules: Rules, rule: int) -> Tensor:
    _check_shape("finding", findings, len(rules.findings))
    index = indices(rules, findings.device)[rule]
    certain = findings.new_full((len(findings), 1), CERTAIN)
    padded = torch.cat([findings, -certain, certain], dim=1)
    return padded.index_select(1, index.flatten()).unflatten(1, index.shape)


def of_predicted(per_class: Tensor, classes: Tensor) -> Tensor:
    """[B, C] -> [B]: the value of each image's predicted class."""
    _check_shape("class", classes, per_class.shape[1])
    return per_class.gather(1, classes.argmax(dim=1, keepdim=True)).squeeze(1)


def _check_shape(kind: str, logits: Tensor, count: int) -> None:
    if logits.shape[1:] != (count,):
        raise InputError(f"these rules take {kind} logits of shape [B, {count}], not {list(logits.shape)}")
