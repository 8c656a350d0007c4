"""Contextual decomposition (Singh et al., 2019) finds the part of a model's output that is due to a region.

The model's own `forward` runs on a stand-in for a tensor, which carries each activation and the part of it
that is due to the masked pixels. So no architecture needs a copy, and an operation without a rule is
refused. Both results are differentiable.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from lagrange_consistency.errors import InputError
from lagrange_consistency.shortcuts import layers

Outputs = TypeVar("Outputs", bound=Tensor | tuple[Tensor, ...])

_FACTS = {"shape", "ndim", "dtype", "device", "is_cuda", "requires_grad", "size", "dim", "numel"}
_FACTS |= {"is_contiguous", "new_empty", "new_ones", "new_zeros"}
_PART_BY_PART = {
    *("relu", "leaky_relu", "avg_pool2d", "adaptive_avg_pool2d", "mean", "sum"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "split", "chunk"),
    *("getitem", "contiguous", "clone", "float", "double", "to"),
}
_RULES: dict[Callable[..., Any], Callable[..., layers.Pair]] = {
    functional.linear: partial(layers.weighted, functional.linear),
    functional.conv2d: partial(layers.weighted, functional.conv2d),
    functional.batch_norm: layers.batch_norm,
    functional.max_pool2d: layers.max_pool,
    functional.dropout: partial(layers.dropout, functional.dropout),
    functional.dropout2d: partial(layers.dropout, functional.dropout2d),
}
_OPERATORS = {"radd": "add", "iadd": "add_", "rmul": "mul", "imul": "mul_", "truediv": "div", "rsub": "sub"}
_OPERATORS |= {
    name: name
    for name in ("add", "mul", "sub", "neg", "abs", "pow", "matmul", "lt", "le", "gt", "ge", "eq", "ne")
}
_OPERATORS |= {name: f"__{name}__" for name in ("getitem", "setitem", "rtruediv", "bool")}


def decompose(model: Callable[[Tensor], Outputs], images: Tensor, masks: Tensor) -> tuple[Outputs, Outputs]:
    """Return `model(images)`, and the part of it that is due to the masked pixels.

    `images` are normalised, [B, channels, H, W]; `masks` are [B, 1, H, W], bool or from 0 to 1.
    """
    stand_in: Any = _Parts(images, images * masks.to(images.dtype))
    outputs = model(stand_in)
    return _totals(outputs), _relevant(outputs)


def _method(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: _apply(getattr(Tensor, name), *args, **kwargs)


class _Parts:
    """This stand-in for a tensor holds an activation `x`, and its part `b` that the masked pixels cause."""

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


# Python looks operators up on the class, never through __getattr__.
for _operator, _name in _OPERATORS.items():
    setattr(_Parts, f"__{_operator}__", _method(_name))


def _apply(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    name = function.__name__
    if name == "mul" and len(args) == 2 and not isinstance(args[0], _Parts):
        args = args[::-1]
    first: Any = args[0] if args else None
    operands = sum(isinstance(value, _Parts) for value in (*args, *kwargs.values()))
    alone = operands == 1 and isinstance(first, _Parts)
    kind = name.strip("_")
    if (
        kind in _PART_BY_PART
        or (kind == "add" and operands == 2)
        or (kind in ("mul", "div") and alone)
        or (kind == "pad" and not kwargs.get("value"))
        or (kind == "cat" and first and all(isinstance(value, _Parts) for value in first))
    ):
        x, b = (function(*pick(args), **pick(kwargs)) for pick in (_totals, _relevant))
        return _Parts(x, b) if isinstance(x, Tensor) else tuple(map(_Parts, x, b))
    if alone and function in _RULES:
        return _Parts(*_RULES[function](first.x, first.b, *args[1:], **kwargs))
    raise _refusal(name)


def _totals(tree: Any) -> Any:
    return tree_map_only(_Parts, lambda parts: parts.x, tree)


def _relevant(tree: Any) -> Any:
    return tree_map_only(_Parts, lambda parts: parts.b, tree)


def _refusal(name: str) -> InputError:
    return InputError(
        f"contextual decomposition has no rule for this use of {name!r}; "
        "use a plain CNN, a VGG or a ResNet, or another penalty"
    )
