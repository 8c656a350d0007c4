"""Backbones are modules from normalised images [B, channels, S, S] to features [B, D]."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from lagrange_consistency.errors import InputError, suggest
from lagrange_consistency.models.convolution import as_product, first_block
from lagrange_consistency.models.own_backbone import OwnBackbone
from lagrange_consistency.models.weights import create_with_weights
from lagrange_consistency.models.weights import weights_digest as weights_digest

Backbone = str | nn.Module | Callable[[], nn.Module]
"""A built-in or timm name, a module, or a function without arguments that builds a module."""

SMALL = "small"
BUILT_IN = (SMALL, "lenet")
WITHOUT_THE_HUB = "give --backbone-weights FOLDER, or --no-pretrained"
PRETRAINED_LAYERS: dict[str, dict[str, Any]] = {"fbnetc_100": {"bn_eps": 1e-3}}
"""Options that timm sets only when it loads weights. We always set them, so that a name is one network."""


def build_backbone(
    backbone: Backbone, size: int, channels: int, pretrained: bool = False, weights: Path | None = None
) -> nn.Module:
    """Build a new backbone. `pretrained` and `weights` say where a timm model's weights come from."""
    if weights and (not isinstance(backbone, str) or backbone in BUILT_IN):
        raise InputError(
            f"--backbone-weights is for timm models, and {backbone_name(backbone)!r} is not one; "
            "name the timm model that the weights belong to, or load them in your own module"
        )
    if not isinstance(backbone, str):
        return OwnBackbone(backbone, backbone_name(backbone), size, channels)
    if backbone == SMALL:
        return SmallBackbone.build(channels)
    if backbone == "lenet":
        return lenet(channels, size=size)
    return _timm_backbone(backbone, size, channels, pretrained, weights)


def backbone_name(backbone: Backbone) -> str:
    """Return the name that tables show. A user's is `own:` and the name of its function or class."""
    if isinstance(backbone, str):
        return backbone
    builder = getattr(backbone, "func", backbone)  # of a functools.partial
    return f"own:{getattr(builder, '__name__', type(builder).__name__).strip('<>')}"


def timm_config(name: str) -> Any:
    """Return timm's description of a model's published weights, or None if it has none."""
    import timm

    # Only plain names: timm would also fetch a source such as "hf-hub:..." named in a saved model.
    if not timm.is_model(name) or ":" in name:
        raise InputError(f"unknown backbone {name!r}; {suggest(name, [*BUILT_IN, *timm.list_models()])}")
    try:
        return timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        known = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise InputError(f"backbone {name!r} has an unknown tag; {suggest(name, known)}") from error


def needs_download(name: str) -> bool:
    """Return whether a timm model's weights are on the hub and not yet on this machine."""
    from huggingface_hub import try_to_load_from_cache

    source = getattr(timm_config(name), "hf_hub_id", None)
    return bool(source) and not isinstance(try_to_load_from_cache(str(source), "model.safetensors"), str)


def _timm_backbone(name: str, size: int, channels: int, pretrained: bool, weights: Path | None) -> nn.Module:
    import timm

    options = {"in_chans": channels, "num_classes": 0, **PRETRAINED_LAYERS.get(name.partition(".")[0], {})}
    if getattr(timm_config(name), "fixed_input_size", False):
        options["img_size"] = size
    try:
        if weights:
            return create_with_weights(name, Path(weights), options)
        return timm.create_model(name, pretrained=pretrained, **options)
    except InputError:
        raise
    except Exception as error:  # timm, the hub's client and safetensors each raise kinds of their own
        if weights:
            hint = f"check that {weights} holds this network's weights"
            hint += f", and that they suit images of {size} px" if "img_size" in options else ""
        elif pretrained:
            hint = WITHOUT_THE_HUB
        else:
            hint = f"try another --image-size than {size}"
        cause = " ".join(" ".join(str(error).strip().splitlines()[:2]).split())[:300]
        raise InputError(f"cannot load backbone {name!r}: {cause}; {hint}") from error


class SmallBackbone(nn.Sequential):
    """This is a four-layer CNN. Strides replace pooling, which would take most of a CPU's time.

    Widths are multiples of 16, the length of a CPU's vectors: batch norm is slower on 24 than on 32.
    """

    @classmethod
    def build(cls, channels: int) -> "SmallBackbone":
        layers: list[nn.Module] = []
        for inputs, outputs, kernel in ((channels, 32, 4), (32, 48, 3), (48, 96, 3), (96, 128, 3)):
            convolution = nn.Conv2d(inputs, outputs, kernel, stride=2, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
        return cls(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())

    def quick_forward(self, images: Tensor) -> Tensor:
        """Return what `forward` does but for rounding, sooner on a CPU. The images get no gradient."""
        layers: list[Any] = list(self)
        maps = first_block(images, *layers[:2])
        for convolution, norm in zip(layers[3:-2:3], layers[4:-2:3], strict=True):
            given = convolution.weight, convolution.stride, convolution.padding
            # The products gain in the backward pass alone.
            maps = norm(as_product(maps, *given) if self.training else convolution(maps)).relu_()
        return maps.permute(0, 2, 3, 1).mean(dim=(1, 2))  # which keeps the gradient channels-last


def lenet(channels: int, hidden: int = 256, size: int = 28) -> nn.Sequential:
    """Build the network of the CDEP experiments on MNIST, up to its hidden layer."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((channels, 20), (20, 50)):
        layers += [nn.Conv2d(inputs, outputs, 5), nn.MaxPool2d(2), nn.ReLU()]
        size = (size - 4) // 2
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(50 * size**2, hidden), nn.ReLU())
