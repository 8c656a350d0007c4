"""Telling the ids of patients from other repeated values, such as ages, sites, dates and measurements."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lagrange_consistency.data.spelling import MISSING_PHRASES, MISSING_WORDS, loose

LEAST_FILLED = 0.2  # a column with a value in a smaller share of its rows names no patients
MANY = 20  # from this many values on, their form alone can mark them as ids
SAMPLE = 200  # values whose form is looked at

_ID = "id|uid|identifier|no|nr|num|number|code|key|name|hash"
_PERSON = "patient|pat|pt|subject|subj|sub|participant|person|individual|donor|animal|volunteer|proband"
_UNIT = "case|lesion|nodule|tumou?r|study|exam|accession|encounter|series|scan|slide|specimen|video|group"
_NAMES_A_PERSON = re.compile(
    rf"^patients?$|(\b({_PERSON})|patient|subj|subject) ?({_ID})s?$|^({_ID}) ({_PERSON})$|\b(mrn|pid)\b"
)
_NAMES_A_UNIT = re.compile(rf"^({_PERSON}|{_UNIT})s?$|\b({_UNIT}) ?(instance )?({_ID})s?$")
_NAMES_A_PROPERTY = re.compile(
    r"\b(age|date|dob|birth|time|timestamp|year|month|day|size|diameter|width|height|weight|area|volume"
    r"|length|count|score|spacing|thickness|dose|mm|px|slice|frame|view|grade|stage|label|class|category"
    r"|diagnosis|dx|type|fold|shard|chunk|part|dir|bucket|set|subset)s?\b"
)
_NAMES_A_SOURCE = re.compile(
    r"\b(site|hospital|centre|center|clinic|institution|scanner|device|machine|camera|station|reader|rater"
    r"|rad|radiologist|annotator|operator|batch|images|folder|source)s?\b"
)
DATE = re.compile(
    r"(?<![\da-f]{2})(?<!\d)((19|20)\d\d([-/._]?)(0[1-9]|1[0-2])\3(0[1-9]|[12]\d|3[01])"
    r"|(19|20)\d\d[-/.]\d\d?([-/.]\d\d?)?|\d\d?[-/. ](\d\d?|[a-z]{3})[-/. ](19|20)?\d\d"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.? (\d\d?,? )?(19|20)\d\d"
    r"|\d\d?\.? [a-z]{3,9} (19|20)\d\d)"
    r"([ t_-]\d\d?[-:._]?\d\d([-:._]?\d\d)?|\d{6})?(?!\d)",
    re.IGNORECASE,
)
_WHOLE_DATE = re.compile(DATE.pattern + r"(\.\d+)?(z| ?[+-][\d:]+| [ap]m)?", re.IGNORECASE)
_DATES = ((1900, 2040), (36_526, 47_500))  # years, and the days from 2000 to 2030 as spreadsheets count them
_MEASUREMENT = re.compile(
    r"[<>~]? ?[+-]?(\d*[.,]\d+(e[+-]?\d+)? ?\D{0,8}|\d+ ?[x/] ?\d+|\d\d?:\d\d(:\d\d)?|\d+ ?- ?\d+ ?y\w*"
    r"|\d+ ?([cmu\N{GREEK SMALL LETTER MU}]?m[23]?|px|k?g|ml|kvp?|mas?|m?s|hu|y|yrs?|years?|%))"
)


def words_of(text: str) -> str:
    """The words of a header in lower case, so that `PatientID` and `Patient #` both give "patient id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).replace("#", " id")
    return " ".join(re.findall(r"[^\W\d_]+", spaced.casefold()))


def evenly(values: pd.Index | pd.Series, count: int = SAMPLE) -> list[str]:
    """Up to `count` of the values, from all over."""
    return values.take(
        np.unique(np.linspace(0, len(values) - 1, min(count, len(values))).astype(int))
    ).tolist()


def names_patients(words: str) -> bool:
    """Whether a header, or the word before a number in a path, speaks of a patient or of a part of one."""
    return bool(_NAMES_A_PERSON.search(words) or _NAMES_A_UNIT.search(words))


