"""Every setting is a field of a documented dataclass, from which the command line is derived.

This module imports nothing heavy, so that `--help` is quick.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from tyro.conf import DisallowNone, OmitArgPrefixes, Suppress, arg

from lagrange_consistency import collector
from lagrange_consistency.arguments import check_at_least, normalise_fields
from lagrange_consistency.errors import InputError

if TYPE_CHECKING:
    from torch import nn

    from lagrange_consistency.budget.constraints import Constraint
    from lagrange_consistency.logic.rules import Rules
    from lagrange_consistency.methods.method import Method

    Backbone: TypeAlias = str | nn.Module | Callable[[], nn.Module]
    MethodOrName: TypeAlias = str | Method
    Floors: TypeAlias = tuple[str, ...] | Mapping[str, float]
    Scheduler: TypeAlias = Any
else:  # the command line can give only text
    Backbone = MethodOrName = Scheduler = Annotated[str, "or an object"]
    Floors = tuple[Backbone, ...]
    Constraint = Any

Regularizer = Literal["true-max", "max-soft", "max-hard", "sum-soft", "sum-hard", "exact"]
ShortcutPenalty = Literal["replacement", "cdep", "cdep-sigmoid", "input-gradients", "expected-gradients"]
SHORTCUT = "shortcut"  # the name of that rate
DEFAULT_REGULARIZER: Regularizer = "true-max"
DEFAULT_METHODS = ("lagrangian", "penalty", "semantic", "unconstrained", "repair", "lagrangian-repaired")
SMALL_SIZE, LARGE_SIZE = 48, 224  # the largest default image sizes, for `small` and for timm backbones


def check_eps(eps: float) -> None:
    if not 0 < eps < 1:
        hint = f"; for {eps:g} % write {eps / 100:g}" if 1 <= eps < 100 else ""
        raise InputError(f"eps is a share of images, above 0 and below 1, not {eps:g}{hint}")


def check_confidence(confidence: float) -> None:
    if not 0.5 <= confidence < 1:
        raise InputError(f"confidence must be at least 0.5 and below 1, such as 0.95, not {confidence:g}")


@dataclass(frozen=True)
class Limits:
    """A budget is the highest share of images that may break each rule, break any, or take a shortcut."""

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
        """Build a budget in which `eps` limits each rule that has no limit of its own."""
        given = [value for value in (eps, incompatible, insufficient, total, shortcut) if value is not None]
        for value in given:
            check_eps(value)
        return cls(eps or max(given), incompatible or eps, insufficient or eps, total, shortcut, eps)

    def by_rate(self, rules: "Rules | None" = None) -> dict[str, float]:
        """Return the budget of each limited rate by name: each of `rules`, then any rule, then shortcuts."""
        own = {"incompatibility": self.incompatibility, "insufficiency": self.insufficiency}
        if rules is not None:
            own = {rule.name: own.get(rule.name, rule.eps or self.each_rule) for rule in rules.each}
        own |= {"inconsistency": self.inconsistency, SHORTCUT: self.shortcut}
        return {name: eps for name, eps in own.items() if eps is not None}


@dataclass(frozen=True)
class Recipe:
    """A recipe says how every method trains. What is left unset is chosen to suit the data and the device."""

    preset: Literal["default", "thesis"] = "default"
    """`thesis` is section 4.1 of Wang (2022): ResNet, 224 px, Adam at 2e-4, batch 32, one label a step."""
    backbone: Backbone | None = None
    """`small` (a four-layer CNN), `lenet`, or any timm model such as `resnet18`. In Python, also a module."""
    pretrained: bool = True
    """Start a timm backbone from its weights on the Hugging Face hub."""
    backbone_weights: Path | None = None
    """Take those weights from this safetensors file, or the folder that holds it."""
    freeze: DisallowNone[bool | None] = None
    """Train only the heads, on cached features. Default: on a CPU, for large images, with DINOv2-small."""
    self_training: DisallowNone[bool | None] = None
    """Also learn its own answers on a stronger view. Default: if a pretrained timm model is fine-tuned."""
    normalisation: Literal["data", "backbone"] | None = None
    """Whose mean and std normalise the pixels. Default: the backbone's if frozen, a ViT or a ConvNeXt."""
    architecture: Literal["joint", "bottleneck", "class-only"] = "joint"
    """Predict the class beside the findings, from the findings, or alone."""
    regularizer: Regularizer = DEFAULT_REGULARIZER
    """The surrogates that stand in for the counted rates in the loss. `exact` splits semantic loss."""
    shortcut_penalty: ShortcutPenalty = "replacement"
    """What pushes the model off marked regions. The rate is always counted by replacing them."""
    image_size: int | None = None
    """The side in pixels that images are scaled to."""
    steps: int | None = None
    """Steps of the whole network, warm-up included."""
    batch_size: int | None = None
    """All images in a step, labelled or not, on all devices."""
    accumulate: int = 1
    """Cut each device's share of a batch into this many micro-batches, which then need less memory."""
    learning_rate: float | None = None
    """The peak learning rate. The default suits the backbone's family."""
    head_learning_rate: float | None = None
    """The heads' own. Default: the same, but at least 1e-3 on a pretrained ViT or ConvNeXt."""
    weight_decay: float | None = None
    """AdamW's weight decay. With --freeze, the heads' L2 penalty, which by default validation chooses."""
    warm_up: float | None = None
    """The share of the steps that all methods share, before any rule counts: 0.5, or 0.1 with masks."""
    finish: bool = True
    """End by training the heads alone on cached features, which settles the rates."""
    device: str | None = None
    """`cpu`, `cuda` or `cuda:N`."""
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    """`auto` is bf16 where the hardware has it, and else fp32. `fp16` scales the loss, for older GPUs."""
    cuda_graph: bool = True
    """On one GPU, capture the whole step as a CUDA graph."""
    images_on_device: bool = True
    """Keep the images on the GPU if they take at most half of its free memory."""
    reuse_graphs: bool = False
    """On one GPU, let each worker keep its network and CUDA graphs from one training to the next."""
    compile: bool = False
    """On a GPU, compile the backbone's training pass with `torch.compile`. A CPU ignores this."""

    def __post_init__(self) -> None:
        normalise_fields(self)
        check_at_least(self, steps=1, batch_size=2, accumulate=1, learning_rate=1e-12, weight_decay=0)
        check_at_least(self, head_learning_rate=1e-12)
        if not (self.backbone is None or isinstance(self.backbone, str) or callable(self.backbone)):
            raise InputError(f"backbone takes a name, a module or a function, not {self.backbone!r}")
        if self.warm_up is not None and not 0 <= self.warm_up < 1:
            raise InputError(f"--warm-up is a share of the steps, from 0 to below 1, not {self.warm_up:g}")


