"""Turn raw finding logits [B, K] into decisions and probabilities.

A binary finding's column goes through a sigmoid. A categorical finding's columns go through one softmax.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from lagrange_consistency.logic.by_class import check_shape
from lagrange_consistency.logic.rules import Rules


class _Layout(NamedTuple):
    """Indices into the logits, padded with K."""

    groups: Tensor  # [V, W]: the columns of each categorical finding
    columns: Tensor  # [M]: the column of each category
    rivals: Tensor  # [M, W - 1]: the other columns of that category's finding


def decided(findings: Tensor, rules: Rules) -> Tensor:
    """Return boolean [B, K]: binary findings with a logit above 0, and each likeliest category.

    Of tied categories, the first is taken.
    """
    if not rules.categorical:
        return findings > 0
    groups, columns, _ = _layout(rules, findings.device)
    best = _padded(findings, rules)[:, groups].argmax(dim=2) + groups[:, 0]
    return (findings > 0).index_fill(1, columns, False).scatter(1, best, True)


def log_odds(findings: Tensor, rules: Rules) -> Tensor:
    """Return [B, K]: ln(p / (1 - p)) for each column, which for a binary finding is its logit."""
    if not rules.categorical:
        return findings
    _, columns, rivals = _layout(rules, findings.device)
    others = take(_padded(findings, rules), rivals).logsumexp(dim=2)
    return findings.index_add(1, columns, -others.to(findings.dtype))


def log_probabilities(findings: Tensor, rules: Rules) -> Tensor:
    """Return [B, K]: ln p(the binary finding is present), or ln p(the finding has that category)."""
    return logsigmoid(log_odds(findings, rules))


def take(values: Tensor, index: Tensor) -> Tensor:
    """Return `values[:, index]`, with a quicker backward pass."""
    return values.index_select(1, index.flatten()).unflatten(1, index.shape)


def index_table(rows: Sequence[Sequence[int]], device: torch.device, fill: int | None = None) -> Tensor:
    """Pad rows of integers to one length, with `fill` or else with each row's first element."""
    width = max(map(len, rows), default=1)
    padded = [[*row, *[row[0] if fill is None else fill] * (width - len(row))] for row in rows]
    return torch.tensor(padded, dtype=torch.long, device=device).view(len(rows), width)


def _padded(findings: Tensor, rules: Rules) -> Tensor:
    check_shape("finding", findings, len(rules.findings))
    return pad(findings, (0, 1), value=-math.inf)


@lru_cache(maxsize=32)
@torch.inference_mode(False)  # a cached inference tensor could not serve a later backward pass
def _layout(rules: Rules, device: torch.device) -> _Layout:
    groups, fill = [variable.columns for variable in rules.categorical], len(rules.findings)
    rivals = [[other for other in group if other != k] for group in groups for k in group]
    columns = torch.tensor([k for group in groups for k in group], device=device)
    return _Layout(index_table(groups, device, fill), columns, index_table(rivals, device, fill))
