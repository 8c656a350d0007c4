"""Formulas over the class and the findings, in the one form that every other module reads.

A formula has two kinds of node, `Is` and `AtLeast`. "And" and "or" are cases of `AtLeast`, and a negation is
pushed down to the `Is` nodes, so every weight is positive.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

LABEL = -1
"""The variable of an `Is` that tests the class. A finding's is its position in `Rules.variables`."""


class Variable(NamedTuple):
    """A finding as the user named it, with its columns among the finding logits."""

    name: str
    categories: tuple[str, ...]  # empty for a binary finding
    columns: tuple[int, ...]  # adjacent: one for a binary finding, else one for each category

    @property
    def values(self) -> tuple[str, ...]:
        """The values that the finding can take, in the order that formulas number them."""
        return self.categories or ("absent", "present")


class Is(NamedTuple):
    """A test that a variable has one of the allowed values."""

    variable: int
    allowed: tuple[bool, ...]  # one for each value


class AtLeast(NamedTuple):
    """A test that the weights of the terms that hold add up to `bound` or more."""

    bound: int
    terms: tuple[tuple[int, "Formula"], ...]

    @property
    def total(self) -> int:
        return sum(weight for weight, _ in self.terms)


Formula = Is | AtLeast
TRUE, FALSE = AtLeast(0, ()), AtLeast(1, ())


def one_of(variable: int, allowed: Iterable[bool]) -> Formula:
    """Build an `Is`, or a constant if it allows every value or none."""
    allowed = tuple(map(bool, allowed))
    return TRUE if all(allowed) else Is(variable, allowed) if any(allowed) else FALSE


def at_least(bound: int, terms: Iterable[tuple[int, Formula]]) -> Formula:
    """Build an `AtLeast` from any whole weights, with constants folded away."""
    kept = []
    for weight, term in terms:
        if weight < 0:  # w x = w + |w| (1 - x)
            bound, weight, term = bound - weight, -weight, negated(term)
        if term == TRUE:
            bound -= weight
        elif weight and term != FALSE:
            kept.append((weight, term))
    whole = AtLeast(bound, tuple(kept))
    if not 0 < bound <= whole.total:
        return TRUE if bound <= 0 else FALSE
    return kept[0][1] if len(kept) == 1 else whole


def all_of(terms: Iterable[Formula]) -> Formula:
    weighted = [(1, term) for term in terms]
    return at_least(len(weighted), weighted)


def any_of(terms: Iterable[Formula]) -> Formula:
    return at_least(1, ((1, term) for term in terms))


def negated(formula: Formula) -> Formula:
    if isinstance(formula, Is):
        return Is(formula.variable, tuple(not each for each in formula.allowed))
    terms = tuple((weight, negated(term)) for weight, term in formula.terms)
    return AtLeast(formula.total - formula.bound + 1, terms)


def given_class(formula: Formula, index: int) -> Formula:
    """Return what the formula asks of the findings once the class is known."""
    if isinstance(formula, Is):
        return formula if formula.variable != LABEL else TRUE if formula.allowed[index] else FALSE
    return at_least(formula.bound, ((weight, given_class(term, index)) for weight, term in formula.terms))


def leaves(formula: Formula) -> Iterator[Is]:
    """Yield the formula's tests of single variables, from left to right."""
    if isinstance(formula, Is):
        yield formula
    else:
        for _, term in formula.terms:
            yield from leaves(term)


def conjuncts(formula: Formula) -> Iterator[Formula]:
    """Yield the smallest parts of the formula that must all hold."""
    if isinstance(formula, Is) or formula.bound != formula.total:
        yield formula
    else:
        for _, term in formula.terms:
            yield from conjuncts(term)
