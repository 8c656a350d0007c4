"""Compile all rules together, for semantic loss, repair and the marginals.

Rules that overlap at random can have no small diagram. So this is compiled only when it is needed, for each
class apart, and in components that share no finding. It gives up quickly past a limit.
"""

from collections.abc import Iterable
from functools import lru_cache

from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.diagrams import Diagram, TooLargeError, compiled
from lagrange_consistency.logic.formula import TRUE, Formula, Is, all_of, any_of, conjuncts, leaves
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.logic.solver import contradiction

MOST_BRANCHES = 100_000
"""The limit for all rules together. The classes' lists, which cannot blow up alone, get room beside it."""


@lru_cache(maxsize=16)
def joint(rules: Rules, excusable: bool) -> tuple[tuple[Diagram, ...], ...] | None:
    """Return, for each class, independent diagrams that must all hold, or None if they are too large.

    With `excusable`, rule r is also kept if a binary variable of its own, `len(variables) + r`, is true.
    """
    listed = (rules.supports | rules.contradicts).tolist()
    tested = sum(
        len(each.values) for own in listed for each in rules.variables if any(own[k] for k in each.columns)
    )
    left = limit = MOST_BRANCHES + 4 * tested + 16 * len(listed)
    found: dict[Formula, Diagram] = {}
    by_class = []
    for formulas in zip(*(rule.by_class for rule in rules.each), strict=True):
        if excusable:
            excuses = (Is(len(rules.variables) + r, (False, True)) for r in range(len(formulas)))
            formulas = tuple(any_of(pair) for pair in zip(formulas, excuses, strict=True))
        own = []
        for component in _components(part for formula in formulas for part in conjuncts(formula)):
            if component not in found:
                try:
                    found[component] = compiled(component, limit)
                except TooLargeError:
                    return None
                if (left := left - found[component].branches) < 0:
                    return None
            own.append(found[component])
        by_class.append(tuple(own) or (compiled(TRUE, 0),))
    return tuple(by_class)


def check_semantic_loss(rules: Rules) -> None:
    """Raise an `InputError` if the semantic loss of all rules together cannot be computed."""
    if rules.closed_form:
        return
    if (by_class := joint(rules, False)) is None:
        raise InputError(
            f"the method 'semantic' needs all rules in one circuit, and these overlap too much for its "
            f"limit of {MOST_BRANCHES:,} branches; use 'semantic-split', which is exact for each rule"
        )
    if not any(all(diagram.root for diagram in own) for own in by_class):
        raise contradiction(rules)


def _components(formulas: Iterable[Formula]) -> list[Formula]:
    """Group formulas that share variables. In a group, each next one adds the fewest new variables."""
    unseen = {formula: {leaf.variable for leaf in leaves(formula)} for formula in formulas}
    users: dict[int, list[Formula]] = {}
    for formula, variables in unseen.items():
        for variable in variables:
            users.setdefault(variable, []).append(formula)
    components = []
    for first in sorted(unseen, key=lambda formula: len(unseen[formula])):
        if first not in unseen:
            continue
        group, touching = [], {first: unseen[first]}
        while touching:
            group.append(formula := min(touching, key=lambda each: len(touching[each])))
            del touching[formula]
            for variable in sorted(unseen.pop(formula)):
                for other in users[variable]:
                    if other in unseen:
                        touching[other] = unseen[other]
                        unseen[other].discard(variable)
        components.append(all_of(group))
    return components
