"""A plan is a recipe whose open settings are filled in to suit the preset, the data and the device."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.data.loading import typical_side
from lagrange_consistency.data.schema import Augmentation, Cohort
from lagrange_consistency.errors import InputError
from lagrange_consistency.models.backbones import BUILT_IN, SMALL, Backbone, backbone_name
from lagrange_consistency.models.network import NetworkSpec
from lagrange_consistency.models.pooling import CENTRE
from lagrange_consistency.models.traits import family
from lagrange_consistency.models.weights import weights_digest
from lagrange_consistency.provenance import object_digest
from lagrange_consistency.settings import LARGE_SIZE, SMALL_SIZE, Recipe
from lagrange_consistency.training import ranks
from lagrange_consistency.training.device import choose_device
from lagrange_consistency.training.frozen.backbone import FrozenBackbone

DEFAULT_ROTATION = 15.0  # degrees; a larger turn or a flip can change a label, so only the task may ask
FROZEN_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
LARGE_IMAGES = 2 * SMALL_SIZE  # above this side, `small` would see too little of an image
LEARNING_RATE = 1e-3  # of new heads, of a network without pretrained weights, and of a CNN with batch norm
FINE_TUNING_RATES = {"transformer": 2e-5, "convnext": 1e-4}  # a larger one destroys the pretrained features
FROZEN_DEFAULTS = {"steps": 240, "batch_size": 256, "learning_rate": 5e-3, "weight_decay": 0.0}
SPEED_ONLY = ("cuda_graph", "images_on_device", "reuse_graphs")  # settings that change no result


@dataclass(frozen=True, kw_only=True)
class Plan(Recipe):
    """A plan is a recipe in which nothing is None. It adds the task's augmentation and the world size."""

    backbone: Backbone = SMALL
    freeze: bool = False
    self_training: bool = False
    head_learning_rate: float = 1.0
    steps: int = 1
    batch_size: int = 2
    learning_rate: float = 1.0
    weight_decay: float = 0.0
    warm_up: float = 0.0
    device: str = "cpu"
    augmentation: Augmentation
    ranks: int  # processes, each with a device, that share every batch
    frozen_digest: str = ""  # of a frozen backbone, which names its features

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
        spec = NetworkSpec(self.backbone, shape.size, shape.channels, dataset.cohort.rules, bottleneck)
        if not self.freeze:
            return spec
        if isinstance(self.backbone, str):  # only a crop says where the subject is
            spec = replace(spec, window=CENTRE / (1 + 2 * shape.margin) if shape.crop else 0.0)
        return replace(spec, frozen=FrozenBackbone(spec, self.backbone_weights, self.frozen_digest))

    def frozen_backbone(self, dataset: Dataset) -> FrozenBackbone:
        frozen = self.network(dataset).frozen
        assert isinstance(frozen, FrozenBackbone)
        return frozen

    def describe(self) -> dict[str, Any]:
        """Return its settings as plain values. A digest stands for weights in a file or a user's backbone."""
        own = "" if isinstance(self.backbone, str) else object_digest(self.backbone)
        own = self.frozen_digest or (weights_digest(self.backbone_weights) if self.backbone_weights else own)
        return {
            each.name: getattr(self, each.name) for each in fields(self) if each.name != "frozen_digest"
        } | {
            "backbone": backbone_name(self.backbone),
            "backbone_weights": self.backbone_weights and str(self.backbone_weights),
            "backbone_digest": own,
            "warm_up_steps": self.warm_up_steps,
            "augmentation": asdict(self.augmentation),
        }

    def identity(self) -> dict[str, Any]:
        """Return the settings that a training's result depends on."""
        ignored = (*SPEED_ONLY, "backbone_weights", "warm_up")
        described = self.describe() | {"device": self.device.partition(":")[0]}
        return {name: value for name, value in described.items() if name not in ignored}


def frozen_by_default(recipe: Recipe, cohort: Cohort, device: str) -> bool:
    """Return whether a recipe leaves the network open, and a CPU could train only on thumbnails."""
    is_open = recipe.freeze is None and recipe.backbone is None and recipe.backbone_weights is None
    if not is_open or device != "cpu" or why_not_frozen(recipe, FROZEN_BACKBONE):
        return False
    return (recipe.image_size or LARGE_SIZE) > LARGE_IMAGES and typical_side(cohort) > LARGE_IMAGES


