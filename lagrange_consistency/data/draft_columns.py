"""Guessing from its name and values what a column of a table is: the class, a finding, or neither."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lagrange_consistency.data.identifiers import words_of
from lagrange_consistency.data.spelling import (
    BINARY_WORDS,
    MARKS,
    MISSING_PHRASES,
    MISSING_WORDS,
    loose,
    loose_cells,
)

FEW = 20  # a column with up to this many values may hold categories
MAX_CLASSES = 1000
SURE = 3.0  # the score of a column that is named as a class is
NORMAL = re.compile(r"no findings?|normal|none|healthy|negative")
_CLASS = re.compile(
    r"\b(label|class|classification|diagnosis|dx|pathology|grade|severity|target|outcome|category)s?\b"
)
_ABOUT_THE_CLASS = re.compile(r"\b(type|source|method|id|difficulty|confidence|date|code)\b")
_DIAGNOSES = re.compile(r"benign.*|malignant|non-neoplastic|(ab)?normal|healthy|cancer|no finding|melanoma")
_NOT_IN_THE_IMAGE = re.compile(
    r"\b(sex|gender|age|race|ethnicity|site|hospital|centre|center|scanner|view|position|frontal|lateral|ap|left"
    r"|side|location|localization|fold|id|reader|rad|source|date|verification|management|difficulty|dx|qc"
    r"|symptoms?|history|consider|notes?|comments?|url)\b"
)


@dataclass(frozen=True, eq=False)
class Column:
    """A column of a table that is being drafted."""

    name: str
    cells: pd.Series

    @cached_property
    def spellings(self) -> dict[str, str]:
        """One spelling for each filled value, by its loose form. Numbers are in their own order."""
        found = {loose(value): value for value in sorted(self.cells.unique().tolist(), reverse=True) if value}
        order = sorted(found, key=lambda key: key.zfill(9) if key.isdigit() else key)
        return {key: key if key.lstrip("-").isdigit() else found[key] for key in order}

    @cached_property
    def missing(self) -> list[str]:
        """The values that seem to mean "no label"."""
        return [
            text for key, text in self.spellings.items() if key in MISSING_WORDS or key in MISSING_PHRASES
        ]

    @cached_property
    def values(self) -> dict[str, str]:
        """The other values."""
        return {key: text for key, text in self.spellings.items() if text not in self.missing}

    @property
    def is_binary(self) -> bool:
        return bool(self.values) and self.values.keys() <= {*BINARY_WORDS, "-1"}

    @property
    def is_marked(self) -> bool:
        """Whether it holds only a mark such as X, and empty cells."""
        return bool(self.values) and self.values.keys() <= set(MARKS)

    @property
    def is_numeric(self) -> bool:
        return all(re.fullmatch(r"[-+]?[\d.,]+", key) for key in self.values)

    @property
    def describes_the_image(self) -> bool:
        """False if its name is that of a patient's trait, of the acquisition, or of a diagnosis."""
        return not any(kind.search(words_of(self.name)) for kind in (_NOT_IN_THE_IMAGE, _CLASS))

    @cached_property
    def tags(self) -> tuple[str, list[str]]:
        """The separator and the tags, if cells list a few tags that also stand alone. Otherwise nothing."""
        for separator in "|;&,":
            lists = [[tag.strip() for tag in text.split(separator)] for text in self.values.values()]
            counts = Counter(tag for tags in lists for tag in tags if tag)
            if (
                any(len(tags) > 1 for tags in lists)
                and 0 < len(counts) <= 2 * FEW
                and max(counts.values()) > 1
            ):
                return separator, sorted(counts)
        return "", []

    def class_score(self) -> float:
        """How much the column looks like the class. Minus infinity if it cannot be."""
        count, words = len(self.tags[1] or self.values), words_of(self.name)
        if len(self.values) < 1 or len(self.spellings) < 2 or count > MAX_CLASSES:
            return -np.inf
        named = bool(_CLASS.search(words))
        if not named and count > FEW:
            return -np.inf
        score = SURE * named + 0.5 * bool(_CLASS.fullmatch(words)) - 1.5 * (count > FEW)
        score -= 2 * bool(named and _ABOUT_THE_CLASS.search(words))
        score -= 2 * bool(not named and _NOT_IN_THE_IMAGE.search(words))
        score += 3 * np.mean([bool(_DIAGNOSES.fullmatch(key)) for key in self.values])
        score += 0.5 * (not self.is_numeric and not self.is_binary) + 1.5 * bool(_DIAGNOSES.fullmatch(words))
        return float(score - 3 * (self.cells == "").mean())


def one_marked(columns: list[Column]) -> list[str]:
    """The longest run of adjacent columns of which nearly every row marks exactly one."""
    ones = [*MARKS, *(word for word, state in BINARY_WORDS.items() if state)]
    marks = [
        pd.Index(loose_cells(column.cells)).isin(ones) if column.is_binary or column.is_marked else None
        for column in columns
    ]
    best: list[str] = []
    for start in range(len(columns)):
        total = np.zeros(len(columns[0].cells), dtype=np.int64)
        for end in range(start, len(columns)):
            if (own := marks[end]) is None or not own.any() or (total := total + own).max() > 1:
                break
            if total.mean() >= 0.95 and end - start + 1 > max(len(best), 1):
                best = [column.name for column in columns[start : end + 1]]
    return best
