"""Reading the tables that go with a download: the published split, a cohort and PhysioNet's grades."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency.data.cells import read_cells
from lagrange_consistency.data.mimic.download import IDS, find_table, plain_ids
from lagrange_consistency.data.spelling import BINARY_WORDS, MISSING_WORDS, SPLIT_WORDS, loose
from lagrange_consistency.data.table import read_table, refuse
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import EDEMA

_SEVERITY = "edema_severity"
_GRADES = {spelling: name for rank, name in enumerate(EDEMA.classes) for spelling in (str(rank), name)}
_TRUST = ("regex", "user", "expert", "consensus")  # from the least; "user" is a file with none of these names
_BARE_ID = re.compile(r"[ps]?\d+|[0-9a-f]{8}(?:-[0-9a-f]{8})+(?:\.\w+)?")
_CURE = "name the column that marks the members with --cohort-column, or give `none` if every row is one"
_MEMBERSHIP = re.compile(
    r"(?:is |has |in )?(?:c?hf|(?:congestive )?heart ?failure|cohort|member|included?)"
    r"(?: (?:flag|dx|diagnosis|cohort|member|patient))?"
)


def read_published_split(root: Path, images: pd.DataFrame) -> pd.Series:
    """Return each image's split by the release's own table. Patients that it omits go to training."""
    if (path := find_table(root, "split")) is None:
        raise InputError(f"{root} has no mimic-cxr-2.0.0-split.csv.gz, which --published-split needs")
    table = read_table(path, ["subject_id", "split"]).drop_duplicates(["subject_id", "split"])
    split = table["split"].map(loose).map(SPLIT_WORDS)
    refuse(table["split"], split.isna(), "is not train, validate or test")
    refuse(table["subject_id"], table["subject_id"].duplicated(), "is in two splits")
    return images["subject_id"].map(split.set_axis(table["subject_id"])).fillna("train")


def in_cohort(path: Path, images: pd.DataFrame, column: str | None = None) -> np.ndarray:
    """Return a boolean [N] that marks the images of the cohort in a table, or in a bare list of ids.

    A table may list non-members too. `column` names the one that says yes or no, or is "none".
    """
    cells = [cell.strip() for row in read_cells(path, "", lambda row: (0, len(row))) for cell in row]
    if all(_BARE_ID.fullmatch(cell) for cell in cells if cell):
        listed = images[list(IDS)].isin(set(plain_ids(pd.Series(cells, dtype="string")))).any(axis=1)
    else:
        table = read_table(path, [] if column in (None, "none") else [str(column)])
        if column != "none" and (column := column or _membership_column(table, path)):
            words = table[column].map(loose)
            refuse(
                table[column], ~words.isin([*BINARY_WORDS, *MISSING_WORDS, ""]), f"is not yes or no; {_CURE}"
            )
            table = table[words.map(BINARY_WORDS) == 1]
        ids = _narrowest_ids(table, path)
        listed = images[ids.name].isin(set(ids))
    if not listed.any():
        raise InputError(f"the cohort {path} names no subject, study or image of this release as a member")
    return listed.to_numpy()


def _membership_column(table: pd.DataFrame, path: Path) -> str | None:
    """Return the column that tells members from others, or None if every row is a member."""
    named, flags = [], []
    for name in table:
        words = set(map(loose, table[name].unique())) - {"", *MISSING_WORDS}
        is_flag = bool(words) and words <= BINARY_WORDS.keys()
        if _MEMBERSHIP.fullmatch(loose(name).replace("-", " ")) and (is_flag or len(words) > 1):
            named.append(name)
        elif is_flag and loose(name) not in map(loose, (_SEVERITY, *IDS)):
            flags += [name] if any(BINARY_WORDS[word] == 0 for word in words) else []
    if len(named) == 1 or not (unclear := named or flags):
        return next(iter(named), None)
    raise InputError(f"{path} may list non-members, by {' or '.join(map(repr, unclear[:6]))}; {_CURE}")


def given_grades(paths: Sequence[Path], images: pd.DataFrame) -> pd.DataFrame:
    """Return each image's `grade` and `grade_source` from the most trusted file that has one, or else ""."""
    given = pd.DataFrame("", index=images.index, columns=["grade", "grade_source"])
    for path in sorted(paths, key=lambda path: _TRUST.index(_source(path))):
        table = read_table(path, [_SEVERITY])
        table = table[table[_SEVERITY] != ""]
        grades = table[_SEVERITY].map(loose).map(_GRADES)
        refuse(table[_SEVERITY], grades.isna(), "is not a grade from 0 to 3")
        ids = _narrowest_ids(table, path, IDS[:2])
        refuse(ids, grades != grades.groupby(ids).transform("first"), "has another grade on an earlier row")
        found = images[ids.name].map(dict(zip(ids, grades, strict=True))).dropna()
        given.loc[found.index, "grade"] = found
        given.loc[found.index, "grade_source"] = _source(path)
    return given


def _source(path: Path) -> str:
    return next((name for name in reversed(_TRUST) if name in path.name.lower()), "user")


def _narrowest_ids(table: pd.DataFrame, path: Path, names: Sequence[str] = IDS) -> pd.Series:
    columns = {loose(column): column for column in table}
    for name in names:
        if loose(name) in columns:
            return plain_ids(table[columns[loose(name)]]).rename(name)
    raise InputError(f"{path} needs one of the columns {', '.join(names)}")
