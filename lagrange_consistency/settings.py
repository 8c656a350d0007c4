"""Every setting, as documented dataclasses. The command line is derived from them.

This module imports nothing heavy, so that `--help` is quick.
"""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import OmitArgPrefixes, arg

from lagrange_consistency.errors import InputError

if TYPE_CHECKING:
    from lagrange_consistency.logic.rules import Rules

MethodName = Literal[
    "lagrangian", "penalty", "semantic", "unconstrained", "repair", "semantic-split", "surrogate"
]
Regularizer = Literal["true-max", "max-soft", "max-hard", "sum-soft", "sum-hard", "exact"]
ShortcutPenalty = Literal["replacement", "cdep", "cdep-sigmoid", "input-gradients", "expected-gradients"]
SHORTCUT = "shortcut"  # the name of that rate
DEFAULT_REGULARIZER: Regularizer = "true-max"
SMALL_SIZE, LARGE_SIZE = 48, 224  # the largest default image sizes, for `small` and for timm backbones


def check_eps(eps: float) -> None:
    if not 0 < eps < 1:
        hint = f"; for {eps:g} % write {eps / 100:g}" if 1 <= eps < 100 else ""
        raise InputError(f"eps is a share of images, above 0 and below 1, not {eps:g}{hint}")


def check_confidence(confidence: float) -> None:
    if not 0.5 <= confidence < 1:
        raise InputError(f"confidence must be at least 0.5 and below 1, such as 0.95, not {confidence:g}")


def _check_at_least(settings: object, **lowest: float) -> None:
    for name, low in lowest.items():
        given = getattr(settings, name)
        for value in given if isinstance(given, tuple | list) else [given]:
            if value is not None and not low <= value < math.inf:
                raise InputError(f"--{name.replace('_', '-')} must be {low:g} or more, not {value:g}")


@dataclass(frozen=True)
class Limits:
    """One budget: the highest share of images that may break each rule, or either, or take a shortcut."""

    eps: float  # names this budget in the results
    incompatibility: float | None = None
    insufficiency: float | None = None
    inconsistency: float | None = None
    shortcut: float | None = None
    each_rule: float | None = None  # for a named rule that states no eps of its own

    @classmethod
    def of(
        cls,
        eps: float | None,
        incompatible: float | None = None,
        insufficient: float | None = None,
        total: float | None = None,
        shortcut: float | None = None,
    ) -> "Limits":
        """`eps` limits each rule that has no limit of its own."""
        given = [value for value in (eps, incompatible, insufficient, total, shortcut) if value is not None]
        for value in given:
            check_eps(value)
        return cls(eps or max(given), incompatible or eps, insufficient or eps, total, shortcut, eps)

    @property
    def on_rules(self) -> bool:
        return set(self.by_rate()) != {SHORTCUT}

    def by_rate(self, rules: "Rules | None" = None) -> dict[str, float]:
        """Return the budget of each limited rate by name: each of `rules`, then any rule, then shortcuts."""
        own = {"incompatibility": self.incompatibility, "insufficiency": self.insufficiency}
        if each := getattr(rules, "each", None):
            own = {rule.name: own.get(rule.name, rule.eps or self.each_rule) for rule in each}
        own |= {"inconsistency": self.inconsistency, SHORTCUT: self.shortcut}
        return {name: eps for name, eps in own.items() if eps is not None}


@dataclass(frozen=True)
class Recipe:
    """How every method trains. What is left unset is chosen to suit the preset, the data and the device."""

    preset: Literal["default", "thesis"] = "default"
    """`thesis` is section 4.1 of Wang (2022): ResNet, 224 px, Adam at 2e-4, batch 32, one label a step."""
    backbone: str | None = None
    """`small` (a four-layer CNN), `lenet`, or any timm model such as `resnet18`."""
    pretrained: bool = True
    """Start a timm backbone from its weights on the Hugging Face hub."""
    backbone_weights: Path | None = None
    """Take those weights from this safetensors file, or the folder that holds it."""
    architecture: Literal["joint", "bottleneck", "class-only"] = "joint"
    """Predict the class beside the findings, from the findings, or alone."""
    regularizer: Regularizer = DEFAULT_REGULARIZER
    """The pair of surrogates for `lagrangian`, `penalty` and `surrogate`. `exact` splits semantic loss."""
    shortcut_penalty: ShortcutPenalty = "replacement"
    """What pushes the model off marked regions. The rate is always counted by replacing them."""
    image_size: int | None = None
    """The side in pixels that images are scaled to."""
    steps: int | None = None
    """Steps of the whole network, warm-up included."""
    batch_size: int | None = None
    """All images in a step, labelled or not, on all devices."""
    accumulate: int = 1
    """Cut each device's share of a batch into this many pieces, which then need less memory."""
    learning_rate: float | None = None
    weight_decay: float | None = None
    warm_up: float | None = None
    """The share of the steps that all methods share, before any rule counts: 0.5, or 0.1 with masks."""
    finish: bool = True
    """End by training the heads alone on cached features, which settles the rates."""
    device: str | None = None
    """`cpu`, `cuda` or `cuda:N`."""
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    """`auto` is bf16 where the hardware has it, and else fp32. `fp16` scales the loss, for older GPUs."""
    cuda_graph: bool = False
    """Capture the whole step as one CUDA graph."""
    images_on_device: bool = False
    """Keep the images on the GPU if they take at most half of its free memory."""

    def __post_init__(self) -> None:
        _check_at_least(self, steps=1, batch_size=2, accumulate=1, learning_rate=1e-12, weight_decay=0)
        if self.warm_up is not None and not 0 <= self.warm_up < 1:
            raise InputError(f"--warm-up is a share of the steps, from 0 to below 1, not {self.warm_up:g}")


