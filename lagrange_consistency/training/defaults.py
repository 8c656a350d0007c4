"""A plan is a recipe whose open settings are filled in to suit the preset, the data and the device."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.data.schema import Augmentation
from lagrange_consistency.errors import InputError
from lagrange_consistency.models.backbones import BUILT_IN, SMALL, Backbone, backbone_name
from lagrange_consistency.models.network import NetworkSpec
from lagrange_consistency.models.weights import weights_digest
from lagrange_consistency.provenance import object_digest
from lagrange_consistency.settings import LARGE_SIZE, SMALL_SIZE, Recipe
from lagrange_consistency.training import ranks
from lagrange_consistency.training.device import choose_device

DEFAULT_ROTATION = 15.0  # degrees; a larger turn or a flip can change a label, so only the task may ask
SPEED_ONLY = ("cuda_graph", "images_on_device", "reuse_graphs")  # settings that change no result


@dataclass(frozen=True, kw_only=True)
class Plan(Recipe):
    """A plan is a recipe in which nothing is None. It adds the task's augmentation and the world size."""

    backbone: Backbone = SMALL
    steps: int = 1
    batch_size: int = 2
    learning_rate: float = 1.0
    weight_decay: float = 0.0
    warm_up: float = 0.0
    device: str = "cpu"
    augmentation: Augmentation
    ranks: int  # processes, each with a device, that share every batch

    def __post_init__(self) -> None:
        """Check nothing, since the recipe was checked."""

    @property
    def warm_up_steps(self) -> int:
        return int(self.warm_up * self.steps)

    @property
    def branch_step(self) -> int:
        """This is the step up to which nearby budgets can share one training."""
        return (self.warm_up_steps + self.steps) // 2

    @property
    def cosine(self) -> bool:
        """Whether the learning rate follows a cosine. Otherwise it is constant."""
        return self.preset != "thesis"

    @property
    def one_label(self) -> bool:
        """Whether a step trains one label, and not all."""
        return self.preset == "thesis"

    @property
    def keep_most_accurate(self) -> bool:
        """Whether the finish starts from the whole network's most accurate checkpoint, and not its last."""
        return self.preset == "thesis"

    @property
    def is_small(self) -> bool:
        """Whether the network is one of the built-in ones, whose steps take milliseconds."""
        return self.backbone in BUILT_IN

    def network(self, dataset: Dataset) -> NetworkSpec:
        shape, bottleneck = dataset.preprocessing, self.architecture == "bottleneck"
        return NetworkSpec(self.backbone, shape.size, shape.channels, dataset.cohort.rules, bottleneck)

    def describe(self) -> dict[str, Any]:
        """Return its settings as plain values. A digest stands for weights in a file or a user's backbone."""
        own = "" if isinstance(self.backbone, str) else object_digest(self.backbone)
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "backbone": backbone_name(self.backbone),
            "backbone_weights": self.backbone_weights and str(self.backbone_weights),
            "backbone_digest": weights_digest(self.backbone_weights) if self.backbone_weights else own,
            "warm_up_steps": self.warm_up_steps,
            "augmentation": asdict(self.augmentation),
        }

    def identity(self) -> dict[str, Any]:
        """Return the settings that a training's result depends on."""
        ignored = (*SPEED_ONLY, "backbone_weights", "warm_up")
        described = self.describe() | {"device": self.device.partition(":")[0]}
        return {name: value for name, value in described.items() if name not in ignored}


def backbone_of(recipe: Recipe, device: str) -> Backbone:
    """Return the recipe's backbone, or the default for the device."""
    if recipe.backbone is not None:
        return recipe.backbone
    large = recipe.preset == "thesis" or recipe.backbone_weights or device != "cpu"
    return "resnet18" if large else SMALL


def image_sizes(recipe: Recipe, device: str) -> tuple[int, int | None]:
    """Return the largest image size that suits the backbone, and the size that the recipe insists on."""
    largest = SMALL_SIZE if backbone_of(recipe, device) in BUILT_IN else LARGE_SIZE
    return largest, recipe.image_size or (LARGE_SIZE if recipe.preset == "thesis" else None)


def make_plan(recipe: Recipe, dataset: Dataset, device: str | None = None) -> Plan:
    """Fill in a recipe. `device` is that of a cluster's workers, if they are the ones that train."""
    device = device or str(choose_device(recipe.device))
    thesis, backbone, on_gpu = recipe.preset == "thesis", backbone_of(recipe, device), device != "cpu"
    from_timm = isinstance(backbone, str) and backbone not in BUILT_IN
    for_each_rank = 32 if dataset.preprocessing.size > 96 else 64
    batch_size = recipe.batch_size or (32 if thesis else for_each_rank * ranks.count())
    check_batch_size(recipe, batch_size)
    defaults = {
        "steps": _steps(len(dataset.cohort.rows("train")), batch_size, on_gpu),
        "warm_up": 0.5 if dataset.masks is None else 0.1,  # a long one would be spent learning the shortcut
        "learning_rate": 2e-4 if thesis else 2e-3 if backbone in BUILT_IN else 1e-3,
        "weight_decay": 0.0 if thesis else 0.05,
    }
    settled: dict[str, Any] = {field.name: getattr(recipe, field.name) for field in fields(Recipe)}
    settled |= {name: value for name, value in defaults.items() if settled[name] is None}
    settled |= {
        "backbone": backbone,
        "pretrained": from_timm and (recipe.pretrained or recipe.backbone_weights is not None),
        "image_size": dataset.preprocessing.size,
        "batch_size": batch_size,
        # Of the explanation penalties, only replacement can be worked out from cached features.
        "finish": recipe.finish and (dataset.masks is None or recipe.shortcut_penalty == "replacement"),
        "device": device,
        "cuda_graph": recipe.cuda_graph and on_gpu and ranks.count() == 1,
        "images_on_device": recipe.images_on_device and on_gpu,
        "compile": recipe.compile and on_gpu,
    }
    # A user's backbone and fp16's loss scale have state that the next training could not simply overwrite.
    settled["reuse_graphs"] &= (
        settled["cuda_graph"] and isinstance(backbone, str) and recipe.precision != "fp16"
    )
    augmentation = settled_augmentation(dataset.cohort.augmentation, thesis)
    return Plan(**settled, augmentation=augmentation, ranks=ranks.count())


def settled_augmentation(amounts: Augmentation, thesis: bool = False) -> Augmentation:
    """Fill in what a task leaves unset: no flips and small turns, or the thesis's flips and no turns."""
    rotation = 0.0 if thesis else DEFAULT_ROTATION
    return replace(
        amounts,
        horizontal_flip=thesis if amounts.horizontal_flip is None else amounts.horizontal_flip,
        vertical_flip=bool(amounts.vertical_flip),
        rotation=rotation if amounts.rotation is None else amounts.rotation,
    )


def check_batch_size(recipe: Recipe, batch_size: int) -> None:
    """Refuse a batch that cannot be divided among the ranks and their micro-batches."""
    count = ranks.count() * recipe.accumulate
    if batch_size % count or batch_size < 2 * count:
        raise InputError(
            f"a batch of {batch_size} cannot be cut into {count} equal micro-batches of 2 images or more "
            f"(ranks times --accumulate); try --batch-size {count * max(2, round(batch_size / count))}"
        )


def _steps(images: int, batch_size: int, on_gpu: bool) -> int:
    """Return about 20 passes over the training images, within what the device does in minutes."""
    return int(np.clip(round(20 * images / batch_size, -2), 800, 20_000 if on_gpu else 3_000))
