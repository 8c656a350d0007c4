"""Backbones: modules from normalised images to features [B, D]."""

import hashlib
from pathlib import Path
from typing import Any

from torch import nn

from lagrange_consistency.errors import InputError, suggest

SMALL = "small"
BUILT_IN = (SMALL, "lenet")


def build_backbone(
    name: str, size: int, channels: int, pretrained: bool = False, weights: Path | None = None
) -> nn.Module:
    if name == SMALL:
        return _small_backbone(channels)
    if name == "lenet":
        return lenet(channels, size=size)
    import timm

    # Only plain names: timm would also fetch a source such as "hf-hub:..." named in a saved model.
    if not timm.is_model(name):
        raise InputError(f"unknown backbone {name!r}; {suggest(name, [*BUILT_IN, *timm.list_models()])}")
    options: dict[str, Any] = {
        "in_chans": channels,
        "num_classes": 0,
        "pretrained": pretrained or bool(weights),
    }
    if weights:
        options["pretrained_cfg_overlay"] = {"file": str(_weights_file(weights)), "custom_load": False}
    try:
        if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options["img_size"] = size
        return timm.create_model(name, **options)
    except Exception as error:  # timm, the hub's client and safetensors each raise kinds of their own
        hint = "give --backbone-weights FOLDER, or --no-pretrained"
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load backbone {name!r}: {cause}; {hint}") from error


def weights_digest(path: Path) -> str:
    """Of the content, so that copies on other machines are the same weights."""
    with _weights_file(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _weights_file(path: Path) -> Path:
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    if len(files) != 1 or files[0].suffix != ".safetensors" or not files[0].is_file():
        raise InputError(f"{path} must be a .safetensors file, or a folder that holds exactly one")
    return files[0]


def _small_backbone(channels: int) -> nn.Module:
    """Strides stand in for pooling, whose memory traffic would take most of a CPU's time.

    Widths are multiples of 16, the length of a CPU's vectors: batch norm is slower on 24 than on 32.
    """
    layers: list[nn.Module] = []
    for inputs, outputs, kernel in ((channels, 32, 4), (32, 48, 3), (48, 96, 3), (96, 128, 3)):
        convolution = nn.Conv2d(inputs, outputs, kernel, stride=2, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def lenet(channels: int, hidden: int = 256, size: int = 28) -> nn.Sequential:
    """The network of the CDEP experiments on MNIST, up to its hidden layer."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((channels, 20), (20, 50)):
        layers += [nn.Conv2d(inputs, outputs, 5), nn.MaxPool2d(2), nn.ReLU()]
        size = (size - 4) // 2
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(50 * size**2, hidden), nn.ReLU())
