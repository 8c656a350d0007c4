"""Finding the patient in a table whose task names none: in a column, or in the images' paths."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lagrange_consistency.data.identifiers import DATE, Repeats, evenly, names_patients, words_of
from lagrange_consistency.data.schema import name_order
from lagrange_consistency.data.spelling import plain_paths
from lagrange_consistency.data.table import matches
from lagrange_consistency.data.yaml_text import scalar

DEPTH = 6  # folders above a file, and numbers in its name, that are tried
_LONGEST_PATH = 1000
_BLOCK = 2000  # consecutive names in which a part must repeat before all names are looked at


@dataclass(frozen=True, eq=False)
class Patients:
    """A column, or a part of the images' paths, that seems to identify patients."""

    column: str
    pattern: str  # empty for a whole column
    codes: np.ndarray  # int [N], in table order: the patient, or -1 where the row names none
    cells: pd.Series  # [N]: the id as it is written

    @property
    def repeated(self) -> np.ndarray:
        """This marks the rows whose patient is on an earlier row too."""
        return (self.codes >= 0) & pd.Index(self.codes).duplicated()

    @property
    def key(self) -> str:
        """What to write after `group:` in a task file."""
        more = f", pattern: '{self.pattern}'" if self.pattern else ""
        more += ", empty: alone" if (self.codes < 0).any() else ""
        plain = not more and self.column.casefold() != "none"
        return scalar(self.column) if plain else f"{{column: {scalar(self.column)}{more}}}"


def find_patients(
    table: pd.DataFrame, image: str, columns: Sequence[str], classes: np.ndarray, split: np.ndarray
) -> list[Patients]:
    """What seems to identify patients among `columns` and in the paths, the likeliest first.

    `classes` is negative where the class is unknown, and `split` is empty where none is declared.
    """
    order = name_order(table[image])
    back, classes = np.argsort(order), classes[order]
    found: list[tuple[tuple[int, ...], Patients]] = []
    for name in columns:
        repeats = Repeats.of(name, table[name], order, classes)
        if (certainty := repeats.certainty()) or _column_holds_patients(repeats):
            found.append(
                ((-certainty, 0, len(repeats.values)), Patients(name, "", repeats.codes[back], table[name]))
            )

    paths = plain_paths(table[image])
    if paths.str.len().max() <= _LONGEST_PATH:
        splits = pd.factorize(split)[0][order] if (split != "").any() else np.full(len(order), -1)
        for position, (pattern, in_name) in enumerate(_patterns(paths.iloc[order])):
            cells = matches(paths, pattern)
            repeats = Repeats.of("", cells, order, classes)
            if len(repeats.values) == repeats.sizes.sum():
                continue
            if (certainty := repeats.certainty()) < 2 and repeats.never_share(classes):
                continue
            if certainty or _part_holds_patients(repeats, paths, in_name, splits):
                found.append(
                    ((-certainty, 1, position), Patients(image, pattern, repeats.codes[back], cells))
                )
    return [patients for _, patients in sorted(found, key=lambda pair: pair[0])]


def _column_holds_patients(repeats: Repeats) -> bool:
    if len(repeats.values) in (0, repeats.sizes.sum()):
        return False
    numbers = repeats.numbers
    padded = numbers is not None and any(re.match(r"0\d", value) for value in repeats.sample)
    if numbers is not None and not padded and numbers.min() >= 10 and numbers.max() <= 110:  # ages
        return False
    return repeats.look_like_patients(padded or repeats.are_codes, repeats.are_neighbours)


def _part_holds_patients(repeats: Repeats, paths: pd.Series, in_name: bool, splits: np.ndarray) -> bool:
    files = paths.str.replace("^.*/", "", regex=True).nunique()
    if in_name:  # a number that only tells files apart may count anew in each folder or split
        shared = len(repeats.values) < files and not repeats.never_share(splits)
        return shared and repeats.look_like_patients(False, repeats.are_neighbours)
    # Folders called 000, 001 or 3f often just spread the files out, evenly or by a hash.
    bare = all(re.fullmatch(r"\d{1,5}|[\da-f]{1,3}", value) for value in repeats.sample)
    if bare and np.median(repeats.sizes) >= 50 and (repeats.sizes != repeats.sizes.max()).sum() <= 1:
        return False
    return repeats.look_like_patients(not bare, files <= 0.7 * len(paths))


def _patterns(paths: pd.Series) -> Iterator[tuple[str, bool]]:
    """Patterns for the parts of sorted paths that vary and repeat, and whether each is in the file's name."""
    sample = evenly(paths, 300)
    block = paths.iloc[max(len(paths) - _BLOCK, 0) // 2 :][:_BLOCK]
    folders = [f"([^/]+)(?:/[^/]+){{{up}}}$" for up in range(min(sample[0].count("/"), DEPTH), 0, -1)]
    counts = Counter(len(re.findall(r"\d+", path.rpartition("/")[2])) for path in sample)
    usual, regular = counts.most_common(1)[0]
    numbers = min(usual, DEPTH) if regular >= 0.7 * len(sample) else 0  # a hash has no set number of them
    names = [
        (rf"(?:\d+[^/\d]+){{{skipped}}}" if skipped else "") + r"(\d+)[^/]*$" for skipped in range(numbers)
    ]
    names += [r"([^/_]+)_[^/]*$", r"([^/]+)[-_ ][^-_ /]+$"]

    tried = []
    for pattern in folders + names:
        hits = [hit for path in sample if (hit := re.search(pattern, path))]
        if len(hits) < 0.9 * len(sample) or sum(map(_is_in_a_date, hits)) > 0.9 * len(hits):
            continue
        if (starts := [hit.end(1) for hit in hits]) in tried:
            continue
        tried.append(starts)
        pattern, word = _by_its_word(pattern, hits)
        if len({hit[1] for hit in hits}) >= (3 if names_patients(words_of(word)) else 10):
            parts = matches(block, pattern)
            if parts[parts != ""].duplicated().any():
                yield pattern, "/" not in hits[0].string[hits[0].end(1) :]


def _is_in_a_date(hit: re.Match[str]) -> bool:
    return any(date.start() < hit.end(1) <= date.end() for date in DATE.finditer(hit.string))


def _by_its_word(pattern: str, hits: list[re.Match[str]]) -> tuple[str, str]:
    r"""A plainer pattern such as `patient\d+`, if one word always stands before the number, and that word."""
    ends = [re.search(r"([A-Za-z]+[-_]?)\d+$", hit.string[: hit.end(1)]) for hit in hits]
    if len(words := {end and end[1] for end in ends}) == 1 and (word := words.pop()):
        plain = re.compile(rf"{word}\d+")
        same = all((own := plain.search(hit.string)) and own.end() == hit.end(1) for hit in hits)
        if same and len({end[0] for end in ends if end}) == len({hit[1] for hit in hits}):
            return plain.pattern, word
    return pattern, ""
