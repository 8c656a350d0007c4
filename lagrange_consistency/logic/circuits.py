"""Evaluate decision diagrams on a batch, in log space.

Nodes of equal height form one layer, so the number of operations grows with the longest path and not with the
number of rules. Shapes are fixed and no value is read. Tensors here have the batch last, so that a node's
values are adjacent in memory.

A *slot* is one value of one variable, and has a log weight. A path skips the variables that no longer matter,
so each variable's weights must add up to 1 (for probabilities) or have a maximum of 1 (for the best
solution).
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import logsigmoid, pad

from lagrange_consistency.logic.diagrams import Diagram
from lagrange_consistency.logic.findings import index_table, log_odds
from lagrange_consistency.logic.joint import joint
from lagrange_consistency.logic.rules import Rules

NEVER = -1e30
"""The log weight of what is false. It is finite, so that no gradient becomes NaN."""
_AT_ONCE = 2**24  # nodes times images


class _Layer(NamedTuple):
    nodes: slice
    children: Tensor  # [branches, nodes], padded with the false node
    slots: Tensor

    def branches(self, values: Tensor, weights: Tensor) -> Tensor:
        """Return [branches, nodes, B]: each branch's log weight, plus the value of its child."""
        below = values.index_select(0, self.children.flatten())
        return below.add_(weights.index_select(0, self.slots.flatten())).unflatten(0, self.children.shape)


