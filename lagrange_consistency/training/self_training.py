"""In self-training, a network learns its own probabilities again on a more strongly changed view.

That makes use of images without labels, as in UDA (Xie et al., 2020). The targets stay as unsure as the
network is. Rounding them to answers would fix its early mistakes, and erase a class that overlaps others.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, cross_entropy, logsigmoid

from lagrange_consistency.data.schema import Augmentation
from lagrange_consistency.logic.findings import log_odds
from lagrange_consistency.logic.marginals import marginals
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models.network import Network
from lagrange_consistency.training.augment import augment, draw_changes

FIRST_STEP = 150  # before it the heads have little to teach, so steps are spent on the labels as usual
LABELLED_SHARE = 0.25  # of a batch; these images are drawn for their labels, and keep their ordinary view
RULE_STRENGTH = 5.0  # a teacher that knows the rules divides a probability by e^5 for each broken rule
FINDINGS_WEIGHT = 2.0  # of the findings together, beside the class's 1
GAIN, TINT = 0.08, 0.02  # the largest change of each colour: as a share of itself, and of white


def draw_strong_changes(
    ordinary: np.ndarray, amounts: Augmentation, rng: np.random.Generator, started: bool = True
) -> np.ndarray:
    """Draw [B, 16]: changes for `augment`, each colour's gain and tint, a blur, and the teacher's weight.

    The batch's labelled share keeps its `ordinary` changes [B, 8], as all of it does until self-training has
    `started`. Flips and turns stay as the task allows them, and an amount that it sets to 0 stays 0. Nothing
    is painted over, since that can hide a lesion.
    """
    count = len(ordinary)
    kept = round(LABELLED_SHARE * count) if started else count
    stronger = replace(
        amounts,
        shift=min(2 * amounts.shift, max(amounts.shift, 0.25)),
        zoom=min(2 * amounts.zoom, max(amounts.zoom, 0.5)),
        contrast=min(4 * amounts.contrast, max(amounts.contrast, 0.5)),
    )
    gain, tint = rng.uniform(-1, 1, (2, count, 3))
    changes = np.hstack(
        [
            draw_changes(count, stronger, rng),
            gain * min(GAIN, 2 * amounts.contrast),
            tint * 255 * min(TINT, 2 * amounts.brightness),
            rng.uniform(-1, 1, (count, 1)).clip(0),  # half of the images stay sharp
            np.full((count, 1), started),
        ],
        dtype=np.float32,
    )
    changes[:kept, :8], changes[:kept, 8:15] = ordinary[:kept], 0
    return changes


def strong_view(images: Tensor, changes: Tensor, masks: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
    """Return what `augment` does, for the changes of `draw_strong_changes`."""
    pixels, masks = augment(images, changes, masks)
    gain, tint, blur = (part[:, : pixels.shape[1], None, None] for part in changes[:, 8:15].split(3, dim=1))
    pixels = pixels * (1 + gain) + tint
    return pixels.lerp(avg_pool2d(pixels, 3, stride=1, padding=1, count_include_pad=False), blur), masks


@torch.no_grad()
def teacher_probabilities(
    network: Network, pixels: Tensor, rules: Rules, knows_rules: bool
) -> tuple[Tensor, Tensor]:
    """Return the probabilities of the classes [B, C] and the findings [B, K], in evaluation mode.

    With `knows_rules`, answers that break a rule together become less probable.
    """
    network.eval()
    try:
        classes, findings = network.heads(network.features(pixels))
    finally:
        network.train()
    return marginals(classes, findings, rules, RULE_STRENGTH if knows_rules else 0.0)


def pseudo_label_loss(
    logits: tuple[Tensor, Tensor], targets: tuple[Tensor, Tensor], labels: Tensor, rules: Rules
) -> Tensor:
    """Return the cross entropy against the teacher's probabilities, where a label [B, 1 + K] is unknown."""
    (classes, findings), (of_classes, of_findings), unknown = logits, targets, labels < 0
    loss = (cross_entropy(classes, of_classes, reduction="none") * unknown[:, 0]).sum()
    if rules.findings:
        # A category's log odds give its softmax probability, and its absence is another category's presence.
        odds, of_absence = log_odds(findings, rules), (1 - of_findings) * _is_binary(rules, labels.device)
        errors = -(of_findings * logsigmoid(odds) + of_absence * logsigmoid(-odds))
        loss = loss + FINDINGS_WEIGHT * (errors * unknown[:, 1:]).sum() / len(rules.variables)
    return loss / len(labels)


@lru_cache(maxsize=16)
def _is_binary(rules: Rules, device: torch.device) -> Tensor:
    """Return for each column of the findings, as [K], whether it is a binary finding and not a category."""
    return torch.tensor(
        [not each.categories for each in rules.variables for _ in each.columns], device=device
    )
