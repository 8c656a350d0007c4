"""These facts about a backbone decide a study's defaults: image size, normalisation and learning rate."""

import math
import re
from contextlib import suppress
from functools import cache
from statistics import fmean
from typing import Literal, NamedTuple

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from lagrange_consistency.errors import InputError
from lagrange_consistency.models.backbones import (
    BUILT_IN,
    Backbone,
    backbone_name,
    build_backbone,
    timm_config,
)
from lagrange_consistency.models.own_backbone import module_of

Family = Literal["transformer", "convnext", "convolutional"]
IMAGENET = {3: ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]), 1: ([114.495], [57.63])}  # by channels


class _Traits(NamedTuple):
    family: Family
    size_multiple: int


def family(backbone: Backbone) -> Family:
    """Return the kind of network, judged by its layers. Mixers count as transformers."""
    return _traits(backbone).family


def size_multiple(backbone: Backbone) -> int:
    """Return the number that must divide the image size for the backbone to see every pixel.

    That is a ViT's patch, the total stride of a Swin or ConvNeXt, and 1 for an ordinary CNN.
    """
    return _traits(backbone).size_multiple


def pretrained_normalisation(backbone: Backbone, channels: int) -> tuple[list[float], list[float]] | None:
    """Return each channel's mean and std, from 0 to 255, that a timm model's weights were trained with.

    Grey images get the means over the colours. The result is None for a backbone that states none.
    """
    if isinstance(backbone, str):
        stated = {} if backbone in BUILT_IN else getattr(timm_config(backbone), "__dict__", {})
    else:
        stated = getattr(_module(backbone), "pretrained_cfg", {})
    if not (stated.get("mean") and stated.get("std")):
        return None
    mean, std = (
        [255 * value for value in (values if len(values) == channels else [fmean(values)] * channels)]
        for values in (stated["mean"], stated["std"])
    )
    return mean, std


def own_normalisation(backbone: Backbone, channels: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the `pretrained_normalisation` as tensors, or ImageNet's for a backbone that states none."""
    mean, std = pretrained_normalisation(backbone, channels) or IMAGENET[channels]
    return torch.tensor(mean), torch.tensor(std)


def _traits(backbone: Backbone) -> _Traits:
    if isinstance(backbone, str):
        return _Traits("convolutional", 1) if backbone in BUILT_IN else _traits_of_name(backbone)
    module = _module(backbone)
    # A user's CNN may be made for one size, which rounding would miss.
    plain = _family(module) == "convolutional" and not hasattr(module, "pretrained_cfg")
    return _Traits("convolutional", 1) if plain else _inspect(module)


@cache
def _traits_of_name(name: str) -> _Traits:
    size = getattr(timm_config(name), "input_size", [224])[-1]
    with torch.random.fork_rng(devices=[]):
        # The meta device allocates nothing, but a few models read values while they are built.
        with suppress(InputError), torch.device("meta"):
            return _inspect(build_backbone(name, size, 3))
        return _inspect(build_backbone(name, size, 3))


def _module(backbone: Backbone) -> nn.Module:
    assert not isinstance(backbone, str)
    with torch.random.fork_rng(devices=[]):
        return module_of(backbone, backbone_name(backbone))


def _inspect(module: nn.Module) -> _Traits:
    kind = _family(module)
    first = next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d)), None)
    cuts_patches = first is not None and first.kernel_size == first.stride and first.padding == (0, 0)
    strides = list(first.stride) if first is not None and cuts_patches else []
    for part in module.modules():
        if kind != "convolutional" or getattr(part, "pretrained_cfg", {}).get("fixed_input_size"):
            stages = getattr(part, "feature_info", [])
            strides += [int(stage["reduction"]) for stage in getattr(stages, "info", stages)]
    return _Traits(kind, math.lcm(*strides))


def _family(module: nn.Module) -> Family:
    layers = list(module.modules())
    names = [type(layer).__name__ for layer in layers]
    layer_norms = sum(bool(re.search("LayerNorm|RmsNorm|RMSNorm|GroupNorm1|Affine", name)) for name in names)
    attends = any(re.search("Attention|Attn", name) for name in names)
    if attends and layer_norms:
        return "transformer"
    if layer_norms <= max(1, sum(isinstance(layer, _BatchNorm) for layer in layers)):
        return "convolutional"
    convolutions = [layer for layer in layers if isinstance(layer, nn.Conv2d)]
    if any(layer.groups > 1 for layer in convolutions):
        return "convnext"
    return "transformer" if len(convolutions) <= 1 else "convolutional"
