"""These functions augment a whole batch on the device, with other changes for each image."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from lagrange_consistency.data.schema import Augmentation


def draw_changes(count: int, amounts: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """Draw [count, 8] changes: an affine map as `warp` takes it, a contrast factor and a brightness shift."""
    turn, zoom, across, down, right, low, brightness, contrast = rng.uniform(-1, 1, (8, count))
    angle = turn * np.radians(amounts.rotation or 0)
    cos, sin = np.cos(angle), np.sin(angle)
    scale = 1 + zoom * amounts.zoom
    x = scale * (np.sign(across) if amounts.horizontal_flip else 1)
    y = scale * (np.sign(down) if amounts.vertical_flip else 1)
    drawn = [cos * x, sin * x, -sin * y, cos * y, 2 * amounts.shift * right, 2 * amounts.shift * low]
    drawn += [1 + contrast * amounts.contrast, 255 * brightness * amounts.brightness]
    return np.stack(drawn, axis=1, dtype=np.float32)


def augment(
    images: Tensor, changes: Tensor, masks: Tensor | None = None, mode: str = "nearest"
) -> tuple[Tensor, Tensor | None]:
    """Turn uint8 [B, S, S, channels] into changed float [B, channels, S, S]. Masks move with their images."""
    maps, light = changes[:, :6], changes[:, 6:8]
    pixels = warp(
        images.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format), maps, mode
    )
    gain, lift = light.T[:, :, None, None, None]
    mean = pixels.mean(dim=(1, 2, 3), keepdim=True)
    if masks is not None:
        masks = warp(masks.permute(0, 3, 1, 2).float(), maps) > 0
    return pixels.mul_(gain).add_(mean * (1 - gain) + lift), masks


def warp(pixels: Tensor, maps: Tensor, mode: str = "nearest") -> Tensor:
    """Resample [B, channels, S, S] by affine maps [B, 6]: where x leads, where y leads, and the offset.

    Interpolating would blur training images and not new ones, whose fine textures then look stronger.
    """
    size = pixels.shape[-1]
    by_x, by_y, offset = maps[:, :, None].split(2, dim=1)
    # An affine grid is a row plus a column, which is several times cheaper than affine_grid's product.
    axis = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=pixels.device)
    grid = ((axis * by_x + offset)[:, :, None] + (axis * by_y)[..., None]).permute(0, 2, 3, 1)
    return grid_sample(pixels, grid, mode, padding_mode="border", align_corners=False)
