"""Networks: a backbone gives features, and heads turn them into logits."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from lagrange_consistency.data.dataset import Masks
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models.convolution import AsProducts
from lagrange_consistency.shortcuts.replacement import replace_region
from lagrange_consistency.training.device import has_bf16, mixed_precision, send, take


class Heads(nn.Module):
    """Features [..., D] -> class logits [..., C] and finding logits [..., K]."""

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
        classes, findings = logits.split(self.sizes, dim=features.ndim - 1)
        return classes, findings


class Network(nn.Module):
    """Pixels [B, channels, S, S], from 0 to 255 -> class logits and finding logits, in fp32."""

    mean: Tensor
    std: Tensor
    precision = "auto"  # of every pass that is not exact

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

    def normalise(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std

    def of_normalised(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.heads(self._encode(images, exact=False))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        device = self.mean.device
        quicker = device.type == "cpu" and has_bf16(device) and self.precision in ("auto", "bf16")
        with AsProducts() if quicker else nullcontext():
            return self.of_normalised(self.normalise(pixels))

    def features(self, pixels: Tensor, masks: Tensor | None = None, exact: bool = False) -> Tensor:
        """[B, D]. With masks [B, 1, S, S] it is [B, 2, D]: before and after replacing each region."""
        images = self.normalise(pixels)
        if masks is None:
            return self._encode(images, exact)
        return torch.stack(
            [self._encode(view, exact) for view in (images, replace_region(images, masks))], dim=1
        )

    @torch.no_grad()
    def embed(
        self, images: np.ndarray | Tensor, rows: np.ndarray, masks: Masks | None = None, exact: bool = True
    ) -> Tensor:
        """The `features` of some rows of uint8 images [N, S, S, channels], in evaluation mode.

        `exact` works in fp32 on batches of one fixed size, so that no result depends on its neighbours.
        """
        self.eval()
        device = self.mean.device
        size = 64 if device.type == "cuda" or images.shape[1] <= 96 else 8
        found = torch.empty(0, device=device)
        for start in range(0, len(rows), size):
            chunk = np.resize(rows[start : start + size], size)
            regions = None if masks is None else send(masks[chunk], device).permute(0, 3, 1, 2)
            part = self.features(take(images, chunk, device).permute(0, 3, 1, 2).float(), regions, exact)
            # One buffer: small results kept between large activations fragment the heap by gigabytes.
            found = found if start else part.new_empty(len(rows), *part.shape[1:])
            found[start : start + size] = part[: len(rows) - start]
        return found

    def _encode(self, images: Tensor, exact: bool) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        if exact:
            with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
                return self.backbone(images)
        with mixed_precision(self.mean.device, self.precision):
            return self.backbone(images).float()
