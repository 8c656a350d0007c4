"""Read the findings and named rules that `Rules.from_names` is given, and refuse malformed ones."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from lagrange_consistency.errors import InputError, suggest

_RESULTS_COLUMNS = """
    incompatibility insufficiency inconsistency incompatible_count semantic shortcut explanation sensitivity
    method eps seed fold trial step loss class images met certified budget_used verdict collapsed repaired
    accuracy balanced_accuracy auc f1 finding_accuracy finding_balanced_accuracy auc_unmarked f1_unmarked
    validation_accuracy within_target target_used training trainings weights seconds run_id predictions
    model backbone learning_rate weight_decay batch_size regularizer code changed near_chance auc_low auc_high
    head_learning_rate freeze self_training
"""
RESERVED = frozenset(_RESULTS_COLUMNS.split())
"""Names that the results' tables use for columns of their own, as they do any name that ends in "_upper"."""
_LONGEST_NAME = 100
_RULE_KEYS = ("if", "then", "formula", "eps")


class Definition(NamedTuple):
    """A named rule as the user wrote it."""

    name: str
    condition: str | None  # the formula under "if"
    formula: str
    eps: float | None

    def to_value(self) -> str | dict[str, Any]:
        """Return the value that `read_rule` turns into this definition."""
        if self.condition is None and self.eps is None:
            return self.formula
        given = {"if": self.condition, "then": self.formula, "eps": self.eps}
        return {key: value for key, value in given.items() if value is not None}


def column_name(finding: str, category: str) -> str:
    """Name the logit column of one category of a finding."""
    return f"{finding}={category}"


def read_categories(name: str, value: Any) -> tuple[str, ...]:
    """Return the categories that a finding declares, or none for a binary one."""
    if value is None or value == {}:
        return ()
    if not isinstance(value, Mapping) or list(value) != ["categories"]:
        raise InputError(f"finding {name!r} takes None if it is binary, or {{'categories': [...]}}")
    categories = value["categories"]
    if isinstance(categories, str) or not isinstance(categories, Sequence) or len(categories) < 2:
        raise InputError(f"finding {name!r} needs a list of two or more categories")
    for each in categories:
        if isinstance(each, bool) or not isinstance(each, str | int) or each == "":
            raise InputError(f"finding {name!r} has the category {each!r}; write its name in quotes")
    return tuple(map(str, categories))


def read_rule(name: Any, value: Any) -> Definition:
    """Read a formula, or a mapping with "then" (or "formula") and optionally "if" and "eps"."""
    _check_name(name)
    given = value if isinstance(value, Mapping) else {"then": value}
    if unknown := [str(key) for key in given if key not in _RULE_KEYS]:
        raise InputError(f"rule {name!r} has the key {unknown[0]!r}; {suggest(unknown[0], _RULE_KEYS)}")
    if ("then" in given) == ("formula" in given):
        raise InputError(f"rule {name!r} needs one formula that must hold, under the key 'then'")
    for key, text in given.items():
        if key != "eps" and not (isinstance(text, str) and text.strip()):
            where = f" under {key!r}" if given is value else ""
            raise InputError(f"rule {name!r} needs a formula as text{where}, not {repr(text)[:60]}")
    eps = given.get("eps")
    if eps is not None and not (isinstance(eps, Real) and 0 < float(eps) < 1):
        raise InputError(f"rule {name!r} has the eps {eps!r}; eps is a share of images, above 0 and below 1")
    formula = given["then" if "then" in given else "formula"]
    return Definition(name, given.get("if"), formula, None if eps is None else float(eps))


def _check_name(name: Any) -> None:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _LONGEST_NAME):
        raise InputError(f"a rule's name is a line of 1 to {_LONGEST_NAME} characters, not {repr(name)[:60]}")
    if name != name.strip():
        raise InputError(f"the name of rule {name!r} starts or ends with a space; rename the rule")
    if name.lower() in RESERVED or name.endswith("_upper"):
        raise InputError(f"the results use the name {name!r} for a figure of their own; rename the rule")
    if ": " in name:
        raise InputError(f"the name of rule {name!r} holds ': ', which marks a subgroup; rename the rule")
