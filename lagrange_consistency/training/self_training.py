"""In self-training, a network learns its own confident answers again on a more strongly changed view.

That makes use of images without labels, as in FixMatch (Sohn et al., 2020). It keeps no state.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from lagrange_consistency.data.schema import Augmentation
from lagrange_consistency.logic.findings import log_odds
from lagrange_consistency.logic.marginals import marginals
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.training.augment import augment, draw_changes

CONFIDENT = 0.9  # the probability above which an answer is learnt
RULE_STRENGTH = 5.0  # a teacher that knows the rules divides a probability by e^5 for each broken rule
CUT_OUT = 0.3  # the side of the square that is painted over, as a share of the image's side
TINT = 0.02  # the largest shift of each colour, as a share of white


def draw_strong_changes(count: int, amounts: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """Draw [count, 13]: changes as `augment` takes them, the centre of a cut-out, and a shift of each colour.

    Flips and turns stay as the task allows them, and an amount that it sets to 0 stays 0.
    """
    stronger = replace(
        amounts,
        shift=min(2 * amounts.shift, max(amounts.shift, 0.25)),
        zoom=min(2 * amounts.zoom, max(amounts.zoom, 0.5)),
        contrast=min(4 * amounts.contrast, max(amounts.contrast, 0.5)),
    )
    tint = rng.uniform(-1, 1, (count, 3)) * 255 * min(TINT, 2 * amounts.brightness)
    drawn = [draw_changes(count, stronger, rng), rng.random((count, 2)), tint]
    return np.concatenate(drawn, axis=1, dtype=np.float32)


def strong_view(images: Tensor, changes: Tensor) -> Tensor:
    """Turn uint8 [B, S, S, channels] into float [B, channels, S, S], by `draw_strong_changes`."""
    ordinary, centres, tint = changes.split([8, 2, 3], dim=1)
    pixels, size = augment(images, ordinary)[0], images.shape[1]
    places = (torch.arange(size, device=pixels.device) + 0.5) / size
    down, across = ((places - centres[:, :, None]).abs() < CUT_OUT / 2).unbind(dim=1)
    covered = down[:, None, :, None] & across[:, None, None, :]
    pixels = torch.where(covered, pixels.mean(dim=(2, 3), keepdim=True), pixels)
    return pixels + tint[:, : pixels.shape[1], None, None]


def pseudo_label_loss(
    first: tuple[Tensor, Tensor],
    second: tuple[Tensor, Tensor],
    labels: Tensor,
    rules: Rules,
    knows_rules: bool,
) -> Tensor:
    """Return the cross entropy of the second view's logits against the first view's confident answers.

    Only answers whose label [B, 1 + K] is unknown count. The findings together weigh as much as the class.
    With `knows_rules`, the answers are those that are most probable given the rules.
    """
    of_classes, of_findings = marginals(*first, rules, RULE_STRENGTH if knows_rules else 0.0)
    unknown = labels < 0
    sureness, answers = of_classes.max(dim=1)
    counts = (sureness > CONFIDENT) & unknown[:, 0]
    loss = (cross_entropy(second[0], answers, reduction="none") * counts).sum()
    if rules.findings:
        present = of_findings > CONFIDENT
        counts = (present | ((of_findings < 1 - CONFIDENT) & _is_binary(rules, labels.device))) & unknown[
            :, 1:
        ]
        # On a chosen category's log odds, the binary cross entropy is that of the finding's softmax.
        errors = binary_cross_entropy_with_logits(
            log_odds(second[1], rules), present.float(), counts.float(), reduction="sum"
        )
        loss = loss + errors / len(rules.variables)
    return loss / len(labels)


@lru_cache(maxsize=16)
def _is_binary(rules: Rules, device: torch.device) -> Tensor:
    """Return for each column of the findings, as [K], whether it is a binary finding and not a category."""
    return torch.tensor(
        [not each.categories for each in rules.variables for _ in each.columns], device=device
    )
