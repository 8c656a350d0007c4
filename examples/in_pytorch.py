"""A budget in a plain PyTorch loop: `python -m examples.in_pytorch`. Marked lines are all that it adds."""

import torch
from torch.utils.data import DataLoader

from examples.own_model import Classifier, label_loss, loader
from lagrange_consistency import EDEMA, Budget  # budget
from lagrange_consistency.budget.schemes import DualScheme  # budget


def train(
    training: DataLoader, validation: DataLoader, epochs: int = 40, dual: str | DualScheme = "relative"
) -> Classifier:
    """Train a classifier whose incompatibility and insufficiency are each at most 5 %."""
    model = Classifier()
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    budget = Budget(EDEMA, eps=0.05, dual=dual)  # budget
    for epoch in range(epochs):
        model.train()
        for images, grade, findings in training:
            logits = model(images)
            loss = label_loss(logits, grade, findings)
            loss = loss + budget.loss(*logits)  # budget
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        model.eval()
        with torch.no_grad():
            held_out = [model(images) for images, *_ in validation]
        if epoch >= epochs // 4:  # budget
            reading = budget.update(*map(torch.cat, zip(*held_out, strict=True)))  # budget
            print(epoch, reading.rates, "within target" if reading.excess <= 0 else "over")  # budget
    return model


if __name__ == "__main__":
    train(loader("train"), loader("val"))
