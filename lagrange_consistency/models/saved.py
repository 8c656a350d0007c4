"""A trained model as one safetensors file. Loading it runs no code from the file."""

import copy
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import Tensor

from lagrange_consistency import storage
from lagrange_consistency.data.dataset import Masks, Preprocessing
from lagrange_consistency.data.images import find_images, read_images
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models.backbones import build_backbone
from lagrange_consistency.models.network import Network
from lagrange_consistency.models.predictions import prediction_table
from lagrange_consistency.training.device import choose_device

FORMAT = 1
_KEY = "lagrange_consistency"
_DECODED_AT_ONCE = 2**26  # bytes


@dataclass
class Model:
    network: Network
    rules: Rules
    preprocessing: Preprocessing
    backbone: str
    repaired: bool = False  # the model of the `repair` method, which always repairs
    bounds: list[dict[str, Any]] = field(default_factory=list)  # each budget's test rate and upper bound
    confidence: float = 0.95
    seen: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # training and validation hashes

    @torch.no_grad()
    def logits(
        self, images: np.ndarray, rows: np.ndarray, masks: Masks | None = None
    ) -> tuple[Tensor, Tensor]:
        """The heads' output on `Network.embed`. It does not depend on the batch."""
        features = self.network.embed(images, rows, masks)
        classes, findings = copy.deepcopy(self.network.heads).double()(features.double())
        return classes.float().cpu(), findings.float().cpu()

    def predict(
        self, images: str | Path | Sequence[str | Path], repair: bool = False, column: str | None = None
    ) -> pd.DataFrame:
        """Predictions for image files, folders of them, or tables that list them in `column`."""
        inputs = [images] if isinstance(images, str | Path) else images
        names, paths = find_images([Path(each) for each in inputs], column)
        if not paths:
            raise InputError("there are no images to predict")
        size = max(1, _DECODED_AT_ONCE // (self.preprocessing.size**2 * self.preprocessing.channels))
        chunks = (
            read_images(paths[start : start + size], self.preprocessing)
            for start in range(0, len(paths), size)
        )
        parts = [self.logits(chunk, np.arange(len(chunk))) for chunk in chunks]
        classes, findings = map(torch.cat, zip(*parts, strict=True))
        return prediction_table(names, classes, findings, self.rules, repair or self.repaired)

    def save(self, path: Path) -> None:
        about = {
            "format": FORMAT,
            "rules": self.rules.to_names(),
            "preprocessing": asdict(self.preprocessing),
            "bottleneck": self.network.heads.from_findings is not None,
            **{name: getattr(self, name) for name in ("backbone", "repaired", "bounds", "confidence")},
        }
        tensors = {name: value.cpu().contiguous() for name, value in self.network.state_dict().items()}
        tensors["seen"] = torch.from_numpy(np.unique(self.seen).view(np.int64))
        storage.write_bytes(path, safetensors.torch.save(tensors, {_KEY: json.dumps(about)}))


def load_model(path: str | Path, device: str | None = None) -> Model:
    """Open a file from a result's `model` column. CUDA is used when present."""
    path = Path(path)
    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {})[_KEY])
        tensors = safetensors.torch.load_file(path)
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        cause = "is not a saved model; give a .safetensors file from a result's models folder"
        raise InputError(f"{path} {cause if path.exists() else 'does not exist'}") from error
    storage.check_format(about.get("format"), FORMAT, path)
    rules, preprocessing = Rules.from_names(**about["rules"]), Preprocessing(**about["preprocessing"])
    size, channels = preprocessing.size, preprocessing.channels
    network = Network(
        build_backbone(about["backbone"], size, channels), size, channels, rules, about["bottleneck"]
    )
    seen = tensors.pop("seen").numpy().view(np.uint64)
    network.load_state_dict(tensors)
    network.to(choose_device(device)).eval()
    described = {name: about[name] for name in ("backbone", "repaired", "bounds", "confidence")}
    return Model(network, rules, preprocessing, seen=seen, **described)
