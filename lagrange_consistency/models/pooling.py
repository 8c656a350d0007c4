"""A frozen timm model gives better features when those of its inner layers are added to its output."""

import math
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

DEPTHS = 4
NEIGHBOURHOOD = 0.2  # the share of a map's side that a local mean covers
CENTRE = 0.5  # the share of a cropped region's side that counts as its centre


class PooledBackbone(nn.Module):
    """This backbone joins a timm model's output and summaries of its feature maps at four depths.

    A frozen network cannot adapt its last layer, which was made for photographs. Its earlier layers keep
    more of the texture and outline. A mean over a whole map would dilute a small lesion, so each channel
    gives its largest and its smallest local mean. A model that hides its maps gives its output alone.

    Args:
        module: A timm model without a classifier.
        window: The share of the side, about the centre, where the subject is known to be. Each channel
            also gives its mean there, unless this is 0.
        example: Some normalised images.
    """

    def __init__(self, module: Any, window: float, example: Tensor) -> None:
        super().__init__()
        self.module: Any = module.eval()
        self.window, self.depths = window, []  # type: float, list[int]
        with torch.no_grad(), suppress(Exception):  # timm's many models fail in many ways
            layers = len(module.feature_info)
            depths = sorted({math.ceil(layers * each / DEPTHS) - 1 for each in range(1, DEPTHS + 1)})
            own, joined = module(example), self._joined(example, depths)
            if torch.allclose(joined[:, : own.shape[1]], own, atol=1e-3, rtol=1e-3):
                self.depths = depths

    def forward(self, images: Tensor) -> Tensor:
        return self._joined(images, self.depths) if self.depths else self.module(images)

    def _joined(self, images: Tensor, depths: list[int]) -> Tensor:
        last, maps = self.module.forward_intermediates(images, indices=depths, norm=True)
        summaries = [_extremes, self._mean] if self.window else [_extremes]
        pooled = (summary(each.float()) for summary in summaries for each in maps)
        return torch.cat([self.module.forward_head(last).float(), *pooled], dim=1)

    def _mean(self, maps: Tensor) -> Tensor:
        """Average [B, C, H, W] over the window. A cell on its edge counts by the part that lies inside."""
        down, across = (self._weights(size, maps.device) for size in maps.shape[2:])
        return (maps * (down[:, None] * across)).sum(dim=(2, 3))

    def _weights(self, size: int, device: torch.device) -> Tensor:
        distance = (torch.arange(size, device=device) - (size - 1) / 2).abs()
        inside = (self.window * size / 2 - distance + 0.5).clamp(0, 1)
        return inside / inside.sum()


def _extremes(maps: Tensor) -> Tensor:
    """Return the largest local mean of each channel of [B, C, H, W], and then the smallest, as [B, 2 C]."""
    local = avg_pool2d(maps, [max(1, round(NEIGHBOURHOOD * size)) for size in maps.shape[2:]], stride=1)
    return torch.cat([local.amax(dim=(2, 3)), local.amin(dim=(2, 3))], dim=1)
