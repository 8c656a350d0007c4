"""A network is a backbone that gives features, and heads that turn them into logits."""

import copy
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from lagrange_consistency.data.dataset import Masks
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models.backbones import Backbone, SmallBackbone, build_backbone
from lagrange_consistency.models.convolution import AsProducts
from lagrange_consistency.models.pooling import PooledBackbone
from lagrange_consistency.shortcuts.replacement import replace_region
from lagrange_consistency.training.device import has_bf16, mixed_precision, send, take

CUDA_BATCH_PIXELS = 2**23  # in one batch of `embed`: 128 images of 224 px


@dataclass(frozen=True)
class NetworkSpec:
    """A description of a network, from which it is built for training and for loading."""

    backbone: Backbone
    size: int
    channels: int
    rules: Rules
    bottleneck: bool = False  # the class is predicted from the findings' logits alone
    window: float | None = None  # that of a `PooledBackbone`, if a timm model's inner layers are used too
    frozen: Callable[[], "Network"] | None = None  # gives the frozen backbone, which trainings do not store

    def build(self, pretrained: bool = False, weights: Path | None = None) -> "Network":
        """Build a network on the CPU. Its random weights come from torch's global generator."""
        backbone = build_backbone(self.backbone, self.size, self.channels, pretrained, weights)
        if self.window is not None:
            example = torch.linspace(-1, 1, self.size**2).view(self.size, -1).repeat(1, self.channels, 1, 1)
            backbone = PooledBackbone(backbone, self.window, example)
        return Network(backbone, self.size, self.channels, self.rules, self.bottleneck)

    def restore(self, state: Mapping[str, Tensor]) -> "Network":
        """Build a network from its `state_dict`, and leave torch's global generator as it was."""
        with torch.random.fork_rng(devices=[]):
            if self.frozen:
                shared = self.frozen()
                network = copy.deepcopy(shared, {id(shared.backbone): shared.backbone})
                network.heads = Heads(shared.heads.linear.in_features, self.rules, self.bottleneck)
                return network.eval()
            network = self.build()
        network.load_state_dict(state)
        return network.eval()


class Heads(nn.Module):
    """The heads turn features [..., D] into class logits [..., C] and finding logits [..., K]."""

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
        return self.after_linear(self.linear(features))

    def after_linear(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return class and finding logits, from the output of the layer `linear`."""
        if self.from_findings is not None:
            return self.from_findings(logits), logits
        classes, findings = logits.split(self.sizes, dim=logits.ndim - 1)
        return classes, findings


class Network(nn.Module):
    """A network turns pixels [B, channels, S, S], from 0 to 255, into class and finding logits in fp32."""

    mean: Tensor
    std: Tensor
    precision = "auto"  # of every pass that is not exact
    compiled: Callable[[nn.Module, Tensor], Tensor] | None = None  # calls the backbone in training steps

    def __init__(self, backbone: nn.Module, size: int, channels: int, rules: Rules, bottleneck: bool) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("std", torch.ones(channels, 1, 1))
        self.backbone = backbone.eval()
        self.channels_last: bool = getattr(backbone, "channels_last", True)
        try:
            with torch.no_grad():
                width = backbone(torch.zeros(2, channels, size, size)).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"the backbone cannot take images of {size} px: {error}") from error
        self.heads = Heads(width, rules, bottleneck)
        self.train()
        if self.channels_last:
            self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def normalise(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std

    def of_normalised(self, images: Tensor, quick: bool = False) -> tuple[Tensor, Tensor]:
        """Return the logits of normalised images. `quick` gives only the weights' first derivatives."""
        return self.heads(self._encode(images, exact=False, quick=quick))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.of_normalised(self.normalise(pixels))

    def features(self, pixels: Tensor, masks: Tensor | None = None, exact: bool = False) -> Tensor:
        """Return features [B, D], or with masks [B, 1, S, S] those before and after replacing: [B, 2, D]."""
        images = self.normalise(pixels)
        quick = not exact and not torch.is_grad_enabled()
        if masks is None:
            return self._encode(images, exact, quick)
        views = images, replace_region(images, masks)
        return torch.stack([self._encode(view, exact, quick) for view in views], dim=1)

    @torch.no_grad()
    def embed(
        self, images: np.ndarray | Tensor, rows: np.ndarray, masks: Masks | None = None, exact: bool = True
    ) -> Tensor:
        """Return the `features` of some rows of uint8 images [N, S, S, channels], in evaluation mode.

        `exact` works in fp32 on batches of one fixed size, so that no result depends on its neighbours.
        """
        self.eval()
        device = self.mean.device
        size = embedding_batch_size(device, images.shape[1], len(rows), exact)
        found = torch.empty(0, device=device)
        for start in range(0, len(rows), size):
            chunk = np.resize(rows[start : start + size], size)
            regions = None if masks is None else send(masks[chunk], device).permute(0, 3, 1, 2)
            part = self.features(take(images, chunk, device).permute(0, 3, 1, 2).float(), regions, exact)
            # One buffer: small results kept between large activations fragment the heap by gigabytes.
            found = found if start else part.new_empty(len(rows), *part.shape[1:])
            found[start : start + size] = part[: len(rows) - start]
        return found

    def _encode(self, images: Tensor, exact: bool, quick: bool) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        device, flags = self.mean.device, torch.backends.cudnn.flags
        repeatable = exact and device.type == "cuda"
        with (
            flags(enabled=True, deterministic=True, allow_tf32=False) if repeatable else nullcontext(),
            mixed_precision(device, "fp32" if exact else self.precision),
        ):
            return (self._quick_features if quick else self.backbone)(images).float()

    def _quick_features(self, images: Tensor) -> Tensor:
        device = self.mean.device
        if self.compiled and self.training:
            return self.compiled(self.backbone, images)
        native = self.precision in ("auto", "fp32") or (self.precision == "bf16" and has_bf16(device))
        if device.type != "cpu" or not native or not self.channels_last:
            return self.backbone(images)
        if isinstance(self.backbone, SmallBackbone):
            return self.backbone.quick_forward(images)
        with AsProducts():
            return self.backbone(images)


def embedding_batch_size(device: torch.device, side: int, rows: int, exact: bool) -> int:
    """Return the size to which `embed` fills each batch.

    Kernels are chosen by the batch's shape and round differently, so an exact size never depends on `rows`.
    Otherwise a GPU takes the next power of two, which keeps the shapes few.
    """
    if device.type != "cuda":
        return 64 if side <= 96 else 8
    largest = min(1024, 2 ** (max(CUDA_BATCH_PIXELS // side**2, 8).bit_length() - 1))
    return largest if exact else min(largest, 2 ** max(rows - 1, 1).bit_length())
