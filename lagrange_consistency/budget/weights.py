"""Terms that a method adds to the training loss."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lagrange_consistency.budget.evaluation import Evaluation
from lagrange_consistency.budget.outputs import Outputs, PerImage


class LossTerm(nn.Module):
    """A term that is added to the classification loss of each batch. A subclass implements `forward`.

    It is a `torch.nn.Module`, so its buffers are saved in its `state_dict` and follow it to a device.

    Attributes:
        capturable: Whether `forward` may be recorded once in a CUDA graph and then replayed. Set it to
            False if `forward` reads a value from the device, or depends on Python state that changes.
            Buffers that are updated in place are safe.
    """

    capturable: ClassVar[bool] = True

    def forward(self, outputs: Outputs) -> Tensor:
        """Return the term for one batch or micro-batch, as a scalar that is a mean over its images."""
        raise NotImplementedError(f"{type(self).__name__} must implement forward(outputs)")

    def loss(self, class_logits: Tensor, finding_logits: Tensor, **context: Any) -> Tensor:
        """Return the scalar to add to a batch's loss. It is computed in fp32, even under autocast.

        Args:
            class_logits: The class logits [B, C].
            finding_logits: The finding logits [B, K].
            **context: Whatever else the term reads from `Outputs`, such as `labels`.
        """
        with torch.autocast("cuda" if class_logits.is_cuda else "cpu", enabled=False):
            return self(Outputs(class_logits.float(), finding_logits.float(), context))

    def after_step(self) -> None:
        """Update the term's state after an optimiser step, outside any CUDA graph. The default is nothing."""


class FixedWeights(LossTerm):
    """The sum of some surrogates' means, each multiplied by a weight that never changes."""

    weights: Tensor

    def __init__(self, surrogates: Sequence[PerImage], weights: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32))
        self._surrogates = surrogates

    def forward(self, outputs: Outputs) -> Tensor:
        evaluation = Evaluation((), outputs)  # it computes the rules' surrogates once for all of them
        values = torch.stack([evaluation.value(each, "surrogate") for each in self._surrogates], dim=1)
        return (values.mean(dim=0) * self.weights.to(values.device)).sum()
