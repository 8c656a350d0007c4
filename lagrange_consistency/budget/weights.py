"""A loss term that weighs surrogates. Baselines fix the weights; a `Budget` learns them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lagrange_consistency.budget.constraints import Outputs, PerImage


class Weighted(nn.Module):
    weights: Tensor

    def __init__(self, weights: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32))

    def surrogates(self, outputs: Outputs) -> Tensor:
        """[B, S], one column for each weight."""
        raise NotImplementedError

    def loss(self, classes: Tensor, findings: Tensor, **context: Any) -> Tensor:
        """The scalar to add to a batch's loss, from logits [B, C] and [B, K]. It changes no state."""
        with torch.autocast("cuda" if classes.is_cuda else "cpu", enabled=False):
            values = self.surrogates(Outputs(classes.float(), findings.float(), context))
            return (values.mean(dim=0) * self.weights.to(values.device)).sum()


class FixedWeights(Weighted):
    def __init__(self, surrogates: Sequence[PerImage], weights: Sequence[float]) -> None:
        super().__init__(weights)
        self._surrogates = surrogates

    def surrogates(self, outputs: Outputs) -> Tensor:
        return torch.stack([surrogate(outputs) for surrogate in self._surrogates], dim=1)
