"""Search for a prediction that keeps the rules, as an integer program for SciPy's HiGHS.

This is exact, and needs no circuit of all rules together.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np

from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.expressions import listed
from lagrange_consistency.logic.formula import AtLeast, Formula, Is
from lagrange_consistency.logic.rules import Rules

SECONDS = 20
"""The limit for one search of the analysis, which on real rules takes milliseconds."""


class UndecidedError(Exception):
    """The solver stopped with neither a solution nor a proof that there is none."""


class Program:
    """Has a 0/1 unknown for each class, for each value of each finding, and for each node of a formula.

    A node's unknown may be 1 only if its terms reach its bound. A rule is imposed by setting its root to 1.
    """

    def __init__(self, rules: Rules) -> None:
        from scipy.optimize import LinearConstraint
        from scipy.sparse import coo_array

        sizes = [len(rules.classes), *(len(each.values) for each in rules.variables)]
        self.first = list(accumulate(sizes, initial=0))  # the class comes first, so variable v is at v + 1
        self.values = self.first[-1]
        self._entries = [(row, k, 1) for row, span in enumerate(pairwise(self.first)) for k in range(*span)]
        self._nodes: dict[Formula, int] = {}
        self.roots = [self._node(AtLeast(1, ((1, rule.formula),))) for rule in rules.each]
        rows, unknowns, weights = zip(*self._entries, strict=True)
        counts = (len(sizes), len(self._nodes))
        matrix = coo_array((weights, (rows, unknowns)), (sum(counts), self.values + counts[1]), dtype=float)
        self.constraints = LinearConstraint(
            matrix.tocsc(), np.repeat([1, 0], counts), np.repeat([1, np.inf], counts)
        )

    def _node(self, node: AtLeast) -> int:
        if node not in self._nodes:
            terms = [
                (k, min(weight, node.bound)) for weight, term in node.terms for k in self._unknowns(term)
            ]
            self._nodes[node] = self.values + len(self._nodes)
            row = len(self.first) - 2 + len(self._nodes)
            self._entries += [(row, *term) for term in [*terms, (self._nodes[node], -node.bound)]]
        return self._nodes[node]

    def _unknowns(self, term: Formula) -> list[int]:
        """Return the unknowns whose sum is 1 only if the term holds."""
        if isinstance(term, Is):
            return [self.first[term.variable + 1] + value for value, on in enumerate(term.allowed) if on]
        return [self._node(term)]

    def solve(
        self, costs: np.ndarray | None = None, only: Iterable[int] | None = None, seconds: float = np.inf
    ) -> np.ndarray | None:
        """Return the cheapest values (boolean, as `costs`) that keep all rules or `only` some, if any do."""
        from scipy.optimize import Bounds, milp

        objective, lowest = np.zeros((2, self.values + len(self._nodes)))
        objective[: self.values] = 0 if costs is None else costs
        lowest[self.roots if only is None else [self.roots[r] for r in only]] = 1
        result = milp(
            objective,
            integrality=1,
            bounds=Bounds(lowest, 1),
            constraints=self.constraints,
            options={"mip_rel_gap": 0, "time_limit": seconds},
        )
        if result.status not in (0, 2):  # optimal, or infeasible
            raise UndecidedError(result.message)
        return None if result.status else result.x[: self.values] > 0.5


@lru_cache(maxsize=16)
def program(rules: Rules) -> Program:
    return Program(rules)


def contradiction(rules: Rules) -> InputError:
    """Build the error for rules that no prediction keeps."""
    names = culprits(rules, None)
    if names.startswith("rules"):
        return InputError(f"{names} cannot hold together, for any class and findings; correct or drop one")
    return InputError(f"{names} can never hold, for any class and findings; correct or drop it")


def culprits(rules: Rules, value: int | None) -> str:
    """Name a minimal set of rules that rule out one of the program's values, or every prediction for None."""
    costs = None if value is None else -1.0 * (np.arange(program(rules).values) == value)
    needed, size = list(range(len(rules.each))), len(rules.each)
    while size > 1:  # try to drop halves, then quarters, down to single rules
        size = (size + 1) // 2
        for dropped in [needed[start : start + size] for start in range(0, len(needed), size)]:
            rest = [r for r in needed if r not in dropped]
            with suppress(UndecidedError):
                found = program(rules).solve(costs, rest, SECONDS)
                if found is None or (value is not None and not found[value]):
                    needed = rest
    names = [repr(rules.names[r]) for r in needed]
    return f"{'rule' if len(names) == 1 else 'rules'} {listed(names, most=50)}"
