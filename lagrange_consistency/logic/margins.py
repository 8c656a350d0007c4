"""The margin of a formula: a logit that is above 0 if the decided prediction keeps it, and below if not.

- A binary finding's margin is its logit, and "not" changes the sign.
- That of `shape in [...]`, or `label in [...]`, is the largest listed logit minus the largest other one.
- "And" takes the minimum, and "or" the maximum.
- A weighted sum takes its terms from the largest margin down, and has the margin of the one that reaches the
  bound. That is the maximum, over the sets of terms that reach the bound, of the minimum within the set.

All rules are evaluated together, with one layer of operations for each level of nesting.
"""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from lagrange_consistency.logic.by_class import CERTAIN, check_shapes
from lagrange_consistency.logic.findings import index_table, take
from lagrange_consistency.logic.formula import FALSE, LABEL, TRUE, AtLeast, Formula, Is
from lagrange_consistency.logic.rules import Rules


def margins(classes: Tensor, findings: Tensor, rules: Rules, names: tuple[str, ...]) -> Tensor:
    """Return [B, len(names)]: the margin of each of these rules."""
    check_shapes(classes, findings, rules)
    network = _network(rules, names, findings.device)
    values = pad(torch.cat([classes, findings], dim=1), (0, 1), value=CERTAIN)
    for layer in network.layers:
        values = torch.cat([values, layer(values)], dim=1)
    return take(values, network.roots) * network.signs


class _Tests(NamedTuple):
    """Tests of the class or of categorical findings."""

    inside: Tensor
    outside: Tensor

    def __call__(self, values: Tensor) -> Tensor:
        return take(values, self.inside).amax(dim=2) - take(values, self.outside).amax(dim=2)


class _Gates(NamedTuple):
    """Nodes of one kind, whose terms are all evaluated already."""

    kind: str
    inputs: Tensor  # [G, W], padded with the first input at weight 0
    signs: Tensor
    weights: Tensor
    bounds: Tensor  # [G, 1]

    def __call__(self, values: Tensor) -> Tensor:
        terms = take(values, self.inputs) * self.signs
        if self.kind != "sum":
            return terms.amin(dim=2) if self.kind == "and" else terms.amax(dim=2)
        order = terms.detach().argsort(dim=2, descending=True, stable=True)
        short = self.weights.expand_as(order).gather(2, order).cumsum(dim=2) < self.bounds
        return terms.gather(2, order.gather(2, short.sum(dim=2, keepdim=True))).squeeze(2)


class _Network:
    """The layers that evaluate some formulas. Each appends its results to the columns of the logits."""

    def __init__(self, formulas: list[Formula], rules: Rules, device: torch.device) -> None:
        self.rules, self.device = rules, device
        certain = len(rules.classes) + len(rules.findings)
        self.place: dict[Formula, tuple[int, int]] = {
            TRUE: (certain, 1),
            FALSE: (certain, -1),
        }  # column, sign
        self.heights: dict[Formula, int] = {TRUE: 0, FALSE: 0}
        self.groups: dict[tuple[int, str], list] = defaultdict(list)
        for formula in formulas:
            self._add(formula)
        self.layers: list[_Tests | _Gates] = []
        width = certain + 1
        for (_, kind), nodes in sorted(self.groups.items()):
            self.layers.append(self._tests(nodes) if kind == "test" else self._gates(kind, nodes))
            self.place |= {node: (width + index, 1) for index, node in enumerate(nodes)}
            width += len(nodes)
        self.roots, self.signs = index_table([self.place[each] for each in formulas], device).T.contiguous()

    def _add(self, node: Formula) -> int:
        if node not in self.heights:
            if isinstance(node, AtLeast):
                height = 1 + max(self._add(term) for _, term in node.terms)
                kind = "or" if node.bound == 1 else "and" if node.bound == node.total else "sum"
                self.groups[height, kind].append(node)
            elif len(columns := self._columns(node.variable)) == 1:
                height, self.place[node] = 0, (columns[0], 1 if node.allowed[1] else -1)
            else:
                height = 0
                self.groups[0, "test"].append(node)
            self.heights[node] = height
        return self.heights[node]

    def _columns(self, variable: int) -> list[int]:
        count = len(self.rules.classes)
        if variable == LABEL:
            return list(range(count))
        return [count + k for k in self.rules.variables[variable].columns]

    def _tests(self, nodes: list[Is]) -> _Tests:
        pairs = [list(zip(self._columns(node.variable), node.allowed, strict=True)) for node in nodes]
        inside, outside = ([[k for k, on in own if on == side] for own in pairs] for side in (True, False))
        return _Tests(index_table(inside, self.device), index_table(outside, self.device))

    def _gates(self, kind: str, nodes: list[AtLeast]) -> _Gates:
        inputs, signs = (
            index_table([[self.place[term][part] for _, term in node.terms] for node in nodes], self.device)
            for part in (0, 1)
        )
        weights = index_table([[weight for weight, _ in node.terms] for node in nodes], self.device, fill=0)
        return _Gates(
            kind, inputs, signs, weights, index_table([[node.bound] for node in nodes], self.device)
        )


@lru_cache(maxsize=4096)
@torch.inference_mode(False)
def _network(rules: Rules, names: tuple[str, ...], device: torch.device) -> _Network:
    return _Network([rule.formula for rule in rules.select(names)], rules, device)
