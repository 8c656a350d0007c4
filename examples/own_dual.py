"""Your own dual scheme: `python -m examples.own_dual`."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from examples.in_pytorch import train
from examples.own_model import loader
from lagrange_consistency.budget.schemes import DualInputs, DualScheme


@dataclass(frozen=True, kw_only=True)
class AdamAscent(DualScheme):
    """Adam on the logarithm of each rate over its target."""

    step_size: float = 0.3
    momentum: float = 0.5

    step_sizes = (0.01, 1.0)  # where a search would look

    def optimizer(self, multipliers: Iterable[Tensor]) -> torch.optim.Optimizer:
        return torch.optim.Adam(multipliers, self.step_size, betas=(self.momentum, 0.99), maximize=True)

    def strict_violation(self, inputs: DualInputs) -> np.ndarray:
        return np.log(np.maximum(inputs.rates / inputs.targets, 0.5))


if __name__ == "__main__":
    train(loader("train"), loader("val"), dual=AdamAscent())
