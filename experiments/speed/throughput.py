"""Images a second of an untrained ResNet-18 with batches of 32."""

import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from experiments.speed import plain
from experiments.speed.timing import Bench, Table, apart
from lagrange_consistency import Limits, Recipe
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.methods.lagrangian import Lagrangian
from lagrange_consistency.methods.method import Training
from lagrange_consistency.training.defaults import Plan, make_plan
from lagrange_consistency.training.device import keep_freed_memory, mixed_precision, using_device
from lagrange_consistency.training.trainer import READINGS, Trainer
from lagrange_consistency.training.validation import Validator

BATCH, STEPS = 32, 800


def measure(bench: Bench) -> Table:
    contestants: dict[str, tuple[Any, ...]] = {
        "plain": (with_plain_pytorch, {}),
        "bare step": (_bare, {}),
        "ours": (ours, {}),
    }
    if bench.device != "cpu":
        contestants["ours without a CUDA graph"] = ours, {"cuda_graph": False}
    table = []
    for size in (224, 64):
        rounds = [
            [apart(images_a_second, *each, bench.task, size, bench.device) for each in contestants.values()]
            for _ in range(bench.rounds)
        ]
        speeds = dict(zip(contestants, map(statistics.median, zip(*rounds, strict=True)), strict=True))
        row = {"images a second": f"{size} px"} | {name: f"{speed:.0f}" for name, speed in speeds.items()}
        for name in list(speeds)[2:]:
            row[f"{name} / plain"] = f"{speeds[name] / speeds['plain']:.2f}"
            row[f"{name} / bare"] = f"{speeds[name] / speeds['bare step']:.0%}"
        table.append(row)
    return table


def images_a_second(
    build: Any, options: dict[str, Any], task: Path, size: int, device: str, intervals: int = 20
) -> float:
    """Time one contestant. On a GPU it takes `intervals` times the steps between two readings."""
    dataset = load_dataset(read_cohort(task), size, size)
    recipe = Recipe(
        backbone="resnet18",
        pretrained=False,
        steps=STEPS,
        batch_size=BATCH,
        warm_up=0,
        device=device,
        **options,
    )
    run = build(dataset, make_plan(recipe, dataset))
    wait = torch.cuda.synchronize if device != "cpu" else lambda: None
    # Whole intervals between two readings, so that ours pays for as many as a run does.
    steps = STEPS // READINGS * (intervals if device != "cpu" else 1 if size > 96 else 4)
    run(6 if device == "cpu" else 60)
    wait()
    started = time.perf_counter()
    run(steps)
    wait()
    return steps * BATCH / (time.perf_counter() - started)


def with_plain_pytorch(dataset: Dataset, plan: Plan) -> plain.Steps:
    cohort, shape, rows = dataset.cohort, dataset.preprocessing, dataset.cohort.rows("train")
    files = plain.Files([cohort.paths[row] for row in rows], shape, plan.augmentation)
    labels = np.column_stack([cohort.classes[rows], cohort.findings[rows]])
    return plain.with_cooper(
        files, labels, plain.Problem(shape.channels, cohort.rules, torch.device(plan.device)), BATCH
    )


def _bare(dataset: Dataset, plan: Plan) -> plain.Steps:
    """PyTorch's own step with every usual setting for speed, on one batch: no data, rules or validation."""
    device, shape = torch.device(plan.device), dataset.preprocessing
    torch.backends.cudnn.benchmark = True
    keep_freed_memory()
    model = plain.resnet18(shape.channels, dataset.cohort.rules).to(device)
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    images = torch.randn(BATCH, shape.size, shape.size, shape.channels, device=device).permute(0, 3, 1, 2)

    def run(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            with mixed_precision(device):
                logits = model(images)
            logits.float().square().mean().backward()
            optimizer.step()

    return run


def ours(dataset: Dataset, plan: Plan) -> plain.Steps:
    trainer = Trainer(dataset, Validator(dataset), plan, 0, Training(Lagrangian(), Limits.of(plain.EPS)))
    keep_freed_memory()

    def run(steps: int) -> None:
        with using_device(trainer.device):
            trainer.run(trainer.step + steps)

    return run
