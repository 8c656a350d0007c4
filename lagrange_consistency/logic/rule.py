"""One rule of a task: the thesis's incompatibility or insufficiency, or a named formula.

Only the methods that take logits import torch, so that task files can be read and checked without it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np

from lagrange_consistency.errors import InputError
from lagrange_consistency.logic import expressions
from lagrange_consistency.logic.definitions import Definition
from lagrange_consistency.logic.diagrams import Diagram, TooLargeError, compiled
from lagrange_consistency.logic.expressions import Condition, listed
from lagrange_consistency.logic.formula import (
    LABEL,
    TRUE,
    Formula,
    Variable,
    all_of,
    any_of,
    given_class,
    leaves,
    negated,
    one_of,
)
from lagrange_consistency.logic.parser import parse

if TYPE_CHECKING:
    from torch import Tensor

    from lagrange_consistency.logic.rules import Rules

MOST_BRANCHES = 40_000
"""The largest decision diagram of one named rule, over all classes."""
_ROWS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Rule(ABC):
    """A rule that a prediction keeps or breaks. `Rules.each` holds them.

    The functions of logits take class logits [B, C] and raw finding logits [B, K], and return one value an
    image. To evaluate many rules, `rates.broken` and `surrogates.surrogates` are quicker.
    """

    rules: "Rules" = field(repr=False)
    name: str
    eps: float | None = None  # None for the default budget

    @property
    @abstractmethod
    def words(self) -> str:
        """The rule as a plain sentence."""

    @property
    @abstractmethod
    def columns(self) -> tuple[int, ...]:
        """The finding columns that the rule mentions."""

    @property
    @abstractmethod
    def formula(self) -> Formula:
        """What must hold of the class and the findings."""

    @property
    @abstractmethod
    def by_class(self) -> tuple[Formula, ...]:
        """What must hold of the findings, for each class."""

    @abstractmethod
    def explain(self, predicted: int, present: np.ndarray) -> str:
        """Say in a sentence why a prediction, a class index and boolean findings [K], breaks the rule."""

    @abstractmethod
    def broken_by(self, classes: np.ndarray, findings: np.ndarray) -> np.ndarray:
        """Return boolean [N]: whether labels ([N] and [N, K], -1 for unknown) surely break the rule."""

    @cached_property
    def diagrams(self) -> tuple[Diagram, ...]:
        """The decision diagram of what must hold of the findings, for each class."""
        return tuple(compiled(formula, 2 * len(self.rules.findings)) for formula in self.by_class)

    def broken(self, class_logits: "Tensor", finding_logits: "Tensor") -> "Tensor":
        """Return whether the decided class and findings break the rule."""
        from lagrange_consistency.logic.rates import broken

        return broken(class_logits, finding_logits, self.rules, (self.name,))[:, 0]

    def surrogate(
        self, class_logits: "Tensor", finding_logits: "Tensor", regularizer: str = "true-max"
    ) -> "Tensor":
        """Return a differentiable loss that falls as the rule comes to hold."""
        from lagrange_consistency.logic.surrogates import surrogates

        return surrogates(class_logits, finding_logits, self.rules, regularizer, (self.name,))[:, 0]

    def log_probability(self, class_logits: "Tensor", finding_logits: "Tensor") -> "Tensor":
        """Return ln p(the rule holds), for a class and findings drawn independently from their logits."""
        return -self.surrogate(class_logits, finding_logits, "exact")


class _OfClassLists(Rule):
    """A rule that the classes' `supported_by` or `incompatible_with` lists state."""

    @property
    @abstractmethod
    def members(self) -> np.ndarray:
        """Boolean [C, K]: the class's list names the column."""

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self.members.any(axis=0)).tolist())

    @cached_property
    def formula(self) -> Formula:
        others = ~np.eye(len(self.members), dtype=bool)
        return all_of(any_of([one_of(LABEL, others[c]), own]) for c, own in enumerate(self.by_class))

    def _any_listed(self, members: np.ndarray) -> Formula:
        named = members.tolist()
        return any_of(
            one_of(index, [named[k] for k in columns] if categories else (False, named[columns[0]]))
            for index, (_, categories, columns) in enumerate(self.rules.variables)
        )


class Incompatibility(_OfClassLists):
    """The thesis's first rule: no finding is present that is incompatible with the class."""

    @property
    def words(self) -> str:
        return "No finding is present that is incompatible with the class."

    @property
    def members(self) -> np.ndarray:
        return self.rules.contradicts

    @cached_property
    def by_class(self) -> tuple[Formula, ...]:
        return tuple(negated(self._any_listed(own)) for own in self.members)

    def explain(self, predicted: int, present: np.ndarray) -> str:
        against = [self.rules.findings[k] for k in np.flatnonzero(self.members[predicted] & (present == 1))]
        return f"Incompatible: {self.rules.classes[predicted]} is contradicted by {listed(against, most=3)}."

    def broken_by(self, classes: np.ndarray, findings: np.ndarray) -> np.ndarray:
        against = self.members[classes]
        broken = (against & (findings == 1)).any(axis=1)
        for variable in self.rules.categorical:  # an unknown category, if each possible one is incompatible
            broken |= (against[:, variable.columns] | ~_possible(variable, findings)).all(axis=1)
        return broken & (classes >= 0)


