"""Reading and validating a task file, which names the tables, their columns and the rules."""

import re
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    BaseModel,
    FiniteFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from lagrange_consistency.data.schema import Augmentation
from lagrange_consistency.data.sections import (
    Class,
    CropColumns,
    FilledWords,
    Finding,
    Fractions,
    Group,
    Join,
    Merging,
    Pattern,
    Source,
    Split,
    Words,
    known_keys,
    named_entries,
)
from lagrange_consistency.data.spelling import SPLIT_WORDS, loose
from lagrange_consistency.data.yaml_text import read_yaml
from lagrange_consistency.errors import InputError, suggest
from lagrange_consistency.logic.definitions import column_name
from lagrange_consistency.logic.rules import Rules

RESERVED = ("image", "prediction", "broken_rule")  # the predictions file's own columns
_LARGEST = {"rotation": 180, "shift": 0.5, "zoom": 0.9, "brightness": 1, "contrast": 1}


class Task(Source, BaseModel):
    """The keys of a task file. `docs/data.md` describes each."""

    name: str = ""  # default: FOLDER/STEM of the task file
    table: dict[str, str]  # by split, or under "" for the only table
    join: list[Join] = []
    merge_rows: Merging | None = None
    image: str
    image_pattern: Pattern = ""
    image_folder: Words = []
    image_suffix: str = ""
    ignore_mask: str = ""
    mask_folder: Words = []  # default: where image paths start
    label: FilledWords  # one column, or several of which one is marked
    group: Group | None = None
    split: Split | None = None
    split_fractions: Fractions | None = None
    findings: dict[str, Finding] = {}
    classes: dict[str, Class]
    rules: dict[str, Any] = {}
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
        named = known_keys({loose(key): value for key, value in content.items()}, SPLIT_WORDS)
        tables = {SPLIT_WORDS[key]: value for key, value in named.items()}
        if len(tables) < len(content):
            raise ValueError("each split takes one file")
        return tables

    @field_validator("join", mode="before")
    @classmethod
    def _joins(cls, content: Any) -> Any:
        return content if isinstance(content, list) else [content]

    @field_validator("split", "image_folder", "mask_folder", mode="wrap")
    @classmethod
    def _empty_is_unset(cls, content: Any, validate: Any, field: Any) -> Any:
        return validate(content) if content else cls.model_fields[field.field_name].get_default()

    @field_validator("findings", mode="before")
    @classmethod
    def _findings(cls, content: Any) -> Any:
        findings = named_entries(content)
        for name in findings.keys() & RESERVED:
            hint = f"rename it, as in `has_{name}: {{column: {name}}}`"
            raise ValueError(f"{name!r} is a column of the predictions file; {hint}")
        return findings

    @field_validator("rules")
    @classmethod
    def _budgets(cls, rules: dict[str, Any]) -> dict[str, Any]:
        """A rule's `eps` becomes a number. What is none stays as it is, for the rule to refuse."""
        for name, rule in rules.items():
            if isinstance(rule, dict):
                with suppress(KeyError, TypeError, ValueError):
                    rules[name] = rule | {"eps": float(rule["eps"])}
        return rules

    @field_validator("grey_range", mode="before")
    @classmethod
    def _two_levels(cls, content: Any) -> Any:
        if not isinstance(content, list) or len(content) != 2:
            raise ValueError("expected the levels of black and white, such as [0, 4095]")
        return content

    @field_validator("augmentation", mode="before")
    @classmethod
    def _augmentation_keys(cls, content: Any) -> Any:
        return known_keys(content, [field.name for field in fields(Augmentation)])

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
            raise ValueError("give either a table for each split or a `split`, not both")
        if self.grey_range and self.grey_range[0] >= self.grey_range[1]:
            raise ValueError("`grey_range` is [black, white], and black must be the lower level")
        if self.mask_folder and not self.ignore_mask and not (self.crop and self.crop.mask):
            raise ValueError("`mask_folder` needs `ignore_mask` or `crop`, to name the column of mask files")
        if self.ignore_mask and loose(self.ignore_mask) == loose(self.image):
            raise ValueError("`ignore_mask` names the column of images; name the one of mask files")
        if not all(
            name.strip() for name in [self.image, *(self.label or [""]), *self.classes, *self.findings]
        ):
            raise ValueError("a column, class or finding has an empty name")
        for name, finding in self.findings.items():
            finding.column = finding.column or name
            if finding.separator and not finding.values and not finding.contains:
                finding.values = [name]
            if finding.others and not (finding.values or finding.contains or finding.categories):
                raise ValueError(f"finding {name!r} has `others`, which needs `values` or `contains`")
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
        self.build_rules()
        return self

    def build_rules(self) -> Rules:
        """The task's classes, findings and rules."""
        findings = {
            name: None if own.categories is None else {"categories": list(own.categories)}
            for name, own in self.findings.items()
        }
        classes = {
            name: {
                key: list(map(self._column, getattr(own, key)))
                for key in ("supported_by", "incompatible_with")
            }
            for name, own in self.classes.items()
        }
        return Rules.from_names(findings, classes, self.ordinal, self.rules)

    def _column(self, name: str) -> str:
        """What the rules call a category that is written `shape == 'oval'`, or just `oval` if only one is."""
        if name in self.findings:
            return name
        if parts := re.fullmatch(r"([^=]+)==?(.+)", name):
            return column_name(parts[1].strip(), parts[2].strip(" '\""))
        owners = [finding for finding, own in self.findings.items() if name in (own.categories or ())]
        return column_name(owners[0], name) if len(owners) == 1 else name

    def grouping(self) -> Group | None:
        """Where the patients are written, unless each image stands alone."""
        return self.group if self.group and self.group.column else None

    def needed_columns(self) -> list[str]:
        """The columns that the tables must have."""
        named = [self.image, *self.label, self.ignore_mask, self.merge_rows.reader if self.merge_rows else ""]
        named += [part.column for part in (self.group, self.split) if part]
        named += self.crop.columns() if self.crop else []
        named += [finding.column for finding in self.findings.values()]
        return [name for name in dict.fromkeys(named) if name]


def read_task(path: Path) -> Task:
    """Read a task file. A mistake in it raises one line that names the key."""
    try:
        return Task.model_validate(read_yaml(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"])
        if first["type"] == "missing":
            raise InputError(f"{path}: the key {key!r} is missing") from error
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] == "dict_type":
            cause = "expected `name:` lines"
        elif first["type"] != "value_error" and isinstance(first["input"], str):
            cause += f", not {first['input']!r}"
        raise InputError(f"{path}: {f'in {key!r}, ' if key else ''}{cause}") from error
