"""Calibration turns a network's logits into probabilities that hold at the data's prevalence.

Training weighs every value of a label equally, so the raw probabilities suit data in which all values are
equally common. Decisions are made from the raw logits, and calibration never changes them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency.logic.findings import log_probabilities
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models.prediction_reader import Probabilities
from lagrange_consistency.models.scaling import fit_scaling

Logits = Sequence[Tensor | np.ndarray]
"""Class logits [N, C] and finding logits [N, K]."""
Labels = Sequence[np.ndarray]
"""Classes [N] and findings [N, K], with -1 for an unknown label."""


@dataclass(frozen=True)
class Calibration:
    """A positive slope and an offset for each logit. A softmax's logits share their slope."""

    rules: Rules
    class_slope: float  # the inverse of the temperature
    class_offsets: tuple[float, ...]  # [C]; the predicted class has the largest log p - offset
    finding_slopes: tuple[float, ...]  # [K]
    finding_offsets: tuple[float, ...]  # [K]

    @classmethod
    def identity(cls, rules: Rules) -> "Calibration":
        """Return the calibration that leaves the network's probabilities as they are."""
        classes, findings = len(rules.classes), len(rules.findings)
        return cls(rules, 1.0, (0.0,) * classes, (1.0,) * findings, (0.0,) * findings)

    @classmethod
    def fit(cls, rules: Rules, logits: Logits, labels: Labels, training_labels: Labels) -> "Calibration":
        """Fit to the validation images, labelled or not. Training labels only add to the prevalence."""
        class_logits, finding_logits = (_double(part).numpy() for part in logits)
        both = labels, training_labels
        class_slope, class_offsets = fit_scaling(class_logits, *(np.asarray(each[0]) for each in both))
        slopes, offsets = np.ones(len(rules.findings)), np.zeros(len(rules.findings))
        for variable in rules.variables:
            columns = list(variable.columns)
            own, known = finding_logits[:, columns], [np.asarray(each[1])[:, columns] for each in both]
            if variable.categories:
                chosen = (np.where((each == 1).any(axis=1), each.argmax(axis=1), -1) for each in known)
                slopes[columns], offsets[columns] = fit_scaling(own, *chosen)
            else:
                slope, pair = fit_scaling(own * [0, 1], *(each[:, 0] for each in known))
                slopes[columns], offsets[columns] = slope, pair[1] - pair[0]
        return cls(rules, class_slope, *(tuple(each.tolist()) for each in (class_offsets, slopes, offsets)))

    def probabilities(self, class_logits: Tensor, finding_logits: Tensor) -> Probabilities:
        """Return the calibrated probabilities of the classes [N, C] and of the findings [N, K]."""
        classes = self.class_slope * _double(class_logits) + _double(self.class_offsets)
        findings = _double(self.finding_slopes) * _double(finding_logits) + _double(self.finding_offsets)
        return classes.softmax(dim=-1).numpy(), log_probabilities(findings, self.rules).exp().numpy()

    @property
    def thresholds(self) -> dict[str, float]:
        """The calibrated probability above which each binary finding is predicted present."""
        at_zero = _double(self.finding_offsets).sigmoid().tolist()
        return {each.name: at_zero[each.columns[0]] for each in self.rules.variables if not each.categories}

    def to_json(self) -> dict[str, Any]:
        """Return what a saved model stores. The thresholds follow from the rest, and are for readers."""
        numbers = {name: value for name, value in vars(self).items() if name != "rules"}
        return numbers | {"thresholds": self.thresholds}

    @classmethod
    def from_json(cls, rules: Rules, stored: dict[str, Any]) -> "Calibration":
        lists = (tuple(stored[name]) for name in ("class_offsets", "finding_slopes", "finding_offsets"))
        return cls(rules, stored["class_slope"], *lists)


def _double(values: Tensor | np.ndarray | Sequence[float]) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float64, device="cpu").detach()
