"""Merging the rows of one image, as tables have them that give each reader or each box a row."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from lagrange_consistency.data.identifiers import words_of
from lagrange_consistency.data.schema import UNKNOWN
from lagrange_consistency.data.spelling import loose_cells
from lagrange_consistency.data.table import refuse

_READER = re.compile(
    r"(reader|rad|radiologist|rater|annotator|observer|grader|labell?er|worker|expert)( id| name| no)?"
)


def reader_column(columns: Iterable[str]) -> str:
    """The first column whose name says that it tells the readers apart, or nothing."""
    return next((name for name in columns if _READER.fullmatch(words_of(name))), "")


def merge_labels(labels: np.ndarray, images: np.ndarray, by: str, readers: np.ndarray | None) -> np.ndarray:
    """One label for each of the images, which are numbered from 0. UNKNOWN labels have no say.

    By "any", the highest label wins. By "majority", the most frequent does, and a tie is UNKNOWN. A reader
    has one vote, for the highest label on their rows.
    """
    merged = np.full(images.max() + 1, UNKNOWN, dtype=np.int64)
    votes = pd.DataFrame({"image": images, "label": labels, "reader": 0 if readers is None else readers})
    votes = votes[labels != UNKNOWN]
    if by == "any":
        winners = votes.groupby("image")["label"].max()
    else:
        if readers is not None:
            votes = votes.groupby(["image", "reader"], as_index=False)["label"].max()
        counts = votes.groupby(["image", "label"], as_index=False).size()
        top = counts[counts["size"] == counts.groupby("image")["size"].transform("max")]
        winners = top.drop_duplicates("image", keep=False).set_index("image")["label"]
    merged[winners.index.to_numpy()] = winners.to_numpy()
    return merged


def count_disagreements(labels: np.ndarray, images: np.ndarray) -> int:
    """The number of images whose rows have different known labels."""
    pairs = pd.DataFrame({"image": images, "label": labels})[labels != UNKNOWN].drop_duplicates()
    return pairs["image"][pairs["image"].duplicated()].nunique()


def first_rows(codes: np.ndarray) -> np.ndarray:
    """For each row, the first row that has its code."""
    _, first, positions = np.unique(codes, return_index=True, return_inverse=True)
    return first[positions]


def require_agreement(column: pd.Series, values: np.ndarray, images: np.ndarray, what: str) -> None:
    """Raise if the rows of an image differ in `values`, which were read from `column`."""
    first = first_rows(images)
    if (differs := values != values[first]).any():
        other = column.index[first[differs.argmax()]]
        refuse(column, differs, f"gives another {what} than {other}, which has the same image")


def agreed_cells(table: pd.DataFrame, images: np.ndarray, fixed: Iterable[str]) -> pd.DataFrame:
    """The table with empty cells wherever the rows of an image differ, except in the `fixed` columns."""
    first, columns = first_rows(images), dict(table.items())
    for name in columns.keys() - set(fixed):
        codes = pd.factorize(loose_cells(table[name]))[0]
        columns[name] = table[name].where(np.bincount(images, codes != codes[first])[images] == 0, "")
    return pd.DataFrame(columns)
