"""Surrogates: the differentiable losses that stand in for the counted breaks of each rule."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import softplus

from lagrange_consistency.errors import InputError, suggest
from lagrange_consistency.logic.margins import margins
from lagrange_consistency.logic.regularizers import (
    incompatibility_max,
    incompatibility_sum,
    insufficiency_max,
)
from lagrange_consistency.logic.rules import RULES, Rules
from lagrange_consistency.logic.semantic import (
    semantic_each,
    semantic_incompatibility,
    semantic_insufficiency,
)

OfLogits = Callable[[Tensor, Tensor, Rules], Tensor]

PAIRS: dict[str, tuple[OfLogits, OfLogits]] = {
    "sum-hard": (partial(incompatibility_sum, hard=True), partial(insufficiency_max, hard=True)),
    "sum-soft": (incompatibility_sum, insufficiency_max),
    "max-hard": (partial(incompatibility_max, hard=True), partial(insufficiency_max, hard=True)),
    "max-soft": (incompatibility_max, insufficiency_max),
    "true-max": (partial(incompatibility_max, exact_max=True), partial(insufficiency_max, exact_max=True)),
    "exact": (semantic_incompatibility, semantic_insufficiency),
}
"""For each regularizer's name, the surrogates of incompatibility and insufficiency."""


def surrogates(
    classes: Tensor, findings: Tensor, rules: Rules, regularizer: str, names: tuple[str, ...] | None = None
) -> Tensor:
    """Return [B, R]: the surrogate of each of `rules.each`, or of each rule in `names`.

    The thesis's rules get the regularizer's pair. A formula gets -ln p(it holds) under "exact", and otherwise
    ln(1 + exp(-margin)), a cross entropy that is under ln 2 only if the decided prediction keeps the rule.
    """
    if regularizer not in PAIRS:
        raise InputError(f"unknown regularizer {regularizer!r}; {suggest(regularizer, PAIRS)}")
    names = rules.names if names is None else names
    pair = zip(RULES, PAIRS[regularizer], strict=True)
    found = {name: function(classes, findings, rules) for name, function in pair if name in names}
    if named := tuple(name for name in names if name not in RULES):
        if regularizer == "exact":
            losses = semantic_each(classes, findings, rules, named)
        else:
            losses = softplus(-margins(classes, findings, rules, named))
        if not found:
            return losses
        found |= zip(named, losses.unbind(dim=1), strict=True)
    return torch.stack([found[name] for name in names], dim=1)
