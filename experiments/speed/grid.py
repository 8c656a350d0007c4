"""The thesis's way to a model within budget: a 5 by 5 grid of fixed weights, in plain PyTorch.

It has our network, batches, steps, warm-up, schedule, surrogates and validation target. It validates each
model once and logs nothing, which is less than ours does.
"""

import itertools

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from experiments.speed.plain import EPS, WORKERS, Files
from experiments.speed.timing import Bench
from lagrange_consistency import Limits, Recipe
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.logic.surrogates import PAIRS
from lagrange_consistency.models.backbones import build_backbone
from lagrange_consistency.models.calibration import Calibration
from lagrange_consistency.models.network import Heads
from lagrange_consistency.studies.scoring import score
from lagrange_consistency.training.batches import Sampler
from lagrange_consistency.training.defaults import Plan, image_sizes, make_plan
from lagrange_consistency.training.device import mixed_precision
from lagrange_consistency.training.losses import classification_loss
from lagrange_consistency.training.validation import Validator

WEIGHTS = (0.1, 0.3, 1, 3, 10)  # the thesis's own, 0 to 8 in steps of 2, are too coarse for these surrogates


def search(bench: Bench) -> dict[str, float]:
    """The test scores of the most accurate model within its targets, or else the nearest."""
    recipe = Recipe(
        backbone=bench.backbone, image_size=bench.image_size, device=bench.device, pretrained=False
    )
    dataset = load_dataset(read_cohort(bench.task), *image_sizes(recipe, bench.device))  # for the plan alone
    plan, validator = make_plan(recipe, dataset), Validator(dataset)
    counter, tested = validator.counter(Limits.of(EPS)), dataset.cohort.rows("test")
    models = (train(dataset, plan, weights) for weights in itertools.product(WEIGHTS, repeat=2))
    best = max(
        models, key=lambda model: validator.score(_logits(model, dataset, plan, validator.rows), counter).rank
    )
    logits = _logits(best, dataset, plan, tested)
    probabilities = Calibration.identity(dataset.cohort.rules).probabilities(*logits)
    return score(validator, counter, tested, logits, probabilities).summary


def train(dataset: Dataset, plan: Plan, weights: tuple[float, ...]) -> nn.Module:
    cohort, shape, device = dataset.cohort, dataset.preprocessing, torch.device(plan.device)
    torch.manual_seed(0)
    backbone = build_backbone(plan.backbone, shape.size, shape.channels, plan.pretrained).eval()
    width = backbone(torch.zeros(1, shape.channels, shape.size, shape.size)).shape[1]
    backbone, heads = backbone.train().to(device), Heads(width, cohort.rules, False).to(device)
    model = nn.Sequential(backbone, heads)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=plan.weight_decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, plan.learning_rate, plan.steps, pct_start=0.1, cycle_momentum=False
    )
    sampler, rng = Sampler(cohort, plan.batch_size, plan.one_label), np.random.default_rng(0)
    drawn = [sampler.draw(rng) for _ in range(plan.steps)]
    files = Files(cohort.paths, shape, plan.augmentation)
    loader = DataLoader(files, batch_sampler=[rows.tolist() for rows, *_ in drawn], num_workers=WORKERS)
    for step, ((images, _), (rows, label_weights)) in enumerate(zip(loader, drawn, strict=True)):
        known = np.column_stack([cohort.classes[rows], cohort.findings[rows]])
        labels, weighing = (torch.from_numpy(part).to(device) for part in (known, label_weights))
        with mixed_precision(device, "fp32" if device.type == "cpu" else "auto"):
            features = backbone(images.to(device))
        logits = heads(features.float())
        loss = classification_loss(logits, labels, weighing, cohort.rules)
        if step >= plan.warm_up_steps:
            for weight, surrogate in zip(weights, PAIRS[plan.regularizer], strict=True):
                loss += weight * surrogate(logits[0], logits[1], cohort.rules).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def _logits(model: nn.Module, dataset: Dataset, plan: Plan, rows: np.ndarray) -> tuple[Tensor, Tensor]:
    files = Files([dataset.cohort.paths[row] for row in rows], dataset.preprocessing, None)
    parts = [model(images.to(plan.device)) for images, _ in DataLoader(files, 128, num_workers=WORKERS)]
    classes, findings = (torch.cat(part).cpu() for part in zip(*parts, strict=True))
    return classes, findings