class Circuit:
    """Evaluates outputs that are each a conjunction of independent diagrams.

    `outputs` gives each one's diagrams, with the first slot of each variable that they test.
    """

    def __init__(
        self, outputs: Sequence[tuple[Sequence[Diagram], Mapping[int, int]]], device: torch.device
    ) -> None:
        self._nodes: dict[tuple[int, tuple[int, ...]], int] = {}  # (first slot, children) -> node
        self._heights = [0, 0]
        distinct = {(id(own), id(first)): (own, first) for diagrams, first in outputs for own in diagrams}
        root_of = {key: self._add(*pair) for key, pair in distinct.items()}
        groups = defaultdict(list)
        for (slot, children), node in self._nodes.items():
            groups[self._heights[node], len(children) > 2].append((node, slot, children))
        place = {0: 0, 1: 1}
        self.layers = []
        for _, group in sorted(groups.items()):
            below = index_table([[place[child] for child in children] for *_, children in group], device, 0)
            slots = index_table([range(slot, slot + len(children)) for _, slot, children in group], device)
            span = slice(len(place), len(place) + len(group))
            self.layers.append(_Layer(span, below.T.contiguous(), slots.T.contiguous()))
            place |= {node: span.start + index for index, (node, *_) in enumerate(group)}
        roots = [[place[root_of[id(own), id(first)]] for own in diagrams] for diagrams, first in outputs]
        self.roots, self.size = index_table(roots, device, fill=1), len(place)
        self.rows_at_once = max(1, _AT_ONCE // (self.size + self.roots.numel()))
        del self._nodes, self._heights

    def _add(self, diagram: Diagram, first: Mapping[int, int]) -> int:
        number = [0, 1]
        for variable, children in diagram.nodes:
            below = tuple(number[child] for child in children)
            number.append(self._nodes.setdefault((first[variable], below), len(self._heights)))
            if number[-1] == len(self._heights):
                self._heights.append(1 + max(self._heights[child] for child in below))
        return number[diagram.root]

    def __call__(self, weights: Tensor) -> Tensor:
        """Return ln p(each output holds) [outputs, B], differentiably, from log probabilities [slots, B]."""
        parts = [_LogProbability.apply(part, self) for part in weights.split(self.rows_at_once, dim=1)]
        return torch.cat(parts, dim=1)

    def up(self, weights: Tensor, best: bool = False) -> tuple[Tensor, Tensor]:
        """Return the log of the summed weights, or of the `best` weight, of each output and of each node."""
        values = weights.new_zeros(self.size, weights.shape[1])
        values[0].fill_(NEVER)
        for layer in self.layers:
            branches = layer.branches(values, weights)
            if best:
                values[layer.nodes] = branches.amax(dim=0)
            else:
                values[layer.nodes] = (
                    torch.logaddexp(*branches) if len(branches) == 2 else branches.logsumexp(0)
                )
        return values[self.roots].sum(dim=1), values

    def down(self, weights: Tensor, values: Tensor, shares: Tensor, best: bool = False) -> Tensor:
        """Return [slots, B]: how much of the outputs' `shares` [outputs, B] passes each slot's branches.

        A node divides its share by its branches' weights, or gives it to the first `best` one. This is also
        the gradient of `up`.
        """
        flow, through = torch.zeros_like(values), torch.zeros_like(weights)
        flow.index_add_(0, self.roots.flatten(), shares[:, None].expand(*self.roots.shape, -1).flatten(0, 1))
        for layer in reversed(self.layers):
            branches = layer.branches(values, weights)
            if best:
                split = torch.zeros_like(branches).scatter_(0, branches.max(dim=0, keepdim=True).indices, 1)
            else:
                split = branches.softmax(dim=0)
            passed = split.mul_(flow[layer.nodes]).flatten(0, 1)
            flow.index_add_(0, layer.children.flatten(), passed)
            through.index_add_(0, layer.slots.flatten(), passed)
        return through


class _LogProbability(torch.autograd.Function):
    """Autograd would allocate the values of all nodes again for each layer."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, circuit: Circuit) -> Tensor:
        outputs, values = circuit.up(weights := weights.contiguous())
        ctx.circuit = circuit
        ctx.save_for_backward(weights, values)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.circuit.down(*ctx.saved_tensors, gradient), None


class Slots:
    """Numbers the values of the findings: absent and present for a binary one, or its categories."""

    def __init__(self, rules: Rules, device: torch.device) -> None:
        self.rules, count = rules, len(rules.findings)
        self.first = dict(enumerate(accumulate((len(each.values) for each in rules.variables), initial=0)))
        # Each slot's place among K columns for "present" and then K for "absent".
        source = [k for _, own, (*ks,) in rules.variables for k in (ks if own else [count + ks[0], *ks])]
        owner = [index for index, each in enumerate(rules.variables) for _ in each.values]
        present = [slot for slot, k in enumerate(source) if k < count]
        self.source, self.owner, self.present = (
            torch.tensor(own, dtype=torch.long, device=device) for own in (source, owner, present)
        )

    def of_columns(self, present: Tensor, absent: Tensor) -> Tensor:
        """Arrange two tensors [B, K] as [slots, B]."""
        return torch.cat([present.T, absent.T]).index_select(0, self.source)

    def log_probabilities(self, findings: Tensor) -> Tensor:
        """Return ln p of each value [slots, B]."""
        odds = log_odds(findings, self.rules)
        return logsigmoid(self.of_columns(odds, -odds))

    def log_ratios(self, findings: Tensor) -> Tensor:
        """Return [slots, B]: ln p of each value, minus that of the finding's likeliest value."""
        scores = self.of_columns(findings, torch.zeros_like(findings))
        return scores - over_variables(scores, self.owner, "amax")

    def marginals(self, through: Tensor, untested: Tensor) -> Tensor:
        """Return [B, K] from the result of `Circuit.down`. A path that skips a finding adds `untested`."""
        through = through[: len(self.owner)]
        skipped = (1 - over_variables(through, self.owner, "sum")).clamp(min=0)
        return (through + skipped * untested).index_select(0, self.present).T


def over_variables(values: Tensor, owner: Tensor, reduction: str) -> Tensor:
    """Reduce values [slots, B] over the slots that have one owner, and give the result to each of them."""
    index = owner[:, None].expand_as(values)
    return torch.zeros_like(values).scatter_reduce(0, index, values, reduction, include_self=False)[owner]


def widened(logits: Tensor) -> Tensor:
    """Return the logits in single precision at least."""
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def with_excuses(weights: Tensor, unexcused: float, excused: float) -> Tensor:
    """Append the two log weights that every rule's excuse has in the `excusable` joint circuit."""
    return pad(pad(weights, (0, 0, 0, 1), value=unexcused), (0, 0, 0, 1), value=excused)


@lru_cache(maxsize=32)
@torch.inference_mode(False)  # a cached inference tensor could not serve a later backward pass
def slots(rules: Rules, device: torch.device) -> Slots:
    return Slots(rules, device)


@lru_cache(maxsize=4096)
@torch.inference_mode(False)
def rule_circuit(rules: Rules, names: tuple[str, ...], device: torch.device) -> Circuit:
    """Return the circuit with an output for each of these rules and, within a rule, for each class."""
    first = slots(rules, device).first
    return Circuit([([own], first) for rule in rules.select(names) for own in rule.diagrams], device)


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def joint_circuit(rules: Rules, device: torch.device, excusable: bool = False) -> Circuit | None:
    """Return the circuit of all rules together, with an output for each class, or None if it is too large."""
    if (by_class := joint(rules, excusable)) is None:
        return None
    first, count = slots(rules, device).first, len(rules.variables)
    first = first | dict.fromkeys(range(count, count + len(rules.each)), first[count])
    return Circuit([(diagrams, first) for diagrams in by_class], device)
