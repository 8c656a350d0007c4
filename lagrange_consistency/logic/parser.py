"""The parser of formulas. It reads text by the grammar below, and never evaluates it as Python.

either     = both {"or" both}
both       = negation {"and" negation}
negation   = "not" negation | comparison
comparison = sum {(">=" | "<=" | ">" | "<" | "==" | "!=") sum}
sum        = product {("+" | "-") product}
product    = factor {"*" factor}
factor     = "-" factor | "(" either ")" | whole number | binary finding | test
test       = ("label" | categorical finding) (("==" | "!=") value | ["not"] "in" "[" values "]")
"""

import re
from collections.abc import Callable, Sequence
from typing import NoReturn

from lagrange_consistency.errors import InputError, suggest
from lagrange_consistency.logic import expressions
from lagrange_consistency.logic.expressions import COMPARISONS, Condition, Sum, as_sum
from lagrange_consistency.logic.formula import LABEL, Is, Variable

MOST_CHARACTERS = 10_000
MOST_NESTING = 30
MOST_TESTS = 5_000  # of single variables; those of a sum under == or != count twice
LARGEST_WEIGHT = 1_000
LARGEST_NUMBER = 1_000_000

_KEYWORDS = ("and", "or", "not", "in")
_SPACE = re.compile(r"\s*")
_TOKEN = re.compile(r"[0-9]*\.[0-9]+|\w+|[<>=!]=|=>|->|&&|\|\||.|", re.DOTALL)
_QUOTES = {"'": "'", '"': '"', "`": "`", "\u2018": "\u2019", "\u201c": "\u201d"}
_IMPLICATION = "write the two sides under the keys 'if' and 'then'"
_ADVICE = {
    **dict.fromkeys(("=", "is"), "write == to compare"),
    **dict.fromkeys(("&", "&&"), "write 'and'"),
    **dict.fromkeys(("|", "||"), "write 'or'"),
    **dict.fromkeys(("!", "~"), "write 'not'"),
    **dict.fromkeys(("->", "=>", "if", "then", "implies"), _IMPLICATION),
    **dict.fromkeys(("true", "false", "present", "absent"), "write a binary finding alone, or after 'not'"),
    "\u2265": "write >=",
    "\u2264": "write <=",
    "class": "the class is written 'label'",
}

Value = Condition | Sum


def parse(text: str, variables: Sequence[Variable], classes: Sequence[str]) -> Condition:
    """Parse a formula, or raise an `InputError` of one line that points at the fault."""
    if len(text) > MOST_CHARACTERS:
        raise InputError(
            f"{len(text):,} characters are over the limit of {MOST_CHARACTERS:,}; split the rule"
        )
    parser = _Parser(text, variables, [str(name) for name in classes])
    return parser.condition(parser.whole(), 0)


