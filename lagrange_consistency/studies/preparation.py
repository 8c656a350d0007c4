"""A study's data is loaded and checked here, before any training, and its weaknesses are put in words."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lagrange_consistency.budget import bounds
from lagrange_consistency.data.copies import check_leaks
from lagrange_consistency.data.dataset import Dataset, Preprocessing
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.data.schema import SPLITS, Cohort
from lagrange_consistency.data.splits import check_splits, require_rules
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.analysis import analyse
from lagrange_consistency.models.traits import size_multiple
from lagrange_consistency.report.wording import listed
from lagrange_consistency.settings import SHORTCUT, Limits, Recipe, Study
from lagrange_consistency.studies.data import StudyData
from lagrange_consistency.studies.display import Display
from lagrange_consistency.training.defaults import Plan, backbone_of, image_sizes
from lagrange_consistency.training.frozen.features import VIEWS, FeatureCache, view_count
from lagrange_consistency.training.validation import Validator

LOG_SECONDS = 30  # between lines on the time left, where there is no terminal for a bar


def needed_splits(study: Study, folds: int | None) -> tuple[str, ...]:
    """Return the splits that each of a study's datasets must have."""
    return SPLITS[:2] if folds or not study.score_test else SPLITS


def decode_images(
    cohort: Cohort, recipe: Recipe, device: str, display: Display, preprocessing: Preprocessing | None = None
) -> Dataset:
    """Decode a cohort's images at the size that suits the backbone, or with a given preprocessing."""
    multiple = size_multiple(backbone_of(recipe, device))
    with display.bar("Decoding images") as progress:
        return load_dataset(
            cohort, *image_sizes(recipe, device), preprocessing, progress=progress, multiple_of=multiple
        )


def embed_images(data: StudyData, plan: Plan, display: Display) -> None:
    """Fill the feature cache with all that a frozen backbone's trainings and scores will read."""
    cohorts = [dataset.cohort for dataset, _ in data.splits]
    wanted = np.zeros((VIEWS, len(cohorts[0].names)), dtype=bool)
    for cohort in cohorts:
        wanted[: view_count(cohort), cohort.rows("train")] = wanted[0, cohort.rows("val")] = True
        wanted[0, cohort.rows("test")] |= data.study.score_test
    views, rows = np.nonzero(wanted)
    started = logged = time.monotonic()
    with display.bar("Embedding images") as bar:

        def progress(done: int, total: int) -> None:
            nonlocal logged
            bar(done, total)
            if not display.console.is_terminal and (now := time.monotonic()) > logged + LOG_SECONDS:
                logged, left = now, (now - started) * (total - done) / done
                display.say(f"  embedded {done:,}/{total:,} views of images; about {left:.0f} s left")

        FeatureCache(data.splits[0].dataset, plan).fill(rows, views, progress)


def budgets_for(study: Study, cohort: Cohort) -> list[Limits]:
    """Return a study's budgets. A task without rules is refused, unless there are other constraints."""
    budgets = study.budgets()
    try:
        if set(budgets[0].by_rate(cohort.rules)) - {SHORTCUT}:
            require_rules(cohort)
    except InputError:
        if study.eps or not (study.constraints or study.min_sensitivity):
            raise
        return [replace(budgets[0], incompatibility=None, insufficiency=None, each_rule=None)]
    return budgets


def check_data(data: StudyData, budgets: Sequence[Limits]) -> None:
    """Refuse a leak between splits, an empty split, and a budget that no image counts towards."""
    for dataset, validator in data.splits:
        check_leaks(dataset)
        for split in needed_splits(data.study, data.folds):
            if not len(rows := dataset.cohort.rows(split)):
                raise InputError(f"the {split} split has no images left")
            if data.study.eps_shortcut and not validator.facts.marked[rows].any():
                raise InputError(
                    f"--eps-shortcut needs masks (`ignore_mask`), and the {split} split has none"
                )
        counter = validator.counter(budgets[0])
        counted = validator.counted(counter, validator.rows)
        for rate in counter.rates:
            if rate.overall and not len(counted.get(rate.name, [None])):
                raise InputError(f"no validation image counts towards {rate.name!r}, so it cannot be held")


