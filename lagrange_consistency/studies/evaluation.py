"""Scoring a saved model on another cohort."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from rich.console import Console

from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.data.schema import UNKNOWN, Cohort
from lagrange_consistency.errors import InputError, suggest
from lagrange_consistency.logic.rates import RATES
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models.saved import Model
from lagrange_consistency.settings import SHORTCUT, Limits
from lagrange_consistency.studies.display import Display
from lagrange_consistency.studies.scoring import Score, score
from lagrange_consistency.training.validation import Validator


def evaluate(
    model: Model,
    task: str | Path,
    split: str | None = None,
    repair: bool = False,
    console: Console | None = None,
) -> Score:
    """Rates, bounds and accuracies on a task, under the model's own rules and budgets.

    `split` is train, val, test or all. By default it is test where the task declares one, and else all.
    Patients with an image that the model was trained or steered on are left out.
    """
    with Display(console or Console()) as display:
        cohort = _in_terms_of(read_cohort(Path(task), require=()), model.rules)
        with display.bar("Decoding images") as progress:
            dataset = load_dataset(cohort, 0, preprocessing=model.preprocessing, progress=progress)
        cohort = dataset.cohort
        split = split or ("test" if cohort.declared_split and len(cohort.rows("test")) else "all")
        chosen = cohort.split != "" if split == "all" else cohort.split == split
        seen = np.isin(cohort.groups, cohort.groups[np.isin(dataset.hashes, model.seen)])
        rows = np.flatnonzero(chosen & ~seen)
        if not len(rows):
            raise InputError(f"{task} has no image in the split {split!r} that is new to the model")
        for note in cohort.notes:
            display.say(note)
        left_out = (
            f", leaving out {n:,} of patients that the model has seen" if (n := (chosen & seen).sum()) else ""
        )
        display.say(f"Scoring {len(rows):,} images ({split}) of {cohort.name}{left_out}.")
        with display.bar("Predicting"):
            logits = model.logits(dataset.images, rows, dataset.masks)
    validator = Validator(dataset, model.confidence)
    measurable = [*RATES, *[SHORTCUT] * (validator.marked is not None and bool(validator.marked[rows].any()))]
    budgets = {each["name"]: each["budget"] for each in model.bounds if each["name"] in measurable}
    if not budgets:
        raise InputError(
            f"the model's only budget is on shortcuts, so {task} needs images with an `ignore_mask`"
        )
    return score(
        validator,
        validator.counter(Limits(max(budgets.values()), **budgets)),
        rows,
        logits,
        repair or model.repaired,
    )


def _in_terms_of(cohort: Cohort, rules: Rules) -> Cohort:
    """The cohort's labels matched by name to the model's. A finding that it lacks is unknown."""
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
    return replace(cohort, rules=rules, classes=classes, findings=findings)
