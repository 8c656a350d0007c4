"""The classes and findings of a task, and the expert rules that tie them together."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from lagrange_consistency.errors import InputError, suggest
from lagrange_consistency.logic.definitions import Definition, column_name, read_categories, read_rule
from lagrange_consistency.logic.formula import Variable
from lagrange_consistency.logic.rule import Incompatibility, Insufficiency, NamedRule, Rule

RULES = ("incompatibility", "insufficiency")
"""The names of the thesis's two rules."""
MOST_RULES = 1_000
MOST_BRANCHES_IN_ALL = 400_000
_KEYS = ("supported_by", "incompatible_with")


@dataclass(frozen=True)
class Rules:
    """The classes, the findings and every rule of a task. Build it with `from_names`.

    Each class lists the findings that contradict it and those of which it needs one; a class with no
    supporting findings is never insufficient. Named rules are formulas over the class and the findings.
    """

    classes: tuple[str, ...]
    findings: tuple[str, ...]  # a name for each logit column: "halo", or "shape=oval" for a category
    supported_by: tuple[tuple[str, ...], ...]
    incompatible_with: tuple[tuple[str, ...], ...]
    categorical: tuple[Variable, ...] = ()  # the findings that have categories
    definitions: tuple[Definition, ...] = ()  # the named rules, as written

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
                raise InputError(f"class {name!r} names {self._describe_unknown(unknown[0])}")
            if both := sorted(set(support) & set(against)):
                raise InputError(f"finding {both[0]!r} both supports and contradicts class {name!r}")
        if len(self.definitions) > MOST_RULES:
            raise InputError(f"there are over {MOST_RULES:,} named rules; join related ones with 'and'")
        branches = 0
        for rule in self.each:  # this parses and compiles each formula, so that its faults show at once
            branches += rule.branches if isinstance(rule, NamedRule) else 0
            if branches > MOST_BRANCHES_IN_ALL:
                raise InputError(
                    f"the rules up to {rule.name!r} compile to over the limit of {MOST_BRANCHES_IN_ALL:,} "
                    "branches; use fewer rules, shorter sums or smaller weights"
                )

    def __hash__(self) -> int:
        # Each step looks its rules up, and the classes' lists may be long.
        return hash((self.classes, self.findings, self.definitions))

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # without what is cached

    @classmethod
    def from_names(
        cls,
        findings: Sequence[str] | Mapping[str, Mapping[str, Sequence[str]] | None],
        classes: Mapping[str, Mapping[str, Sequence[str]] | None],
        ordinal: bool = False,
        rules: Mapping[str, str | Mapping[str, Any]] | None = None,
    ) -> "Rules":
        """Build rules from names and formulas.

        Args:
            findings: The names of binary findings, or a mapping from each name to None if the finding is
                binary and to `{"categories": [...]}` if it has exactly one of several values.
            classes: For each class, `{"supported_by": [...], "incompatible_with": [...]}`, either of them,
                or None. A category is named like "shape=oval".
            ordinal: Whether a finding that supports a later class also contradicts the earlier ones (3.5).
            rules: For each named rule, a formula, or `{"if": formula, "then": formula, "eps": share}`
                where "if" and "eps" are optional.
        """
        lists = {name: own or {} for name, own in classes.items()}
        for name, own in lists.items():
            if unknown := [key for key in own if key not in _KEYS]:
                raise InputError(f"class {name!r} has the key {unknown[0]!r}; {suggest(unknown[0], _KEYS)}")
        support, against = ([list(own.get(key, ())) for own in lists.values()] for key in _KEYS)
        if ordinal:
            for position, earlier in enumerate(against):
                earlier += [finding for later in support[position + 1 :] for finding in later]
        columns: list[str] = []
        categorical = []
        for name in findings:
            categories = read_categories(name, findings[name]) if isinstance(findings, Mapping) else ()
            if categories:
                span = range(len(columns), len(columns) + len(categories))
                categorical.append(Variable(name, categories, tuple(span)))
            columns += [column_name(name, category) for category in categories] or [name]
        if not isinstance(rules, Mapping | None):
            raise InputError("rules are a mapping from each rule's name to its formula")
        return cls(
            tuple(classes),
            tuple(columns),
            tuple(tuple(dict.fromkeys(names)) for names in support),
            tuple(tuple(dict.fromkeys(names)) for names in against),
            tuple(categorical),
            tuple(read_rule(name, value) for name, value in (rules or {}).items()),
        )

    def to_names(self) -> dict[str, Any]:
        """Return the arguments of `from_names` that give these rules, as values that JSON can hold."""
        lists = zip(self.classes, self.supported_by, self.incompatible_with, strict=True)
        names: dict[str, Any] = {
            "findings": list(self.findings),
            "classes": {name: dict(zip(_KEYS, map(list, own), strict=True)) for name, *own in lists},
        }
        if self.categorical:
            names["findings"] = {
                name: {"categories": list(own)} if own else None for name, own, _ in self.variables
            }
        if self.definitions:
            names["rules"] = {each.name: each.to_value() for each in self.definitions}
        return names

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """Each finding as the user named it, binary or categorical, in the order of the columns."""
        owner = {k: variable for variable in self.categorical for k in variable.columns}
        found = (owner.get(k) or Variable(name, (), (k,)) for k, name in enumerate(self.findings))
        return tuple(dict.fromkeys(found))

    @cached_property
    def each(self) -> tuple[Rule, ...]:
        """Every rule: the thesis's two, unless there are only named rules, and then the named ones."""
        named = [NamedRule(self, each.name, each.eps) for each in self.definitions]
        if named and not any(self.supported_by + self.incompatible_with):
            return tuple(named)
        return (Incompatibility(self, RULES[0]), Insufficiency(self, RULES[1]), *named)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each rule in `each`."""
        return tuple(rule.name for rule in self.each)

    @cached_property
    def supports(self) -> np.ndarray:
        """Boolean [C, K]: the finding supports the class."""
        return self._mask(self.supported_by)

    @cached_property
    def contradicts(self) -> np.ndarray:
        """Boolean [C, K]: the finding is incompatible with the class."""
        return self._mask(self.incompatible_with)

    @cached_property
    def lists_categories(self) -> bool:
        """Whether any class names a category under `supported_by` or `incompatible_with`."""
        columns = [k for variable in self.categorical for k in variable.columns]
        return bool(columns) and bool((self.supports | self.contradicts)[:, columns].any())

    @property
    def closed_form(self) -> bool:
        """Whether the only rules are the thesis's two on binary findings, which need no circuit."""
        return not (self.definitions or self.lists_categories)

    def select(self, names: Sequence[str] | None) -> tuple[Rule, ...]:
        """Return the rules of these names, or every rule for None."""
        if names is None:
            return self.each
        if unknown := [name for name in names if name not in self.names]:
            raise InputError(f"there is no rule {unknown[0]!r}; {suggest(unknown[0], self.names)}")
        return tuple(self.each[self.names.index(name)] for name in names)

    def broken_by(self, classes: np.ndarray, findings: np.ndarray) -> np.ndarray:
        """Return boolean [N, R]: whether labels ([N] and [N, K], -1 for unknown) surely break each rule."""
        return np.stack([rule.broken_by(classes, findings) for rule in self.each], axis=1)

    def _mask(self, lists: tuple[tuple[str, ...], ...]) -> np.ndarray:
        return np.array([[name in own for name in self.findings] for own in map(set, lists)], dtype=bool)

    def _describe_unknown(self, name: str) -> str:
        for variable in self.categorical:
            if variable.name == name:
                example = self.findings[variable.columns[0]]
                return f"the categorical finding {name!r}; name one of its categories, as in {example!r}"
        return f"the unknown finding {name!r}; {suggest(name, self.findings)}"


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
