"""Filling in a recipe so that it suits the preset, the data and the device."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.data.schema import Augmentation
from lagrange_consistency.errors import InputError
from lagrange_consistency.models.backbones import BUILT_IN, SMALL, weights_digest
from lagrange_consistency.settings import LARGE_SIZE, SMALL_SIZE, Recipe
from lagrange_consistency.training import ranks
from lagrange_consistency.training.device import choose_device
from lagrange_consistency.training.symmetry import settle_symmetries


@dataclass(frozen=True)
class Plan:
    """A recipe with nothing left open. With the data, the seed and the method, it decides a training."""

    backbone: str
    pretrained: bool
    backbone_weights: Path | None
    architecture: str
    regularizer: str
    shortcut_penalty: str
    steps: int
    warm_up_steps: int
    finish: bool
    batch_size: int
    learning_rate: float
    weight_decay: float
    cosine: bool  # otherwise the learning rate is constant
    one_label: bool  # a step trains one label, not all
    keep_most_accurate: bool  # otherwise the last checkpoint of the whole network is kept
    augmentation: Augmentation
    device: str
    ranks: int  # processes, each with a device, that share every batch
    accumulate: int
    precision: str
    cuda_graph: bool
    images_on_device: bool

    def identity(self) -> dict[str, Any]:
        """Its fields, with the content of a file of weights in place of its path."""
        return asdict(self) | {
            "backbone_weights": self.backbone_weights and weights_digest(self.backbone_weights)
        }

    @property
    def branch_step(self) -> int:
        """Where the budgets of a frontier part."""
        return (self.warm_up_steps + self.steps) // 2


def backbone_of(recipe: Recipe) -> str:
    large = (
        recipe.preset == "thesis" or recipe.backbone_weights or choose_device(recipe.device).type == "cuda"
    )
    return recipe.backbone or ("resnet18" if large else SMALL)


def image_sizes(recipe: Recipe) -> tuple[int, int | None]:
    """The largest size that suits the backbone, and the size that the recipe insists on."""
    largest = SMALL_SIZE if backbone_of(recipe) in BUILT_IN else LARGE_SIZE
    return largest, recipe.image_size or (LARGE_SIZE if recipe.preset == "thesis" else None)


def make_plan(recipe: Recipe, dataset: Dataset) -> Plan:
    thesis, backbone, device = recipe.preset == "thesis", backbone_of(recipe), choose_device(recipe.device)
    pretrained = backbone not in BUILT_IN and (recipe.pretrained or recipe.backbone_weights is not None)
    for_each_rank = 32 if dataset.preprocessing.size > 96 else 64
    batch_size = recipe.batch_size or (32 if thesis else for_each_rank * ranks.count())
    check_devices(recipe, batch_size, device.type)
    steps = recipe.steps or _steps(len(dataset.cohort.rows("train")), batch_size, device.type)
    # A long warm-up would be spent on learning the shortcut.
    warm_up = recipe.warm_up if recipe.warm_up is not None else 0.5 if dataset.masks is None else 0.1
    decay = 0.0 if thesis else 0.05
    return Plan(
        backbone=backbone,
        pretrained=pretrained,
        backbone_weights=recipe.backbone_weights,
        architecture=recipe.architecture,
        regularizer=recipe.regularizer,
        shortcut_penalty=recipe.shortcut_penalty,
        steps=steps,
        warm_up_steps=int(warm_up * steps),
        # Only replacement can be worked out from cached features.
        finish=recipe.finish and (dataset.masks is None or recipe.shortcut_penalty == "replacement"),
        batch_size=batch_size,
        learning_rate=recipe.learning_rate or (2e-4 if thesis else 2e-3 if backbone in BUILT_IN else 1e-3),
        weight_decay=decay if recipe.weight_decay is None else recipe.weight_decay,
        cosine=not thesis,
        one_label=thesis,
        keep_most_accurate=thesis,
        augmentation=_as_in_thesis(dataset.cohort.augmentation) if thesis else settle_symmetries(dataset),
        device=str(device),
        ranks=ranks.count(),
        accumulate=recipe.accumulate,
        precision=recipe.precision,
        cuda_graph=recipe.cuda_graph,
        images_on_device=recipe.images_on_device,
    )


def check_devices(recipe: Recipe, batch_size: int, device: str) -> None:
    pieces = ranks.count() * recipe.accumulate
    if batch_size % pieces or batch_size < 2 * pieces:
        raise InputError(
            f"a batch of {batch_size} cannot be cut into {pieces} equal pieces of 2 images or more "
            f"(ranks times --accumulate); try --batch-size {pieces * max(2, round(batch_size / pieces))}"
        )
    if device == "cpu" and (recipe.cuda_graph or recipe.images_on_device):
        raise InputError(f"--{'cuda-graph' if recipe.cuda_graph else 'images-on-device'} needs a GPU")
    if recipe.cuda_graph and ranks.count() > 1:
        raise InputError("--cuda-graph works on one device; leave it out under torchrun")


def _steps(images: int, batch_size: int, device: str) -> int:
    """About 20 passes over the training images, within what the device does in minutes."""
    return int(np.clip(round(20 * images / batch_size, -2), 800, 20_000 if device == "cuda" else 3_000))


def _as_in_thesis(amounts: Augmentation) -> Augmentation:
    """Crops, horizontal flips, brightness and contrast, unless the task says otherwise."""
    return replace(
        amounts,
        horizontal_flip=amounts.horizontal_flip is not False,
        vertical_flip=bool(amounts.vertical_flip),
        rotation=amounts.rotation or 0.0,
    )
