"""Feed random text to the formula parser and compiler: `python -m experiments.fuzz_formulas --seconds 600`.

Each input must either be accepted, and then survive JSON unchanged, or be refused with an `InputError` of one
short line. Anything else is printed, and the exit status is 1.
"""

import json
import random
import time
from collections import Counter

import tyro

from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import Rules

BINARY = [
    "a",
    "b",
    "halo",
    "septal lines",
    "blue-whitish veil",
    "not round",
    "round",
    "a-b",
    "\u00f6dem",
    "OR",
]
CATEGORIES = {"shape": ["oval", "round", "complex cystic/solid"], "grade": ["1", "2"]}
CLASSES = ["benign", "malignant", "it's"]
FINDINGS = dict.fromkeys(BINARY) | {name: {"categories": own} for name, own in CATEGORIES.items()}
SIGNS = [">=", "<=", ">", "<", "==", "!="]
TOKENS = [
    *FINDINGS,
    *SIGNS,
    *"()[]{}'\"`+-*/,.:;=!&|~#\\%@^\n\t\0\u2018\u2019\u201c\u2028\u00b2\u0663\u0130\ud800\U0001f600",
    *(
        "and",
        "or",
        "not",
        "in",
        "label",
        "if",
        "True",
        "lambda",
        "'oval'",
        "'benign'",
        "0",
        "2",
        "1000",
        "1.5",
    ),
    *("1e9", "9" * 5000, "__import__('os')", "a.b", "[x for x in a]", "**", "->"),
]


def valid(rng: random.Random, depth: int) -> str:
    """Draw a formula from the grammar."""
    kind = rng.choice(["binary", "test", *["not", "and", "or", "sum"] * bool(depth)])
    if kind == "binary":
        return rng.choice(["{}", "`{}`", "'{}'"]).format(rng.choice(BINARY))
    if kind == "test":
        name, values = rng.choice([*CATEGORIES.items(), ("label", CLASSES)])
        if rng.random() < 0.5:
            return f"{name} {rng.choice(['==', '!='])} {rng.choice(values)!r}"
        return f"{name} {rng.choice(['in', 'not in'])} {rng.choices(values, k=rng.randint(1, 3))}"
    if kind == "not":
        return f"not {valid(rng, depth - 1)}"
    parts = [f"({valid(rng, depth - 1)})" for _ in range(rng.randint(1, 4))]
    if kind != "sum":
        return f" {kind} ".join(parts)
    terms = [f"{rng.choice([1, 1, 2, 0, -3, 999])}*{part}" for part in parts]
    return f"{rng.choice([' + ', ' - ']).join(terms)} {rng.choice(SIGNS)} {rng.randint(-1, 5)}"


def mutated(rng: random.Random, text: str) -> str:
    """Insert, delete or repeat a few pieces of the text."""
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(text))
        end = start + rng.choice([0, 0, 1, 2, 10])
        piece = rng.choice(["", rng.choice(TOKENS), f" {rng.choice(TOKENS)} ", text[start:end] * 3])
        text = text[:start] + piece + text[end:]
    return text


def extreme(rng: random.Random) -> str:
    """Draw a formula that is very deep or very long."""
    before, after = rng.choice(
        [
            ("(", ")"),
            ("not ", ""),
            ("-", ""),
            ("(a + ", " == 1)"),
            ("(0 < ", " < 2)"),
            ("b or ", ""),
            ("", "*1"),
        ]
    )
    count = rng.choice([5, 11, 29, 31, 500, 3000])
    return rng.choice([" or ", " + "]).join(
        [before * count + "halo" + after * count] * rng.choice([1, 1, 50])
    )


def draw(rng: random.Random) -> str:
    kind = rng.random()
    if kind < 0.002:
        return extreme(rng)
    if kind < 0.05:
        return "".join(chr(rng.randrange(rng.choice([128, 0x3000]))) for _ in range(rng.randint(0, 30)))
    if kind < 0.35:
        return rng.choice([" ", ""]).join(rng.choices(TOKENS, k=rng.randint(1, 10)))
    text = valid(rng, rng.randint(0, 3))
    return text if kind < 0.45 else mutated(rng, text)


def outcome(text: str) -> str:
    """Return "accepted", "refused", or a description of what went wrong."""
    try:
        rules = Rules.from_names(FINDINGS, dict.fromkeys(CLASSES), rules={"fuzzed": text})
        copy = Rules.from_names(**json.loads(json.dumps(rules.to_names())))
        return (
            "accepted" if copy == rules and copy.each[0].words == rules.each[0].words else "changed by JSON"
        )
    except InputError as error:
        return "refused" if str(error).isprintable() and len(str(error)) < 1000 else f"unclean: {error!r}"
    except Exception as error:
        return f"crashed: {error!r}"


def main(seconds: float = 600, seed: int = 0) -> None:
    """Fuzz for this many seconds, and print how many inputs had each outcome."""
    rng, end, slowest = random.Random(seed), time.monotonic() + seconds, 0.0
    counts: Counter[str] = Counter()
    while time.monotonic() < end:
        text, start = draw(rng), time.process_time()
        counts[found := outcome(text)] += 1
        slowest = max(slowest, time.process_time() - start)
        if found not in ("accepted", "refused"):
            print(ascii(found), ascii(text[:300]), flush=True)
    print(f"{counts.total():,} inputs: {counts['accepted']:,} accepted, {counts['refused']:,} refused")
    print(f"{time.process_time():.0f} s of CPU time; the slowest input took {slowest:.2f} s")
    raise SystemExit(counts.total() != counts["accepted"] + counts["refused"])


if __name__ == "__main__":
    tyro.cli(main)
