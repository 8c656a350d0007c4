"""The task file: which table, which columns, and the rules."""

import re
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    FiniteFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from lagrange_consistency.data.schema import Augmentation
from lagrange_consistency.data.spelling import SPLIT_WORDS, loose
from lagrange_consistency.data.yaml_text import read_yaml
from lagrange_consistency.errors import InputError, suggest
from lagrange_consistency.logic.rules import Rules

RESERVED = ("image", "prediction", "broken_rule")  # the predictions file's own columns
_LARGEST = {"rotation": 180, "shift": 0.5, "zoom": 0.9, "brightness": 1, "contrast": 1}

Words = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Share = Annotated[float, Field(ge=0, le=1)]


def _known_keys(content: Any, known: Iterable[str]) -> dict[str, Any]:
    """The keys that have a value."""
    if content is None:
        return {}
    if not isinstance(content, dict):
        raise ValueError(f"expected `key: value` lines, with keys such as {next(iter(known))!r}")
    if unknown := [key for key in content if key not in known]:
        unused = [key for key in known if key not in content]
        raise ValueError(f"unknown key {unknown[0]!r}; {suggest(unknown[0].lower(), unused or known)}")
    return {key: value for key, value in content.items() if value is not None}


class _Section(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _keys(cls, content: Any) -> Any:
        return _known_keys(content, cls.model_fields)


class Finding(_Section):
    column: str = ""  # default: the finding's name
    values: Words = []  # default: the column holds 1/0, yes/no or true/false
    separator: str = ""  # between several values in a cell
    contains: Words = []  # text that means present anywhere in a cell
    others: Literal["absent", "unknown"] | None = None  # default: absent, unless near a listed value


class Class(_Section):
    supported_by: Words = []
    incompatible_with: Words = []
    values: Words = []  # default: the class's name
    contains: Words = []


class Part(_Section):
    """A column, or the part of its cells that a regular expression finds."""

    column: str
    pattern: str = ""

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"{pattern[:80]!r} is not a regular expression: {error}") from error
        return pattern


class Group(Part):
    """Where each image's patient is written."""

    empty: Literal["refuse", "alone"] = "refuse"  # for a row that names none


class Fractions(_Section):
    train: Share = 0.6
    val: Share = 0.2
    test: Share = 0.2

    @model_validator(mode="after")
    def _sum(self) -> "Fractions":
        if abs(self.train + self.val + self.test - 1) > 0.011 or not self.train:
            shares = f"train {self.train}, val {self.val} and test {self.test}"
            raise ValueError(f"{shares} must add up to 1, with train above 0")
        return self


class CropColumns(_Section):
    """The columns that say which region of each image to keep."""

    mask: str = ""
    box: Words = []
    margin: Annotated[float, Field(ge=0, le=10)] = 0.25

    @model_validator(mode="after")
    def _one_kind(self) -> "CropColumns":
        if bool(self.mask) == bool(self.box) or len(self.box) not in (0, 4):
            raise ValueError("give either `mask: COLUMN` or `box: [x0, y0, x1, y1]`, which are four columns")
        return self

    def columns(self) -> list[str]:
        return self.box or [self.mask]


