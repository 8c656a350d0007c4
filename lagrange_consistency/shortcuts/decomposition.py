"""Contextual decomposition (Singh et al., 2019) that can be trained through.

The model's own `forward` runs on a stand-in for a tensor, which carries each activation and the part of it
that is due to the masked pixels. So no architecture needs a copy, and no operation is passed over unseen.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from torch import Tensor
from torch.utils._pytree import tree_map_only

from lagrange_consistency.errors import InputError
from lagrange_consistency.shortcuts import layers

Outputs = TypeVar("Outputs", bound=Tensor | tuple[Tensor, ...])

_FACTS = {"shape", "ndim", "dtype", "device", "is_cuda", "requires_grad", "size", "dim", "numel"}
_FACTS |= {"is_contiguous", "new_empty", "new_ones", "new_zeros"}
_PART_BY_PART = {
    *("relu", "leaky_relu", "avg_pool2d", "adaptive_avg_pool2d", "mean", "sum"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "split", "chunk"),
    *("__getitem__", "contiguous", "clone", "float", "double", "to"),
}


def decompose(model: Callable[[Tensor], Outputs], images: Tensor, masks: Tensor) -> tuple[Outputs, Outputs]:
    """What `model(images)` returns, and the part of it that is due to the masked pixels.

    `images` are normalised, [B, channels, H, W]; `masks` are [B, 1, H, W], bool or from 0 to 1.
    """
    stand_in: Any = _Parts(images, images * masks.to(images.dtype))
    outputs = model(stand_in)
    return _totals(outputs), _relevant(outputs)


def _method(name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return _apply(getattr(Tensor, name), *args, **kwargs)

    return call


class _Parts:
    """An activation `x` and its part `b`."""

    def __init__(self, x: Tensor, b: Tensor) -> None:
        self.x, self.b = x, b

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _apply(function, *args, **(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        if name in _FACTS:
            return getattr(self.x, name)
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        if not callable(getattr(Tensor, name)):
            raise _refusal(name)
        return partial(_method(name), self)

    def __len__(self) -> int:
        return len(self.x)

    __add__ = __radd__ = _method("add")
    __mul__ = __rmul__ = _method("mul")
    __iadd__, __imul__, __truediv__ = _method("add_"), _method("mul_"), _method("div")
    __getitem__ = _method("__getitem__")


# Python looks operators up on the class, so these would otherwise fail with a TypeError.
for _name in ("sub", "rsub", "rtruediv", "neg", "abs", "pow", "matmul", "lt", "le", "gt", "ge", "setitem"):
    setattr(_Parts, f"__{_name}__", lambda *_, name=_name: _raise(name))


def _raise(name: str) -> None:
    raise _refusal(name)


def _apply(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    name = function.__name__
    kind = name if name.startswith("_") else name.removesuffix("_")
    operands = sum(isinstance(value, _Parts) for value in (*args, *kwargs.values()))
    if kind in ("add", "mul") and len(args) == 2 and name == kind and isinstance(args[1], _Parts):
        args = args if isinstance(args[0], _Parts) or kwargs else args[::-1]
    first = args[0] if args else None
    alone = operands == 1 and isinstance(first, _Parts)
    if (
        kind in _PART_BY_PART
        or (kind == "add" and operands == 2)
        or (kind in ("mul", "div") and alone)
        or (kind == "cat" and first and all(isinstance(value, _Parts) for value in first))
    ):
        x, b = (function(*pick(args), **pick(kwargs)) for pick in (_totals, _relevant))
        return _Parts(x, b) if isinstance(x, Tensor) else tuple(map(_Parts, x, b))
    if not alone or not isinstance(first, _Parts):
        raise _refusal(name)
    rule: Callable[..., layers.Pair]
    if kind in ("linear", "conv2d"):
        rule = partial(layers.weighted, function)
    elif kind in ("dropout", "dropout2d"):
        rule = partial(layers.dropout, function)
    elif kind == "batch_norm":
        rule = layers.batch_norm
    elif kind == "max_pool2d":
        rule = layers.max_pool
    else:
        raise _refusal(name)
    return _Parts(*rule(first.x, first.b, *args[1:], **kwargs))


def _totals(tree: Any) -> Any:
    return tree_map_only(_Parts, lambda parts: parts.x, tree)


def _relevant(tree: Any) -> Any:
    return tree_map_only(_Parts, lambda parts: parts.b, tree)


def _refusal(name: str) -> InputError:
    return InputError(
        f"contextual decomposition has no rule for this use of {name!r}; "
        "use a plain CNN, a VGG or a ResNet, or another penalty"
    )