@dataclass(frozen=True, eq=False)
class Repeats:
    """How the rows of a table share the values of one column, or of one part of their paths.

    Rows are in the order of their images' names, so that the table's own order decides nothing.
    """

    header: str
    codes: np.ndarray  # int [N]: an index into `values`, or -1 for an empty cell
    values: pd.Index
    classes: np.ndarray  # int [N]: negative where unknown

    @classmethod
    def of(cls, header: str, cells: pd.Series, order: np.ndarray, classes: np.ndarray) -> "Repeats":
        """`order` sorts the cells by image name, and `classes` is sorted so already."""
        positions, raw = pd.factorize(cells)
        keys = raw.str.lower()
        codes, values = pd.factorize(
            keys.where(~keys.isin(["", *MISSING_WORDS, *MISSING_PHRASES])), sort=True
        )
        return cls(header, codes[positions[order]], values, classes)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of rows with each value."""
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.values))

    @cached_property
    def sample(self) -> list[str]:
        return [loose(value) if "." in value else value for value in evenly(self.values)]

    @cached_property
    def words(self) -> str:
        """The letters that all values have, such as "patient" in patient00012."""
        found = set(map(words_of, self.sample))
        return found.pop() if len(found) == 1 else ""

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The values, if they are all whole numbers."""
        if not all(value.isdecimal() for value in self.sample):
            return None
        numbers = pd.to_numeric(self.values, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        return numbers if np.isfinite(numbers).all() else None

    def certainty(self) -> int:
        """2 if the header or the values say "patient", 1 if they say "lesion", "study" or such, else 0."""
        count, rows = len(self.values), self.sizes.sum()
        if count < 3 or rows < LEAST_FILLED * len(self.codes):
            return 0
        said = (words_of(self.header), self.words)
        if any(map(_NAMES_A_PERSON.search, said)):
            return 2
        if not any(map(_NAMES_A_UNIT.search, said)) or self._dates_or_measurements:
            return 0
        # A few values with many rows each number the lesions within a patient, or name the source study.
        numbered = all(re.search(r"\d", value) for value in self.sample)
        person = numbered and any(re.fullmatch(_PERSON, words) for words in said)
        return 2 if person else int((count >= MANY and self._even) or (numbered and rows <= 2 * count**2))

    def look_like_patients(self, coded: bool, neighbours: bool) -> bool:
        """Whether values that nothing names are shared as the ids of patients are.

        That takes values of about equal frequency, and either that the rows of a value nearly always
        have one class, or that there are many values with few rows each. In the second case the values
        must be `coded` as ids are, or their images must be `neighbours` by name. Fewer than MANY values
        need the one class, and to be neighbours or long codes.
        """
        count, rows, said = len(self.values), self.sizes.sum(), f"{words_of(self.header)} {self.words}"
        classes = len(np.unique(self.classes[self.classes >= 0]))
        if count < max(10, classes + 1) or rows < LEAST_FILLED * len(self.codes) or count > 0.98 * rows:
            return False
        if not self._even or _NAMES_A_PROPERTY.search(said) or self._dates_or_measurements:
            return False
        agree = self._share_their_class(could_be_amounts=not neighbours)
        if _NAMES_A_SOURCE.search(said):  # a "hospital number" can still be a patient's
            return count >= 50 and rows <= 8 * count and agree
        if self.numbers is None and not self.are_codes:  # the names of people, or of diseases
            return rows <= (12 if count >= MANY else 6) * count and agree
        small = count >= MANY and 2 * rows <= count**2
        if small and (neighbours or (coded and (count >= 2 * MANY or self.words == "p"))):
            return True
        distinctive = neighbours or (coded and min(map(len, self.sample)) >= 6)
        return agree and count >= (2 * classes if distinctive else max(MANY, 2 * classes))

    @cached_property
    def are_codes(self) -> bool:
        """Whether the values have the form of ids, and not of words or of amounts."""
        if self.numbers is None:
            forms = {re.sub(r"\d+", "0", value) for value in self.sample}
            one_word = all(re.fullmatch(r"\S+", value) for value in self.sample)
            mixed = all(re.search(r"\d", value) and len(words_of(value)) < 5 for value in self.sample)
            return len(forms) == 1 or (one_word and (mixed or len(set(map(len, self.sample))) == 1))
        # Amounts repeat only where they lie close together. Ids repeat however far apart they are.
        gaps = np.diff(np.unique(self.numbers))
        return (
            len(gaps) > 0
            and np.median(gaps) >= 10 * np.gcd.reduce(np.minimum(gaps, 1e15).astype(np.int64))
            and len(self.values) <= 0.85 * self.sizes.sum()
        )

    @property
    def are_neighbours(self) -> bool:
        """Whether images that share a value mostly follow one another by name."""
        following = (self.codes[1:] == self.codes[:-1]) & (self.codes[1:] >= 0)
        return 2 * following.sum() >= self.sizes.sum() - len(self.values) > 0

    def never_share(self, other: np.ndarray) -> bool:
        """Whether the values count anew within each of `other`, as in cat_1, cat_2, dog_1 and dog_2."""
        known = (self.codes >= 0) & (other >= 0)
        pairs = pd.DataFrame({"value": self.codes[known], "other": other[known]})
        return pairs["value"].duplicated().sum() >= 5 and not pairs.duplicated().any()

    @cached_property
    def _even(self) -> bool:
        return self.sizes.max() <= max(0.15, 2.5 / len(self.values)) * self.sizes.sum()

    @cached_property
    def _dates_or_measurements(self) -> bool:
        if self.numbers is not None and any(
            low <= self.numbers.min() <= self.numbers.max() <= high for low, high in _DATES
        ):
            return True
        found = [
            _WHOLE_DATE.fullmatch(value) or _MEASUREMENT.fullmatch(loose(value)) for value in self.sample
        ]
        return sum(map(bool, found)) > (0.9 if self.numbers is not None else 0.5) * len(found)

    def _share_their_class(self, could_be_amounts: bool) -> bool:
        """Whether two rows of one value nearly always have one class, and far more often than by chance."""
        known = (self.codes >= 0) & (self.classes >= 0)
        codes, width = self.codes[known], self.classes.max() + 1
        _, cell, alike = np.unique(
            codes * width + self.classes[known], return_inverse=True, return_counts=True
        )
        others = np.bincount(codes)[codes] - 1  # for each row, the other rows of its value
        if not others.any():
            return False
        chance = ((np.bincount(self.classes[known]) / known.sum()) ** 2).sum()
        if could_be_amounts and self.numbers is not None:  # if they decide the class, close ones agree too
            _, rows = np.unique(self.numbers[self.codes[known]], return_index=True)
            in_order = self.classes[known][rows]
            chance = max(chance, (in_order[1:] == in_order[:-1]).sum() / max(len(rows) - 1, 1))
        agreement = ((alike[cell] - 1)[others > 0] / others[others > 0]).mean()
        pairs = len(codes) - len(np.unique(codes))
        return chance < 0.85 and 1 - agreement <= (1 - chance) / 4 and -pairs * np.log(chance) >= 10
