"""`evaluate` scores a saved model on another cohort."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from rich.console import Console

from lagrange_consistency.budget.constraints import Constraint, limited
from lagrange_consistency.budget.counting import RateCounter
from lagrange_consistency.budget.sensitivity import min_sensitivity
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.data.schema import SPLITS, UNKNOWN, Cohort
from lagrange_consistency.errors import InputError, suggest
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models.saved import Model
from lagrange_consistency.report.wording import listed
from lagrange_consistency.settings import DEFAULT_REGULARIZER, SHORTCUT, Limits
from lagrange_consistency.studies.display import Display
from lagrange_consistency.studies.scoring import Score, score
from lagrange_consistency.training.validation import Validator


def evaluate(
    model: Model,
    task: str | Path,
    split: str | None = None,
    repair: bool = False,
    console: Console | None = None,
    *,
    constraints: Sequence[Constraint] = (),
    cropped: bool = False,
    new_patients: bool = False,
) -> Score:
    """Return a model's rates, bounds and accuracies on a task, under its own rules and overall budgets.

    Patients that the model was trained or steered on are left out, whether their id or an image shows it.

    Args:
        model: What `load_model` returned.
        task: The cohort's task file.
        split: train, val, test or all. The default is test where the task declares one, and else all.
        repair: Score the repaired predictions.
        console: Where to print.
        constraints: Your own constraints to count too, since a model's file holds no code.
        cropped: The model takes crops, and the task's images are such crops already.
        new_patients: The task numbers its patients in its own way, so an equal id is no sign of one patient.
    """
    if split not in (None, *SPLITS, "all"):
        raise InputError(f"unknown split {split!r}; {suggest(str(split), [*SPLITS, 'all'])}")
    with Display(console or Console()) as display:
        cohort = _in_terms_of(read_cohort(Path(task), require=(), for_training=False), model.rules)
        with display.bar("Decoding images") as progress:
            dataset = load_dataset(cohort, 0, None, model.preprocessing, progress, cropped=cropped)
        cohort = dataset.cohort
        split = split or ("test" if cohort.declared_split and len(cohort.rows("test")) else "all")
        rows, left_out = _new_rows(model, dataset, split, new_patients)
        if not len(rows):
            raise InputError(f"{task} has no image in the split {split!r} that is new to the model{left_out}")
        validator = Validator(dataset, model.confidence, constraints=[*_floors(model), *constraints])
        counter = _counter(model, validator, rows)
        if not counter.rates:
            cure = "images with an `ignore_mask`, or that budget's constraint in `constraints`"
            raise InputError(f"none of the model's budgets can be counted on {task}; it needs {cure}")
        for note in cohort.notes:
            display.say(note)
        display.say(f"Scoring {len(rows):,} images ({split}) of {cohort.name}{left_out}.")
        if uncounted := [name for name in _overall_budgets(model) if name not in counter.names]:
            display.say(f"The model's budget on {listed(uncounted)} is not counted here.")
        with display.bar("Predicting"):
            logits = model.logits(dataset.images, rows, dataset.masks)
    probabilities = model.probabilities(*validator.outputs(logits, rows)[:2])
    return score(validator, counter, rows, model.decode(*logits, repair), probabilities)


def _new_rows(model: Model, dataset: Dataset, split: str, new_patients: bool) -> tuple[np.ndarray, str]:
    """Return a split's rows of patients that the model has not seen, and a clause on those that it has."""
    cohort = dataset.cohort
    chosen = cohort.split != "" if split == "all" else cohort.split == split
    copies = np.isin(dataset.copies, dataset.copies[np.isin(dataset.hashes, model.seen)])
    seen = by_image = np.isin(cohort.groups, cohort.groups[copies])
    ids = np.array(cohort.group_ids or [], dtype=object)
    if len(ids) and not new_patients:
        seen = by_image | model.has_seen_patients(ids)
    clause = (
        f", leaving out {n:,} of patients that the model has seen" if (n := (chosen & seen).sum()) else ""
    )
    if (by_id := chosen & seen & ~by_image).any():
        clause += f" (by their ids: {listed(ids[by_id], 3)}; if those are other people, give --new-patients)"
    return np.flatnonzero(chosen & ~seen), clause


def _overall_budgets(model: Model) -> dict[str, float]:
    """Return the model's budgets on all images, by name. Format 1 marked a subgroup's only by a colon."""
    return {
        each["name"]: each["budget"] for each in model.bounds if not each.get("subgroup", ":" in each["name"])
    }


def _floors(model: Model) -> list[Constraint]:
    budgets = _overall_budgets(model)
    possible = (min_sensitivity(model.rules, name, 0.5) for name in model.rules.classes)
    return [replace(each, eps=budgets[each.name]) for each in possible if each.name in budgets]


def _counter(model: Model, validator: Validator, rows: np.ndarray) -> RateCounter:
    budgets = _overall_budgets(model)
    if not validator.facts.marked[rows].any():
        budgets.pop(SHORTCUT, None)
    on_every_rate = limited(model.rules, Limits.of(0.5, total=0.5, shortcut=0.5), DEFAULT_REGULARIZER)
    own = [replace(each, eps=budgets[each.name]) for each in on_every_rate if each.name in budgets]
    return RateCounter([*own, *validator.own_constraints], model.confidence)


def _in_terms_of(cohort: Cohort, rules: Rules) -> Cohort:
    """Match a cohort's labels to the model's by name. A finding that it lacks is unknown."""
    own = cohort.rules
    for kind, names, known in (
        ("class", own.classes, rules.classes),
        ("finding", own.findings, rules.findings),
    ):
        if strange := [name for name in names if name not in known]:
            raise InputError(f"the model has no {kind} {strange[0]!r}; {suggest(strange[0], known)}")
    classes = np.array([*map(rules.classes.index, own.classes), UNKNOWN])[cohort.classes]
    findings = np.full((len(classes), len(rules.findings)), UNKNOWN, dtype=np.int8)
    findings[:, [rules.findings.index(name) for name in own.findings]] = cohort.findings
    for (
        variable
    ) in rules.categorical:  # a category that the cohort never uses is absent where another is known
        columns = findings[:, list(variable.columns)]
        findings[:, list(variable.columns)] = np.where(
            (columns == 1).any(axis=1, keepdims=True), columns == 1, UNKNOWN
        )
    return replace(cohort, rules=rules, classes=classes, findings=findings)
