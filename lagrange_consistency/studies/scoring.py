"""Scoring predictions on images that no choice has seen."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from lagrange_consistency.budget import bounds
from lagrange_consistency.budget.constraints import flipped
from lagrange_consistency.budget.counting import RateCounter
from lagrange_consistency.logic import rates
from lagrange_consistency.models.predictions import prediction_table
from lagrange_consistency.settings import SHORTCUT
from lagrange_consistency.training import scores
from lagrange_consistency.training.validation import Validator

EXPECTED_FOR_COLLAPSE = 5  # images of a value, by the labels, before its absence counts as a collapse


class Score(NamedTuple):
    summary: dict[str, Any]
    budgets: list[dict[str, Any]]  # one for each of the counter's rates
    findings: list[dict[str, Any]]  # one for each finding
    predictions: pd.DataFrame


def score(
    validator: Validator,
    counter: RateCounter,
    rows: np.ndarray,
    logits: tuple[Tensor, Tensor],
    repaired: bool,
) -> Score:
    cohort, confidence = validator.cohort, validator.confidence
    rules, groups = cohort.rules, cohort.groups[rows]
    classes, findings = cohort.classes[rows], cohort.findings[rows]
    outputs = validator.outputs(logits, rows, repaired)
    predicted, present = outputs.classes.argmax(dim=1).numpy(), (outputs.findings > 0).numpy()

    budgets = []
    broken, eligible = counter.measure(outputs)
    for name, eps, own, counted in zip(
        counter.names, counter.eps.tolist(), broken.T, eligible.T, strict=True
    ):
        rate = float(own[counted].mean()) if counted.any() else None
        upper = bounds.upper_bound(own[counted], groups[counted], confidence)
        budgets.append(
            {
                "name": name,
                "budget": eps,
                "images": int(counted.sum()),
                "rate": rate,
                "upper": upper,
                "met": (rate or 0) <= eps,
                "certified": upper <= eps,
                "certifiable": bounds.smallest_eps(groups[counted], confidence) <= eps,
            }
        )

    summary: dict[str, Any] = {}
    for name, breaks in rates.RATES.items():
        own = breaks(outputs.classes, outputs.findings, rules).numpy()
        summary |= {name: float(own.mean()), f"{name}_upper": bounds.upper_bound(own, groups, confidence)}
    own_logits = logits if validator.marked is None else (logits[0][:, 0], logits[1][:, 0])
    probabilities = own_logits[0].double().softmax(dim=1).numpy()
    if validator.marked is not None:
        marked = validator.marked[rows]
        flips = flipped(outputs).numpy()[marked]
        summary |= {
            SHORTCUT: scores.mean_known(flips),
            f"{SHORTCUT}_upper": bounds.upper_bound(flips, groups[marked], confidence),
            "auc_unmarked": _auc(probabilities[~marked], classes[~marked]),
            "f1_unmarked": _f1(predicted[~marked], classes[~marked], len(rules.classes)),
        }
    balanced = scores.finding_balanced_accuracies(present, findings)
    known = (findings >= 0).sum(axis=0)
    accuracies = np.where(known > 0, (present == findings).sum(axis=0) / known.clip(1), np.nan)
    summary |= {
        "incompatible_count": rates.incompatible_count(*outputs[:2], rules).double().mean().item(),
        "met": all(each["met"] for each in budgets),
        "certified": all(each["certified"] for each in budgets if each["images"]),
        "budget_used": max((each["rate"] or 0) / each["budget"] for each in budgets),
        "balanced_accuracy": scores.balanced_accuracy(predicted, classes),
        "accuracy": scores.mean_known(np.where(classes >= 0, predicted == classes, np.nan)),
        "auc": _auc(probabilities, classes),
        "f1": _f1(predicted, classes, len(rules.classes)),
        "finding_balanced_accuracy": scores.mean_known(balanced),
        "finding_accuracy": scores.mean_known(accuracies),
        "collapsed": "; ".join(_collapsed(validator, predicted, present)),
    }
    per_finding = [
        {"finding": name, "accuracy": accuracy, "balanced_accuracy": own}
        for name, accuracy, own in zip(rules.findings, accuracies, balanced, strict=True)
    ]
    table = prediction_table([cohort.names[row] for row in rows], *own_logits, rules, repaired)
    return Score(summary, budgets, per_finding, table)


def _auc(probabilities: np.ndarray, classes: np.ndarray) -> float:
    """The mean of one class against the rest, over the labelled images."""
    from sklearn.metrics import roc_auc_score

    probabilities, classes = probabilities[classes >= 0], classes[classes >= 0]
    if len(found := np.unique(classes)) < 2:
        return float("nan")
    return float(np.mean([roc_auc_score(classes == each, probabilities[:, each]) for each in found]))


def _f1(predicted: np.ndarray, classes: np.ndarray, count: int) -> float:
    """Of the second class if there are two, and else the mean over the classes that the labels hold."""
    from sklearn.metrics import f1_score

    predicted, classes = predicted[classes >= 0], classes[classes >= 0]
    labels = [each for each in np.unique(classes) if count > 2 or each == 1]
    return float(f1_score(classes, predicted, labels=labels, average="macro")) if labels else float("nan")


def _collapsed(validator: Validator, predicted: np.ndarray, present: np.ndarray) -> list[str]:
    """Classes and findings that are predicted under a twentieth as often as the labels suggest."""
    cohort = validator.cohort

    def vanished(labels: np.ndarray, decisions: np.ndarray, value: int) -> bool:
        expected = len(decisions) * (labels == value).sum() / max((labels >= 0).sum(), 1)
        return expected >= EXPECTED_FOR_COLLAPSE and (decisions == value).sum() < expected / 20

    found = [
        f"class {name} is hardly ever predicted"
        for index, name in enumerate(cohort.rules.classes)
        if vanished(cohort.classes, predicted, index)
    ]
    for name, labels, decisions in zip(cohort.rules.findings, cohort.findings.T, present.T, strict=True):
        for value, word in ((1, "hardly ever"), (0, "nearly always")):
            if vanished(labels, decisions, value):
                found.append(f"finding {name} is {word} predicted")
    return found
