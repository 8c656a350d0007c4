"""These functions score a model's decisions on images that no choice has seen."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from lagrange_consistency.budget import bounds
from lagrange_consistency.budget.constraints import Outputs, flipped
from lagrange_consistency.budget.counting import RateCounter
from lagrange_consistency.data.schema import Cohort
from lagrange_consistency.logic import rates
from lagrange_consistency.logic.repair import decide
from lagrange_consistency.models.prediction_reader import Probabilities
from lagrange_consistency.models.predictions import prediction_table
from lagrange_consistency.report.metrics import auc
from lagrange_consistency.settings import SHORTCUT
from lagrange_consistency.training import scores
from lagrange_consistency.training.validation import Validator

EXPECTED_FOR_COLLAPSE = 5  # images of a value, by the labels, before its absence counts as a collapse
CHANCE_ERRORS, CHANCE_MARGIN = 2.33, 0.03  # standard errors, and the least share, by which to beat guessing


class Score(NamedTuple):
    """A score holds all figures of one model on one set of images."""

    summary: dict[str, Any]
    budgets: list[dict[str, Any]]  # one for each of the counter's rates
    findings: list[dict[str, Any]]  # one for each finding
    predictions: pd.DataFrame


def score(
    validator: Validator,
    counter: RateCounter,
    rows: np.ndarray,
    decoded: tuple[Tensor, Tensor],
    probabilities: Probabilities,
) -> Score:
    """Score the decoded logits and the probabilities that a model gives to `rows`."""
    cohort, confidence = validator.cohort, validator.confidence
    rules, groups, classes = cohort.rules, cohort.groups[rows], cohort.classes[rows]
    outputs = validator.outputs(decoded, rows)
    logits = outputs.classes, outputs.findings
    predicted, present = (part.numpy() for part in decide(*logits, rules))
    budgets = _budgets(counter, outputs, groups)

    summary: dict[str, Any] = {}
    for name, breaks in rates.RATES.items():
        own = breaks(*logits, rules).numpy()
        summary |= {name: float(own.mean()), f"{name}_upper": bounds.upper_bound(own, groups, confidence)}
    if validator.has_masks:
        marked = validator.facts.marked[rows]
        flips = flipped(outputs).numpy()[marked]
        summary |= {
            SHORTCUT: scores.mean_known(flips),
            f"{SHORTCUT}_upper": bounds.upper_bound(flips, groups[marked], confidence),
            "auc_unmarked": auc(
                probabilities[0][~marked], classes[~marked], groups[~marked], confidence
            ).value,
            "f1_unmarked": _f1(predicted[~marked], classes[~marked], len(rules.classes)),
        }
    balanced = scores.finding_balanced_accuracies(present, cohort.findings[rows], rules)
    said, truth = (scores.finding_values(each, rules) for each in (present, cohort.findings[rows]))
    known = (truth >= 0).sum(axis=0)
    accuracies = np.where(known > 0, (said == truth).sum(axis=0) / known.clip(1), np.nan)
    summary |= {
        "incompatible_count": rates.incompatible_count(*logits, rules).double().mean().item(),
        "met": all(each["met"] for each in budgets),
        "certified": all(each["certified"] for each in budgets if each["images"] or not each["subgroup"]),
        "budget_used": max((each["rate"] or 0) / each["budget"] for each in budgets),
        "balanced_accuracy": scores.balanced_accuracy(predicted, classes),
        "accuracy": scores.mean_known(np.where(classes >= 0, predicted == classes, np.nan)),
        **dict(
            zip(
                ("auc", "auc_low", "auc_high"),
                auc(probabilities[0], classes, groups, confidence),
                strict=True,
            )
        ),
        "f1": _f1(predicted, classes, len(rules.classes)),
        "finding_balanced_accuracy": scores.mean_known(balanced),
        "finding_accuracy": scores.mean_known(accuracies),
        "collapsed": "; ".join(_collapsed(cohort, predicted, present)),
        "near_chance": _near_chance(predicted, classes, groups, len(rules.classes)),
    }
    per_finding = [
        {"finding": variable.name, "accuracy": accuracy, "balanced_accuracy": own}
        for variable, accuracy, own in zip(rules.variables, accuracies, balanced, strict=True)
    ]
    table = prediction_table([cohort.names[row] for row in rows], probabilities, logits, rules)
    return Score(summary, budgets, per_finding, table)


def frontier_figures(
    validator: Validator, rows: np.ndarray, decoded: tuple[Tensor, Tensor]
) -> dict[str, float]:
    """Return those few figures of `score` that a point of a frontier has."""
    cohort, logits = validator.cohort, validator.outputs(decoded, rows)[:2]
    predicted, present = (part.numpy() for part in decide(*logits, cohort.rules))
    of_findings = scores.finding_balanced_accuracies(present, cohort.findings[rows], cohort.rules)
    return {
        "inconsistency": rates.inconsistent(*logits, cohort.rules).double().mean().item(),
        "balanced_accuracy": scores.balanced_accuracy(predicted, cohort.classes[rows]),
        "finding_balanced_accuracy": scores.mean_known(of_findings),
    }


def describe_rates(counter: RateCounter) -> list[dict[str, Any]]:
    """Return the columns of budgets.csv that say which rate each line is about."""
    return [
        {
            "name": rate.name,
            "rule": rate.rule,
            "column": rate.column or "predicted class" * (not rate.overall),
        }
        | {"subgroup": rate.subgroup or "", "budget": rate.eps}
        for rate in counter.rates
    ]


def _budgets(counter: RateCounter, outputs: Outputs, groups: np.ndarray) -> list[dict[str, Any]]:
    lines, confidence = describe_rates(counter), counter.confidence or 0.95
    broken, eligible = counter.measure(outputs)
    for line, own, counted in zip(lines, broken.T, eligible.T, strict=True):
        rate, eps = float(own[counted].mean()) if counted.any() else None, line["budget"]
        upper = bounds.upper_bound(own[counted], groups[counted], confidence)
        line |= {"images": int(counted.sum()), "rate": rate, "upper": upper, "met": (rate or 0) <= eps}
        line |= {
            "certified": upper <= eps,
            "certifiable": bounds.smallest_eps(groups[counted], confidence) <= eps,
        }
    return lines


def _f1(predicted: np.ndarray, classes: np.ndarray, count: int) -> float:
    """Return the F1 of the second class if there are two, and else the mean over the labelled ones."""
    predicted, classes = predicted[classes >= 0], classes[classes >= 0]
    hits, said, true = (
        np.bincount(each, minlength=count) for each in (classes[predicted == classes], predicted, classes)
    )
    scored = (true > 0) & ((count > 2) | (np.arange(count) == 1))
    return scores.mean_known(2 * hits[scored] / (said + true)[scored])


def _near_chance(predicted: np.ndarray, classes: np.ndarray, groups: np.ndarray, count: int) -> bool:
    """Return whether the balanced accuracy is not clearly above that of guessing."""
    found = np.unique(classes[classes >= 0])
    if len(found) < 2:
        return False
    patients = np.array([len(np.unique(groups[classes == each])) for each in found])
    said = np.bincount(predicted[classes >= 0], minlength=count)[found] / (classes >= 0).sum()
    # A model that guesses has, for each class, the recall of how often it says that class.
    error = np.sqrt((said * (1 - said) / patients).sum()) / len(found)
    lead = scores.balanced_accuracy(predicted, classes) - said.mean()
    return bool(lead < max(CHANCE_ERRORS * error, CHANCE_MARGIN))


def _collapsed(cohort: Cohort, predicted: np.ndarray, present: np.ndarray) -> list[str]:
    """Name the classes and findings that are predicted under a twentieth as often as the labels suggest."""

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
