"""Probabilities that take the rules into account, for a teacher in self-training.

They are the marginals of q(class, findings), which is proportional to
p(class) p(findings) exp(-strength x the number of broken rules).

A rule's factor is 1 if it holds and e = exp(-strength) if not. That equals the probability that the rule
holds or is excused, if an independent excuse has probability e. So a circuit of "rule or excuse" gives q
exactly.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.by_class import check_shapes, sets
from lagrange_consistency.logic.circuits import (
    Circuit,
    joint_circuit,
    over_variables,
    slots,
    widened,
    with_excuses,
)
from lagrange_consistency.logic.findings import log_odds
from lagrange_consistency.logic.rules import Rules

_STRONGEST = 40
_ROUNDS = 8  # of belief propagation
_STEP = 0.7  # the share of a message that each round replaces; less than 1 keeps it from oscillating


@torch.no_grad()
def marginals(
    classes: Tensor, findings: Tensor, rules: Rules, strength: float = 5.0
) -> tuple[Tensor, Tensor]:
    """Return q(class) [B, C] and q(the column is present) [B, K] from raw logits, without a gradient.

    They are exact if the rules' joint circuit is within its limit. Past it, exact marginals are intractable,
    and these come from belief propagation between the rules' own circuits.
    """
    if not 0 <= strength <= _STRONGEST:
        raise InputError(f"the strength of the rules is between 0 and {_STRONGEST}, not {strength}")
    check_shapes(classes, findings, rules)
    classes, findings = widened(classes).log_softmax(dim=1), widened(findings)
    with torch.autocast("cpu" if findings.is_meta else findings.device.type, enabled=False):
        if strength == 0:
            return classes.exp(), log_odds(findings, rules).sigmoid()
        if rules.closed_form:
            return _by_closed_form(classes, findings, rules, strength)
        if (circuit := joint_circuit(rules, findings.device, True)) is None:
            return _by_propagation(classes, findings, rules, strength)
        return _by_circuit(circuit, classes, findings, rules, strength)


def _log_factor(log_holds: Tensor, strength: float) -> Tensor:
    """Return the log of a rule's expected factor, e + (1 - e) p(it holds)."""
    excused = torch.full_like(log_holds, -strength)
    return torch.logaddexp(excused, log_holds + math.log(-math.expm1(-strength)))


def _by_closed_form(
    classes: Tensor, findings: Tensor, rules: Rules, strength: float
) -> tuple[Tensor, Tensor]:
    """Given the class, the thesis's two rules share no finding, and so are independent."""
    against, support = sets(rules, findings.device)
    odds = log_odds(findings, rules).to(against.wide)
    log_absent = logsigmoid(-odds)
    compatible = _log_factor(against.total(log_absent), strength)
    log_any = (-support.total(log_absent).expm1()).log().masked_fill(support.empty, 0)
    sufficient = _log_factor(log_any, strength)
    of_classes = (classes + compatible + sufficient).softmax(dim=1)
    # A present finding breaks the first rule if it is incompatible, and keeps the second if it supports.
    ratios = (
        (of_classes * (-strength - compatible).exp()) @ against.members.to(odds.dtype)
        + (of_classes * (-sufficient).exp()) @ support.members.to(odds.dtype)
        + of_classes @ (~(against.members | support.members)).to(odds.dtype)
    )
    return of_classes.to(classes.dtype), (odds.sigmoid() * ratios).clamp(max=1).to(findings.dtype)


def _by_circuit(
    circuit: Circuit, classes: Tensor, findings: Tensor, rules: Rules, strength: float
) -> tuple[Tensor, Tensor]:
    layout, of_classes, of_findings = slots(rules, findings.device), [], []
    for prior, logits in zip(*(own.split(circuit.rows_at_once) for own in (classes, findings)), strict=True):
        log_p = layout.log_probabilities(logits)
        weights = with_excuses(log_p, math.log(-math.expm1(-strength)), -strength)
        log_factors, values = circuit.up(weights)
        of_classes.append((prior + log_factors.T).softmax(dim=1))
        of_findings.append(layout.marginals(circuit.down(weights, values, of_classes[-1].T), log_p.exp()))
    return torch.cat(of_classes), torch.cat(of_findings).clamp(max=1)


class _FactorGraph:
    """A circuit in which each rule has its own copy of the slots of the findings that it tests."""

    def __init__(self, rules: Rules, device: torch.device) -> None:
        first = slots(rules, device).first
        outputs = []
        copies: list[tuple[int, int, int]] = []  # the original slot, its variable's first copy, and the rule
        for r, rule in enumerate(rules.each):
            own = {}
            for variable in sorted({variable for each in rule.diagrams for variable, _ in each.nodes}):
                own[variable] = len(copies)
                copies += [(slot, own[variable], r) for slot in range(first[variable], first[variable + 1])]
            outputs += [([diagram], own) for diagram in rule.diagrams]
        self.circuit = Circuit(outputs, device)
        self.slot, self.owner, self.rule = torch.tensor(copies, device=device).T.contiguous()


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _factor_graph(rules: Rules, device: torch.device) -> _FactorGraph:
    return _FactorGraph(rules, device)


def _by_propagation(
    classes: Tensor, findings: Tensor, rules: Rules, strength: float
) -> tuple[Tensor, Tensor]:
    """Each rule tells each variable its expected factor for every value, given what the other rules say."""
    graph, layout = _factor_graph(rules, findings.device), slots(rules, findings.device)
    log_p, prior = layout.log_probabilities(findings), classes.T
    to_values = log_p.new_zeros(len(graph.slot), len(findings))
    to_classes = log_p.new_zeros(len(rules.each), *prior.shape)
    for _ in range(_ROUNDS):
        from_values = log_p.index_add(0, graph.slot, to_values)[graph.slot] - to_values
        weights = _normalised(from_values, graph.owner).clamp(min=-_STRONGEST)
        from_classes = (prior + to_classes.sum(dim=0) - to_classes).log_softmax(dim=1)
        given_class, values = graph.circuit.up(weights)
        given_class = given_class.view_as(to_classes)
        together = (from_classes + given_class).exp()  # p(class, and the rule holds)
        through = graph.circuit.down(weights, values, together.flatten(0, 1))
        skipped = together.sum(dim=1)[graph.rule] - over_variables(through, graph.owner, "sum")
        given_value = (through / weights.exp() + skipped).clamp(0, 1).log()
        to_values.lerp_(_log_factor(given_value, strength), _STEP)
        to_classes.lerp_(_log_factor(given_class, strength), _STEP)
    of_values = _normalised(log_p.index_add(0, graph.slot, to_values), layout.owner).exp()
    return (prior + to_classes.sum(dim=0)).softmax(dim=0).T, of_values[layout.present].T


def _normalised(log_weights: Tensor, owner: Tensor) -> Tensor:
    """Return the log-softmax over each variable's slots."""
    shifted = log_weights - over_variables(log_weights, owner, "amax")
    return shifted - over_variables(shifted.exp(), owner, "sum").log()
