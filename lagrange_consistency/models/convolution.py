"""These are quicker ways to take some convolutions on a CPU. They give first derivatives only.

On small maps, PyTorch's own kernels spend their time rearranging weights and gradients. A channels-last
weight is already a matrix, so the convolution is one matrix product with the image patches (im2col).
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import conv2d, embedding_bag, pad
from torch.overrides import TorchFunctionMode

WIDE = 256  # output channels
POSITIONS = 2  # in the batch's output, for each channel; beyond it the kernel is as quick
MOST_POSITIONS = 4096  # in the output of any product; the patches of more would not stay in the cache


class AsProducts(TorchFunctionMode):
    """Within this context, a wide convolution on a small map runs as a matrix product."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.conv2d and len(args) == 7 and _is_wide(*args):
            product = as_product(args[0], args[1], *args[3:5])
            return product if args[2] is None else product + args[2].to(product.dtype)[:, None, None]
        return function(*args, **kwargs or {})


def as_product(images: Tensor, weight: Tensor, stride: Any, padding: Any) -> Tensor:
    """Return a convolution without bias, groups or dilation. On a large map it is PyTorch's own."""
    if len(images) * _positions(images, weight, stride, padding) > MOST_POSITIONS:
        return conv2d(images, weight, None, stride, padding)
    layout = _layout(len(images), *images.shape[2:], tuple(weight.shape[2:]), stride, padding)
    return _Product.apply(_autocast(images), _autocast(weight), layout)


def first_block(images: Tensor, convolution: Any, norm: Any) -> Tensor:
    """Return relu(norm(convolution(images))) for images that need no gradient, with the norm folded in."""
    if not norm.training:
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight, bias = convolution.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
        return conv2d(images, weight, bias, convolution.stride, convolution.padding).relu_()
    if images.shape[1] > 1:  # the patches of a colour image are more values than its outputs
        return norm(convolution(images)).relu_()
    return _FirstBlock.apply(images, convolution.weight, norm.weight, norm.bias, convolution, norm)


class _Layout(NamedTuple):
    """A layout says which pixel of a batch is at each place of its patches, and the reverse."""

    shape: torch.Size  # [B, H', W'] of the output
    pixels: Tensor  # for each place
    outside: Tensor  # the places in the padding
    places: Tensor  # all the others, ordered by their pixel
    starts: Tensor  # where each pixel's run of `places` starts


