"""What does a CDEP step cost, beside a plain step?

A step is the forward pass, the backward pass and fused AdamW, on 64 images with one mask each. Both kinds use
channels-last and the device's own precision. They take turns, so that a busy machine slows them alike.
"""

import statistics
import time
from collections.abc import Callable

import torch
import tyro
from torch import nn
from torch.nn.functional import cross_entropy

from lagrange_consistency.models.backbones import build_backbone, lenet
from lagrange_consistency.shortcuts.penalties import cdep
from lagrange_consistency.training.device import (
    choose_device,
    has_bf16,
    keep_freed_memory,
    mixed_precision,
)

BATCH, CLASSES = 64, 10
NETWORKS: dict[str, tuple[Callable[[], nn.Module], int, int]] = {
    "The slides' network": (lambda: lenet(3, 500), 500, 28),
    "`small`": (lambda: build_backbone("small", 48, 3), 128, 48),
    "ResNet-18": (lambda: build_backbone("resnet18", 64, 3), 512, 64),
}


def make_step(backbone: nn.Module, width: int, size: int, device: torch.device) -> Callable[[bool], None]:
    model = nn.Sequential(backbone, nn.Linear(width, CLASSES))
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    images = torch.randn(BATCH, 3, size, size, device=device).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(CLASSES, (BATCH,), device=device)
    masks = torch.zeros(BATCH, 1, size, size, device=device)
    masks[..., : size // 4, : size // 4] = 1

    def step(penalised: bool) -> None:
        with mixed_precision(device):
            logits, values = cdep(model, images, masks) if penalised else (model(images), images.new_zeros(1))
        optimizer.zero_grad()
        (cross_entropy(logits.float(), labels) + values.mean()).backward()
        optimizer.step()

    return step


def milliseconds(step: Callable[[bool], None], penalised: bool, device: torch.device) -> float:
    """Time one step, by processor time on a CPU and by elapsed time on a GPU."""

    def clock() -> float:
        if device.type == "cpu":
            return time.process_time()
        torch.cuda.synchronize(device)
        return time.perf_counter()

    started = clock()
    step(penalised)
    return 1000 * (clock() - started)


def main(rounds: int = 15, device: str | None = None) -> None:
    """Print the median times.

    Args:
        rounds: Timings of each kind of step.
        device: Default: CUDA when it is present.
    """
    chosen = choose_device(device)
    keep_freed_memory()
    torch.manual_seed(0)
    print(f"Batch {BATCH}, {chosen}, {'bf16' if has_bf16(chosen) else 'fp32'}:\n")
    print("| Network | Pixels | Plain step, ms | CDEP step, ms | Ratio |\n|---|---|---|---|---|")
    for name, (build, width, size) in NETWORKS.items():
        step = make_step(build(), width, size, chosen)
        times = [[milliseconds(step, kind, chosen) for kind in (False, True)] for _ in range(2 + rounds)]
        plain, penalised = map(statistics.median, zip(*times[2:], strict=True))
        print(f"| {name} | {size} | {plain:.1f} | {penalised:.1f} | {penalised / plain:.2f} |")


if __name__ == "__main__":
    tyro.cli(main)