@dataclass(frozen=True)
class Study:
    """What a comparison and a tuning study have in common."""

    data: Path | None = None
    """The task file. Default: the built-in synthetic edema phantom."""
    eps: tuple[float, ...] = ()
    """The budget for each of the two rates; several values trace a frontier. Default: 0.05."""
    eps_incompatible: float | None = None
    """Incompatibility's own budget."""
    eps_insufficient: float | None = None
    """Insufficiency's own budget."""
    eps_total: float | None = None
    """A budget on the share of images that break either rule."""
    eps_shortcut: float | None = None
    """A budget on the share of marked images whose class changes when the marked region is replaced."""
    by_class: bool = False
    """Also hold each budget within each predicted class."""
    by_column: tuple[str, ...] = ()
    """Also hold each budget within each value of these columns of the table."""
    confidence: float = 0.95
    """The level of the bounds. It also sets how far under its budget every method aims."""
    seeds: tuple[int, ...] = ()
    """Default: 0, or 0 1 2 with the thesis preset."""
    out: Path | None = None
    """Where results go. Default: a folder under results/ that is named after the data and settings."""
    log_images: bool = False
    """Let a remote MLflow server have the report's patient images."""
    storage: str | None = field(default=None, repr=False)
    """An Optuna database URL. Workers that run the same command share its trainings, through MLflow."""
    worker_timeout: int = 60
    """Seconds of silence after which a worker counts as dead, and another takes over its training."""
    recipe: Annotated[OmitArgPrefixes[Recipe], arg(name="")] = field(default_factory=Recipe)

    def __post_init__(self) -> None:
        self.budgets()
        check_confidence(self.confidence)
        _check_at_least(self, seeds=0, worker_timeout=3)
        if self.storage and ":" in (self.recipe.device or ""):
            raise InputError(
                "workers must give the same --device; choose each one's GPU with CUDA_VISIBLE_DEVICES"
            )

    def budgets(self) -> list[Limits]:
        own = (self.eps_incompatible, self.eps_insufficient, self.eps_total, self.eps_shortcut)
        shared = dict.fromkeys(self.eps) or [0.05 if set(own) == {None} else None]
        return [Limits.of(eps, *own) for eps in shared]

    def all_seeds(self) -> list[int]:
        return list(dict.fromkeys(self.seeds)) or ([0, 1, 2] if self.recipe.preset == "thesis" else [0])


@dataclass(frozen=True)
class Comparison(Study):
    """Train under a budget, and compare the baselines at that same budget."""

    methods: tuple[MethodName, ...] = ("lagrangian", "penalty", "semantic", "unconstrained", "repair")
    """`semantic-split` weighs semantic loss by rule; `surrogate` bounds the regularizers' own values."""
    penalty_weights: tuple[float, float] | None = None
    """Use these w1 and w2 for `penalty` and `semantic-split`, with no search."""
    semantic_weight: float | None = None
    """Use this weight for `semantic`, with no search."""
    shortcut_weight: float | None = None
    """Use this weight for the shortcut penalty of those methods."""
    penalty_trials: int = 8
    """Trainings in each search for `penalty` and `semantic-split`."""
    semantic_trials: int = 5
    """Trainings in each search for `semantic`."""
    folds: int | None = None
    """Cross-validate over this many folds, pool their predictions and train a final model."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_at_least(
            self,
            penalty_weights=0,
            semantic_weight=0,
            shortcut_weight=0,
            penalty_trials=1,
            semantic_trials=1,
            folds=2,
        )
        if self.shortcut_weight is not None and self.eps_shortcut is None:
            raise InputError("--shortcut-weight needs --eps-shortcut, the budget that it is judged by")
        if not self.methods:
            raise InputError("--methods needs at least one method")
        if self.recipe.architecture == "class-only" and set(self.methods) != {"unconstrained"}:
            raise InputError("a class-only model has no findings to constrain; add --methods unconstrained")


@dataclass(frozen=True)
class Tuning(Study):
    """Search the recipe with Optuna for the most accurate model within the budget."""

    trials: int = 20
    """Trials in all. Raise it and run the same command again to go on."""
    parallel: int | None = None
    """Trials that workers may run at once, none learning from the others. Default: 4 with --storage."""
    backbones: tuple[str, ...] = ()
    """Backbones to choose from."""
    batch_sizes: tuple[int, ...] = ()
    """Batch sizes to choose from."""
    regularizers: tuple[Regularizer, ...] = ()
    """Pairs of surrogates to choose from."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_at_least(self, trials=1, parallel=1, batch_sizes=2)
        if len(self.budgets()) > 1:
            raise InputError("tune takes one value of --eps")
        if self.recipe.architecture == "class-only":
            raise InputError("a class-only model has no findings, so it has no budget to tune under")

    def at_once(self) -> int:
        return self.parallel or (4 if self.storage else 1)
