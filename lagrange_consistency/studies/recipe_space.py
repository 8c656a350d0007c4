"""The recipe's search space holds what a tuning study varies. What the user has set stays fixed."""

from collections.abc import Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from lagrange_consistency.settings import Tuning
from lagrange_consistency.training.defaults import FROZEN_DEFAULTS, Plan, fine_tuning_family, why_not_frozen

RANGES: dict[str | None, dict[str, tuple[float, float]]] = {
    None: {"learning_rate": (1e-5, 1e-2), "weight_decay": (1e-4, 0.3)},
    "transformer": {
        "learning_rate": (2e-6, 2e-4),
        "weight_decay": (1e-4, 0.3),
        "head_learning_rate": (1e-4, 1e-2),
    },
    "convnext": {
        "learning_rate": (1e-5, 1e-3),
        "weight_decay": (1e-4, 0.3),
        "head_learning_rate": (1e-4, 1e-2),
    },
    "frozen": {"learning_rate": (1e-3, 3e-2)},
}
"""The ranges for each kind of training. Each kind has its own parameters in Optuna, named `NAME:KIND`."""


class RecipeSpace:
    """This space covers the backbones, whether they are frozen, self-training, and the optimiser's settings.

    Args:
        settings: The study.
        plans: The default plan of each backbone, by name.
        of_format_1: Search only what format 1 did, so that a study of that format goes on as it began.
    """

    def __init__(self, settings: Tuning, plans: Mapping[str, Plan], of_format_1: bool) -> None:
        self.settings, self.plans, recipe = settings, plans, settings.recipe
        tuned = {} if of_format_1 else {name: plan for name, plan in plans.items() if not plan.freeze}
        self.families = {name: fine_tuning_family(recipe, plan.backbone) for name, plan in tuned.items()}
        self.may_self_train = [
            name for name, plan in tuned.items() if plan.self_training and recipe.self_training is None
        ]
        self.may_freeze = [
            name
            for name, plan in tuned.items()
            if plan.pretrained
            and recipe.freeze is None
            and not why_not_frozen(recipe, plan.backbone)
            # A learning rate or a weight decay that suits fine-tuning does not suit heads alone.
            and recipe.learning_rate is None
            and recipe.weight_decay is None
        ]

    def distributions(self) -> dict[str, BaseDistribution]:
        space: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(own) for name, own in self._choices().items()
        }
        for name in self.plans:
            for kind in [self._kind(name), *["frozen"] * (name in self.may_freeze)]:
                space |= {key: FloatDistribution(*span, log=True) for key, span in self._ranges(kind).items()}
        return space

    def first_trials(self) -> list[dict[str, Any]]:
        """Return the first backbone's defaults, as the mark to beat, and then that backbone frozen."""
        name, plan = next(iter(self.plans.items()))
        switches = {
            each: getattr(plan, each) for each in ("freeze", "self_training") if each in self._choices()
        }
        ranges = self._ranges(self._kind(name)).items()
        numbers = {
            key: min(max(getattr(plan, key.partition(":")[0]), low), high) for key, (low, high) in ranges
        }
        frozen = {"backbone": name, "freeze": True, "learning_rate:frozen": FROZEN_DEFAULTS["learning_rate"]}
        return [{"backbone": name} | switches | numbers, *[frozen] * (name in self.may_freeze)]

    def recipe(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the fields of a trial's recipe, rounded because last digits differ between processors."""
        name = params["backbone"]
        chosen = {each: params[each] for each in self._choices() if each not in ("freeze", "self_training")}
        if self.plans[name].freeze or name in self.may_freeze:
            chosen["freeze"] = self.plans[name].freeze or params["freeze"]
        if name in self.may_self_train and not chosen.get("freeze"):
            chosen["self_training"] = params["self_training"]
        keys = self._ranges("frozen" if chosen.get("freeze") else self._kind(name))
        return chosen | {key.partition(":")[0]: float(f"{params[key]:.3g}") for key in keys}

    def _choices(self) -> dict[str, Any]:
        choices: dict[str, Any] = {
            "backbone": list(self.plans),
            "batch_size": self.settings.batch_sizes,
            "regularizer": self.settings.regularizers,
            "freeze": self.may_freeze and [False, True],
            "self_training": self.may_self_train and [True, False],
        }
        return {name: own for name, own in choices.items() if own}

    def _kind(self, name: str) -> str | None:
        return "frozen" if self.plans[name].freeze else self.families.get(name)

    def _ranges(self, kind: str | None) -> dict[str, tuple[float, float]]:
        unset = (each for each in RANGES[kind] if getattr(self.settings.recipe, each) is None)
        return {f"{each}:{kind}" if kind else each: RANGES[kind][each] for each in unset}


def as_options(recipe: Mapping[str, Any]) -> str:
    """Write fields of a recipe as options of the command."""
    options = (
        f"--{'' if value else 'no-'}{name}" if isinstance(value, bool) else f"--{name} {value}"
        for name, value in ((name.replace("_", "-"), value) for name, value in recipe.items())
    )
    return " ".join(options)
