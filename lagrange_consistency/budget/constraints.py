"""What a budget can be put on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lagrange_consistency.errors import InputError, suggest
from lagrange_consistency.logic.rates import RATES
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.logic.surrogates import PAIRS, OfLogits
from lagrange_consistency.settings import SHORTCUT, Limits, check_eps


class Outputs(NamedTuple):
    """A model's logits for a batch, with whatever else a constraint needs to know of it."""

    classes: Tensor  # [B, C]
    findings: Tensor  # [B, K]
    context: Mapping[str, Any] = {}

    def finite(self) -> bool:
        return bool(self.classes.isfinite().all() and self.findings.isfinite().all())


PerImage = Callable[[Outputs], Tensor]


@dataclass(frozen=True)
class Parts:
    """Sets of images that each get a budget of their own."""

    names: tuple[str, ...]
    index: PerImage  # int64 [B]: each image's part, or -1 for none

    @classmethod
    def by_class(cls, rules: Rules) -> "Parts":
        return cls(tuple(f"predicted {name}" for name in rules.classes), _predicted_class)

    @classmethod
    def by_column(cls, column: str, values: Sequence[str], index: PerImage | None = None) -> "Parts":
        """Subgroups. Unless `index` finds them, the context gives `column` as indices into `values`."""
        names = tuple(f"{column} = {value}" for value in values)
        return cls(names, index or partial(_from_context, column))


@dataclass(frozen=True)
class Constraint:
    """At most a share `eps` of new images may be `broken`.

    `broken` is counted and moves the multiplier. `surrogate` is differentiable, falls as images stop
    being broken, and moves the model. Both return one value an image.
    """

    name: str
    eps: float
    broken: PerImage
    surrogate: PerImage
    parts: Parts | None = None
    where: PerImage | None = None  # boolean: only these images count

    def __post_init__(self) -> None:
        check_eps(self.eps)

    @property
    def names(self) -> list[str]:
        return [f"{self.name}: {part}" for part in self.parts.names] if self.parts else [self.name]

    def eligible(self, outputs: Outputs) -> Tensor:
        """Boolean [B, M]: the images that each of this constraint's M rates counts."""
        counted = self.where(outputs) if self.where else outputs.classes.new_ones(len(outputs.classes)).bool()
        if self.parts is None:
            return counted[:, None]
        index = self.parts.index(outputs)
        return counted[:, None] & (index[:, None] == torch.arange(len(self.parts.names), device=index.device))

    def evaluate(self, function: PerImage, outputs: Outputs) -> Tensor:
        """[B, M]: `function` on the images that each rate counts, and 0 on the others."""
        values = function(outputs)
        if values.shape != (len(outputs.classes),):
            raise InputError(
                f"constraint {self.name!r} must give one value an image, not {list(values.shape)}"
            )
        return values[:, None] * self.eligible(outputs)


def bind(function: OfLogits, rules: Rules) -> PerImage:
    """Partials, unlike lambdas, let a model that holds a budget be copied and sent to other processes."""
    return partial(_apply, function, rules)


def rule_surrogates(rules: Rules, regularizer: str) -> dict[str, PerImage]:
    """The surrogate of each of the rules' rates, by the rate's name."""
    if regularizer not in PAIRS:
        raise InputError(f"unknown regularizer {regularizer!r}; {suggest(regularizer, PAIRS)}")
    first, second = (bind(function, rules) for function in PAIRS[regularizer])
    return dict(zip(RATES, (first, second, partial(_add, first, second)), strict=True))


def explanation(outputs: Outputs) -> Tensor:
    """The shortcut's surrogate: the values of an explanation penalty, which the step has worked out."""
    return _from_context("explanation", outputs)


def limited(
    rules: Rules | None, limits: Limits, regularizer: str, parts: Sequence[Parts] = ()
) -> list[Constraint]:
    """A constraint on each rate that has a limit: over all images, then within each of `parts`."""
    surrogates = rule_surrogates(rules, regularizer) if rules else {}
    overall = []
    for name, eps in limits.by_rate().items():
        if name == SHORTCUT:
            overall.append(
                Constraint(name, eps, flipped, explanation, where=partial(_from_context, "marked"))
            )
        elif rules:
            overall.append(Constraint(name, eps, bind(RATES[name], rules), surrogates[name]))
    return [replace(each, parts=within) for within in (None, *parts) for each in overall]


def flipped(outputs: Outputs) -> Tensor:
    """The class changes when the marked region is replaced."""
    return outputs.classes.argmax(dim=1) != _from_context("replaced", outputs).argmax(dim=1)


def _apply(function: OfLogits, rules: Rules, outputs: Outputs) -> Tensor:
    return function(outputs.classes, outputs.findings, rules)


def _add(first: PerImage, second: PerImage, outputs: Outputs) -> Tensor:
    return first(outputs) + second(outputs)


def _predicted_class(outputs: Outputs) -> Tensor:
    return outputs.classes.argmax(dim=1)


def _from_context(column: str, outputs: Outputs) -> Tensor:
    if column not in outputs.context:
        raise InputError(f"this budget needs the keyword {column}= beside the logits")
    return torch.as_tensor(outputs.context[column], device=outputs.classes.device)
