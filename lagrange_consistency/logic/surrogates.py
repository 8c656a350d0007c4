"""The named pairs of differentiable stand-ins for incompatibility and insufficiency."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from lagrange_consistency.logic.regularizers import (
    incompatibility_max,
    incompatibility_sum,
    insufficiency_max,
)
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.logic.semantic import semantic_incompatibility, semantic_insufficiency

OfLogits = Callable[[Tensor, Tensor, Rules], Tensor]

PAIRS: dict[str, tuple[OfLogits, OfLogits]] = {
    "sum-hard": (partial(incompatibility_sum, hard=True), partial(insufficiency_max, hard=True)),
    "sum-soft": (incompatibility_sum, insufficiency_max),
    "max-hard": (partial(incompatibility_max, hard=True), partial(insufficiency_max, hard=True)),
    "max-soft": (incompatibility_max, insufficiency_max),
    "true-max": (partial(incompatibility_max, exact_max=True), partial(insufficiency_max, exact_max=True)),
    "exact": (semantic_incompatibility, semantic_insufficiency),
}
