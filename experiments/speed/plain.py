"""What one would write in plain PyTorch: files, torchvision's transforms and a `DataLoader`."""

import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import cooper
import numpy as np
import torch
import torchvision
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from lagrange_consistency import Rules
from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.schema import Augmentation
from lagrange_consistency.logic.rates import incompatible, insufficient
from lagrange_consistency.logic.surrogates import PAIRS

EPS = 0.05
Steps = Callable[[int], None]
WORKERS = min(os.cpu_count() or 1, 16)


class Files(torch.utils.data.Dataset):
    """Each item is an image and its row."""

    def __init__(self, paths: Sequence[Path], shape: Preprocessing, amounts: Augmentation | None) -> None:
        self.paths, self.mode = paths, "L" if shape.channels == 1 else "RGB"
        steps = [v2.Resize((shape.size,) * 2)]
        if amounts:
            steps += [
                v2.RandomAffine(amounts.rotation, (amounts.shift,) * 2, (1 - amounts.zoom, 1 + amounts.zoom)),
                *[v2.RandomHorizontalFlip()] * bool(amounts.horizontal_flip),
                *[v2.RandomVerticalFlip()] * bool(amounts.vertical_flip),
                v2.ColorJitter(brightness=2 * amounts.brightness, contrast=amounts.contrast),
            ]
        steps += [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.25])]
        self.transform = v2.Compose(steps)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.transform(Image.open(self.paths[row]).convert(self.mode)), row


def resnet18(channels: int, rules: Rules) -> nn.Module:
    model = torchvision.models.resnet18(num_classes=len(rules.classes) + len(rules.findings))
    model.conv1 = nn.Conv2d(channels, 64, 7, 2, 3, bias=False)
    return model


class Problem(cooper.ConstrainedMinimizationProblem):
    """On a GPU it uses bf16 and channels-last."""

    def __init__(self, channels: int, rules: Rules, device: torch.device) -> None:
        super().__init__()
        self.rules, self.gpu = rules, device.type == "cuda"
        self.layout = torch.channels_last if self.gpu else torch.contiguous_format
        self.model = resnet18(channels, rules).to(device, memory_format=self.layout)  # type: ignore[call-overload]
        multiplier = cooper.multipliers.DenseMultiplier(2, device=device)
        self.rates = cooper.Constraint(cooper.ConstraintType.INEQUALITY, multiplier=multiplier)

    def compute_cmp_state(self, images: Tensor, labels: Tensor) -> cooper.CMPState:
        with torch.autocast(images.device.type, torch.bfloat16, self.gpu):
            logits = self.model(images.contiguous(memory_format=self.layout)).float()
        classes, findings = logits.tensor_split([len(self.rules.classes)], dim=1)
        present = labels[:, 1:].float()
        loss = cross_entropy(classes, labels[:, 0], ignore_index=-1, reduction="none").mean()
        loss += binary_cross_entropy_with_logits(findings, present.relu(), present >= 0)
        soft, hard = (
            torch.stack([each(classes, findings, self.rules).float().mean() for each in pair])
            for pair in (PAIRS["max-soft"], (incompatible, insufficient))
        )
        return cooper.CMPState(loss, {self.rates: cooper.ConstraintState(soft, strict_violation=hard - EPS)})


def with_cooper(files: Files, labels: np.ndarray, problem: Problem, batch_size: int) -> Steps:
    """It counts its rates on its training batches, and so spends nothing on validation."""
    device, workers = next(problem.model.parameters()).device, WORKERS * problem.gpu
    torch.backends.cudnn.benchmark = True
    primal = torch.optim.Adam(problem.model.parameters(), 2e-4)
    dual = torch.optim.SGD(problem.dual_parameters(), 0.1, maximize=True)
    optimizer = cooper.optim.SimultaneousOptimizer(problem, primal, dual)
    endless = torch.utils.data.RandomSampler(files, num_samples=10**8)
    batches = iter(
        DataLoader(files, batch_size, sampler=endless, num_workers=workers, pin_memory=problem.gpu)
    )

    def run(steps: int) -> None:
        for images, rows in itertools.islice(batches, steps):
            parts = {"images": images, "labels": torch.from_numpy(labels[rows.numpy()])}
            optimizer.roll({name: part.to(device, non_blocking=True) for name, part in parts.items()})

    return run