@dataclass(frozen=True)
class Study:
    """These are the settings that a comparison and a tuning study have in common."""

    data: Path | None = None
    """The task file. Default: the built-in synthetic edema phantom."""
    eps: tuple[float, ...] = ()
    """The budget for each rule; several values trace a frontier. Default: 0.05."""
    eps_incompatible: float | None = None
    """Incompatibility's own budget."""
    eps_insufficient: float | None = None
    """Insufficiency's own budget."""
    eps_total: float | None = None
    """A budget on the share of images that break any rule."""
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
    """Where results go; a study that is there grows. Default: a folder under results/, named by a hash."""
    log_images: bool = False
    """Let a remote MLflow server have the report's patient images."""
    storage: str | None = field(default=None, repr=False)
    """The URL of a database for the Optuna studies. Default: optuna.db in the results folder."""
    recipe: Annotated[OmitArgPrefixes[Recipe], arg(name="")] = field(default_factory=Recipe)
    methods: tuple[MethodOrName, ...] = ("lagrangian",)
    """The methods, each of which is tuned by itself."""
    min_sensitivity: Floors = ()
    """Floors on the recall of classes, each written CLASS=0.9."""
    constraints: Suppress[tuple[Constraint, ...]] = ()
    """Further constraints, each of which gets a row in budgets.csv under its name."""
    score_test: bool = True
    """Score the test split. Without it, rows have validation figures and models alone."""
    mlflow: bool = True
    """Log the study to MLflow."""
    jobs: int | None = None
    """Trainings at once on this machine. Default: what its cores, GPUs and free memory allow."""
    scheduler: Scheduler | None = field(default=None, repr=False)
    """The address of a Dask scheduler, whose workers then train. In Python, also a Dask client."""

    def __post_init__(self) -> None:
        if isinstance(self.min_sensitivity, Mapping):
            floors = tuple(f"{name}={floor}" for name, floor in self.min_sensitivity.items())
            object.__setattr__(self, "min_sensitivity", floors)
        normalise_fields(self)
        self.budgets()
        self.sensitivity_floors()
        check_confidence(self.confidence)
        check_at_least(self, seeds=0, jobs=1)
        if self.jobs and self.scheduler:
            raise InputError("give --jobs for this machine or --scheduler for a cluster, not both")

    def budgets(self) -> list[Limits]:
        own = (self.eps_incompatible, self.eps_insufficient, self.eps_total, self.eps_shortcut)
        shared = dict.fromkeys(self.eps) or [0.05 if set(own) == {None} else None]
        return [Limits.of(eps, *own) for eps in shared]

    def all_seeds(self) -> list[int]:
        return list(dict.fromkeys(self.seeds)) or ([0, 1, 2] if self.recipe.preset == "thesis" else [0])

    def all_methods(self) -> list["Method"]:
        """Return the methods as objects. Those that were given by name take their options from here."""
        with collector.paused():  # for a command, this is where torch is first imported
            from lagrange_consistency.methods.catalogue import resolve_methods

        return resolve_methods(self)

    def sensitivity_floors(self) -> dict[str, float]:
        floors = {}
        for text in self.min_sensitivity:
            name, _, number = str(text).rpartition("=")
            try:
                floor = float(number)
            except ValueError:
                floor = 0
            if not name or not 0 < floor < 1:
                raise InputError(f"--min-sensitivity takes CLASS=0.9, above 0 and below 1, not {text!r}")
            floors[name.strip()] = floor
        return floors


