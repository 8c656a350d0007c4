"""These functions describe rules whose findings are all binary."""

from typing import NamedTuple

import torch
from torch import Tensor

from lagrange_consistency.logic import rates
from lagrange_consistency.logic.rules import Rules


class Variable(NamedTuple):
    name: str
    categories: tuple[str, ...]
    columns: tuple[int, ...]


def variables(rules: Rules) -> list[Variable]:
    return [Variable(name, (), (column,)) for column, name in enumerate(rules.findings)]


def log_probabilities(findings: Tensor, rules: Rules) -> Tensor:
    return torch.nn.functional.logsigmoid(findings)


def broken_rules(classes: Tensor, findings: Tensor, rules: Rules) -> Tensor:
    return torch.stack(
        [each(classes, findings, rules) for each in (rates.incompatible, rates.insufficient)], 1
    )
