"""The catalogue turns the names of the built-in methods into objects."""

import re
from collections.abc import Callable
from functools import partial

from lagrange_consistency.budget.schemes import Ascent, Augmented, BatchAscent, DualScheme, NuPI
from lagrange_consistency.errors import InputError, suggest
from lagrange_consistency.methods.fixed_weights import Penalty, Semantic, SplitSemantic
from lagrange_consistency.methods.lagrangian import Lagrangian, SearchedLagrangian, SurrogateBound
from lagrange_consistency.methods.method import Method
from lagrange_consistency.methods.repaired import RepairedLagrangian
from lagrange_consistency.methods.unconstrained import Repair, Unconstrained
from lagrange_consistency.settings import Comparison, Study


def _penalty(kind: type[Penalty], options: type[Comparison] | Comparison) -> Method:
    return kind(
        weights=options.penalty_weights,
        shortcut_weight=options.shortcut_weight,
        trials=options.penalty_trials,
    )


def _semantic(options: type[Comparison] | Comparison) -> Method:
    weights = None if options.semantic_weight is None else [options.semantic_weight]
    return Semantic(weights=weights, shortcut_weight=options.shortcut_weight, trials=options.semantic_trials)


def _scheme(dual: DualScheme, how: str, options: type[Comparison] | Comparison) -> Method:
    return SearchedLagrangian(
        name=f"lagrangian-{dual.name}",
        label=f"learns its multipliers, from zero, by {how}",
        dual=dual,
        on_batches=isinstance(dual, BatchAscent),
        step_size=options.dual_step_size,
        trials=options.dual_trials,
    )


BUILT_IN: list[Callable[[type[Comparison] | Comparison], Method]] = [
    lambda options: Lagrangian(),
    lambda options: RepairedLagrangian(),
    partial(_penalty, Penalty),
    _semantic,
    lambda options: Unconstrained(),
    lambda options: Repair(),
    partial(_penalty, SplitSemantic),
    lambda options: SurrogateBound(),
    partial(_scheme, Ascent(), "plain ascent on validation rates"),
    partial(_scheme, NuPI(), "the nuPI controller on validation rates"),
    partial(_scheme, Augmented(), "the augmented Lagrangian on validation rates"),
    partial(_scheme, BatchAscent(), "plain ascent on the rates of every training batch"),
]
"""Each builds a method from a comparison's options."""


def resolve_methods(study: Study) -> list[Method]:
    """Return a study's methods as objects, each once. Anything but a known name or a `Method` is refused."""
    options = study if isinstance(study, Comparison) else Comparison  # the class holds the defaults
    known = {method.name: method for method in (build(options) for build in BUILT_IN)}
    methods: dict[str, Method] = {}
    for given in study.methods:
        if isinstance(given, str) and given not in known:
            raise InputError(f"unknown method {given!r}; {suggest(given, known)}")
        method = known[given] if isinstance(given, str) else given
        if not isinstance(method, Method):
            raise InputError(f"methods takes names and instances of Method, not {given!r}")
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,59}", str(method.name), re.ASCII):
            cure = "give it up to 60 letters, digits, dots, hyphens and underscores"
            raise InputError(f"{type(method).__name__} has the name {method.name!r}; {cure}")
        if methods.setdefault(method.name.lower(), method) is not method:
            raise InputError(f"two methods have the name {method.name!r}; give each its own")
    if not methods:
        raise InputError("--methods needs at least one method")
    return list(methods.values())
