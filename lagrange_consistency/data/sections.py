"""The nested parts of a task file, such as a finding, a join or a crop."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, field_validator, model_validator

from lagrange_consistency.data.cells import check_encoding
from lagrange_consistency.data.schema import SPLITS
from lagrange_consistency.data.spelling import SPLIT_WORDS, as_bit, loose
from lagrange_consistency.errors import suggest
from lagrange_consistency.logic.definitions import column_name


def known_keys(content: Any, known: Iterable[str]) -> dict[str, Any]:
    """The keys of a section that have a value. Raises for a key that is not `known`."""
    if content is None:
        return {}
    if not isinstance(content, dict):
        raise ValueError(f"expected `key: value` lines, with keys such as {next(iter(known))!r}")
    if unknown := [key for key in content if key not in known]:
        unused = [key for key in known if key not in content]
        raise ValueError(f"unknown key {unknown[0]!r}; {suggest(unknown[0].lower(), unused or known)}")
    return {key: value for key, value in content.items() if value is not None}


def named_entries(content: Any) -> dict[str, Any]:
    """The entries of a mapping, or of a list that mixes bare names with `name: value`."""
    entries: dict[str, Any] = {}
    for item in content if isinstance(content, list) else [content]:
        for name, value in item.items() if isinstance(item, dict) else [(str(item), None)]:
            if name in entries:
                raise ValueError(f"{name!r} is listed twice")
            entries[name] = value
    return entries


def _compiling(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{pattern[:80]!r} is not a regular expression: {error}") from error
    return pattern


def _filled(texts: list[str]) -> list[str]:
    if not all(text.strip() for text in texts):
        raise ValueError("an entry is empty")
    return texts


Words = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
FilledWords = Annotated[Words, AfterValidator(_filled)]
Share = Annotated[float, Field(ge=0, le=1)]
Pattern = Annotated[str, AfterValidator(_compiling)]


class Section(BaseModel):
    """A part of a task file, which refuses keys that it does not know."""

    @model_validator(mode="before")
    @classmethod
    def _keys(cls, content: Any) -> Any:
        return known_keys(cls.spelt_out(content), cls.model_fields)

    @classmethod
    def spelt_out(cls, content: Any) -> Any:
        """The section's keys, where the user wrote a short form of it."""
        return content


class Finding(Section):
    """How a finding is read from its column."""

    column: str = ""  # default: the finding's name
    values: Words = []  # default: the column holds 1/0, yes/no or true/false
    separator: str = ""  # between several values in a cell
    contains: FilledWords = []  # text that means present anywhere in a cell
    others: Literal["absent", "unknown"] | None = None  # default: absent, unless near a listed value
    categories: dict[str, Words] | None = None  # each with the cells that stand for it; default: its name

    @field_validator("categories", mode="before")
    @classmethod
    def _categories(cls, content: Any) -> Any:
        return {name: values or [name] for name, values in named_entries(content).items()}

    @model_validator(mode="after")
    def _one_way(self) -> "Finding":
        if self.categories is None:
            return self
        if self.values or self.contains or self.separator or self.others == "absent":
            raise ValueError(
                "`categories` goes with no `values`, `contains`, `separator` or `others: absent`"
            )
        cells = [as_bit(loose(value)) for values in self.categories.values() for value in set(values)]
        if repeated := [cell for cell, count in Counter(cells).items() if count > 1]:
            raise ValueError(f"the value {repeated[0]!r} is listed twice")
        return self


class Class(Section):
    """A class's rules, and the cells that stand for it."""

    supported_by: Words = []
    incompatible_with: Words = []
    values: Words = []  # default: the class's name
    contains: FilledWords = []

    @field_validator("supported_by", "incompatible_with", mode="before")
    @classmethod
    def _categories(cls, content: Any) -> Any:
        """`shape: oval` and `shape: [oval, round]` name categories, as `shape=oval` does."""
        names = []
        for item in content if isinstance(content, list) else [content]:
            for name, own in item.items() if isinstance(item, dict) else [(item, None)]:
                names += (
                    [column_name(name, each) for each in (own if isinstance(own, list) else [own])]
                    if own
                    else [name]
                )
        return names


class Group(Section):
    """Where each image's patient is written. An empty column says that the images are independent."""

    column: str
    pattern: Pattern = ""
    empty: Literal["refuse", "alone"] = "refuse"  # for a row that names no patient

    @classmethod
    def spelt_out(cls, content: Any) -> Any:
        return (
            {"column": "" if loose(content) == "none" else content} if isinstance(content, str) else content
        )


class Split(Section):
    """A declared split: a column with the values of each split, or else the files that list each."""

    column: str = ""
    train: Words = []
    val: Words = []
    test: Words = []

    @classmethod
    def spelt_out(cls, content: Any) -> Any:
        if not isinstance(content, dict):
            return {"column": content} if isinstance(content, str) else content
        spelt = {SPLIT_WORDS.get(loose(key), key): value for key, value in content.items()}
        if len(spelt) < len(content):
            raise ValueError("a split is given twice")
        return spelt

    def listed(self) -> dict[str, list[str]]:
        """The values or files of each split that has some."""
        return {name: getattr(self, name) for name in SPLITS if getattr(self, name)}


class Fractions(Section):
    """The share of the groups that each split gets."""

    train: Share = 0.6
    val: Share = 0.2
    test: Share = 0.2

    @model_validator(mode="after")
    def _sum(self) -> "Fractions":
        if abs(self.train + self.val + self.test - 1) > 0.011 or not self.train:
            shares = f"train {self.train}, val {self.val} and test {self.test}"
            raise ValueError(f"{shares} must add up to 1, with train above 0")
        return self


class CropColumns(Section):
    """The columns that say which region of each image to keep."""

    mask: str = ""
    box: FilledWords = []
    margin: Annotated[float, Field(ge=0, le=10)] = 0.25

    @model_validator(mode="after")
    def _one_kind(self) -> "CropColumns":
        if bool(self.mask) == bool(self.box) or len(self.box) not in (0, 4):
            raise ValueError("give either `mask: COLUMN` or `box: [x0, y0, x1, y1]`, which are four columns")
        return self

    def columns(self) -> list[str]:
        return self.box or [self.mask]


class Merging(Section):
    """How the labels on several rows of one image become one."""

    by: Literal["majority", "any"]
    reader: str = ""  # default: a column with a name such as `reader` or `rad_id`

    @classmethod
    def spelt_out(cls, content: Any) -> Any:
        return {"by": content} if isinstance(content, str) else content


class Source(Section):
    """The keys that say how a table is read, and which of its rows are used."""

    sheet: str = ""
    encoding: Annotated[str, AfterValidator(check_encoding)] = ""
    columns: FilledWords = []  # names for the columns of a table that has no header
    keep: dict[str, Words] = {}
    drop: dict[str, Words] = {}


class Join(Source):
    """A further table, whose columns are added to the rows that have the same key."""

    table: str
    by: dict[str, str]  # our column, and theirs
    unmatched: Literal["leave_out", "keep"] = "leave_out"

    @field_validator("by", mode="before")
    @classmethod
    def _pairs(cls, content: Any) -> Any:
        names = [content] if isinstance(content, str) else content
        if not names or not (isinstance(names, dict) or all(isinstance(name, str) for name in names)):
            raise ValueError("expected a column, a list of columns, or `{our_column: their_column}`")
        return names if isinstance(names, dict) else {name: name for name in names}
