"""Drafting a task file from a table. Every guess is marked, with what else it could have been."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency.data.cells import read_cells
from lagrange_consistency.data.draft_columns import FEW, MAX_CLASSES, NORMAL, SURE, Column, one_marked
from lagrange_consistency.data.draft_images import MASK, ImageSearch
from lagrange_consistency.data.identifiers import words_of
from lagrange_consistency.data.merging import first_rows, reader_column
from lagrange_consistency.data.patients import find_patients
from lagrange_consistency.data.search import IMAGE_SUFFIXES, file_columns
from lagrange_consistency.data.spelling import SPLIT_WORDS, loose, loose_cells
from lagrange_consistency.data.table import column_named, read_table
from lagrange_consistency.data.task import RESERVED
from lagrange_consistency.data.yaml_text import scalar
from lagrange_consistency.errors import InputError

GUESS = "  # guess"  # starts the comment on each line that was guessed
_AUGMENTATION = [
    "augmentation:",
    "  horizontal_flip: false  # true if left and right do not matter to any label",
    "  vertical_flip: false  # true if up and down do not either, as under a microscope",
    "  rotation: 15  # degrees; 180 if the images have no upright",
]


def draft_task(
    table: Path,
    out: Path,
    sheet: str = "",
    encoding: str = "",
    image: str = "",
    label: Sequence[str] = (),
    group: str = "",
) -> str:
    """The text of a task file that is to be saved as `out`. The rules are left for the user.

    The columns `image`, `label` and `group` are guessed where they are not given.
    """
    draft = _Draft(table, out)
    draft.read(sheet, encoding, [name for name in (image, *label, group) if loose(name) not in ("", "none")])
    draft.add_images(image)
    draft.add_label(label)
    draft.add_group_and_split(group)
    draft.add_findings_and_classes()
    return "\n".join(draft.lines) + "\n"


class _Draft:
    """A task file that is being written, and the columns that have no role in it yet."""

    def __init__(self, table: Path, out: Path) -> None:
        self.table, self.out = table, out
        self.lines = [
            "# A draft. Check each guess, fill in the rules, then run `lagrange-consistency check`."
        ]

    def read(self, sheet: str, encoding: str, given: list[str]) -> None:
        self.frame, self.given = read_table(self.table, (), sheet, encoding, optional=given), given
        keys = {
            "table": self._relative(self.table.parent.resolve() / self.table.name),
            "sheet": sheet,
            "encoding": encoding,
        }
        self.lines += [f"{key}: {scalar(value)}" for key, value in keys.items() if value]
        if any(name.lower().endswith(IMAGE_SUFFIXES) for name in self.frame):
            cells = read_cells(self.table, sheet, lambda row: (0, len(row)), encoding, spaces=True)
            names = [f"column_{number + 1}" for number in range(max(map(len, cells)))]
            self.frame = read_table(self.table, (), sheet, encoding, names)
            self.lines.append(f"columns: {_list(names)}{GUESS}: the table has no header")
        for name in given:
            column_named(self.frame, name, str(self.table))
        self.free = {name: Column(name, cells) for name, cells in self.frame.items()}

    def add_images(self, given: str) -> None:
        search = ImageSearch(self.table)
        found = [given] if given else [name for name in search.columns(self.frame) if name not in self.given]
        if not found:
            raise InputError(f"{self.table} has no column that looks like image files; name it with --image")
        self.image, cells = found[0], self.free.pop(found[0]).cells
        certain = given or found == ["image"]
        self.lines.append(f"image: {scalar(self.image)}{'' if certain else _guess(found[1:])}")
        if place := search.place(cells[cells != ""]):
            if place.folders != [search.home] or place.nested:
                folders = list(map(self._relative, place.folders))
                self.lines.append(
                    f"image_folder: {_list(folders) if folders[1:] else scalar(folders[0])}{GUESS}"
                )
            self.lines += [f"image_suffix: {scalar(place.suffix)}{GUESS}"] * bool(place.suffix)
            self.lines += [f"missing_images: leave_out{GUESS}: {place.missing:,} were not found"] * bool(
                place.missing
            )
        else:
            self.lines.append("# image_folder: FOLDER  # no image was found in or beneath the table's folder")
            self.lines += ["# image_suffix: .png"] * (not file_columns(self.frame[[self.image]]))
        if (cells == "").any():
            self.lines.append(f'drop: {{{scalar(self.image)}: [""]}}{GUESS}: some rows name no image')
        self.first = (~cells.duplicated() & (cells != "")).to_numpy(dtype=bool)
        if self.first.sum() < (cells != "").sum():
            by, other = ("majority", "any") if reader_column(self.frame) else ("any", "majority")
            self.lines.append(f"merge_rows: {by}{GUESS}, since some images have several rows; or {other}")
        for name in [name for name in self.free if MASK.search(words_of(name)) and name not in self.given]:
            if file_columns(self.frame.loc[self.frame[name] != "", [name]]):
                del self.free[name]
                self.lines.append(f"# crop: {{mask: {scalar(name)}}}  # if white marks the lesion")
                self.lines.append(
                    f"# ignore_mask: {scalar(name)}  # if white marks what the model must not use"
                )

    def add_label(self, given: Sequence[str]) -> None:
        self.split = next(
            (
                name
                for name, column in self.free.items()
                if column.spellings and column.spellings.keys() <= SPLIT_WORDS.keys()
            ),
            "",
        )
        label, comment = list(given), ""
        if not given:
            columns = [column for name, column in self.free.items() if name not in (self.split, *self.given)]
            scores = [(column.class_score(), [column.name]) for column in reversed(columns)]
            if marked := one_marked(columns):
                scores = [(SURE + 0.25, marked), *(score for score in scores if score[1][0] not in marked)]
            ranked = sorted((score for score in scores if score[0] > -np.inf), key=lambda score: -score[0])
            if not ranked:
                raise InputError(f"{self.table} has no column that looks like a class; name it with --label")
            unsure = ranked[0][0] < SURE - 1 or (len(ranked) > 1 and ranked[0][0] - ranked[1][0] < 1)
            label, comment = ranked[0][1], _guess([" + ".join(names) for _, names in ranked[1:]], unsure)
        if self.image in label or len(set(label)) < len(label):
            raise InputError("--image and --label name one column twice")
        self.label = [self.free.pop(name) for name in label]
        self.lines.append(f"label: {_list(label) if label[1:] else scalar(label[0])}{comment}")

    def add_group_and_split(self, given: str) -> None:
        frame, self.free = (
            self.frame[self.first],
            {name: column for name, column in self.free.items() if name != self.split},
        )
        split = (
            np.array([SPLIT_WORDS.get(word, "") for word in loose_cells(frame[self.split])])
            if self.split
            else np.full(len(frame), "")
        )
        cells = frame[[column.name for column in self.label]].sum(axis=1)
        classes = pd.factorize(cells.where(cells != ""))[0]
        found = [] if given else find_patients(frame, self.image, list(self.free), classes, split)
        groups = np.arange(len(frame))
        if given:
            self.lines.append(f"group: {scalar(given)}")
            groups = pd.factorize(frame[given])[0] if given in frame else groups
        elif found:
            self.lines.append(
                f"group: {found[0].key}{_guess([other.key for other in found[1:]], quoted=True)}"
            )
            groups = np.where(found[0].codes < 0, -1 - groups, found[0].codes)
        else:
            self.lines.append(f"# group: COLUMN{GUESS}: none; name one if a patient has several images")
        for name in [given, *(patients.column for patients in found)]:
            self.free.pop(name, None)

        fractions = "split_fractions: {train: 0.6, val: 0.2, test: 0.2}"
        if (
            self.split
            and (split != "").all()
            and (split == split[first_rows(groups)]).all()
            and "train" in split
        ):
            self.lines.append(f"split: {scalar(self.split)}{GUESS}")
            self.lines += [f"{fractions}  # draws the split that the column lacks"] * (len(set(split)) < 3)
            return
        if self.split:
            self.lines.append(
                f"# split: {scalar(self.split)}{GUESS}: not used, since it lacks rows or divides a group"
            )
        for file in sorted(self.table.parent.glob("*test*.txt"))[:1]:
            self.lines.append(
                f"# split: {{test: {scalar(self._relative(file.resolve()))}}}  # if it lists the test images"
            )
        self.lines.append(f"# {fractions}")

    def add_findings_and_classes(self) -> None:
        classes, findings = self._classes()
        used: list[Column] = []
        for column in self.free.values():
            if entries := _finding_entries(column):
                active = column.describes_the_image and (column.is_binary or not column.is_numeric)
                findings += [f"  {'' if active or entry[0] == '#' else '# '}{entry}" for entry in entries]
                used += [column] * (active and entries[0][0] != "#")
        missing = {loose(text): text for column in (*used, *self.label) for text in column.missing}
        if missing:
            self.lines.append(
                f"unknown: {_list(missing.values())}{GUESS}: no label; if it is a class, add it below"
            )
        binary = [column.values for column in (*used, *self.label[1:]) if column.is_binary]
        if any("-1" in values for values in binary):
            meaning, other = (
                ("unknown", "absent") if any("0" in values for values in binary) else ("absent", "unknown")
            )
            self.lines.append(f"minus_one: {meaning}{GUESS}; or {other}, present")
        if any(column.is_marked for column in used):
            self.lines.append(f"empty_findings: absent{GUESS}, since some columns only mark what is present")
        self.lines += [
            *_AUGMENTATION,
            f"findings:{GUESS}: delete any that the image does not show",
            *findings,
            "classes:",
        ]
        for name, source in classes.items():
            self.lines += [f"  {scalar(name)}:", *source, "    supported_by: []", "    incompatible_with: []"]
        self.lines += ["# rules:", "#   NAME: {if: label == 'CLASS', then: FINDING or FINDING == 'CATEGORY'}"]

    def _classes(self) -> tuple[dict[str, list[str]], list[str]]:
        """Each class with the lines that say how it is read, and the findings that tags give."""
        column = self.label[0]
        if self.label[1:]:
            return {own.name: [] for own in self.label}, []
        separator, tags = column.tags
        if normal := next((tag for tag in tags if NORMAL.fullmatch(loose(tag))), ""):
            self.lines.append(f"other_labels: abnormal{GUESS}, since the cells list tags")
            source = f"column: {scalar(column.name)}, separator: {scalar(separator)}"
            findings = [
                f"  {_name(tag)}: {{{source}, values: {_list([tag])}, others: absent}}"
                for tag in tags
                if tag != normal
            ]
            return {normal: [], "abnormal": []}, findings
        if tags and len(column.values) > FEW:
            self.lines.append(
                f"several_labels: unknown{GUESS}, since the cells list tags; or first, leave_out"
            )
            return {tag: [f"    contains: {_list([tag])}"] for tag in tags}, []
        names = column.values if len(column.values) > 1 else column.spellings
        if not 2 <= len(names) <= MAX_CLASSES:
            raise InputError(
                f"column {column.name!r} has {len(names):,} values, not 2 to {MAX_CLASSES:,} classes"
            )
        return {name: [] for name in names.values()}, []

    def _relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.out.parent.resolve())).as_posix()


def _finding_entries(column: Column) -> list[str]:
    """The lines under `findings` that a column could give."""
    name, source = _name(column.name), f"column: {scalar(column.name)}"
    if column.is_binary:
        return [f"{name}:" if name == scalar(column.name) else f"{name}: {{{source}}}"]
    if column.is_marked:
        return [f"{name}: {{{source}, values: {_list(column.values.values())}}}"]
    if len(column.values) > 2 * FEW:
        return []
    if tags := [tag for tag in column.tags[1] if loose(tag) not in ("no", "none")]:
        example = f"{{{source}, contains: {_list(tags[:1])}}}"
        return [f"# NAME: {example}  # its cells list several of {_list(tags[:FEW])}"]
    if 2 <= len(column.values) <= FEW and len(column.values) < len(column.cells):
        return [f"{name}: {{{source}, categories: {_list(column.values.values())}}}"]
    return []


def _name(text: str) -> str:
    """The name of a finding that is read from a column or a tag of this name."""
    return scalar(f"has_{text}" if text in (*RESERVED, "label") else text.replace("=", " "))


def _guess(others: Sequence[str], unsure: bool = False, quoted: bool = False) -> str:
    """The comment on a guessed line."""
    runners_up = ", ".join(others[:3] if quoted else map(scalar, others[:3]))
    return GUESS + ", and an unsure one" * unsure + (f"; runners-up: {runners_up}" if others else "")


def _list(values: Iterable[str]) -> str:
    return f"[{', '.join(map(scalar, values))}]"
