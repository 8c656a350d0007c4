"""A frozen timm model gives better features when those of its inner layers are added to its output."""

import math
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

DEPTHS = 4


class PooledBackbone(nn.Module):
    """This backbone joins a timm model's output and the means of its feature maps at four depths.

    A frozen network cannot adapt its last layer, which was made for photographs. Its earlier layers keep
    more of the texture and outline. A model that does not expose its maps gives its output alone.

    Args:
        module: A timm model without a classifier.
        window: The share of the side, about the centre, over which each map is averaged.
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
        return torch.cat([self.module.forward_head(last).float(), *map(self._mean, maps)], dim=1)

    def _mean(self, maps: Tensor) -> Tensor:
        """Average [B, C, H, W] over the window. A cell on its edge counts by the part that lies inside."""
        down, across = (self._weights(size, maps.device) for size in maps.shape[2:])
        return (maps.float() * (down[:, None] * across)).sum(dim=(2, 3))

    def _weights(self, size: int, device: torch.device) -> Tensor:
        distance = (torch.arange(size, device=device) - (size - 1) / 2).abs()
        inside = (self.window * size / 2 - distance + 0.5).clamp(0, 1)
        return inside / inside.sum()
