"""Contextual decomposition has a rule here for each kind of layer.

A rule takes the ordinary activation `x` and its part `b`, and returns both after the layer. The rest,
g = x - b, is never carried.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d_with_indices

from lagrange_consistency.shortcuts.affine import BatchNorm, Pair, add_bias


def weighted(
    layer: Callable[..., Tensor],
    x: Tensor,
    b: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> Pair:
    """Apply a linear layer or convolution. The bias comes last, as removing it can round a small g to 0."""
    x, b = (layer(part, weight, None, *args, **kwargs) for part in (x, b))
    return (x, b) if bias is None else add_bias(x, b, bias.view(-1, *[1] * (weight.ndim - 2)))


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
    if weight is None:
        weight = x.new_ones(x.shape[1], dtype=torch.promote_types(x.dtype, torch.float32))
    bias = torch.zeros_like(weight) if bias is None else bias
    return BatchNorm.apply(x, b, weight, bias, (running_mean, running_var), training, momentum, eps)


def max_pool(x: Tensor, b: Tensor, *args: Any, **kwargs: Any) -> Pair:
    """Read `b` where `x` is largest. Gathering with the channels last is quick in either layout."""
    x, where = max_pool2d_with_indices(x, *args, **kwargs)
    b, where = (tensor.flatten(-2).mT for tensor in (b, where))
    return x, torch.empty_like(x).copy_(b.gather(-2, where).mT.view_as(x))


def dropout(
    layer: Callable[..., Tensor], x: Tensor, b: Tensor, p: float, training: bool, inplace: bool
) -> Pair:
    """Drop the same units of `x` and of `b`, drawn as in a plain forward pass."""
    if not training or p == 0:
        return x, b
    kept = layer(torch.ones_like(x), p, training, inplace)
    return (x.mul_(kept), b.mul_(kept)) if inplace else (x * kept, b * kept)
