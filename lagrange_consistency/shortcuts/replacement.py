"""These functions paint over a marked region, and measure how far that moves the class logits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate


def replace_region(images: Tensor, masks: Tensor) -> Tensor:
    """Paint over the region of masks [B, 1, H, W] in images [B, channels, H, W], smoothly from around it.

    A flat fill would leave a patch of its own, which a model could read as it read the mark.
    """
    known = 1 - masks.to(images.dtype)
    return _fill(images * known, known)


def _fill(weighted: Tensor, known: Tensor) -> Tensor:
    """Fill in the unknown pixels at each scale from the next coarser one (push-pull interpolation)."""
    if max(known.shape[-2:]) == 1:
        return weighted / known.clamp_min(1e-6)
    total, share = (avg_pool2d(part, 2, ceil_mode=True) for part in (weighted, known))
    trusted = (4 * share).clamp_max(1)
    coarse = _fill(total * (trusted / share.clamp_min(1e-6)), trusted)
    return weighted + (1 - known) * interpolate(coarse, known.shape[-2:], mode="bilinear")


def logit_change(classes: Tensor, replaced: Tensor) -> Tensor:
    """Return each image's mean absolute change in class logits [B, C], less what all classes share."""
    change = (classes - replaced).float()
    return (change - change.mean(dim=1, keepdim=True)).abs().mean(dim=1)


def replacement(model: Callable[[Tensor], Any], images: Tensor, masks: Tensor) -> tuple[Any, Tensor]:
    """Return the model's outputs, and each image's `logit_change` when its region is replaced.

    Both versions go through in one batch, so that batch norm treats them alike.
    """
    both, count = model(torch.cat([images, replace_region(images, masks)])), len(images)
    classes = both if isinstance(both, Tensor) else both[0]
    outputs = both[:count] if isinstance(both, Tensor) else tuple(part[:count] for part in both)
    return outputs, logit_change(classes[:count], classes[count:]) * masks.flatten(1).any(dim=1)