class _Product(torch.autograd.Function):
    """This is a convolution as the product of its patches and its weights."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, layout: _Layout) -> Tensor:
        pixels, matrix = images.permute(0, 2, 3, 1).flatten(0, 2), weight.permute(0, 2, 3, 1).flatten(1)
        patches = pixels.index_select(0, layout.pixels).index_fill_(0, layout.outside, 0)
        patches = patches.view(-1, matrix.shape[1])
        context.save_for_backward(patches, matrix)
        context.layout, context.sides, context.kernel = layout, images.shape[2:], weight.shape[2:]
        return _as_maps(_times_transposed(patches, matrix), layout.shape)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (patches, matrix), layout = context.saved_tensors, context.layout
        rows, of_images, of_weight = gradient.permute(0, 2, 3, 1).flatten(0, 2), None, None
        if context.needs_input_grad[1]:
            of_weight = _as_maps(_times_transposed(rows.T, patches.T), (len(matrix), *context.kernel))
        if context.needs_input_grad[0]:
            of_places = _times_transposed(rows, matrix.T).view(len(layout.pixels), -1)
            summed = embedding_bag(layout.places, of_places, layout.starts, mode="sum")
            of_images = _as_maps(summed, (len(gradient), *context.sides))
        return of_images, of_weight, None


class _FirstBlock(torch.autograd.Function):
    """This is a convolution of grey images, batch norm in training mode and a ReLU, as one product.

    The convolution is linear, so its outputs' mean and variance follow from the patches' covariance. So do
    all gradients, from one more product. Batch norm then never passes over the network's largest map.
    """

    @staticmethod
    def forward(
        context: Any, images: Tensor, weight: Tensor, gain: Tensor, shift: Tensor, layer: Any, norm: Any
    ) -> Tensor:
        (down, across), (height, width) = layer.padding, layer.kernel_size
        padded = pad(images[:, 0], (across, across, down, down))
        windows = padded.unfold(1, height, layer.stride[0]).unfold(2, width, layer.stride[1])
        shape, filters = windows.shape[:3], weight.flatten(1)
        patches = images.new_empty(height * width + 1, *shape)  # a column for each, with a 1 for the bias
        patches[:-1].view(height, width, *shape).copy_(windows.permute(3, 4, 0, 1, 2))
        patches[-1] = 1
        patches, count = patches.flatten(1), shape.numel()
        narrow = _autocast(patches)
        with torch.autocast("cpu", enabled=False):
            pixels = patches[:-1]
            centre = pixels.mean(dim=1)
            spread = filters @ _times_transposed(pixels, pixels).addr_(
                centre, centre, beta=1 / count, alpha=-1
            )
            mean, variance = filters @ centre, (spread * filters).sum(dim=1).clamp_min_(0)
            inverse = (variance + norm.eps).rsqrt_()
            scale = gain * inverse
            folded = torch.column_stack([filters * scale[:, None], shift.addcmul(mean, scale, value=-1)])
            if narrow.dtype == torch.float32:  # whose product with a transposed matrix is slower than this
                kernels = _as_maps(folded[:, :-1].contiguous(), (len(weight), height, width))
                maps = conv2d(images, kernels, folded[:, -1].contiguous(), layer.stride, layer.padding)
                outputs = maps.permute(0, 2, 3, 1).flatten(0, 2).relu_()
            else:
                outputs = (narrow.T @ folded.to(narrow.dtype).T).relu_()
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (count / max(count - 1, 1)), norm.momentum)
        norm.num_batches_tracked.add_(1)
        context.save_for_backward(narrow, outputs, weight, centre, spread, inverse, scale)
        return _as_maps(outputs, shape)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor, Tensor, None, None]:
        patches, outputs, weight, centre, spread, inverse, scale = context.saved_tensors
        rows = torch.ops.aten.threshold_backward(gradient.permute(0, 2, 3, 1).flatten(0, 2), outputs, 0)
        found = _times_transposed(patches, rows.T).to(weight.dtype)
        of_shift = found[-1]
        centred = found[:-1].T.addr(of_shift, centre, alpha=-1)
        of_gain = (centred * weight.flatten(1)).sum(dim=1).mul_(inverse)
        of_weight = centred.addcmul_(spread, (of_gain * inverse)[:, None], value=-1).mul_(scale[:, None])
        return None, of_weight.reshape(weight.shape), of_gain, of_shift, None, None


def _as_maps(rows: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return [B, channels, H, W], detached because autograd forbids changing a function's view in place."""
    return rows.view(*shape, -1).permute(0, 3, 1, 2).detach()


def _times_transposed(left: Tensor, right: Tensor) -> Tensor:
    """Return left @ right.T. In fp32, oneDNN is twice as quick on AMD's processors as PyTorch's default."""
    if left.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        right = right if right.T.is_contiguous() else right.contiguous()
        return torch.ops.mkldnn._linear_pointwise(left.detach(), right.detach(), None, "none", [], "")
    return left @ right.T


def _autocast(tensor: Tensor) -> Tensor:
    return tensor.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else tensor


def _is_wide(
    images: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, groups: int
) -> bool:
    plain = all(isinstance(each, tuple) and len(each) == 2 for each in (stride, padding))
    if not plain or len(weight) < WIDE or groups != 1 or dilation != (1, 1) or images.ndim != 4:
        return False
    return 0 < len(images) * _positions(images, weight, stride, padding) <= POSITIONS * len(weight)


def _positions(images: Tensor, weight: Tensor, stride: Any, padding: Any) -> int:
    sides = zip(images.shape[2:], weight.shape[2:], stride, padding, strict=True)
    height, width = ((side + 2 * extra - kernel) // step + 1 for side, kernel, step, extra in sides)
    return height * width


@lru_cache(maxsize=64)
def _layout(count: int, height: int, width: int, kernel: Any, stride: Any, padding: Any) -> _Layout:
    grid = torch.arange(count * height * width, dtype=torch.int32).view(count, height, width)
    grid = pad(grid, (padding[1], padding[1], padding[0], padding[0]), value=-1)
    windows = grid.unfold(1, kernel[0], stride[0]).unfold(2, kernel[1], stride[1])
    pixels = windows.flatten()
    ordered, places = pixels.sort(stable=True)
    outside = int((pixels < 0).sum())
    starts = torch.searchsorted(ordered[outside:], torch.arange(count * height * width, dtype=torch.int32))
    return _Layout(windows.shape[:3], pixels.clamp_min(0), places[:outside], places[outside:], starts)