def absent_classes(data: StudyData) -> dict[str, list[str]]:
    """Return the classes that any validation split lacks, and those that the scored images lack."""
    cohorts = [dataset.cohort for dataset, _ in data.splits]
    names, scored = cohorts[0].rules.classes, scored_rows(data)
    present = {"val": set.intersection(*(set(each.classes[each.rows("val")]) for each in cohorts))}
    if len(scored):
        present["test"] = set(cohorts[0].classes[scored])
    return {split: [name for i, name in enumerate(names) if i not in own] for split, own in present.items()}


def scored_rows(data: StudyData) -> np.ndarray:
    """Return the rows of the test split, or of all folds' test splits, in the order of the splits."""
    return np.concatenate([dataset.cohort.rows("test") for dataset, _ in data.splits])


def notes_on(data: StudyData, budgets: Sequence[Limits]) -> list[str]:
    """Return what the user should know of the labels, the rules and the splits."""
    cohorts = [dataset.cohort for dataset, _ in data.splits]
    first = cohorts[0]
    notes = [note for cohort in cohorts for note in check_splits(cohort)]
    if data.folds:
        notes = [note if note in first.notes else f"In a fold: {note}" for note in notes]
        if first.declared_split:
            notes.append("Folds are drawn from train and val. Any test split is left for `evaluate`.")
    if first.rules.findings:
        notes += [*analyse(first.rules), _label_breaks(first)]
    validator = data.splits[0].validator
    for limits in budgets:
        notes += _too_small(validator, limits, "validation", validator.rows)
        if data.study.score_test:
            notes += _too_small(validator, limits, "test", scored_rows(data))
    return list(dict.fromkeys(notes))


def _too_small(validator: Validator, limits: Limits, split: str, rows: np.ndarray) -> Iterator[str]:
    counter, groups = validator.counter(limits), validator.cohort.groups
    counted, small = validator.counted(counter, rows), {}  # type: ignore[var-annotated]
    for rate in counter.rates:
        own = counted.get(rate.name)
        if own is None or bounds.smallest_eps(groups[own], validator.confidence) <= rate.eps:
            continue
        needed = bounds.images_needed(rate.eps, validator.confidence, bounds.crowding(groups[own]))
        kind = "images" if len(counted.get(rate.rule, rows)) == len(rows) else f"images for {rate.rule}"
        if rate.overall:
            target = (counter.targets or {}).get(rate.name, rate.eps)
            effect = f"Training aims at {target:.3g}" if split == "validation" else "It cannot be certified"
            yield (
                f"The {split} split is too small to show eps {rate.eps:g}: it has {len(own):,} {kind} "
                f"and needs {needed:,}. {effect}."
            )
        elif split == "test":
            cases = small.setdefault((kind, rate.eps, rate.column), {})
            cases[f"{rate.subgroup} ({len(own)} of {needed})"] = None
    for (kind, eps, column), cases in small.items():
        yield f"Too few test {kind} to certify eps {eps:g} for {column}: {', '.join(cases)}."


def _label_breaks(cohort: Cohort) -> str:
    rows = np.flatnonzero(np.isin(cohort.split, SPLITS[:2]) & (cohort.classes >= 0))
    counts = cohort.rules.broken_by(cohort.classes[rows], cohort.findings[rows]).sum(axis=0)
    pairs = zip(cohort.rules.names, counts, strict=True)
    shares = listed((f"{name} on {n:,} ({n / len(rows):.1%})" for name, n in pairs), most=12)
    return (
        f"Of {len(rows):,} training and validation images with a class, the labels themselves show {shares}."
    )
