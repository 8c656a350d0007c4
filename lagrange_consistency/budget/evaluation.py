"""Evaluate many constraints on one batch, without reading anything from the device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lagrange_consistency.budget.constraints import Constraint, Outputs, PerImage, RuleColumn
from lagrange_consistency.errors import InputError


class Evaluation:
    """The values of some constraints on a batch, as matrices [B, M] with a column for each of their rates.

    A function or a division into subgroups that several constraints share is computed once.
    """

    def __init__(self, constraints: Sequence[Constraint], outputs: Outputs) -> None:
        self.constraints, self.outputs = constraints, outputs
        self._values: dict[int, Tensor] = {}
        self._tables: dict[int, tuple[Tensor, ...]] = {}
        self._members: dict[int, Tensor] = {}

    def surrogates(self) -> Tensor:
        """Return the surrogates, with 0 for the images that a rate's surrogate does not act on."""
        columns = [self._masked(each, each.surrogate, each.mask_surrogate) for each in self.constraints]
        return torch.cat(columns, dim=1)

    def broken(self) -> Tensor:
        """Return 1 where an image counts towards a rate and breaks it, and otherwise 0."""
        return torch.cat([self._masked(each, each.broken).float() for each in self.constraints], dim=1)

    def eligible(self) -> Tensor:
        """Return whether each image counts towards each rate."""
        every = self.outputs.classes.new_ones((len(self.outputs.classes), 1), dtype=torch.bool)
        masks = [self._mask(each) for each in self.constraints]
        return torch.cat([every if mask is None else mask for mask in masks], dim=1)

    def check_subgroups(self) -> None:
        """Refuse an index that names no subgroup. Unlike the other methods, this waits for the device."""
        for each in self.constraints:
            if parts := each.parts:
                index = self.value(parts.index, each.name)
                wrong = index[(index < -1) | (index >= len(parts.names)) | (index != index.long())]
                if len(wrong):
                    raise InputError(
                        f"{parts.column or each.name!r} has the subgroup index {wrong[0].item()}; "
                        f"give 0 to {len(parts.names) - 1}, or -1 for an image in no subgroup"
                    )

    def _masked(self, constraint: Constraint, function: PerImage, use_where: bool = True) -> Tensor:
        values, mask = self.value(function, constraint.name)[:, None], self._mask(constraint, use_where)
        return values if mask is None else torch.where(mask, values, 0)

    def _mask(self, constraint: Constraint, use_where: bool = True) -> Tensor | None:
        members = None
        if parts := constraint.parts:
            if id(parts) not in self._members:
                index = self.value(parts.index, constraint.name)
                self._members[id(parts)] = index[:, None] == torch.arange(
                    len(parts.names), device=index.device
                )
            members = self._members[id(parts)]
        if constraint.where is None or not use_where:
            return members
        counted = self.value(constraint.where, constraint.name).bool()[:, None]
        return counted if members is None else counted & members

    def value(self, function: PerImage, name: str) -> Tensor:
        """Return a function's value for each image. An error calls the function `name`."""
        if id(function) not in self._values:
            if isinstance(function, RuleColumn):
                if id(function.table) not in self._tables:
                    self._tables[id(function.table)] = function.table(self.outputs).unbind(dim=1)
                values = function.pick(self._tables[id(function.table)])
            else:
                values = torch.as_tensor(function(self.outputs), device=self.outputs.classes.device)
            if values.shape != (len(self.outputs.classes),):
                raise InputError(f"{name!r} must give one value an image, not {list(values.shape)}")
            self._values[id(function)] = values
        return self._values[id(function)]
