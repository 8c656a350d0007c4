"""The lists that go with a download: the split, a cohort and PhysioNet's grades."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency.data.cells import read_cells
from lagrange_consistency.data.mimic.download import IDS, find_table, plain_ids
from lagrange_consistency.data.spelling import SPLIT_WORDS, loose
from lagrange_consistency.data.table import read_table, refuse
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import EDEMA

_SEVERITY = "edema_severity"
_GRADES = {spelling: name for rank, name in enumerate(EDEMA.classes) for spelling in (str(rank), name)}
_TRUST = ("regex", "user", "expert", "consensus")  # from the least; "user" is a file with none of these names
_BARE_ID = re.compile(r"[ps]?\d+|[0-9a-f]{8}(?:-[0-9a-f]{8})+(?:\.\w+)?")


def published_split(root: Path, images: pd.DataFrame) -> pd.Series | None:
    """Each image's split by the release's own table, if that is there. Patients that it omits train."""
    if (path := find_table(root, "split")) is None:
        return None
    table = read_table(path, ["subject_id", "split"]).drop_duplicates(["subject_id", "split"])
    split = table["split"].map(loose).map(SPLIT_WORDS)
    refuse(table["split"], split.isna(), "is not train, validate or test")
    refuse(table["subject_id"], table["subject_id"].duplicated(), "is in two splits")
    return images["subject_id"].map(split.set_axis(table["subject_id"])).fillna("train")


def in_cohort(path: Path, images: pd.DataFrame) -> np.ndarray:
    """Boolean [N]: the images that a table or a bare list of ids names."""
    cells = [cell.strip() for row in read_cells(path, "", lambda row: (0, len(row))) for cell in row]
    if all(_BARE_ID.fullmatch(cell) for cell in cells if cell):
        listed = images[list(IDS)].isin(set(plain_ids(pd.Series(cells, dtype="string")))).any(axis=1)
    else:
        ids = _narrowest_ids(read_table(path), path)
        listed = images[ids.name].isin(set(ids))
    if not listed.any():
        raise InputError(f"the cohort {path} names no subject, study or image of this release")
    return listed.to_numpy()


def given_grades(paths: Sequence[Path], images: pd.DataFrame) -> pd.DataFrame:
    """For each image, `grade` and `grade_source` from the most trusted file that has one, or else ""."""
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
