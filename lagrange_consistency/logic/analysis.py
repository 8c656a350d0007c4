"""Find faults in a set of rules before any training. This imports no torch."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import accumulate, pairwise
from operator import and_

import numpy as np

from lagrange_consistency.logic.diagrams import Diagram
from lagrange_consistency.logic.expressions import listed
from lagrange_consistency.logic.joint import joint
from lagrange_consistency.logic.rule import NamedRule
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.logic.solver import SECONDS, UndecidedError, contradiction, culprits, program

_MOST_EXPLAINED = 8  # impossible values whose rules are sought


def analyse(rules: Rules) -> list[str]:
    """Return a sentence for each rule that always holds, and each class or value that the rules forbid.

    Raises:
        InputError: No prediction keeps all rules. The message names a set of rules that cannot hold
            together, and from which none can be left out.
    """
    return [] if rules.closed_form else list(_analyse(rules))


@lru_cache(maxsize=16)
def _analyse(rules: Rules) -> tuple[str, ...]:
    notes = [
        f"rule {rule.name!r} always holds, so it constrains nothing"
        for rule in rules.each
        if (isinstance(rule, NamedRule) or rule.columns) and all(own.root == 1 for own in rule.diagrams)
    ]
    by_class = joint(rules, False)
    try:
        possible = _by_solver(rules) if by_class is None else _by_diagrams(rules, by_class)
    except UndecidedError:
        return (*notes, f"the search for contradictions among the rules did not finish in {SECONDS} s")
    if not any(possible):
        raise contradiction(rules)
    subjects = [f"class {name!r}" for name in rules.classes]
    for name, categories, _ in rules.variables:
        subjects += [f"category {each!r} of {name!r}" for each in categories]
        subjects += [] if categories else [f"the absence of {name!r}", f"the presence of {name!r}"]
    impossible = [value for value, can in enumerate(possible) if not can]
    for value in impossible[:_MOST_EXPLAINED]:
        notes.append(f"{subjects[value]} is impossible under {culprits(rules, value)}")
    if rest := [subjects[value] for value in impossible[_MOST_EXPLAINED:]]:
        notes.append(f"the rules also make impossible {listed(rest, most=50)}")
    return tuple(notes)


def _by_diagrams(rules: Rules, by_class: Sequence[Sequence[Diagram]]) -> list[bool]:
    """Tell, for each class and then each value of each finding, whether a consistent prediction has it."""
    first = list(accumulate((len(each.values) for each in rules.variables), initial=0))
    # Row s fixes value s of the findings, and leaves all other findings unknown.
    rows = [[~(2**end - 2**start) | 2**s for s in range(start, end)] for start, end in pairwise(first)]
    kept = [reduce(and_, (each.satisfiable(rows.__getitem__) for each in own)) for own in by_class]
    return [*map(bool, kept), *(any(own >> s & 1 for own in kept) for s in range(first[-1]))]


def _by_solver(rules: Rules) -> list[bool]:
    """Tell the same, by seeking consistent predictions with the most values that are still unseen."""
    seen = np.zeros(program(rules).values, dtype=bool)
    while not seen.all():
        found = program(rules).solve(-1.0 * ~seen if seen.any() else None, seconds=SECONDS)
        if found is None or not (found & ~seen).any():
            break
        seen |= found
    return seen.tolist()
