"""These functions say in words what a study was asked: its recipe, and its task's rules."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lagrange_consistency.logic.rules import RULES, Rules
from lagrange_consistency.report.wording import UNKNOWN, Cell, Table, counted, exact, listed, percent

MOST_CLASS_LISTS = 20


def recipe(plan: Mapping[str, Any], preprocessing: Mapping[str, Any]) -> str:
    """Return sentences on the backbone, the image size and the augmentation of a stored plan."""
    traits = ["pretrained"] * bool(plan.get("pretrained")) + ["frozen"] * bool(plan.get("freeze"))
    parts = [
        f"Backbone {plan['backbone']}" + f" ({', '.join(traits)})" * bool(traits),
        f"{'crops' if preprocessing.get('crop') else 'images'} of {preprocessing['size']} px",
        f"{counted(plan['steps'], 'step')} of {plan['batch_size']} images",
        *["self-training"] * bool(plan.get("self_training")),
    ]
    given = plan["augmentation"]
    changes = [f"{side} flips" for side in ("horizontal", "vertical") if given.get(f"{side}_flip")]
    changes += [f"turns of up to {given['rotation']:g}°"] if given.get("rotation") else []
    changes += [
        f"{name} {exact(given[name])}"
        for name in ("shift", "zoom", "brightness", "contrast")
        if given.get(name)
    ]
    return f"{', '.join(parts)}. Augmentation: {', '.join(changes) or 'none'}."


def rules_in_words(rules: Rules, classes: np.ndarray, findings: np.ndarray) -> Table:
    """List each rule in words, with how many images' labels ([N] and [N, K]) surely break it."""
    body, is_labelled = [], (classes >= 0) | (findings >= 0).any(axis=1)
    for rule, broken in zip(rules.each, rules.broken_by(classes, findings).T, strict=True):
        own = broken[classes >= 0 if rule.name in RULES else is_labelled]  # a class's lists need a class
        share = f"{own.sum():,} of {len(own):,} ({percent(own.mean())})" if len(own) else UNKNOWN
        body.append([Cell(rule.name), Cell(rule.words), Cell(share)])
    return Table("", [Cell("Rule"), Cell("In words"), Cell("Broken by the labels")], body)


def class_lists(rules: Rules) -> Table | None:
    """List the findings that support and contradict each class, or return None if no class has any."""
    lists = zip(rules.classes, rules.supported_by, rules.incompatible_with, strict=True)
    body = [
        [Cell(name), Cell(listed(support, 8, "or") or "nothing"), Cell(listed(against, 8) or "nothing")]
        for name, support, against in lists
        if support or against
    ]
    more = len(body) - MOST_CLASS_LISTS
    caption = f"The lists of {more:,} more classes are in study.json." * (more > 0)
    header = [Cell("Class"), Cell("Needs"), Cell("Is incompatible with")]
    return Table("", header, body[:MOST_CLASS_LISTS], caption) if body else None
