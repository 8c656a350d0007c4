"""This module reads decisions and probabilities back from a table of predictions, without torch.

Columns are found by position, because a finding may share its name with another column.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.spreadsheets import inert

Probabilities = tuple[np.ndarray, np.ndarray]
"""The probabilities of the classes [N, C] and of the findings' columns [N, K]."""

_FIRST_FINDING = 2  # after `image` and `prediction`


def read_predictions(path: Path, rules: Rules) -> pd.DataFrame:
    """Read a predictions file. Names stay text, even one such as `NA` or `01`."""
    kinds: list[type] = [str, str, *(str if each.categories else int for each in rules.variables)]
    kinds += [*[float] * (len(rules.classes) + len(rules.findings)), str]
    try:
        table = pd.read_csv(path, dtype=dict(enumerate(kinds)), keep_default_na=False)
        if len(table.columns) != len(kinds):
            raise ValueError(f"it has {len(table.columns)} columns, and the task needs {len(kinds)}")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the predictions in {path}: {str(error).strip()}") from error
    return table


def decisions(table: pd.DataFrame, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """Return the predicted classes [N], and the findings [N, K] as 0 or 1."""
    findings = np.zeros((len(table), len(rules.findings)), dtype=np.int8)
    for position, variable in enumerate(rules.variables, _FIRST_FINDING):
        cells = table.iloc[:, position]
        if variable.categories:
            chosen = np.array(variable.columns)[_positions(cells, variable.categories)]
            findings[np.arange(len(table)), chosen] = 1
        else:
            findings[:, variable.columns[0]] = cells.astype(np.int8)
    return _positions(table.iloc[:, 1], rules.classes), findings


def probabilities(table: pd.DataFrame, rules: Rules) -> Probabilities:
    """Return the `p_class` columns [N, C] and the `p_finding` columns [N, K]."""
    start, classes = _FIRST_FINDING + len(rules.variables), len(rules.classes)
    numbers = table.iloc[:, start : start + classes + len(rules.findings)].to_numpy(dtype=float)
    return numbers[:, :classes], numbers[:, classes:]


def _positions(cells: pd.Series, names: Sequence[str]) -> np.ndarray:
    """Return each cell's index among the names, whether or not it was escaped for spreadsheets."""
    index = {spelling: position for position, name in enumerate(names) for spelling in (name, inert(name))}
    found = cells.astype(str).map(index)
    if found.isna().any():
        strange = cells[found.isna()].iloc[0]
        raise InputError(f"the predictions' column {cells.name!r} holds the unknown value {strange!r}")
    return found.to_numpy(dtype=np.int64)
