"""A trained model predicts, and is saved as one safetensors file. Loading it runs no code from the file."""

import copy
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from lagrange_consistency import storage
from lagrange_consistency.data.dataset import Masks, Preprocessing
from lagrange_consistency.data.inputs import read_inputs
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.repair import as_logits, decide
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models.backbones import Backbone
from lagrange_consistency.models.calibration import Calibration
from lagrange_consistency.models.model_file import damaged, read_file, write_file
from lagrange_consistency.models.network import Network, NetworkSpec
from lagrange_consistency.models.own_backbone import OwnBackbone
from lagrange_consistency.models.patients import PatientHashes
from lagrange_consistency.models.pooling import PooledBackbone
from lagrange_consistency.models.prediction_reader import Probabilities
from lagrange_consistency.models.predictions import prediction_table
from lagrange_consistency.training.device import choose_device

_DESCRIBED = ("backbone", "repaired", "bounds", "confidence")


class Decoder(Protocol):
    """A user's method that makes its own decisions from the network's logits."""

    @property
    def name(self) -> str: ...

    def decode(self, class_logits: Tensor, finding_logits: Tensor, rules: Rules) -> tuple[Tensor, Tensor]: ...


@dataclass
class Model:
    """A trained network, with all that it needs to go from image files to a table of predictions."""

    network: Network
    rules: Rules
    preprocessing: Preprocessing
    backbone: str  # its `backbone_name`
    repaired: bool = False  # its decisions are always repaired
    bounds: list[dict[str, Any]] = field(default_factory=list)  # each budget's test rate and upper bound
    confidence: float = 0.95
    seen: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # training and validation hashes
    calibration: Calibration | None = None  # without one, the probabilities are the network's own
    method: Decoder | None = None  # only a user's method that decodes in its own way
    seen_patients: PatientHashes | None = None  # of training and validation
    code: str = ""  # a digest of the code that trained it

    @torch.no_grad()
    def logits(
        self, images: np.ndarray, rows: np.ndarray, masks: Masks | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the heads' output on `Network.embed`. It does not depend on the batch."""
        features = self.network.embed(images, rows, masks)
        classes, findings = copy.deepcopy(self.network.heads).double()(features.double())
        return classes.float().cpu(), findings.float().cpu()

    def probabilities(self, class_logits: Tensor, finding_logits: Tensor) -> Probabilities:
        """Return the probabilities of classes [N, C] and findings [N, K]. Decoding does not affect them."""
        calibration = self.calibration or Calibration.identity(self.rules)
        return calibration.probabilities(class_logits, finding_logits)

    def decode(
        self, class_logits: Tensor, finding_logits: Tensor, repair: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return logits [..., C] and [..., K] that decide as the model does.

        A class or category is decided by its argmax, and a binary finding by its sign.
        """
        return decoded(class_logits, finding_logits, self.rules, self.method, repair or self.repaired)

    def has_seen_patients(self, ids: Iterable[object]) -> np.ndarray:
        """Return for each id whether the model records that patient among its training and validation."""
        return (self.seen_patients or PatientHashes.of([])).contains(ids)

    def predict(
        self,
        images: str | Path | Sequence[str | Path],
        repair: bool = False,
        column: str | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Predict for image files, folders of them, or tables that list them in `column`.

        The `options` are those of `read_inputs`. The table's `attrs["skipped"]` names files left out.
        """
        inputs = read_inputs(images, self.preprocessing, column, **options)
        parts = [self.logits(batch, np.arange(len(batch))) for batch in inputs.batches()]
        classes, findings = map(torch.cat, zip(*parts, strict=True))
        decided = self.decode(classes, findings, repair)
        table = prediction_table(inputs.names, self.probabilities(classes, findings), decided, self.rules)
        table.attrs["skipped"] = inputs.skipped
        return table

    def save(self, path: str | Path) -> None:
        """Write the model. Of a user's backbone and method, the file holds the names and no code."""
        backbone = self.network.backbone
        own = {"backbone": isinstance(backbone, OwnBackbone), "method": self.method is not None}
        about = {
            "rules": self.rules.to_names(),
            "preprocessing": asdict(self.preprocessing),
            "bottleneck": self.network.heads.from_findings is not None,
            "window": backbone.window if isinstance(backbone, PooledBackbone) else None,
            **{name: getattr(self, name) for name in (*_DESCRIBED, "code")},
            "calibration": self.calibration and self.calibration.to_json(),
            "method": None if self.method is None else self.method.name,
            "needs": [name for name, needed in own.items() if needed],
            "salt": self.seen_patients and self.seen_patients.salt,
        }
        tensors = self.network.state_dict() | {"seen": _signed(np.unique(self.seen))}
        if self.seen_patients:
            tensors["seen_patients"] = _signed(self.seen_patients.hashes)
        first, second = _probe(self.network, self.preprocessing)
        if not _differ(first, second):  # as they do in a backbone that is random even in evaluation mode
            tensors["probe"] = first
        write_file(Path(path), about, tensors)


def load_model(
    path: str | Path,
    device: str | None = None,
    backbone: Backbone | None = None,
    method: Decoder | None = None,
) -> Model:
    """Open a file from a result's `model` column. CUDA is used when present.

    A model of your own `backbone`, or of your own `method` that decodes, needs it again. Others ignore them.
    """
    path = Path(path)
    about, tensors = read_file(path)
    try:
        rules, preprocessing = Rules.from_names(**about["rules"]), Preprocessing(**about["preprocessing"])
        described, bottleneck = {name: about[name] for name in _DESCRIBED}, about["bottleneck"]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(path) from error
    name, needs = about["backbone"], about.get("needs", [])
    if "backbone" not in needs:
        backbone = name
    if backbone is None or (isinstance(backbone, str) and "backbone" in needs):
        cure = "open it in Python with load_model(path, backbone=...) and the same module or function"
        raise InputError(f"{path} has a user's backbone, {name!r}; {cure}")
    if "method" in needs and getattr(method, "name", None) != about["method"]:
        cure = "open it in Python with load_model(path, method=...) and that method"
        raise InputError(f"{path} decides by a user's method, {about['method']!r}; {cure}")

    seen, patients, probe = (tensors.pop(key, None) for key in ("seen", "seen_patients", "probe"))
    spec = NetworkSpec(
        backbone, preprocessing.size, preprocessing.channels, rules, bottleneck, about.get("window")
    )
    cure = "give the same one" if "backbone" in needs else "install the version of timm that trained it"
    mismatch = InputError(f"{path} was trained with another backbone than this {name!r}; {cure}")
    try:
        network = spec.restore(tensors)
    except InputError as error:
        raise InputError(f"cannot open {path}: {error}") from error
    except RuntimeError as error:
        raise (damaged(path) if about["format"] == 1 else mismatch) from error
    if about["format"] == 1 and name.partition(".")[0] == "fbnetc_100":
        _restore_fbnet_eps(network, path)
    if probe is not None and _differ(probe, _probe(network, preprocessing)[0]):
        raise mismatch
    return Model(
        network.to(choose_device(device)),
        rules,
        preprocessing,
        seen=np.zeros(0, np.uint64) if seen is None else _unsigned(seen),
        calibration=Calibration.from_json(rules, stored) if (stored := about.get("calibration")) else None,
        method=method if "method" in needs else None,
        seen_patients=None if patients is None else PatientHashes(about["salt"], _unsigned(patients)),
        code=about.get("code", ""),
        **described,
    )


def decoded(
    class_logits: Tensor, finding_logits: Tensor, rules: Rules, method: Decoder | None, repair: bool
) -> tuple[Tensor, Tensor]:
    """Return logits [..., C] and [..., K] after a user's method has decoded them, and then any repair."""
    shape = class_logits.shape[:-1]
    logits = class_logits.flatten(0, -2), finding_logits.flatten(0, -2)
    if method is not None:
        logits = _decoded_by(method, logits, rules)
    if repair:
        logits = as_logits(*decide(*logits, rules, repaired=True), rules)
    return logits[0].unflatten(0, shape), logits[1].unflatten(0, shape)


def _decoded_by(method: Decoder, logits: tuple[Tensor, Tensor], rules: Rules) -> tuple[Tensor, Tensor]:
    result = method.decode(logits[0].clone(), logits[1].clone(), rules)
    parts = result if isinstance(result, tuple | list) else ()
    if [getattr(part, "shape", None) for part in parts] != [part.shape for part in logits]:
        expected = "class logits and finding logits of the shapes that it is given"
        raise InputError(f"`decode` of method {method.name!r} must return {expected}")
    return result[0], result[1]


@torch.no_grad()
def _probe(network: Network, preprocessing: Preprocessing) -> Tensor:
    """Return the features [2, D] of two copies of a fixed image, which tell networks of one shape apart."""
    shape, device = (preprocessing.channels, preprocessing.size, preprocessing.size), network.mean.device
    pixels = (torch.arange(int(np.prod(shape))) * 7 % 251).float().view(shape).repeat(2, 1, 1, 1)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        return network.eval().features(pixels.to(device), exact=True).cpu()


def _differ(one: Tensor, other: Tensor) -> bool:
    """Return whether features differ by far more than rounding on another device explains."""
    return bool((one - other).norm() > 0.01 * one.norm() + 1e-6)


def _restore_fbnet_eps(network: Network, path: Path) -> None:
    """Give a format 1 FBNet the batch norm that it had if its study began without pretrained weights.

    The file does not say, so away from its study it is taken to be pretrained, which was the default.
    """
    with suppress(OSError, KeyError, ValueError):
        settings = storage.read_json(path.resolve().parent.parent / "study.json")["settings"]
        if not (settings["pretrained"] or settings["backbone_weights"]):
            for layer in network.modules():
                if isinstance(layer, nn.BatchNorm2d):
                    layer.eps = 1e-5


def _signed(hashes: np.ndarray) -> Tensor:
    return torch.from_numpy(hashes.astype(np.uint64).view(np.int64))


def _unsigned(hashes: Tensor) -> np.ndarray:
    return hashes.numpy().view(np.uint64).copy()
