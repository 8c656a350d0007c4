"""A row's verdict is the word or two that results.csv gives for how it went."""

from collections.abc import Mapping, Sequence
from typing import Any

from lagrange_consistency.logic.rules import Rules

LEARNT_MARGIN = 0.1  # by which the validation accuracy must once have beaten guessing, before a collapse


def verdict(row: Mapping[str, Any], aimed: bool, slack: bool, once_learnt: bool) -> str:
    """Return a row's verdict.

    Args:
        row: Its line of results.csv.
        aimed: The method steered or searched for the validation target.
        slack: It learnt multipliers, and all ended at zero.
        once_learnt: The network was well above chance at some point of its training.
    """
    if row["near_chance"] and not (row["collapsed"] and once_learnt):
        return "did not learn"
    if not row["met"]:
        return "out of reach" if aimed and not row["within_target"] else "missed"
    if row["collapsed"]:
        return "met by collapse"
    if aimed and not row["within_target"]:
        return "met, but over target"
    return "slack" if slack else "met"


def was_once_learnt(history: Sequence[Mapping[str, float]], rules: Rules) -> bool:
    """Return whether any reading of a training had an accuracy well above that of guessing."""
    chances = [1 / len(rules.classes)]
    if rules.variables:
        chances.append(
            sum(1 / (len(each.categories) or 2) for each in rules.variables) / len(rules.variables)
        )
    return max(entry["accuracy"] for entry in history) > sum(chances) / len(chances) + LEARNT_MARGIN
