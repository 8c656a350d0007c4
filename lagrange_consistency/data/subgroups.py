"""The values of a column as subgroups."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lagrange_consistency.data.schema import Cohort
from lagrange_consistency.data.spelling import loose
from lagrange_consistency.errors import InputError, suggest

MOST_SUBGROUPS = 200


def subgroups(cohort: Cohort, columns: Sequence[str]) -> tuple[dict[str, list[str]], np.ndarray]:
    """Each column's values, and int64 [N, columns] indices into them, with -1 for an empty cell.

    Values that differ only in case or spacing are one subgroup. Those of training and validation come
    first, so that a value which only the test split has renumbers nothing. The table's order does not matter.
    """
    headers = {loose(name): name for name in cohort.columns}
    held_out = ~np.isin(cohort.split[cohort.by_name], ("train", "val"))
    order = cohort.by_name[np.argsort(held_out, kind="stable")]
    values, indices = {}, np.zeros((len(order), 0), dtype=np.int64)
    for column in dict.fromkeys(columns):
        if loose(column) not in headers:
            raise InputError(f"the table has no column {column!r}; {suggest(column, cohort.columns)}")
        cells = cohort.columns[headers[loose(column)]].iloc[order]
        keys = cells.map({cell: loose(cell) or None for cell in cells.unique()})
        codes, unique = pd.factorize(keys)
        if not 0 < len(unique) <= MOST_SUBGROUPS:
            raise InputError(
                f"column {column!r} has {len(unique):,} values; budgets take 1 to {MOST_SUBGROUPS}"
            )
        values[column] = cells[(keys.notna() & ~keys.duplicated()).to_numpy()].tolist()
        indices = np.column_stack([indices, codes[np.argsort(order)]])
    return values, indices
