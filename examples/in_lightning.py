"""A budget in Lightning: `python -m examples.in_lightning`. Marked lines are all that it adds."""

from typing import Any

import lightning
import torch
from torch import Tensor

from examples.own_model import Classifier, label_loss, loader
from lagrange_consistency import EDEMA, Budget  # budget


class Module(lightning.LightningModule):
    """A classifier that holds its budget as an attribute, so that checkpoints save the multipliers."""

    def __init__(self) -> None:
        super().__init__()
        self.model = Classifier()
        self.budget = Budget(EDEMA, eps=0.05)  # budget
        self.held_out: list[tuple[Tensor, ...]] = []  # budget

    def training_step(self, batch: list[Tensor]) -> Tensor:
        logits = self.model(batch[0])
        loss = label_loss(logits, *batch[1:])
        loss = loss + self.budget.loss(*logits)  # budget
        return loss

    def validation_step(self, batch: list[Tensor]) -> None:
        logits = self.model(batch[0])
        self.log("loss", label_loss(logits, *batch[1:]))
        self.held_out.append(logits)  # budget

    def on_validation_epoch_end(self) -> None:  # budget
        if self.current_epoch >= (self.trainer.max_epochs or 0) // 4:  # budget
            reading = self.budget.update(*map(torch.cat, zip(*self.held_out, strict=True)))  # budget
            self.log("over_target", reading.excess, prog_bar=True)  # budget
        self.held_out.clear()  # budget

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), lr=2e-3)
        return [optimizer], [
            torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.max_epochs or 1)
        ]


if __name__ == "__main__":
    lightning.Trainer(max_epochs=40, devices=1, logger=False).fit(Module(), loader("train"), loader("val"))
