"""Contextual decomposition's rule for each kind of layer.

A rule takes the ordinary activation `x` and its part `b`, and returns both after the layer. The rest is x - b.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Pair = tuple[Tensor, Tensor]
TINY = 1e-8


def shift(x: Tensor, b: Tensor, bias: Tensor) -> Pair:
    bias = bias.to(x.dtype)
    return x + bias, torch.addcmul(b, _share(x, b), bias)


def weighted(
    layer: Callable[..., Tensor],
    x: Tensor,
    b: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> Pair:
    """A linear layer or a convolution."""
    x, b = (layer(part, weight, None, *args, **kwargs) for part in (x, b))
    return (x, b) if bias is None else shift(x, b, bias.view(-1, *[1] * (weight.ndim - 2)))


def batch_norm(
    x: Tensor,
    b: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Pair:
    total = functional.batch_norm(x, running_mean, running_var, weight, bias, training, momentum, eps)
    var, mean = running_var, running_mean
    if training:
        var, mean = torch.var_mean(
            x.to(torch.promote_types(x.dtype, torch.float32)), [0, *range(2, x.ndim)], correction=0
        )
    scale = (var + eps).rsqrt() * (1 if weight is None else weight)
    offset = (0 if bias is None else bias) - mean * scale
    scale, offset = (vector.to(x.dtype).view(-1, *[1] * (x.ndim - 2)) for vector in (scale, offset))
    return total, torch.addcmul(b * scale, _share(x, b), offset)


def max_pool(x: Tensor, b: Tensor, *args: Any, **kwargs: Any) -> Pair:
    x, where = functional.max_pool2d_with_indices(x, *args, **kwargs)
    b, where = (tensor.flatten(2).mT for tensor in (b, where))
    return x, b.gather(1, where).mT.view_as(x)


def dropout(layer: Callable[..., Tensor], x: Tensor, b: Tensor, *args: Any, **kwargs: Any) -> Pair:
    kept = layer(torch.ones_like(x), *args, **kwargs)
    return x * kept, b * kept


def _share(x: Tensor, b: Tensor) -> Tensor:
    size = b.abs() + TINY
    return size / (size + (x - b).abs() + TINY)
