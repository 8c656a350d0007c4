"""A small network on the synthetic phantom, which stands in for your own model, loss and data."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.data.phantom import phantom_task


class Classifier(nn.Module):
    """A network that maps images to the class logits of 4 grades and the logits of 7 findings."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 4, stride=2),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2),
            nn.ReLU(),
            nn.Flatten(),
            nn.LazyLinear(4 + 7),
        )

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.layers(images).split([4, 7], dim=1)


def label_loss(logits: tuple[Tensor, ...], grade: Tensor, findings: Tensor) -> Tensor:
    """Return the cross entropy of the grades and the findings over the known labels. Unknown ones are -1."""
    class_logits, finding_logits = logits
    of_grade = cross_entropy(class_logits, grade, ignore_index=-1, reduction="sum")
    of_findings = binary_cross_entropy_with_logits(finding_logits, findings, findings >= 0, reduction="sum")
    return of_grade / (grade >= 0).sum().clamp_min(1) + of_findings / (findings >= 0).sum().clamp_min(1)


def loader(split: str, task: Path | None = None) -> DataLoader:
    """Return a loader of one split, whose batches hold images, grades and findings."""
    dataset = load_dataset(read_cohort(task or phantom_task()), max_size=32)
    cohort, rows = dataset.cohort, dataset.cohort.rows(split)
    images = torch.from_numpy(dataset.images[rows]).permute(0, 3, 1, 2) / 255
    labels = torch.from_numpy(cohort.classes[rows]), torch.from_numpy(cohort.findings[rows]).float()
    return DataLoader(TensorDataset(images, *labels), batch_size=64, shuffle=split == "train")
