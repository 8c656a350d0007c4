"""A user's constraints are checked, and fitted to the task's table, before any training."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from lagrange_consistency.budget.constraints import Constraint, Outputs, PerImage
from lagrange_consistency.budget.evaluation import Evaluation
from lagrange_consistency.errors import InputError
from lagrange_consistency.training.columns import TextColumn


def fitted(constraint: Constraint, sample: Outputs) -> Constraint:
    """Return a constraint as a study uses it. `sample` is any batch, on which it is tried once.

    If `broken` reads the class labels, only labelled images count. Subgroups that `Parts.by_column` names
    are found in the table.
    """
    parts = constraint.parts
    if parts and parts.column and parts.column in sample.columns:
        index = partial(_position_in_column, parts.column, parts.values)
        constraint = replace(constraint, parts=replace(parts, index=index))
    if _reads_labels(constraint.broken, sample):
        constraint = replace(constraint, where=partial(_labelled, constraint.where))
    logits = (part.clone().requires_grad_() for part in sample[:2])
    with torch.enable_grad():
        evaluation = Evaluation([constraint], Outputs(next(logits), next(logits), sample.context))
        evaluation.broken()
        if not evaluation.surrogates().requires_grad:
            raise InputError(f"the surrogate of constraint {constraint.name!r} has no gradient in the logits")
    return constraint


def check_names(constraints: Sequence[object], taken: Sequence[str]) -> None:
    """Refuse anything but a `Constraint`, and a name that another row of budgets.csv has."""
    names = list(taken)
    for each in constraints:
        if not isinstance(each, Constraint):
            raise InputError(f"constraints takes instances of Constraint, not {each!r}")
        if each.name in names:
            raise InputError(f"the name {each.name!r} is taken; give the constraint another")
        names.append(each.name)


def _reads_labels(function: PerImage, sample: Outputs) -> bool:
    without = {name: value for name, value in sample.context.items() if name != "labels"}
    function(sample)
    try:
        function(sample._replace(context=without))
    except (InputError, KeyError):
        return True
    return False


def _labelled(where: PerImage | None, outputs: Outputs) -> Tensor:
    known = outputs.labels >= 0
    return known & where(outputs).bool() if where else known


def _position_in_column(name: str, values: Sequence[str], outputs: Outputs) -> Tensor:
    column = outputs.columns[name]
    members = [column == (value if isinstance(column, TextColumn) else float(value)) for value in values]
    found, position = torch.stack(members).max(dim=0)
    return torch.where(found, position, -1)
