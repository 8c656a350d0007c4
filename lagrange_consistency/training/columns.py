"""The table's columns are turned into numbers, so that a constraint can read them on the device."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lagrange_consistency.data.spelling import MISSING_WORDS, loose
from lagrange_consistency.errors import InputError, suggest

Codes = dict[str, int]  # a text column's values, in their loose spelling


def encode_columns(table: pd.DataFrame) -> tuple[dict[str, Codes | None], np.ndarray]:
    """Return each column's codes (None if it holds numbers), and float32 [N, columns] with NaN if empty."""
    codes: dict[str, Codes | None] = {}
    values = np.empty(table.shape, dtype=np.float32)
    for position, name in enumerate(table):
        rows, cells = pd.factorize(table[name])
        words = [loose(cell) for cell in cells.tolist()]
        filled = [word not in ("", *MISSING_WORDS) for word in words]
        numbers = pd.to_numeric(pd.Series(words), errors="coerce").to_numpy(dtype=float)
        codes[name] = None
        if np.isnan(numbers[filled]).any():
            codes[name] = own = {word: code for code, word in enumerate(sorted(set(words) - {""}))}
            numbers = np.array([own.get(word, np.nan) for word in words])
        values[:, position] = numbers[rows]
    return codes, values


@dataclass(frozen=True, eq=False)
class TextColumn:
    """A text column of a batch. Comparing it with `==`, `!=` or `isin` gives booleans [B]."""

    name: str
    codes: Codes
    values: Tensor

    def __eq__(self, text: Any) -> Tensor:  # type: ignore[override]
        if loose(str(text)) not in self.codes:
            raise InputError(f"column {self.name!r} has no value {text!r}; {suggest(str(text), self.codes)}")
        return self.values == self.codes[loose(str(text))]

    def __ne__(self, text: Any) -> Tensor:  # type: ignore[override]
        return ~(self == text)

    def isin(self, texts: Iterable[Any]) -> Tensor:
        return torch.stack([self == text for text in texts]).any(dim=0)


class Columns(Mapping[str, Any]):
    """This mapping gives a batch's columns by name: numbers as a float tensor, and text as a `TextColumn`."""

    def __init__(self, codes: Mapping[str, Codes | None], values: Tensor) -> None:
        self._codes, self._values = codes, values

    def __getitem__(self, name: str) -> Any:
        for position, (header, codes) in enumerate(self._codes.items()):
            if loose(header) == loose(name):
                values = self._values[:, position]
                return values if codes is None else TextColumn(header, codes, values)
        raise InputError(f"the table has no column {name!r}; {suggest(name, self._codes)}")

    def __contains__(self, name: object) -> bool:
        return loose(str(name)) in map(loose, self._codes)

    def __iter__(self) -> Iterator[str]:
        return iter(self._codes)

    def __len__(self) -> int:
        return len(self._codes)