@dataclass(frozen=True)
class Comparison(Study):
    """Train under a budget, and compare the baselines at that same budget."""

    methods: tuple[MethodOrName, ...] = DEFAULT_METHODS
    """Also: semantic-split, surrogate, and lagrangian-ascent, -nupi, -augmented or -batch."""
    penalty_weights: tuple[float, ...] | None = None
    """Use these weights for `penalty` and `semantic-split`, with no search: one for each rule, or for all."""
    semantic_weight: float | None = None
    """Use this weight for `semantic`, with no search."""
    shortcut_weight: float | None = None
    """Use this weight for the shortcut penalty of those methods."""
    dual_step_size: float | None = None
    """Use this step size for the multipliers of Cooper's schemes, with no search."""
    penalty_trials: int | None = None
    """Trainings in each search for `penalty` and `semantic-split`. Default: 4 a weight, and 8 or more."""
    semantic_trials: int = 5
    """Trainings in each search for `semantic`."""
    dual_trials: int = 5
    """Trainings in each search for a step size."""
    folds: int | None = None
    """Cross-validate over this many folds, pool their predictions and train a final model."""
    share_budgets: bool = False
    """Let near values of --eps share trainings. It is quicker, but a model then depends on the others."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(self, penalty_weights=0, semantic_weight=0, shortcut_weight=0, dual_step_size=1e-12)
        check_at_least(self, penalty_trials=1, semantic_trials=1, dual_trials=1, folds=2)
        if self.shortcut_weight is not None and self.eps_shortcut is None:
            raise InputError("--shortcut-weight needs --eps-shortcut, the budget that it is judged by")
        acting = [method for method in self.all_methods() if method.trains_on_rules or method.changes_answers]
        if self.recipe.architecture == "class-only" and acting and not self.min_sensitivity:
            raise InputError("a class-only model has no findings to constrain; add --methods unconstrained")


@dataclass(frozen=True)
class Tuning(Study):
    """Search the recipe with Optuna for the most accurate model within the budget."""

    trials: int = 20
    """Trials for each method. Raise it and run the same command again to go on."""
    parallel: int = 4
    """Trials that may run at once, none of which learns from the others."""
    backbones: tuple[Backbone, ...] = ()
    """Backbones to choose from."""
    batch_sizes: tuple[int, ...] = ()
    """Batch sizes to choose from."""
    regularizers: tuple[Regularizer, ...] = ()
    """Surrogates to choose from."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.all_methods()
        check_at_least(self, trials=1, parallel=1, batch_sizes=2)
        if len(self.budgets()) > 1:
            raise InputError("tune takes one value of --eps")
        if self.recipe.architecture == "class-only":
            raise InputError("a class-only model has no findings, so it has no budget to tune under")
