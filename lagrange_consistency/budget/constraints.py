"""Constraints on the share of images that break a rule, and the built-in ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from lagrange_consistency.budget.outputs import Outputs as Outputs
from lagrange_consistency.budget.outputs import PerImage as PerImage
from lagrange_consistency.errors import InputError, suggest
from lagrange_consistency.logic.rates import broken
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.logic.surrogates import PAIRS, OfLogits, surrogates
from lagrange_consistency.settings import SHORTCUT, Limits, check_eps


@dataclass(frozen=True)
class Parts:
    """A division of the images into subgroups, each of which gets a budget of its own.

    Attributes:
        names: The subgroups' names as they are displayed, such as "site = A".
        index: Returns each image's subgroup as int64 [B], or -1 for none.
        column: The column of the table that the subgroups come from, if they come from one.
        values: The value that defines each subgroup, such as "A". The default is `names`.
    """

    names: tuple[str, ...]
    index: PerImage
    column: str | None = None
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", tuple(self.values or self.names))

    @classmethod
    def by_class(cls, rules: Rules) -> "Parts":
        """Divide the images by their predicted class."""
        names = tuple(f"predicted {name}" for name in rules.classes)
        return cls(names, _predicted_class, values=rules.classes)

    @classmethod
    def by_column(cls, column: str, values: Sequence[str], index: PerImage | None = None) -> "Parts":
        """Divide the images by a column. Without `index`, the keyword `column` holds indices of `values`."""
        names = tuple(f"{column} = {value}" for value in values)
        return cls(names, index or partial(_from_context, column), column, tuple(values))


@dataclass(frozen=True)
class Constraint:
    """A requirement that at most a share `eps` of new images be `broken`.

    Its functions take `Outputs` and return one value for each image.

    Attributes:
        name: The name of its rate, its multiplier and its row in the results.
        eps: The highest share of images that may be broken.
        broken: Whether each image breaks it. This is counted, and moves the multiplier.
        surrogate: A differentiable loss that falls as images stop being broken. This moves the model.
        parts: Subgroups. If they are given, it holds within each of them instead of over all images.
        where: Which images count, as booleans. The default is all of them.
        rule: The rule that it enforces, which several constraints may share. The default is `name`.
        mask_surrogate: Whether the surrogate is zero outside `where`. If not, it acts on all images.
        needs_images: Whether it is an error that no held-out image counts, as when `where` reads labels.
        held_out_only: Whether `broken` needs something that training batches do not have.
    """

    name: str
    eps: float
    broken: PerImage
    surrogate: PerImage
    parts: Parts | None = None
    where: PerImage | None = None
    rule: str = ""
    mask_surrogate: bool = True
    needs_images: bool = False
    held_out_only: bool = False

    def __post_init__(self) -> None:
        check_eps(self.eps)
        object.__setattr__(self, "rule", self.rule or self.name)

    @property
    def names(self) -> list[str]:
        """The displayed names of its rates: one for each subgroup, or else its own."""
        return [f"{self.name}: {part}" for part in self.parts.names] if self.parts else [self.name]


def bind(function: OfLogits, rules: Rules) -> PerImage:
    """Turn a function of `(class_logits, finding_logits, rules)` into one of `Outputs`.

    Unlike a lambda, the result can be pickled, so a model that holds it can go to another process.
    """
    return partial(_apply, function, rules)


def rule_surrogates(rules: Rules, regularizer: str) -> dict[str, PerImage]:
    """Return the surrogate of each rule, and of `inconsistency`, by name."""
    if regularizer not in PAIRS:
        raise InputError(f"unknown regularizer {regularizer!r}; {suggest(regularizer, PAIRS)}")
    return _by_rule(bind(partial(surrogates, regularizer=regularizer), rules), rules)


def limited(
    rules: Rules | None, limits: Limits, regularizer: str, parts: Sequence[Parts] = ()
) -> list[Constraint]:
    """Return a constraint for each rate that has a limit: over all images, then within each of `parts`."""
    counts = _by_rule(bind(broken, rules), rules) if rules else {}
    losses = rule_surrogates(rules, regularizer) if rules else {}
    overall = []
    for name, eps in limits.by_rate(rules).items():
        if name == SHORTCUT:
            marked = partial(_from_context, "marked")
            overall.append(
                Constraint(
                    name, eps, flipped, explanation, where=marked, needs_images=True, held_out_only=True
                )
            )
        elif name in counts:
            overall.append(Constraint(name, eps, counts[name], losses[name]))
    return with_parts(overall, parts)


def with_parts(constraints: Sequence[Constraint], parts: Sequence[Parts]) -> list[Constraint]:
    """Return `constraints`, followed by copies of the overall ones that hold within each of `parts`."""
    overall = [each for each in constraints if each.parts is None]
    return [*constraints, *(replace(each, parts=within) for within in parts for each in overall)]


def flipped(outputs: Outputs) -> Tensor:
    """Return whether each image's predicted class changes when its marked region is replaced."""
    replaced = outputs.per_image("replaced", outputs.classes.shape)
    return outputs.classes.argmax(dim=1) != replaced.argmax(dim=1)


def explanation(outputs: Outputs) -> Tensor:
    """Return the shortcut's surrogate: the explanation penalty that the training step has computed."""
    return outputs.per_image("explanation")


@dataclass(frozen=True)
class RuleColumn:
    """One rule's values, out of a function that computes those of all rules at once.

    A budget calls that function once for a batch, however many rules it has.

    Attributes:
        table: Returns [B, R], with a column for each rule.
        index: The rule's column. None stands for all rules: their sum, or whether any is broken.
    """

    table: Callable[[Outputs], Tensor]
    index: int | None

    def __call__(self, outputs: Outputs) -> Tensor:
        return self.pick(self.table(outputs).unbind(dim=1))

    def pick(self, columns: Sequence[Tensor]) -> Tensor:
        """Return this rule's values, given all the table's columns."""
        if self.index is not None:
            return columns[self.index]
        table = torch.stack(list(columns))
        return table.any(dim=0) if table.dtype == torch.bool else table.sum(dim=0)


def _by_rule(table: Callable[[Outputs], Tensor], rules: Rules) -> dict[str, PerImage]:
    each: dict[str, PerImage] = {name: RuleColumn(table, index) for index, name in enumerate(rules.names)}
    return each | {"inconsistency": RuleColumn(table, None)}


def _apply(function: OfLogits, rules: Rules, outputs: Outputs) -> Tensor:
    return function(outputs.classes, outputs.findings, rules)


def _predicted_class(outputs: Outputs) -> Tensor:
    return outputs.classes.argmax(dim=1)


def _from_context(keyword: str, outputs: Outputs) -> Tensor:
    return outputs.per_image(keyword)