class _Parser:
    def __init__(
        self, text: str, variables: Sequence[Variable], classes: Sequence[str], without: str | None = None
    ) -> None:
        self.text, self.variables, self.classes, self.without = text, variables, classes, without
        self.index = {str(each.name): index for index, each in enumerate(variables) if each.name != without}
        # Names of several tokens, such as "blue-whitish veil", need no quotes. The longest one wins.
        phrases = (name for name in self.index if not _TOKEN.fullmatch(name) and name in text)
        self.phrases = sorted(phrases, key=len, reverse=True)
        self.unambiguous: set[str] = set()
        self.depth = self.work = 0
        self.move(0)

    def move(self, position: int) -> None:
        """Read the token that starts at `position`, or after the spaces there."""
        self.at = _end(_SPACE, self.text, position)
        self.token = self.text[self.at : _end(_TOKEN, self.text, self.at)]
        self.phrase = next((name for name in self.phrases if self.starts(name)), None)

    def starts(self, name: str) -> bool:
        end = self.at + len(name)
        return self.text.startswith(name, self.at) and not re.fullmatch(r"\w\w", self.text[end - 1 : end + 1])

    def take(self, *tokens: str) -> str:
        """Consume the next token and return it, if it is one of these."""
        if (token := self.token if self.token in self.index else self.token.lower()) not in tokens:
            return ""
        self.move(self.at + len(self.token))
        return token

    def fail(self, problem: str, at: int | None = None) -> NoReturn:
        at = self.at if at is None else at
        before, after = self.text[max(0, at - 25) : at], self.text[at : at + 25]
        excerpt = f"{'...' * (at > 25)}{before}[here]{after}{'...' * (len(self.text) > at + 25)}"
        printable = "".join(each if each.isprintable() else " " for each in excerpt)
        raise InputError(f'at character {at + 1} of "{printable}": {problem}')

    def expected(self, what: str) -> NoReturn:
        found = f"not {self.token[:40]!r}" if self.token else "but the formula ends"
        advice = _ADVICE.get(self.token.lower())
        self.fail(f"expected {what}, {found}" + (f"; {advice}" if advice else ""))

    def whole(self) -> Value:
        value = self.either()
        if self.token:
            self.expected("'and', 'or', a comparison or the end")
        return value

    def condition(self, value: Value, at: int) -> Condition:
        if isinstance(value, Sum):
            self.fail("this is a number and not a condition; compare it, as in a + b >= 2", at)
        self.work += value.size
        if value.size > MOST_TESTS or self.work > MOST_NESTING * MOST_TESTS:
            self.fail(f"this expands to over {MOST_TESTS:,} tests of a finding; split the rule", at)
        return value

    def nested(self, part: Callable[[], Value]) -> Value:
        self.depth += 1
        if self.depth > MOST_NESTING:
            self.fail(f"the formula is nested over {MOST_NESTING} deep; split the rule")
        value = part()
        self.depth -= 1
        return value

    def either(self) -> Value:
        return self.series("or", lambda: self.series("and", self.negation))

    def series(self, word: str, part: Callable[[], Value]) -> Value:
        parts = [(self.at, part())]
        while self.take(word):
            parts.append((self.at, part()))
        if len(parts) == 1:
            return parts[0][1]
        return expressions.joined(word, [self.condition(value, at) for at, value in parts])

    def negation(self) -> Value:
        if self.phrase or not self.take("not"):
            return self.comparison()
        at = self.at
        return expressions.negation(self.condition(self.nested(self.negation), at))

    def comparison(self) -> Value:
        at, left, links = self.at, self.sum(), []
        while sign := self.take(*COMPARISONS):
            right = self.sum()
            if not as_sum(left).terms + as_sum(right).terms:
                self.fail("this compares two numbers, and no finding", at)
            links.append(self.condition(expressions.compared(as_sum(left), sign, as_sum(right)), at))
            left = right
        return self.condition(expressions.joined("and", links), at) if links else left

    def sum(self) -> Value:
        value = self.product()
        while sign := self.take("+", "-"):
            value = as_sum(value).plus(as_sum(self.product()).times(1 if sign == "+" else -1))
        return value

    def product(self) -> Value:
        at, value = self.at, self.factor()
        while self.take("*"):
            number, other = sorted([as_sum(value), as_sum(self.factor())], key=lambda each: len(each.terms))
            if number.terms:
                self.fail("findings cannot be multiplied together; write 'and'", at)
            value = other.times(number.constant)
            if any(abs(weight) > LARGEST_WEIGHT for weight, _ in value.terms):
                self.fail(f"a weight is at most {LARGEST_WEIGHT:,}; scale the sum down", at)
            if abs(value.constant) > LARGEST_NUMBER:
                self.fail(f"a number is at most {LARGEST_NUMBER:,}", at)
        return value

    def factor(self) -> Value:
        at, token = self.at, self.token
        if name := self.phrase:
            self.check_unambiguous(name)
            self.move(at + len(name))
            return self.finding(name, at)
        if self.take("-"):
            return as_sum(self.nested(self.factor)).times(-1)
        if self.take("("):
            value = self.nested(self.either)
            if not self.take(")"):
                self.expected(f"')' to close the '(' at character {at + 1}")
            return value
        if token in _QUOTES:
            return self.finding(self.quoted(), at)
        if re.fullmatch(r"[0-9]*\.[0-9]+", token):
            self.fail("weights and bounds are whole numbers; multiply both sides to make them so")
        if re.fullmatch(r"[0-9]+", token):
            if len(token) > 20 or int(token) > LARGEST_NUMBER:
                self.fail(f"a number is at most {LARGEST_NUMBER:,}")
            self.move(at + len(token))
            return Sum((), int(token))
        if token.lower() == "not" and token not in self.index:
            self.fail("inside a sum or a comparison, 'not' needs parentheses: (not ...)")
        reserved = token in _KEYWORDS or (token.lower() in (*_KEYWORDS, *_ADVICE) and token not in self.index)
        if reserved or not re.match(r"\w", token):
            self.expected("a finding, 'label', a number or '('")
        self.move(at + len(token))
        return self.test(LABEL, "label", self.classes) if token == "label" else self.finding(token, at)

    def check_unambiguous(self, name: str) -> None:
        """Refuse a bare name such as "not round" if it is also a formula over other findings."""
        if self.without is not None or name in self.unambiguous:
            return
        try:
            _Parser(name, self.variables, self.classes, without=name).whole()
        except InputError:
            self.unambiguous.add(name)
            return
        self.fail(
            f"{name!r} is both a finding and a formula; put the finding in backticks, "
            "or the formula's findings in parentheses"
        )

    def quoted(self) -> str:
        start = self.at + 1
        if (end := self.text.find(_QUOTES[self.token], start)) < 0:
            self.fail("this quote is never closed")
        self.move(end + 1)
        return self.text[start:end]

    def finding(self, name: str, at: int) -> Condition:
        if name not in self.index:
            if self.token in ("(", "."):
                self.fail(f"unknown finding {name[:60]!r}; a formula is not Python, and has no functions", at)
            advice = _ADVICE.get(name.lower()) or suggest(name[:200], [*self.index, "label"])
            self.fail(f"unknown finding {name[:60]!r}; {advice}", at)
        index = self.index[name]
        if categories := self.variables[index].categories:
            return self.test(index, name, categories)
        return Condition(Is(index, (False, True)), f"{name} is present", f"{name} is absent")

    def test(self, variable: int, name: str, values: Sequence[str]) -> Condition:
        if sign := self.take("==", "!="):
            chosen = [self.value(name, values)]
        else:
            sign = self.take("not")
            if not self.take("in"):
                self.expected(f"== or != or in [...] after {name!r}, as in == {values[0]!r}")
            if not (opening := self.take("[", "(")):
                self.expected("'[' to open a list")
            closing, chosen = "]" if opening == "[" else ")", [self.value(name, values)]
            while self.take(",") and self.token != closing:
                chosen.append(self.value(name, values))
            if not self.take(closing):
                self.expected(f"',' or {closing!r}")
        subject = "the class" if variable == LABEL else name
        condition = expressions.membership(variable, subject, values, chosen)
        return expressions.negation(condition) if sign in ("!=", "not") else condition

    def value(self, name: str, values: Sequence[str]) -> str:
        at, value = self.at, self.token
        if value in _QUOTES:
            value = self.quoted()
        elif re.match(r"\w", value):
            self.move(at + len(value))
        else:
            self.expected(f"a value of {name!r} in quotes")
        if value not in values:
            self.fail(f"{name!r} has no value {value[:60]!r}; {suggest(value[:200], values)}", at)
        return value


def _end(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position
