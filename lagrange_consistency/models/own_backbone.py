"""This module fits a user's own module to the images that a study feeds it."""

import copy
import inspect
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from lagrange_consistency.errors import InputError


class OwnBackbone(nn.Module):
    """A copy of a user's module, with the channels and the memory layout that it turns out to need.

    A network for colour gets a grey channel three times. Channels-last memory is quicker, but a module
    that calls `view` on its activations needs PyTorch's usual layout.
    """

    def __init__(self, source: nn.Module | Callable[[], nn.Module], name: str, size: int, channels: int):
        super().__init__()
        self.module = _copy(module_of(source, name), name).to("cpu", torch.float32)
        self.copies, self.channels_last = 1, False
        images = torch.zeros(2, channels, size, size)
        self.eval()
        error = self._failure(images)
        if error and channels == 1:
            self.copies = 3
            error = self._failure(images) and error
        if error:
            kind = "colour" if channels == 3 else "grey"
            cure = "set `image_size` to a size that it takes"
            cure += ", or give it three input channels" if channels == 3 else ""
            cause = str(error).strip().partition("\n")[0]
            message = f"backbone {name!r} cannot take {kind} images of {size} px: {cause}; {cure}"
            raise InputError(message) from error
        self._check_features(images, name)
        if all(tensor.ndim != 5 for tensor in (*self.parameters(), *self.buffers())):
            self._use_channels_last(True)
            if self._failure(images):
                self._use_channels_last(False)
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        return self._output(images).flatten(1)

    def train(self, mode: bool = True) -> Self:
        """Set the mode. Batch norm whose parameters are frozen keeps its statistics too."""
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, _BatchNorm) and layer.affine and not layer.weight.requires_grad:
                layer.eval()
        return self

    def _output(self, images: Tensor) -> Tensor:
        if self.copies > 1:
            images = torch.cat([images] * self.copies, dim=1)
        # `contiguous` would leave the strides of a single channel as they are.
        return self.module(images.clone(memory_format=self._layout))

    @property
    def _layout(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def _use_channels_last(self, chosen: bool) -> None:
        self.channels_last = chosen
        self.to(memory_format=self._layout)  # type: ignore[call-overload]

    @torch.no_grad()
    def _failure(self, images: Tensor) -> Exception | None:
        try:
            self._output(images)
        except Exception as error:  # a user's code may raise anything
            return error
        return None

    @torch.no_grad()
    def _check_features(self, images: Tensor, name: str) -> None:
        output = self._output(images)
        if not isinstance(output, Tensor):
            found = f"a {type(output).__name__}"
        elif output.ndim < 2 or len(output) != len(images) or output[0].numel() != output.shape[1]:
            found = f"the shape {list(output.shape)} for {len(images)} images"
        else:
            return
        raise InputError(
            f"backbone {name!r} returns {found}; it must return one tensor of features [images, width], "
            "so pool or flatten its output"
        )


def module_of(source: nn.Module | Callable[[], nn.Module], name: str) -> nn.Module:
    """Return the module itself, or the one that the function builds."""
    if isinstance(source, nn.Module):
        return source
    expected = "a backbone is a name, a torch.nn.Module, or a function without arguments that builds one"
    try:
        inspect.signature(source).bind()
    except TypeError as error:
        raise InputError(f"cannot call backbone {name!r}: {error}; {expected}") from error
    if not isinstance(module := source(), nn.Module):
        raise InputError(f"backbone {name!r} builds a {type(module).__name__}; {expected}")
    return module


def _copy(module: nn.Module, name: str) -> nn.Module:
    """Copy a module. That includes a function's, since a function may return the same one each time."""
    # `deepcopy` refuses the buffers of a lazy module, and weights that `weight_norm` has computed.
    copies: dict[int, object] = {}
    for layer in module.modules():
        for value in (*layer.buffers(recurse=False), *vars(layer).values()):
            if isinstance(value, nn.UninitializedBuffer):
                copies[id(value)] = nn.UninitializedBuffer()
            elif isinstance(value, Tensor) and not value.is_leaf:
                copies[id(value)] = value.detach().clone()
    try:
        return copy.deepcopy(module, copies)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"cannot copy backbone {name!r}: {error}; remove that from the module") from error
