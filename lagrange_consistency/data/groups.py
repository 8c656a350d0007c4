"""Reading each image's patient, and making sure that no patient is in two splits."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lagrange_consistency.data.merging import first_rows
from lagrange_consistency.data.patients import Patients
from lagrange_consistency.data.spelling import MISSING_WORDS, loose, loose_cells, plain_paths
from lagrange_consistency.data.table import matches, refuse
from lagrange_consistency.data.task import Task
from lagrange_consistency.errors import InputError


def group_ids(table: pd.DataFrame, task: Task) -> np.ndarray:
    """Each row's patient, or else its image's name, in a spelling that saving the table again keeps."""
    names = plain_paths(table[task.image]).to_numpy(dtype=object)
    if not (group := task.grouping()):
        return names
    column = table[group.column]
    ids = loose_cells(matches(column, group.pattern) if group.pattern else column)
    words = [word for word in map(loose, task.unknown) if not word.isdigit()]
    missing = pd.Index(ids).isin(["", *MISSING_WORDS, *words])
    if group.empty == "refuse":
        cause = "has no match of the group's `pattern`" if group.pattern else "names no group"
        refuse(column, missing, f"{cause}; give every row one, or add `empty: alone` under `group`")
    refuse(column, column.str.fullmatch(r"\d[.,]\d+E\+\d+"), "is an id that a spreadsheet has rounded")
    return np.where(missing, names, ids)


def check_groups(column: pd.Series, groups: np.ndarray, split: np.ndarray) -> None:
    """Raise if a declared split divides a group."""
    first = first_rows(groups)
    if (strays := split != split[first]).any():
        row = strays.argmax()
        other = f"{split[first[row]]} on {column.index[first[row]]}"
        cure = "correct the split, or leave it out of the task to have one drawn by group"
        refuse(column, strays, f"is in two splits: {split[row]} here and {other}; {cure}")


def check_unnamed(candidates: Sequence[Patients], split: np.ndarray) -> None:
    """Raise if patients that the task does not name have several images.

    They would leak between splits, or else make the bounds too narrow by counting as independent images.
    """
    for patients in candidates:
        first, repeated = first_rows(patients.codes), patients.repeated
        if not repeated.any():
            continue
        divided = repeated & (split != split[first])
        example = patients.cells[divided if divided.any() else repeated].min()[:120]
        where = f"{'a part of ' * bool(patients.pattern)}column {patients.column!r}"
        cause = f"{where} seems to identify patients, such as {example!r}"
        cure = f"write `group: {patients.key}`, or `group: none` if the images are independent"
        if divided.any():
            count = len(np.unique(patients.codes[divided]))
            raise InputError(f"{cause}, and {count:,} of them would be in two splits; {cure}")
        raise InputError(f"{cause}, whose images the bounds would count as independent; {cure}")