def why_not_frozen(recipe: Recipe, backbone: Backbone) -> str | None:
    """Return what in a recipe rules out a frozen backbone, and how to mend that, or None if nothing does."""
    if backbone in BUILT_IN or (isinstance(backbone, str) and not _is_pretrained(recipe, backbone)):
        return "needs pretrained weights; name a timm model with --backbone, and leave out --no-pretrained"
    if recipe.preset == "thesis":
        return "is no part of the thesis preset; leave one of them out"
    if recipe.self_training:
        return "leaves no features to learn by --self-training; leave one of them out"
    if recipe.shortcut_penalty != "replacement":
        return "caches features, which explain a shortcut only by --shortcut-penalty replacement"
    if recipe.normalisation == "data":
        return "shares features among all splits, so it takes only --normalisation backbone"
    if ranks.count() > 1:
        return "trains in seconds in one process; run it without torchrun"
    return None


def fine_tuning_family(recipe: Recipe, backbone: Backbone) -> str | None:
    """Return the family of a backbone whose pretrained weights need a small learning rate, or else None."""
    if recipe.preset == "thesis" or (isinstance(backbone, str) and not _is_pretrained(recipe, backbone)):
        return None
    return kind if (kind := family(backbone)) in FINE_TUNING_RATES else None


def backbone_of(recipe: Recipe, device: str) -> Backbone:
    """Return the recipe's backbone, or the default for the device."""
    if recipe.backbone is not None:
        return recipe.backbone
    if recipe.freeze:
        return FROZEN_BACKBONE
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
    if recipe.freeze and (reason := why_not_frozen(recipe, backbone)):
        raise InputError(f"--freeze {reason}")
    for_each_rank = 32 if dataset.preprocessing.size > 96 else 64
    batch_size = recipe.batch_size or (32 if thesis else for_each_rank * ranks.count())
    check_batch_size(recipe, batch_size)
    pretrained, delicate = _is_pretrained(recipe, backbone), fine_tuning_family(recipe, backbone)
    usual_rate = 2e-4 if thesis else 2e-3 if backbone in BUILT_IN else LEARNING_RATE
    defaults = {
        "steps": _steps(len(dataset.cohort.rows("train")), batch_size, on_gpu),
        "batch_size": batch_size,
        "warm_up": 0.5 if dataset.masks is None else 0.1,  # a long one would be spent learning the shortcut
        "learning_rate": FINE_TUNING_RATES[delicate] if delicate else usual_rate,
        "weight_decay": 0.0 if thesis else 0.05,
        "freeze": False,
        "self_training": pretrained and not thesis and not recipe.freeze,
        "normalisation": "backbone" if delicate or recipe.freeze else "data",
    } | (FROZEN_DEFAULTS if recipe.freeze else {})
    settled: dict[str, Any] = {field.name: getattr(recipe, field.name) for field in fields(Recipe)}
    settled |= {name: value for name, value in defaults.items() if settled[name] is None}
    least = LEARNING_RATE if delicate and not recipe.freeze else 0
    settled |= {
        "backbone": backbone,
        "pretrained": pretrained,
        "head_learning_rate": recipe.head_learning_rate or max(settled["learning_rate"], least),
        "image_size": dataset.preprocessing.size,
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
    if recipe.freeze:  # its warm-up is a fit without steps, and the rest is too short to branch
        settled |= {"warm_up": 0.0, "finish": False, "reuse_graphs": False}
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


def _is_pretrained(recipe: Recipe, backbone: Backbone) -> bool:
    """Return whether the backbone is a timm model that starts from published weights or the user's."""
    from_timm = isinstance(backbone, str) and backbone not in BUILT_IN
    return from_timm and (recipe.pretrained or recipe.backbone_weights is not None)


def _steps(images: int, batch_size: int, on_gpu: bool) -> int:
    """Return about 20 passes over the training images, within what the device does in minutes."""
    return int(np.clip(round(20 * images / batch_size, -2), 800, 20_000 if on_gpu else 3_000))