class Task(_Section):
    """The keys of a task file. `docs/data.md` describes each."""

    name: str = ""  # default: FOLDER/STEM of the task file
    table: dict[str, str]  # by split, or under "" for the only table
    sheet: str = ""
    image: str
    image_folder: str = ""
    image_suffix: str = ""
    ignore_mask: str = ""
    mask_folder: str = ""  # default: where image paths start
    label: str
    group: Group | None = None  # with an empty column, the task says that there are no groups
    split: str = ""
    split_fractions: Fractions | None = None
    findings: dict[str, Finding] = {}
    classes: dict[str, Class]
    ordinal: bool = False
    leave_out: Words = []
    other_labels: str = ""
    several_labels: Literal["first", "leave_out", "unknown", ""] = ""
    unknown: Words = []
    minus_one: Literal["absent", "present", "unknown"] | None = None
    empty_findings: Literal["absent", "unknown"] = "unknown"
    missing_images: Literal["refuse", "leave_out"] = "refuse"
    duplicate_images: Literal["refuse", "leave_out"] = "refuse"
    grey: bool = False
    grey_range: tuple[FiniteFloat, FiniteFloat] | None = None
    crop: CropColumns | None = None
    augmentation: Augmentation = Augmentation()

    @field_validator("table", mode="before")
    @classmethod
    def _tables(cls, content: Any) -> Any:
        if isinstance(content, str):
            return {"": content}
        if not isinstance(content, dict) or not content:
            raise ValueError("expected a file, or a file for each of train, val and test")
        named = _known_keys({loose(key): value for key, value in content.items()}, SPLIT_WORDS)
        tables = {SPLIT_WORDS[key]: value for key, value in named.items()}
        if len(tables) < len(content):
            raise ValueError("each split takes one file")
        return tables

    @field_validator("group", mode="before")
    @classmethod
    def _group(cls, content: Any) -> Any:
        return (
            {"column": "" if loose(content) == "none" else content} if isinstance(content, str) else content
        )

    @field_validator("findings", mode="before")
    @classmethod
    def _findings(cls, content: Any) -> Any:
        """A list may mix bare names with `name: {column: ...}`."""
        findings: dict[str, Any] = {}
        for item in content if isinstance(content, list) else [content]:
            for name, source in item.items() if isinstance(item, dict) else [(str(item), None)]:
                if name in findings:
                    raise ValueError(f"{name!r} is listed twice")
                if name in RESERVED:
                    hint = f"rename it, as in `has_{name}: {{column: {name}}}`"
                    raise ValueError(f"{name!r} is a column of the predictions file; {hint}")
                findings[name] = source
        return findings

    @field_validator("grey_range", mode="before")
    @classmethod
    def _two_levels(cls, content: Any) -> Any:
        if not isinstance(content, list) or len(content) != 2:
            raise ValueError("expected the levels of black and white, such as [0, 4095]")
        return content

    @field_validator("augmentation", mode="before")
    @classmethod
    def _augmentation_keys(cls, content: Any) -> Any:
        return _known_keys(content, [field.name for field in fields(Augmentation)])

    @field_validator("augmentation")
    @classmethod
    def _amounts(cls, augmentation: Augmentation) -> Augmentation:
        for name, most in _LARGEST.items():
            if not 0 <= (getattr(augmentation, name) or 0) <= most:
                raise ValueError(f"{name} must be from 0 to {most}, not {getattr(augmentation, name)}")
        return augmentation

    @model_validator(mode="after")
    def _consistent(self) -> "Task":
        if self.split and "" not in self.table:
            raise ValueError("give either a table for each split or a `split` column, not both")
        if self.grey_range and self.grey_range[0] >= self.grey_range[1]:
            raise ValueError("`grey_range` is [black, white], and black must be the lower level")
        if self.mask_folder and not self.ignore_mask and not (self.crop and self.crop.mask):
            raise ValueError("`mask_folder` needs `ignore_mask` or `crop`, to name the column of mask files")
        if self.ignore_mask and loose(self.ignore_mask) == loose(self.image):
            raise ValueError("`ignore_mask` names the column of images; name the one of mask files")
        if not all(name.strip() for name in [self.image, self.label, *self.classes, *self.findings]):
            raise ValueError("a column, class or finding has an empty name")
        for name, finding in self.findings.items():
            finding.column = finding.column or name
            if finding.separator and not finding.values and not finding.contains:
                finding.values = [name]
            if finding.others and not finding.values and not finding.contains:
                raise ValueError(f"finding {name!r} has `others`, which needs `values` or `contains`")
        if not all(
            part.strip() for own in (*self.findings.values(), *self.classes.values()) for part in own.contains
        ):
            raise ValueError("`contains` lists an empty text, which every cell contains")
        if self.other_labels not in ("", *(choices := ["leave_out", "unknown", *self.classes])):
            raise ValueError(
                f"`other_labels` cannot be {self.other_labels!r}; {suggest(self.other_labels, choices)}"
            )
        owners = dict.fromkeys(self.leave_out, "`leave_out`")
        for name, own in self.classes.items():
            own.values = own.values or [name]
            for value in own.values:
                if (owner := owners.setdefault(value, f"class {name!r}")) != f"class {name!r}":
                    raise ValueError(f"the value {value!r} belongs to both {owner} and class {name!r}")
        self.rules()
        return self

    def rules(self) -> Rules:
        classes = {name: own.model_dump(exclude={"values", "contains"}) for name, own in self.classes.items()}
        return Rules.from_names(list(self.findings), classes, self.ordinal)

    def grouping(self) -> Group | None:
        """Where the patients are written, unless each image stands alone."""
        return self.group if self.group and self.group.column else None

    def columns(self) -> list[str]:
        """The columns that the table must have."""
        named = [
            self.image,
            self.label,
            self.group.column if self.group else "",
            self.split,
            self.ignore_mask,
        ]
        named += self.crop.columns() if self.crop else []
        named += [finding.column for finding in self.findings.values()]
        return [name for name in dict.fromkeys(named) if name]


def read_task(path: Path) -> Task:
    try:
        return Task.model_validate(read_yaml(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "missing":
            raise InputError(f"{path}: the key {key!r} is missing") from error
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] == "dict_type":
            cause = "expected `name:` lines"
        elif first["type"] != "value_error" and isinstance(first["input"], str):
            cause += f", not {first['input']!r}"
        raise InputError(f"{path}: {f'in {key!r}, ' if key else ''}{cause}") from error
