"""Find faults in a set of rules before any training. This imports no torch."""

from contextlib import suppress
from functools import lru_cache

import numpy as np

from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.expressions import listed
from lagrange_consistency.logic.rule import NamedRule
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.logic.solver import UndecidedError, program

_SECONDS = 20  # for one search, which on real rules takes milliseconds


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
    subjects = [f"class {name!r}" for name in rules.classes] + [
        f"category {value!r} of {variable.name!r}"
        if variable.categories
        else f"{variable.name!r} being {value}"
        for variable in rules.variables
        for value in variable.values
    ]
    try:
        for value in _impossible(rules):
            notes.append(f"{subjects[value]} is impossible under {_name(rules, _culprits(rules, value))}")
    except UndecidedError:
        notes.append(f"the search for contradictions among the rules did not finish in {_SECONDS} s")
    return tuple(notes)


def _impossible(rules: Rules) -> list[int]:
    """Return the classes and values that no consistent prediction has, by seeking ones with unseen values."""
    unseen = np.ones(program(rules).values, dtype=bool)
    costs = None
    while unseen.any():
        if (found := program(rules).solve(costs, seconds=_SECONDS)) is None:
            culprits = _culprits(rules, None)
            fault = "can never hold" if len(culprits) == 1 else "cannot hold together"
            raise InputError(
                f"{_name(rules, culprits)} {fault}, for any class and findings; correct or drop one"
            )
        if not (found & unseen).any():
            break
        unseen &= ~found
        costs = -1.0 * unseen
    return np.flatnonzero(unseen).tolist()


def _culprits(rules: Rules, value: int | None) -> list[int]:
    """Return a minimal set of rules that rule out a value, or that rule out every prediction for None."""
    costs = None if value is None else -1.0 * (np.arange(program(rules).values) == value)
    needed, size = list(range(len(rules.each))), len(rules.each)
    while size > 1:  # try to drop halves, then quarters, down to single rules
        size = (size + 1) // 2
        for dropped in [needed[start : start + size] for start in range(0, len(needed), size)]:
            rest = [r for r in needed if r not in dropped]
            with suppress(UndecidedError):
                found = program(rules).solve(costs, rest, _SECONDS)
                if found is None or (value is not None and not found[value]):
                    needed = rest
    return needed


def _name(rules: Rules, indices: list[int]) -> str:
    names = [repr(rules.names[r]) for r in indices]
    return f"{'rule' if len(names) == 1 else 'rules'} {listed(names, most=50)}"
