"""Finding the same picture in two splits."""

import numpy as np

from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.errors import InputError


def check_leaks(dataset: Dataset) -> None:
    """Raise if two splits hold identical images."""
    cohort = dataset.cohort
    rows = np.flatnonzero(cohort.split != "")
    _, first, inverse = np.unique(dataset.hashes[rows], return_index=True, return_inverse=True)
    twins = rows[first[inverse]]
    leaks = np.flatnonzero(cohort.split[rows] != cohort.split[twins])
    if len(leaks):
        pairs = "; ".join(
            " = ".join(f"{cohort.names[row]!r} ({cohort.split[row]})" for row in (twins[leak], rows[leak]))
            for leak in leaks[:10]
        )
        more = f"; and {len(leaks) - 10:,} more" if len(leaks) > 10 else ""
        hint = "Remove them, or set `duplicate_images: leave_out`"
        raise InputError(f"identical images leak between splits: {pairs}{more}. {hint}")
