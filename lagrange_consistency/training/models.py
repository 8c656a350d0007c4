"""Networks: a backbone gives features, and heads turn them into logits."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lagrange_consistency.errors import InputError, suggest
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.training.device import mixed_precision, send

SMALL = "small"


class Heads(nn.Module):
    """Features [B, D] -> class logits [B, C] and finding logits [B, K]."""

    def __init__(self, width: int, rules: Rules, bottleneck: bool) -> None:
        super().__init__()
        self.sizes = [len(rules.classes), len(rules.findings)]
        classes, findings = self.sizes
        self.linear = nn.Linear(width, findings if bottleneck else classes + findings)
        self.from_findings = (
            nn.Sequential(nn.Linear(findings, 128), nn.ReLU(), nn.Linear(128, classes))
            if bottleneck
            else None
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.linear(features)
        if self.from_findings is not None:
            return self.from_findings(logits), logits
        classes, findings = logits.split(self.sizes, dim=1)
        return classes, findings


class Network(nn.Module):
    """Pixels [B, channels, S, S], from 0 to 255 -> class logits and finding logits, in fp32."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, size: int, channels: int, rules: Rules, bottleneck: bool) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("std", torch.ones(channels, 1, 1))
        self.backbone = backbone.eval()
        try:
            with torch.no_grad():
                width = backbone(torch.zeros(1, channels, size, size)).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"the backbone cannot take images of {size} px: {error}") from error
        self.heads = Heads(width, rules, bottleneck)
        self.train()
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def features(self, pixels: Tensor, exact: bool = False) -> Tensor:
        pixels = ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        if exact:
            with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
                return self.backbone(pixels)
        with mixed_precision(pixels.device):
            return self.backbone(pixels).float()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.heads(self.features(pixels))

    @torch.no_grad()
    def embed(self, images: np.ndarray, rows: np.ndarray, exact: bool = True) -> Tensor:
        """Features [len(rows), D] of uint8 images [N, S, S, channels], in evaluation mode.

        `exact` works in fp32 on batches of one fixed size, so that no result depends on its neighbours.
        """
        self.eval()
        device = self.mean.device
        size = 64 if device.type == "cuda" or images.shape[1] <= 96 else 8
        parts = []
        for start in range(0, len(rows), size):
            chunk = images[np.resize(rows[start : start + size], size)]
            parts.append(self.features(send(chunk, device).permute(0, 3, 1, 2).float(), exact))
        return torch.cat(parts)[: len(rows)]


def build_backbone(
    name: str, size: int, channels: int, pretrained: bool = False, weights: Path | None = None
) -> nn.Module:
    """A module from images to pooled features [B, D]."""
    if name == SMALL:
        return _small_backbone(channels)
    import timm

    # Only plain names: timm would also fetch a source such as "hf-hub:..." named in a saved model.
    if not timm.is_model(name):
        raise InputError(f"unknown backbone {name!r}; {suggest(name, [SMALL, *timm.list_models()])}")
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
