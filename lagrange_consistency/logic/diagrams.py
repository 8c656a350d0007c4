"""Compile a formula over findings to a decision diagram, with the OxiDD library.

Each path through a diagram tests a variable once at most. So one pass over its nodes gives the probability
that the formula holds, its most probable solution, or whether partly known labels can keep it.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from lagrange_consistency.logic.formula import FALSE, TRUE, Formula, Is, leaves

_MOST_WORK = 2**19  # binary nodes that one compilation may create, those that it discards included
_MOST_PARTIAL_SUMS = 200_000


class TooLargeError(Exception):
    """A diagram has passed its size limit."""


class Diagram(NamedTuple):
    """A decision diagram. Node 0 is false, node 1 is true, and node i + 2 is `nodes[i]`."""

    nodes: tuple[tuple[int, tuple[int, ...]], ...]  # a variable, and an earlier node for each of its values
    root: int
    branches: int

    def satisfiable(self, possible: Callable[[int], list[int]]) -> int:
        """Return the rows that can keep the formula, given the rows that can have each variable's values.

        A set of rows is the bits of a Python integer, so one operation serves all rows.
        """
        rows = [0, -1]
        for variable, children in self.nodes:
            found = 0
            for own, child in zip(possible(variable), children, strict=True):
                found |= own & rows[child]
            rows.append(found)
        return rows[self.root]


@lru_cache(maxsize=4096)
def compiled(formula: Formula, most_branches: int) -> Diagram:
    """Compile a formula that does not mention the class. Variables are tested in their order in it."""
    if formula in (TRUE, FALSE):
        return Diagram((), int(formula == TRUE), 0)
    if isinstance(formula, Is):
        return Diagram(((formula.variable, tuple(map(int, formula.allowed))),), 2, len(formula.allowed))
    compiler = _Compiler({leaf.variable: len(leaf.allowed) for leaf in leaves(formula)})
    try:
        return compiler.export(compiler.build(formula), most_branches)
    except MemoryError:  # the library's own limit, inside one operation
        raise TooLargeError from None


class _Compiler:
    """A variable of n values is n - 1 bits, and its value is the position of the first true one, or n - 1."""

    def __init__(self, sizes: Mapping[int, int]) -> None:
        from oxidd.bdd import BDDManager

        self.manager = BDDManager(2 * _MOST_WORK, _MOST_WORK // 2, 1)
        self.constants = (self.manager.false(), self.manager.true())
        self.bits = {variable: self.manager.add_vars(size - 1) for variable, size in sizes.items()}
        self.partial_sums = 0

    def build(self, formula: Formula) -> Any:
        false, true = self.constants
        if isinstance(formula, Is):
            node = self.constants[formula.allowed[-1]]
            for bit, allowed in zip(self.bits[formula.variable][::-1], formula.allowed[-2::-1], strict=True):
                node = self.manager.var(bit).ite(self.constants[allowed], node)
            return node
        # Forwards: what the sum can still lack before each term, while the outcome is open.
        lacking, left = [{formula.bound}], formula.total
        for weight, _ in formula.terms[:-1]:
            left -= weight
            lacking.append(
                {each for lack in lacking[-1] for each in (lack, lack - weight) if 0 < each <= left}
            )
            self.partial_sums += len(lacking[-1])
            if self.partial_sums > _MOST_PARTIAL_SUMS:
                raise TooLargeError
        # Backwards: for each of those amounts, whether the terms from here on reach it.
        reach: dict[int, Any] = {}
        for (weight, term), own in zip(formula.terms[::-1], lacking[::-1], strict=True):
            holds, later, reach = self.build(term), reach, {}
            for lack in own:
                with_term = true if lack <= weight else later.get(lack - weight, false)
                reach[lack] = holds.ite(with_term, later.get(lack, false))
            # Stopping well before the library collects garbage, which it does in another thread, makes
            # a refusal the same on every run.
            if self.manager.gc_count() or self.manager.num_inner_nodes() > _MOST_WORK:
                raise TooLargeError
        return reach[formula.bound]

    def export(self, root: Any, most_branches: int) -> Diagram:
        """Merge each variable's bits back into one node with a branch for each value."""
        owner = {bit: variable for variable, bits in self.bits.items() for bit in bits}
        found: dict[Any, list[Any]] = {}
        waiting, branches = [root], 0
        while waiting:
            node = rest = waiting.pop()
            if node in found or (top := node.node_var()) is None:
                continue
            children = []
            for bit in self.bits[owner[top]]:
                child, rest = rest.cofactors() if rest.node_var() == bit else (rest, rest)
                children.append(child)
            found[node] = [*children, rest]
            waiting += found[node]
            if (branches := branches + len(found[node])) > most_branches:
                raise TooLargeError
        order = sorted(found, key=lambda node: -node.node_var())
        number = {node: index for index, node in enumerate([*self.constants, *order])}
        nodes = tuple((owner[node.node_var()], tuple(number[each] for each in found[node])) for node in order)
        return Diagram(nodes, number[root], branches)
