"""One step of an optimiser: in pieces, across ranks and with a scaled loss, as the plan asks."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from lagrange_consistency.training import ranks
from lagrange_consistency.training.batches import Batch
from lagrange_consistency.training.capture import Captured

Losses = Callable[[Batch], tuple[Tensor, Tensor]]  # what is minimised, and its classification part


class Step:
    """It reads nothing from the device. `loss` is kept as the classification loss's running mean."""

    def __init__(
        self,
        model: nn.Module,
        losses: Losses,
        optimizer: torch.optim.Optimizer,
        scaler: torch.amp.GradScaler,
        loss: Tensor,
        captured: bool,
    ) -> None:
        self.optimizer, self.scaler, self.loss = optimizer, scaler, loss
        self.objective: nn.Module = _Objective(model, losses)
        if ranks.count() > 1:
            ranks.connect()
            self.objective = DistributedDataParallel(self.objective)
        self.rate, self.smoothing = torch.zeros_like(loss), torch.zeros_like(loss)
        self.captured = Captured() if captured else None

    def __call__(self, pieces: Sequence[Batch], rate: float, smoothing: float) -> None:
        self.optimizer.param_groups[0]["lr"] = self.rate.fill_(rate) if self.captured else rate
        self.smoothing.fill_(smoothing / len(pieces))
        if self.captured:
            self.captured.take(self._descend, pieces)
        else:
            self._descend(pieces)

    def _descend(self, pieces: Sequence[Batch]) -> None:
        self.optimizer.param_groups[0]["capturable"] = bool(self.captured and self.captured.capturing)
        self.optimizer.zero_grad()
        for piece in pieces:
            # Gradients are averaged over the ranks once, with the last piece's.
            hold = isinstance(self.objective, DistributedDataParallel) and piece is not pieces[-1]
            with self.objective.no_sync() if hold else nullcontext():  # type: ignore[operator]
                total, classification = self.objective(piece)
                self.scaler.scale(total / len(pieces)).backward()
            self.loss.lerp_(classification.detach(), self.smoothing)
        self.scaler.step(self.optimizer)
        self.scaler.update()


class _Objective(nn.Module):
    """DDP follows only what happens in a module's forward pass, and a penalty may take several passes."""

    def __init__(self, model: nn.Module, losses: Losses) -> None:
        super().__init__()
        self.model, self.losses = model, losses

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.losses(batch)
