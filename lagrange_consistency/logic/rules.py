"""Expert rules that tie each class to findings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lagrange_consistency.errors import InputError, suggest

RULES = ("incompatibility", "insufficiency")
_KEYS = ("supported_by", "incompatible_with")


@dataclass(frozen=True)
class Rules:
    """For each class, the findings that contradict it and those of which it needs one.

    A class with no supporting findings is never insufficient. Build rules with `from_names`.
    """

    classes: tuple[str, ...]
    findings: tuple[str, ...]
    supported_by: tuple[tuple[str, ...], ...]
    incompatible_with: tuple[tuple[str, ...], ...]

    def __post_init__(self) -> None:
        if len(self.classes) < 2:
            raise InputError("a task needs at least two classes")
        for kind, names in (("class", self.classes), ("finding", self.findings)):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise InputError(f"{kind} {repeated[0]!r} is listed twice")
        known = set(self.findings)
        for name, support, against in zip(
            self.classes, self.supported_by, self.incompatible_with, strict=True
        ):
            if unknown := [finding for finding in support + against if finding not in known]:
                hint = suggest(unknown[0], self.findings)
                raise InputError(f"class {name!r} names the unknown finding {unknown[0]!r}; {hint}")
            if both := sorted(set(support) & set(against)):
                raise InputError(f"finding {both[0]!r} both supports and contradicts class {name!r}")

    def __hash__(self) -> int:
        return hash((self.classes, self.findings))  # each step looks its rules up, and these may be long

    @classmethod
    def from_names(
        cls,
        findings: Sequence[str],
        classes: Mapping[str, Mapping[str, Sequence[str]]],
        ordinal: bool = False,
    ) -> "Rules":
        """Rules from `{class: {"supported_by": [...], "incompatible_with": [...]}}`.

        With `ordinal`, a finding that supports a later class also contradicts this one (3.5).
        """
        for name, rule in classes.items():
            if unknown := [key for key in rule if key not in _KEYS]:
                raise InputError(f"class {name!r} has the key {unknown[0]!r}; {suggest(unknown[0], _KEYS)}")
        support, against = ([list(rule.get(key, ())) for rule in classes.values()] for key in _KEYS)
        if ordinal:
            for position, own in enumerate(against):
                own += [finding for later in support[position + 1 :] for finding in later]
        return cls(
            tuple(classes),
            tuple(findings),
            tuple(tuple(dict.fromkeys(names)) for names in support),
            tuple(tuple(dict.fromkeys(names)) for names in against),
        )

    def to_names(self) -> dict[str, Any]:
        """The arguments of `from_names` that give these rules."""
        rules = zip(self.classes, self.supported_by, self.incompatible_with, strict=True)
        return {
            "findings": list(self.findings),
            "classes": {name: dict(zip(_KEYS, map(list, rule), strict=True)) for name, *rule in rules},
        }

    @cached_property
    def supports(self) -> np.ndarray:
        """Boolean [C, K]: the finding supports the class."""
        return self._mask(self.supported_by)

    @cached_property
    def contradicts(self) -> np.ndarray:
        """Boolean [C, K]: the finding is incompatible with the class."""
        return self._mask(self.incompatible_with)

    def broken_by(self, classes: np.ndarray, findings: np.ndarray) -> np.ndarray:
        """Boolean [N, 2]: whether labels ([N] and [N, K], -1 for unknown) surely break each of `RULES`."""
        support = self.supports[classes]
        incompatible = (self.contradicts[classes] & (findings == 1)).any(axis=1)
        insufficient = support.any(axis=1) & ~(support & (findings != 0)).any(axis=1)
        return np.stack([incompatible, insufficient], axis=1) & (classes >= 0)[:, None]

    def _mask(self, lists: tuple[tuple[str, ...], ...]) -> np.ndarray:
        return np.array([[name in own for name in self.findings] for own in map(set, lists)], dtype=bool)


_EDEMA_SUPPORT = {
    "none": [],
    "mild": ["vascular_congestion", "hilar_congestion", "peribronchial_cuffing"],
    "moderate": ["septal_lines", "interstitial_abnormality"],
    "severe": ["air_bronchograms", "parenchymal_opacity"],
}

EDEMA = Rules.from_names(
    [finding for findings in _EDEMA_SUPPORT.values() for finding in findings],
    {grade: {"supported_by": findings} for grade, findings in _EDEMA_SUPPORT.items()},
    ordinal=True,
)
"""The pulmonary edema rules of Wang (2022), figure 3-1."""
