"""An evidence card shows an image, what each model says of it, and any rule that this breaks."""

import base64
import io
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.images import read_images
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import RULES, Rules
from lagrange_consistency.report.wording import Cell, counted, listed
from lagrange_consistency.results.reader import Results

SIZE = 192  # pixels
MOST_FINDINGS, MOST_BREAKS = 12, 3

Decisions = tuple[np.ndarray, np.ndarray]


class Opinion(NamedTuple):
    """An opinion is what one model says of an image."""

    method: str
    prediction: str
    findings: list[Cell]  # those predicted present: good if they support the class, bad if they break a rule
    breaks: list[str]


class Card(NamedTuple):
    """A card has an image, its labels and each model's opinion."""

    file: str
    image: str  # a data URL, or empty if the file cannot be read any more
    label: str | None
    labelled_findings: str
    opinions: list[Opinion]


class Pile(NamedTuple):
    """A pile is a group of images with the same outcome, and a few cards drawn from it."""

    title: str
    size: int  # the images that its cards were drawn from
    cards: list[Card]


def draw_cards(results: Results, models: Mapping[str, Decisions]) -> list[Pile]:
    """Sort every scored image into one pile, and draw a few of each pile at random with a fixed seed.

    `models` is the model under the budget, preceded by the baseline if there is one.
    """
    broken: list[Any] = [results.rules.broken_by(*own).any(axis=1) for own in models.values()]
    before, after = broken[0], broken[-1]
    labels, predicted = results.truth["classes"], list(models.values())[-1][0]
    sound = ~before & ~after
    piles = [
        ("Broke a rule before, and consistent under the budget", before & ~after, 3),
        ("Still breaks a rule" if len(models) > 1 else "Breaks a rule", before & after, 2),
        ("Consistent before, and breaks a rule under the budget", ~before & after, 1),
        ("Consistent, with the right class", sound & (labels == predicted), 2),
        ("Consistent, with the wrong class", sound & (labels != predicted) & (labels >= 0), 2),
        ("Consistent, with no label to check the class against", sound & (labels < 0), 1),
    ]
    order = np.random.default_rng(0).permutation(len(labels))
    return [
        Pile(title, int(member.sum()), [_card(results, models, row) for row in order[member[order]][:count]])
        for title, member, count in piles
        if member.any()
    ]


def _card(results: Results, models: Mapping[str, Decisions], row: int) -> Card:
    rules, truth = results.rules, results.truth
    path, label = Path(truth["paths"][row]), truth["classes"][row]
    boxes = truth["boxes"][row : row + 1] if "boxes" in truth else None
    return Card(
        path.name,
        _data_url(path, Preprocessing(**results.manifest["preprocessing"]), boxes),
        rules.classes[label] if label >= 0 else None,
        listed((rules.findings[k] for k in np.flatnonzero(truth["findings"][row] == 1)), MOST_FINDINGS),
        [_opinion(rules, name, classes[row], present[row]) for name, (classes, present) in models.items()],
    )


def _opinion(rules: Rules, method: str, predicted: int, present: np.ndarray) -> Opinion:
    broken = [rules.each[k] for k in np.flatnonzero(rules.broken_by(np.array([predicted]), present[None]))]
    tones = dict.fromkeys(rules.supported_by[predicted], "good")
    tones |= dict.fromkeys(rules.incompatible_with[predicted], "bad")
    tones |= {rules.findings[k]: "bad" for rule in broken if rule.name not in RULES for k in rule.columns}
    findings = [
        Cell(rules.findings[k], tone=tones.get(rules.findings[k], "")) for k in np.flatnonzero(present)
    ]
    findings.sort(key=lambda cell: ("bad", "good", "").index(cell.tone))
    if len(findings) > MOST_FINDINGS:
        findings[MOST_FINDINGS:] = [Cell(f"and {len(findings) - MOST_FINDINGS:,} more")]
    breaks = [rule.explain(predicted, present) for rule in broken[:MOST_BREAKS]]
    if more := [rule.name for rule in broken[MOST_BREAKS:]]:
        breaks.append(f"It breaks {counted(len(more), 'more rule')}: {listed(more)}.")
    return Opinion(method, rules.classes[predicted], findings, breaks)


def _data_url(path: Path, preprocessing: Preprocessing, boxes: np.ndarray | None) -> str:
    try:
        (pixels,) = read_images([path], replace(preprocessing, size=SIZE), boxes)
    except InputError:
        return ""
    buffer = io.BytesIO()
    Image.fromarray(pixels.squeeze()).save(buffer, "JPEG", quality=92)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
