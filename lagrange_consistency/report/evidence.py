"""Evidence cards: an image, with what each model says of it and any rule that this breaks."""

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
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.report.wording import Cell, listed
from lagrange_consistency.results.reader import Results

SIZE = 192  # pixels
MOST_FINDINGS = 6

Decisions = tuple[np.ndarray, np.ndarray]


class Opinion(NamedTuple):
    method: str
    prediction: str
    findings: list[Cell]  # those predicted present: good if they support the class, bad if they contradict it
    breaks: list[str]


class Card(NamedTuple):
    file: str
    image: str  # a data URL, or empty if the file cannot be read any more
    label: str | None
    labelled_findings: str
    opinions: list[Opinion]


class Pile(NamedTuple):
    title: str
    size: int  # the images that its cards were drawn from
    cards: list[Card]


def draw_cards(results: Results, models: Mapping[str, Decisions]) -> list[Pile]:
    """Sort every scored image into one pile, and draw a few of each pile at random with a fixed seed.

    `models` is the model under the budget, preceded by the unconstrained one if there is one.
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
    return Card(
        path.name,
        _data_url(path, Preprocessing(**results.manifest["preprocessing"])),
        rules.classes[label] if label >= 0 else None,
        listed((rules.findings[k] for k in np.flatnonzero(truth["findings"][row] == 1)), MOST_FINDINGS),
        [_opinion(rules, name, classes[row], present[row]) for name, (classes, present) in models.items()],
    )


def _opinion(rules: Rules, method: str, predicted: int, present: np.ndarray) -> Opinion:
    name, found = rules.classes[predicted], [rules.findings[k] for k in np.flatnonzero(present)]
    tones = dict.fromkeys(rules.incompatible_with[predicted], "bad")
    tones |= dict.fromkeys(rules.supported_by[predicted], "good")
    findings = [Cell(finding, tone=tones.get(finding, "")) for finding in found]
    findings.sort(key=lambda cell: ("bad", "good", "").index(cell.tone))
    against = listed((cell.text for cell in findings if cell.tone == "bad"), 3)
    explanations = [
        f"Incompatible: {name} is contradicted by {against}.",
        f"Insufficient: {name} needs {listed(rules.supported_by[predicted], 3, 'or')}.",
    ]
    (broken,) = rules.broken_by(np.array([predicted]), present[None])
    if len(findings) > MOST_FINDINGS:
        findings[MOST_FINDINGS:] = [Cell(f"and {len(findings) - MOST_FINDINGS:,} more")]
    return Opinion(method, name, findings, [explanations[rule] for rule in np.flatnonzero(broken)])


def _data_url(path: Path, preprocessing: Preprocessing) -> str:
    try:
        (pixels,) = read_images([path], replace(preprocessing, size=SIZE))
    except InputError:
        return ""
    buffer = io.BytesIO()
    Image.fromarray(pixels.squeeze()).save(buffer, "JPEG", quality=92)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
