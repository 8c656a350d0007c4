"""The facts about each image are what a constraint may read beside the logits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.data.subgroups import subgroups
from lagrange_consistency.training.columns import Codes, Columns, encode_columns


class Facts(NamedTuple):
    """These are the facts about the images of one batch."""

    labels: Tensor  # int64 [B, 1 + K]: the class, then each finding; -1 where unknown
    subgroups: Tensor  # int64 [B, columns of --by-column]
    marked: Tensor  # boolean [B]: the image has a region that the model must not use
    columns: Tensor  # float32 [B, columns of the table]


class FactTable:
    """This table holds the facts about every image of a dataset.

    Args:
        dataset: The images.
        by_column: The columns whose values are subgroups.
        with_columns: Keep all of the table's columns too, which only a user's own code reads.
    """

    def __init__(self, dataset: Dataset, by_column: Sequence[str] = (), with_columns: bool = False) -> None:
        cohort = self.cohort = dataset.cohort
        self.subgroup_values, self.subgroups = subgroups(cohort, by_column)
        self.marked = np.zeros(len(cohort.names), bool) if dataset.masks is None else dataset.masks.marked
        self.lacks_labels = bool((cohort.classes < 0).any() or (cohort.findings < 0).any())
        self.codes: dict[str, Codes | None] = {}
        self.columns = np.zeros((len(cohort.names), 0), np.float32)
        if with_columns:
            self.codes, self.columns = encode_columns(cohort.columns)

    def __getitem__(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return the fields of `Facts` for some rows, as arrays."""
        labels = np.column_stack([self.cohort.classes[rows], self.cohort.findings[rows]]).astype(np.int64)
        return [labels, self.subgroups[rows], self.marked[rows], self.columns[rows]]

    def context(self, facts: Facts) -> dict[str, Any]:
        """Return a batch's facts as the `context` of its `Outputs`."""
        return {
            "labels": facts.labels[:, 0],
            "finding_labels": facts.labels[:, 1:],
            "subgroups": facts.subgroups,
            "marked": facts.marked,
            "columns": Columns(self.codes, facts.columns),
        }
