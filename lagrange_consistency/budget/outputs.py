"""What a constraint or a loss term is given about a batch of images."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lagrange_consistency.errors import InputError


class Outputs(NamedTuple):
    """A model's logits for a batch, with whatever else a constraint needs to know about its images.

    Attributes:
        classes: The class logits [B, C].
        findings: The finding logits [B, K].
        context: The keywords that were passed beside the logits.
    """

    classes: Tensor
    findings: Tensor
    context: Mapping[str, Any] = {}

    @property
    def labels(self) -> Tensor:
        """Each image's true class as int64 [B], or -1 where it is unknown. Pass it as `labels=`."""
        return self.per_image("labels", self.classes.shape[:1]).long()

    @property
    def finding_labels(self) -> Tensor:
        """The true findings [B, K]: 1 present, 0 absent, -1 unknown. Pass them as `finding_labels=`."""
        return self.per_image("finding_labels", self.findings.shape)

    @property
    def columns(self) -> Mapping[str, Any]:
        """The table's columns by name, each with one value for each image. Pass them as `columns=`."""
        return self._keyword("columns")

    def finite(self) -> bool:
        """Return whether every logit is finite. This waits for the device."""
        return bool(self.classes.isfinite().all() and self.findings.isfinite().all())

    def per_image(self, keyword: str, shape: tuple[int, ...] | None = None) -> Tensor:
        """Return a keyword's values on the logits' device, checked to have `shape` (by default [B])."""
        given, shape = self._keyword(keyword), shape or self.classes.shape[:1]
        try:
            values = torch.as_tensor(given, device=self.classes.device)
        except (TypeError, ValueError) as error:
            raise InputError(f"{keyword}= must be a tensor or array of numbers, such as indices") from error
        if values.shape != shape:
            raise InputError(f"{keyword}= has the shape {list(values.shape)}, and must have {list(shape)}")
        return values

    def _keyword(self, keyword: str) -> Any:
        if (given := self.context.get(keyword)) is None:
            others = [name for name in self.context if name != keyword]
            hint = f" (it was given {', '.join(f'{name}=' for name in others)})" if others else ""
            raise InputError(f"this budget needs the keyword {keyword}= beside the logits{hint}")
        return given


PerImage = Callable[[Outputs], Tensor]
"""A function that returns one value for each image of a batch."""
