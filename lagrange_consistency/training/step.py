"""A step of the optimiser accumulates gradients over micro-batches and ranks, and scales the loss in fp16."""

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
    """A step reads nothing from the device. It keeps `loss` as the classification loss's running mean."""

    def __init__(
        self,
        model: nn.Module,
        losses: Losses,
        optimizer: torch.optim.Optimizer,
        scaler: torch.amp.GradScaler,
        loss: Tensor,
        captured: Captured | None,
    ) -> None:
        self.optimizer, self.scaler, self.loss = optimizer, scaler, loss
        self.objective: nn.Module = _Objective(model, losses)
        if ranks.count() > 1:
            ranks.connect()
            self.objective = DistributedDataParallel(self.objective)
        self.rates, self.smoothing = (
            [torch.zeros_like(loss) for _ in optimizer.param_groups],
            torch.zeros_like(loss),
        )
        self.captured = captured

    def __call__(self, micro_batches: Sequence[Batch], learning_rate: float, smoothing: float) -> None:
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            own = learning_rate * group.get("factor", 1)
            group["lr"] = rate.fill_(own) if self.captured else own
        self.smoothing.fill_(smoothing / len(micro_batches))
        if self.captured:
            self.captured.take(self._descend, micro_batches)
        else:
            self._descend(micro_batches)

    def _descend(self, micro_batches: Sequence[Batch]) -> None:
        for group in self.optimizer.param_groups:
            group["capturable"] = bool(self.captured and self.captured.capturing)
        self.optimizer.zero_grad()
        for micro_batch in micro_batches:
            # Gradients are averaged over the ranks once, with the last micro-batch's.
            hold = (
                isinstance(self.objective, DistributedDataParallel) and micro_batch is not micro_batches[-1]
            )
            with self.objective.no_sync() if hold else nullcontext():  # type: ignore[operator]
                total, classification = self.objective(micro_batch)
                self.scaler.scale(total / len(micro_batches) if len(micro_batches) > 1 else total).backward()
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
