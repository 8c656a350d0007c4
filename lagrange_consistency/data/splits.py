"""Dividing groups among splits and folds, and checking the result."""

import hashlib
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.data.schema import SPLITS, UNKNOWN, Cohort
from lagrange_consistency.errors import InputError

VAL_PARTS = 4  # in a fold, one of this many parts of the other groups is the validation split


def hash_split(ids: np.ndarray, shares: Sequence[float] = (0.6, 0.2, 0.2)) -> np.ndarray:
    """Each row's split, from its group's id alone: row order and added rows move nobody."""
    positions, unique = pd.factorize(ids)
    digests = b"".join(hashlib.sha256(str(name).encode()).digest()[:4] for name in unique)
    points = np.frombuffer(digests, dtype=">u4") / 2**32
    edges = np.cumsum(shares)
    return np.array(SPLITS)[np.searchsorted(edges / edges[-1], points, side="right")][positions]


def fold_splits(data: Cohort | Dataset, k: int) -> list[np.ndarray]:
    """k splits in which one fold is "test", and a last one, without "test", for the final model.

    Folds are grouped and stratified by class. Given a dataset, identical images stay together too.
    A declared test split is set aside throughout.
    """
    cohort = data.cohort if isinstance(data, Dataset) else data
    if k < 2:
        raise InputError(f"--folds must be 2 or more, not {k}")
    used = np.isin(cohort.split, SPLITS[:2] if cohort.declared_split else SPLITS)
    rows = cohort.by_name[used[cohort.by_name]]
    groups = cohort.groups[rows]
    if isinstance(data, Dataset) and len(rows):
        groups = _join(groups, data.copies[rows])
    groups = pd.factorize(groups)[0]
    classes = cohort.classes[rows]
    if (count := len(np.unique(groups))) < max(k, 4):
        raise InputError(f"{k} folds need {max(k, 4)} groups or more, but there are {count}")

    splits = []
    for test in [*_parts(classes, groups, k), np.array([], dtype=np.int64)]:
        rest = np.setdiff1d(np.arange(len(rows)), test)
        count = min(VAL_PARTS, len(np.unique(groups[rest])))
        if count < 2:
            raise InputError(f"{k} folds leave one group for both training and validation; use more folds")
        # A rare class is kept for training: prefer the part that takes no class away from it.
        parts = [rest[part] for part in _parts(classes[rest], groups[rest], count)]
        val = max(parts, key=lambda part: len(np.unique(classes[np.setdiff1d(rest, part)])))
        split = np.full(len(cohort.split), "", dtype="U5")
        split[rows], split[rows[val]], split[rows[test]] = "train", "val", "test"
        splits.append(split)
    return splits


def _parts(classes: np.ndarray, groups: np.ndarray, count: int) -> list[np.ndarray]:
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold

    if np.unique(classes, return_counts=True)[1].max() >= count:
        with warnings.catch_warnings(
            action="ignore", category=UserWarning
        ):  # check_splits names rare classes
            if len(np.unique(groups)) == len(groups):
                folds = StratifiedKFold(count, shuffle=True, random_state=0).split(classes, classes)
            else:
                folds = StratifiedGroupKFold(count, shuffle=True, random_state=0).split(
                    classes, classes, groups
                )
            parts = [part for _, part in folds]
        if all(map(len, parts)):
            return parts
    return [part for _, part in GroupKFold(count).split(classes, classes, groups)]


def _join(groups: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Groups in which those that share an image are one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    left, right = pd.factorize(groups)[0], pd.factorize(hashes)[0] + len(groups)
    graph = coo_array((np.ones(len(groups)), (left, right)), shape=(2 * len(groups),) * 2)
    return connected_components(graph, directed=False)[1][left]


def require_rules(cohort: Cohort) -> None:
    """Raise if the task has findings but no rule ties them to anything, so every budget would be met."""
    rules = cohort.rules
    if rules.findings and not rules.definitions and not any(rules.supported_by + rules.incompatible_with):
        cure = "list findings under a class's `supported_by` or `incompatible_with`, or write `rules`"
        raise InputError(f"there is no rule to keep: {cure}")


def check_splits(cohort: Cohort) -> list[str]:
    """Raise if a class cannot be learnt. Return the cohort's notes, and what else each split lacks."""
    notes = list(cohort.notes)
    for split in SPLITS:
        rows = cohort.rows(split)
        if not len(rows) and split != "train":
            continue
        present = set(cohort.classes[rows].tolist())
        if lacking := [name for index, name in enumerate(cohort.rules.classes) if index not in present]:
            if split == "train":
                hint = "label some, merge it into another class with `values:`, or move it to `leave_out:`"
                raise InputError(f"class {lacking[0]!r} has no labelled training image; {hint}")
            notes.append(f"The {split} split has no image of class {_names(lacking)}.")
        findings, names = cohort.findings[rows], np.array(cohort.rules.findings, dtype=object)
        labelled = (findings != UNKNOWN).any(axis=0)
        for what, lacks in (
            ("label", ~labelled),
            ("positive", labelled & ~(findings == 1).any(axis=0)),
            ("negative", labelled & ~(findings == 0).any(axis=0)),
        ):
            if lacks.any():
                notes.append(f"The {split} split has no {what} for finding {_names(names[lacks].tolist())}.")
    return notes


def _names(names: list[str]) -> str:
    return ", ".join(map(repr, names[:8])) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
