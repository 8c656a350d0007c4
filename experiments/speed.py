"""How many images a second does a `lagrangian` training take in, beside plain torchvision and Cooper?

Both train an untrained ResNet-18 on the same files, one after the other. Ours also counts its rates on
validation images as often as a whole run does; the plain script counts them on its training batches.
"""

import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import cooper
import torch
import torchvision
import tyro
from PIL import Image
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torchvision.transforms import v2

from lagrange_consistency import Limits, Recipe
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.data.phantom import phantom_task
from lagrange_consistency.logic.rates import incompatible, insufficient
from lagrange_consistency.logic.surrogates import PAIRS
from lagrange_consistency.training.defaults import Plan, make_plan
from lagrange_consistency.training.device import has_bf16
from lagrange_consistency.training.methods import Method
from lagrange_consistency.training.trainer import READINGS, Trainer
from lagrange_consistency.training.validation import Judge

EPS = 0.05
Steps = Callable[[int], None]


class Files(torch.utils.data.Dataset):
    def __init__(self, dataset: Dataset) -> None:
        self.cohort, self.rows = dataset.cohort, dataset.cohort.rows("train")
        self.mode = "L" if dataset.preprocessing.channels == 1 else "RGB"
        self.transform = v2.Compose(
            [
                v2.Resize((dataset.preprocessing.size,) * 2),
                v2.RandomAffine(15, (0.08, 0.08), (0.9, 1.1), interpolation=v2.InterpolationMode.BILINEAR),
                v2.RandomHorizontalFlip(),
                v2.ColorJitter(brightness=0.05, contrast=0.05),
                v2.ToImage(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize([0.5], [0.25]),
            ]
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple:
        cohort, row = self.cohort, self.rows[index]
        image = self.transform(Image.open(cohort.paths[row]).convert(self.mode))
        return image, cohort.classes[row], cohort.findings[row].astype("float32")


class PlainProblem(cooper.ConstrainedMinimizationProblem):
    def __init__(self, dataset: Dataset, device: str) -> None:
        super().__init__()
        self.rules = dataset.cohort.rules
        self.sizes = [len(self.rules.classes), len(self.rules.findings)]
        self.model = torchvision.models.resnet18(num_classes=sum(self.sizes))
        self.model.conv1 = torch.nn.Conv2d(dataset.preprocessing.channels, 64, 7, 2, 3, bias=False)
        self.model.to(device)
        multiplier = cooper.multipliers.DenseMultiplier(2, device=torch.device(device))
        self.rates = cooper.Constraint(cooper.ConstraintType.INEQUALITY, multiplier=multiplier)

    def compute_cmp_state(self, batch: list[torch.Tensor]) -> cooper.CMPState:
        images, grade, present = batch
        classes, findings = self.model(images).split(self.sizes, dim=1)
        loss = cross_entropy(classes, grade, ignore_index=-1, reduction="none").mean()
        loss += binary_cross_entropy_with_logits(findings, present.relu(), present >= 0)
        soft, hard = (
            torch.stack([each(classes, findings, self.rules).float().mean() for each in pair])
            for pair in (PAIRS["max-soft"], (incompatible, insufficient))
        )
        return cooper.CMPState(loss, {self.rates: cooper.ConstraintState(soft, strict_violation=hard - EPS)})


def plain(dataset: Dataset, plan: Plan) -> Steps:
    problem = PlainProblem(dataset, plan.device)
    primal = torch.optim.Adam(problem.model.parameters(), 2e-4)
    dual = torch.optim.SGD(problem.dual_parameters(), 0.1, maximize=True)
    optimizer = cooper.optim.SimultaneousOptimizer(problem, primal, dual)
    loader = torch.utils.data.DataLoader(Files(dataset), plan.batch_size, shuffle=True, drop_last=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def run(steps: int) -> None:
        for batch in itertools.islice(batches, steps):
            optimizer.roll({"batch": [part.to(plan.device) for part in batch]})

    return run


def ours(dataset: Dataset, plan: Plan) -> Steps:
    trainer = Trainer(dataset, Judge(dataset), plan, 0, Method("lagrangian", limits=Limits.of(EPS)))
    return lambda steps: trainer.run(trainer.step + steps)


def images_per_second(run: Steps, steps: int, plan: Plan) -> float:
    wait = torch.cuda.synchronize if plan.device != "cpu" else lambda: None
    run(2)
    wait()
    started = time.perf_counter()
    run(steps)
    wait()
    return steps * plan.batch_size / (time.perf_counter() - started)


def main(data: Path | None = None, image_size: int = 224, batch_size: int = 32, rounds: int = 2) -> None:
    """Time both, and print the medians.

    Args:
        data: The task file. Default: the synthetic phantom.
        image_size: The side of the images.
        batch_size: Images in a step.
        rounds: Timings of each.
    """
    dataset = load_dataset(read_cohort(data or phantom_task()), image_size, image_size)
    recipe = Recipe(backbone="resnet18", pretrained=False, steps=800, batch_size=batch_size, warm_up=0)
    plan = make_plan(recipe, dataset)
    between_readings = plan.steps // READINGS
    # The plain script goes first, because our trainer tunes the whole process's allocator.
    speeds = [
        statistics.median(images_per_second(run, steps, plan) for _ in range(rounds))
        for build, steps in ((plain, between_readings // 4), (ours, between_readings))
        for run in [build(dataset, plan)]
    ]
    precision = "bf16" if has_bf16(torch.device(plan.device)) else "no bf16"
    print(f"ResNet-18, {image_size} px, batch {batch_size}, {plan.device} ({precision}), images a second:")
    print(f"plain {speeds[0]:.0f}, ours {speeds[1]:.0f}, ratio {speeds[1] / speeds[0]:.2f}")


if __name__ == "__main__":
    tyro.cli(main)
