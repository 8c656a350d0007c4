"""The spellings that mean the same, and the words for splits, for yes and no, and for a missing value."""

import re
import unicodedata

import numpy as np
import pandas as pd

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
BINARY_WORDS = {
    **dict.fromkeys(["1", "yes", "y", "true", "t", "present"], 1),
    **dict.fromkeys(["0", "no", "n", "false", "f", "absent"], 0),
}
MARKS = ("x", "+", "\N{CHECK MARK}", "\N{HEAVY CHECK MARK}", "\N{MULTIPLICATION SIGN}")
MISSING_WORDS = ("na", "n/a", "#n/a", "nan", "<na>", "null", "?")
MISSING_PHRASES = frozenset(
    [
        f"not {word}"
        for word in (
            "assessed",
            "assessable",
            "available",
            "applicable",
            "evaluated",
            "evaluable",
            "known",
            "rated",
            "read",
            "recorded",
            "reported",
            "done",
            "specified",
            "stated",
            "examined",
            "determined",
        )
    ]
    + [
        "unknown",
        "unk",
        "missing",
        "unavailable",
        "unspecified",
        "unassessed",
        "unrated",
        "unclear",
        "uncertain",
    ]
    + ["undetermined", "cannot be assessed", "no data", "pending", "tbd", "n.a.", "n.a", "n/d", "n.d.", "??"]
)

_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,30})(?:\.0+|,00?)?(?:e[+-]0+)?")


def loose(text: str) -> str:
    """`text` without what people vary: letter case, spaces or underscores, and 1.0 or 01 for 1."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-")
    text = " ".join(text.replace("_", " ").split()) or text
    number = _WHOLE_NUMBER.fullmatch(text)
    return str(int(number[1])) if number else text


def as_bit(word: str) -> str:
    """A loose word with 1 and 0 for true and false, since spreadsheets turn either into the other."""
    return {"true": "1", "false": "0"}.get(word, word)


def loose_cells(column: pd.Series) -> np.ndarray:
    """The loose form of each cell, as an array of objects."""
    positions, values = pd.factorize(column)
    return np.array([loose(value) for value in values.tolist()], dtype=object)[positions]


def plain_paths(column: pd.Series) -> pd.Series:
    """Paths with forward slashes and without a leading `./`."""
    return column.str.replace("\\", "/", regex=False).str.removeprefix("./")
