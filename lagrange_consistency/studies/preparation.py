"""Everything that is checked, and said, before training starts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lagrange_consistency.budget import bounds
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.copies import check_leaks
from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.data.phantom import phantom_task
from lagrange_consistency.data.schema import SPLITS, Cohort
from lagrange_consistency.data.splits import check_splits, fold_splits
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import RULES, Rules
from lagrange_consistency.settings import SHORTCUT, Limits, Recipe, Study
from lagrange_consistency.studies.display import Display
from lagrange_consistency.training.defaults import image_sizes
from lagrange_consistency.training.validation import Validator


def load_splits(study: Study, recipe: Recipe, folds: int | None, display: Display) -> list[Dataset]:
    """The data once for each of its splits: the task's own, or each fold's and then the final model's."""
    sizes = image_sizes(recipe)
    with display.bar("Reading the task" if study.data else "Drawing the synthetic phantom"):
        cohort = read_cohort(study.data or phantom_task(), () if folds else SPLITS)
    if recipe.architecture == "class-only":
        rules = Rules.from_names([], {name: {} for name in cohort.rules.classes})
        cohort = replace(cohort, rules=rules, findings=cohort.findings[:, :0])
    elif recipe.architecture == "bottleneck" and not cohort.rules.findings:
        raise InputError("a bottleneck model needs findings, and the task has none")
    with display.bar("Decoding images") as progress:
        dataset = load_dataset(cohort, *sizes, progress=progress)
    datasets = [dataset.with_split(split) for split in fold_splits(dataset, folds)] if folds else [dataset]
    for each in datasets:
        check_leaks(each)
        for split in SPLITS[: 2 if folds else 3]:
            if not len(each.cohort.rows(split)):
                raise InputError(f"the {split} split has no images left")
            if study.eps_shortcut and not (
                each.masks is not None and each.masks.marked[each.cohort.rows(split)].any()
            ):
                raise InputError(
                    f"--eps-shortcut needs masks (`ignore_mask`), and the {split} split has none"
                )
    return datasets


def notes_on(validators: Sequence[Validator], budgets: Sequence[Limits]) -> list[str]:
    """What the user should know of the labels and the splits."""
    cohorts = [validator.cohort for validator in validators]
    first, validator = cohorts[0], validators[0]
    notes = [note for cohort in cohorts for note in check_splits(cohort)]
    if len(cohorts) > 1:
        notes = [note if note in first.notes else f"In a fold: {note}" for note in notes]
        if first.declared_split:
            notes.append("Folds are drawn from train and val. Any test split is left for `evaluate`.")
    if first.rules.findings:
        notes.append(_label_breaks(first))
    tested = np.concatenate([cohort.rows("test") for cohort in cohorts])
    limited = {(eps, name == SHORTCUT) for limits in budgets for name, eps in limits.by_rate().items()}
    for eps, marked_only in sorted(limited):
        notes += _too_small(validator, tested, eps, marked_only)
    return list(dict.fromkeys(notes))


def _too_small(validator: Validator, tested: np.ndarray, eps: float, marked_only: bool) -> Iterator[str]:
    groups, validation, kind = (
        validator.cohort.groups,
        validator.rows,
        "marked images" if marked_only else "images",
    )
    if marked_only and validator.marked is not None:
        validation, tested = validation[validator.marked[validation]], tested[validator.marked[tested]]
    for split, rows in (("validation", validation), ("test", tested)):
        if needed := _needed(groups[rows], eps, validator.confidence):
            effect = f"Training aims at {eps / 2:g}" if split == "validation" else "It cannot be certified"
            yield (
                f"The {split} split is too small to show eps {eps:g}: it has {len(rows):,} {kind} "
                f"and needs {needed:,}. {effect}."
            )
    for (column, values), index in zip(validator.columns.items(), validator.subgroups[tested].T, strict=True):
        members = {value: tested[index == position] for position, value in enumerate(values)}
        needs = {value: _needed(groups[rows], eps, validator.confidence) for value, rows in members.items()}
        if small := [f"{value} ({len(members[value])} of {need})" for value, need in needs.items() if need]:
            yield f"Too few test {kind} to certify eps {eps:g} for {column}: {', '.join(small)}."


def _needed(groups: np.ndarray, eps: float, confidence: float) -> int:
    """How many such images would certify `eps`, or 0 if these can."""
    enough = bounds.smallest_eps(groups, confidence) <= eps
    return 0 if enough else bounds.images_needed(eps, confidence, bounds.crowding(groups))


def _label_breaks(cohort: Cohort) -> str:
    rows = np.flatnonzero(np.isin(cohort.split, SPLITS[:2]) & (cohort.classes >= 0))
    counts = cohort.rules.broken_by(cohort.classes[rows], cohort.findings[rows]).sum(axis=0)
    shares = " and ".join(
        f"{name} on {n:,} ({n / len(rows):.1%})" for name, n in zip(RULES, counts, strict=True)
    )
    return (
        f"Of {len(rows):,} training and validation images with a class, the labels themselves show {shares}."
    )
