"""Wide convolutions on small maps run as matrix products, which a CPU takes three times faster in bf16.

The deep layers of a ResNet on small images have more weights than activations, and PyTorch's own
kernel spends its time rearranging those weights. A channels-last weight is already the matrix needed.
"""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad
from torch.overrides import TorchFunctionMode

WIDE = 256  # output channels
POSITIONS = 2  # in the batch's output, for each channel; beyond it the kernel is as quick


class AsProducts(TorchFunctionMode):
    """Within this context, a convolution runs as a matrix product where that is quicker."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.conv2d and len(args) == 7 and (product := _as_product(*args)) is not None:
            return product
        return function(*args, **kwargs or {})


def _as_product(
    images: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor | None:
    plain = all(isinstance(each, tuple) and len(each) == 2 for each in (stride, padding))
    if not plain or len(weight) < WIDE or groups != 1 or dilation != (1, 1):
        return None
    (down, across), (height, width) = padding, images.shape[2:]
    places = _places(height + 2 * down, width + 2 * across, tuple(weight.shape[2:]), stride)
    if len(images) * places.shape[0] * places.shape[1] > POSITIONS * len(weight):
        return None
    padded = pad(images.permute(0, 2, 3, 1), (0, 0, across, across, down, down)).flatten(1, 2)
    patches = padded.index_select(1, places.flatten()).view(len(images), *places.shape[:2], -1)
    return linear(patches, weight.permute(0, 2, 3, 1).flatten(1), bias).permute(0, 3, 1, 2)


@lru_cache(maxsize=64)
def _places(height: int, width: int, kernel: tuple[int, ...], stride: tuple[int, int]) -> Tensor:
    """Return the input position that each weight meets at each output: [H', W', kernel height, width]."""
    grid = torch.arange(height * width).view(height, width)
    return grid.unfold(0, kernel[0], stride[0]).unfold(1, kernel[1], stride[1]).contiguous()
