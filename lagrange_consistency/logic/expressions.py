"""The values that the parser combines: conditions and sums, each with its meaning in plain words."""

from collections.abc import Sequence
from typing import NamedTuple

from lagrange_consistency.logic.formula import Formula, all_of, any_of, at_least, negated, one_of

COMPARISONS = {
    ">=": "at least",
    "<=": "at most",
    "==": "exactly",
    "!=": "not exactly",
    ">": "more than",
    "<": "fewer than",
}
_MIRRORED = {">=": "<=", "<=": ">=", ">": "<", "<": ">"}


class Condition(NamedTuple):
    """Something that holds or does not."""

    formula: Formula
    words: str
    opposite: str = ""  # the words of its negation, if it tests a single variable
    size: int = 1  # how many tests of single variables the formula has, at most

    @property
    def nested(self) -> str:
        """The words as part of a longer phrase."""
        return self.words if self.opposite else f"({self.words})"


class Sum(NamedTuple):
    """A whole number, plus the weights of the conditions that hold."""

    terms: tuple[tuple[int, Condition], ...] = ()
    constant: int = 0

    def times(self, factor: int) -> "Sum":
        return Sum(tuple((weight * factor, term) for weight, term in self.terms), self.constant * factor)

    def plus(self, other: "Sum") -> "Sum":
        return Sum(self.terms + other.terms, self.constant + other.constant)


def as_sum(value: Condition | Sum) -> Sum:
    return value if isinstance(value, Sum) else Sum(((1, value),))


def membership(variable: int, subject: str, values: Sequence[str], chosen: Sequence[str]) -> Condition:
    """Build the condition that the class, or a categorical finding, has one of the chosen values."""
    chosen = list(dict.fromkeys(chosen))
    opposite = f"not {chosen[0]}" if len(chosen) == 1 else f"neither {' nor '.join(chosen)}"
    words = chosen[0] if len(chosen) == 1 else f"either {listed(chosen, 'or')}"
    formula = one_of(variable, map(set(chosen).__contains__, values))
    return Condition(formula, f"{subject} is {words}", f"{subject} is {opposite}")


def negation(of: Condition) -> Condition:
    if of.opposite:
        return Condition(negated(of.formula), of.opposite, of.words)
    return Condition(negated(of.formula), f"it is not true that {of.nested}", size=of.size)


def joined(word: str, parts: Sequence[Condition]) -> Condition:
    """Join conditions with "and" or "or"."""
    if len(parts) == 1:
        return parts[0]
    formula = (all_of if word == "and" else any_of)(part.formula for part in parts)
    words = f" {word} ".join(part.nested for part in parts)
    for state in (" is present", " is absent"):
        if all(part.opposite and part.words.endswith(state) for part in parts):
            words = listed([part.words.removesuffix(state) for part in parts], word, len(parts))
            words += state.replace("is", "are") if word == "and" else state
    return Condition(formula, words, size=sum(part.size for part in parts))


def compared(left: Sum, sign: str, right: Sum) -> Condition:
    if not left.terms:
        left, sign, right = right, _MIRRORED.get(sign, sign), left
    terms, constant = left.plus(right.times(-1))
    bound, weighted = -constant, [(weight, term.formula) for weight, term in terms]
    reaches, passes = at_least(bound, weighted), at_least(bound + 1, weighted)
    size = sum(term.size for _, term in terms)
    if sign in ("==", "!="):
        formula, size = all_of([reaches, negated(passes)]), 2 * size
    else:
        formula = reaches if sign in (">=", "<") else passes
    if sign in ("==", "!=") and not bound and [weight for weight, _ in terms] == [1, -1]:
        first, second = (term for _, term in terms)
        words = f"{first.nested} if and only if {(second if sign == '==' else negation(second)).nested}"
    elif all(weight == 1 for weight, _ in terms):
        words = f"{COMPARISONS[sign]} {bound} of these {'holds' if bound == 1 else 'hold'}: "
        words += "; ".join(term.nested for _, term in terms)
    else:
        words = f"the points add up to {COMPARISONS[sign]} {bound}: "
        words += "; ".join(f"{weight} if {term.nested}" for weight, term in terms)
    return Condition(negated(formula) if sign in ("!=", "<", "<=") else formula, words, size=size)


def listed(names: Sequence[str], word: str = "and", most: int = 8) -> str:
    """Write names as "a, b and c", and count those after the first `most`."""
    if len(names) > most:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return f" {word} ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)