class Insufficiency(_OfClassLists):
    """The thesis's second rule: if some findings support the class, one of them is present."""

    @property
    def words(self) -> str:
        return "If the class has supporting findings, at least one of them is present."

    @property
    def members(self) -> np.ndarray:
        return self.rules.supports

    @cached_property
    def by_class(self) -> tuple[Formula, ...]:
        return tuple(self._any_listed(own) if own.any() else TRUE for own in self.members)

    def explain(self, predicted: int, present: np.ndarray) -> str:
        needed = listed(self.rules.supported_by[predicted], "or", 3)
        return f"Insufficient: {self.rules.classes[predicted]} needs {needed}."

    def broken_by(self, classes: np.ndarray, findings: np.ndarray) -> np.ndarray:
        support = self.members[classes]
        return support.any(axis=1) & ~(support & (findings != 0)).any(axis=1) & (classes >= 0)


class NamedRule(Rule):
    """A rule that the user wrote as a formula."""

    @cached_property
    def _parts(self) -> tuple[Condition | None, Condition]:
        """The parsed "if", where there is one, and "then"."""
        own: Definition = next(each for each in self.rules.definitions if each.name == self.name)
        if own.condition is None:
            return None, self._parse(own.formula, "")
        return self._parse(own.condition, " in 'if',"), self._parse(own.formula, " in 'then',")

    def _parse(self, text: str, key: str) -> Condition:
        try:
            return parse(text, self.rules.variables, self.rules.classes)
        except InputError as error:
            raise InputError(f"rule {self.name!r},{key} {error}") from None

    @property
    def words(self) -> str:
        condition, then = self._parts
        if condition is None:
            return f"In every image, {then.words}."
        return f"If {condition.words}, then {then.words}."

    @cached_property
    def formula(self) -> Formula:
        condition, then = self._parts
        return any_of([expressions.negation(condition).formula, then.formula]) if condition else then.formula

    @cached_property
    def _variables(self) -> list[Variable]:
        mentioned = dict.fromkeys(leaf.variable for leaf in leaves(self.formula))
        return [self.rules.variables[index] for index in mentioned if index != LABEL]

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(sorted(k for variable in self._variables for k in variable.columns))

    @cached_property
    def by_class(self) -> tuple[Formula, ...]:
        tests = {leaf.allowed for leaf in leaves(self.formula) if leaf.variable == LABEL}
        answers = [tuple(test[c] for test in tests) for c in range(len(self.rules.classes))]
        alike = {answer: c for c, answer in enumerate(answers)}  # one class of those that no test tells apart
        given = {answer: given_class(self.formula, c) for answer, c in alike.items()}
        return tuple(given[answer] for answer in answers)

    @cached_property
    def diagrams(self) -> tuple[Diagram, ...]:
        found: dict[Formula, Diagram] = {}
        try:
            for formula in dict.fromkeys(self.by_class):
                found[formula] = compiled(
                    formula, MOST_BRANCHES - sum(own.branches for own in found.values())
                )
        except TooLargeError:
            raise InputError(
                f"rule {self.name!r} compiles to over the limit of {MOST_BRANCHES:,} branches; "
                "split it into several rules, or use smaller weights"
            ) from None
        return tuple(found[formula] for formula in self.by_class)

    @property
    def branches(self) -> int:
        """The size of the rule's decision diagrams."""
        return sum({id(own): own.branches for own in self.diagrams}.values())

    def explain(self, predicted: int, present: np.ndarray) -> str:
        facts = [f"the class is {self.rules.classes[predicted]}"] * (len(set(self.by_class)) > 1)
        binary = [each for each in self._variables if not each.categories]
        for name, categories, columns in self._variables:
            facts += [
                f"{name} is {own}" for own, k in zip(categories, columns, strict=False) if present[k] == 1
            ]
        for value, word in ((True, "present"), (False, "absent")):
            if names := [each.name for each in binary if (present[each.columns[0]] == 1) == value]:
                facts.append(f"{listed(names)} {'is' if len(names) == 1 else 'are'} {word}")
        return f"Breaks {self.name}: {self.words}" + (f" Here {'; '.join(facts)}." if facts else "")

    def broken_by(self, classes: np.ndarray, findings: np.ndarray) -> np.ndarray:
        broken = np.zeros(len(classes), dtype=bool)
        for start in range(0, len(classes), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            broken[rows] = ~self._can_hold(classes[rows], findings[rows])
        return broken

    def _can_hold(self, classes: np.ndarray, findings: np.ndarray) -> np.ndarray:
        """Boolean [N]: some values of the unknown labels keep the rule."""

        @cache
        def possible(variable: int) -> list[int]:
            return [_bits(own) for own in _possible(self.rules.variables[variable], findings).T]

        kept, ids = 0, np.array([id(own) for own in self.diagrams])
        for key, diagram in {id(own): own for own in self.diagrams}.items():
            kept |= diagram.satisfiable(possible) & _bits((ids == key)[classes] | (classes < 0))
        packed = np.frombuffer(kept.to_bytes(len(classes) // 8 + 1, "little"), dtype=np.uint8)
        return np.unpackbits(packed, count=len(classes), bitorder="little").astype(bool)


def _possible(variable: Variable, findings: np.ndarray) -> np.ndarray:
    """Boolean [N, values]: the values of a finding that each row's labels leave open."""
    own = findings[:, variable.columns]
    if not variable.categories:
        return np.concatenate([own != 1, own != 0], axis=1)
    rank = np.where(own < 0, 1, 2 * (own == 1))  # a marked category, or else an unknown one
    return rank == rank.max(axis=1, keepdims=True)


def _bits(rows: np.ndarray) -> int:
    return int.from_bytes(np.packbits(rows, bitorder="little").tobytes(), "little")
