"""A command reports each of these errors in one line."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something that the user gave is wrong. The message names the cause."""


class TrainingError(RuntimeError):
    """A training cannot go on. Finished work is kept."""

    @classmethod
    def not_finite(cls, step: int) -> "TrainingError":
        return cls(f"the loss or the logits became NaN by step {step}; try a lower --learning-rate")


def suggest(name: str, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown `name`: the nearest known one, or some of them."""
    known = list(known)
    if close := difflib.get_close_matches(name, known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(map(repr, known[:12]))}{', ...' if len(known) > 12 else ''}"
