"""The rows of a task on their way from its tables to a cohort, with a record of each step."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd


@dataclass(eq=False)
class TaskRows:
    """The cells of a task's rows, and what else is known about each."""

    table: pd.DataFrame  # text, indexed by places such as "a.csv row 7"
    source: np.ndarray  # int [N]: which of the task's tables the row is from
    number: np.ndarray  # int [N]: the row's position under that table's header, from 0
    split: np.ndarray  # str [N]: its declared split, if any
    files: np.ndarray  # object [N]: its image's path, once that is found
    steps: list[tuple[str, int]] = field(default_factory=list)  # what was done, and the rows after it
    notes: list[str] = field(default_factory=list)

    def take(self, rows: np.ndarray, step: str) -> None:
        """Go on with these rows, given as positions or as a mask, and record the step."""
        self.table, self.source, self.number = self.table.iloc[rows], self.source[rows], self.number[rows]
        self.split, self.files = self.split[rows], self.files[rows]
        self.steps.append((step, len(self.table)))

    def leave_out(self, unwanted: np.ndarray, step: str, reason: str) -> None:
        """Drop rows, record the step, and tell the user how many went and why."""
        if unwanted.any():
            self.notes.append(f"Left out {unwanted.sum():,} of the rows: {reason}.")
        self.take(~unwanted, step)
