"""These are contextual decomposition's rules for a bias and for batch norm.

An activation x is the sum of b, which is due to the masked pixels, and the rest, g. Of any offset, b takes
the share |b| / (|b| + |g|).

That share has no gradient. Its slope, of order 1 / (|b| + |g|), has no bound, and compounds over a
ResNet's layers until it drowns every other gradient.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

Pair = tuple[Tensor, Tensor]


def add_bias(x: Tensor, b: Tensor, bias: Tensor) -> Pair:
    """Return the activation `x` and its part `b` after adding a bias that broadcasts."""
    bias = _spread(bias, x)
    return x + bias, b.addcmul(_share(x, b), bias)


class BatchNorm(torch.autograd.Function):
    """This function applies batch norm to an activation x and to its part b.

    In training the statistics are those of x, and have their gradient. Passes over the activations decide
    what a step costs, so one backward pass serves both outputs.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        b: Tensor,
        weight: Tensor,
        bias: Tensor,
        running: Pair,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Pair:
        total, mean, inverse = torch.native_batch_norm(x, weight, bias, *running, training, momentum, eps)
        if not training:
            mean, inverse = running[0].clone(), (running[1] + eps).rsqrt()
        scale = weight * inverse
        scales, share = _channels(scale, x), _share(x, b)
        ctx.training = training
        ctx.save_for_backward(x, b, share, mean, inverse, scale, scales)
        return total, (b * scales).addcmul_(share, _channels(bias - mean * scale, x))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, for_x: Tensor, for_b: Tensor) -> tuple[Tensor | None, ...]:
        x, b, share, mean, inverse, scale, scales = ctx.saved_tensors
        centred_dot, plain_sum = _sums(for_x, x, mean)
        zero = torch.zeros_like(mean)
        shared = _sums(for_b, share, zero)[0]
        for_bias = plain_sum + shared
        for_weight = (centred_dot + _sums(for_b, b, zero)[0] - mean * shared) * inverse
        if ctx.training:
            # The ordinary formula, with both outputs' sums in it.
            rate = scale * (-len(mean) / x.numel())
            tilt = rate * for_weight * inverse
            before = _channels(rate * for_bias - tilt * mean, x).addcmul(x, _channels(tilt, x))
            before.addcmul_(for_x, scales)
        else:
            before = for_x * scales
        return before, for_b * scales, for_weight, for_bias, None, None, None, None


@torch.no_grad()
def _share(x: Tensor, b: Tensor) -> Tensor:
    """Return the share of an offset that goes to `b`, which is a half where both parts are 0."""
    size = b.abs()
    return size.div_((x - b).abs_().add_(size)).nan_to_num_(0.5)


def _sums(grad: Tensor, values: Tensor, centre: Tensor) -> Pair:
    """Sum grad * (values - centre) and grad for each channel, in one pass and in full precision."""
    one = torch.ones_like(centre)
    wanted = [False, True, True]
    return torch.ops.aten.native_batch_norm_backward(
        grad, values, one, None, None, centre, one, True, 0, wanted
    )[1:]


def _channels(vector: Tensor, x: Tensor) -> Tensor:
    return _spread(vector.view(-1, *[1] * (x.ndim - 2)), x)


def _spread(values: Tensor, x: Tensor) -> Tensor:
    """Copy `values` to every place of one image, since broadcasting a few channels is slow on a CPU."""
    return torch.empty_like(x[:1]).copy_(values)
