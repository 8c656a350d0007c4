"""A process builds a frozen backbone once, and all trainings and models of a study share it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import torch

from lagrange_consistency.errors import InputError
from lagrange_consistency.models.backbones import WITHOUT_THE_HUB
from lagrange_consistency.models.network import Network, NetworkSpec
from lagrange_consistency.models.traits import own_normalisation

_last_built: dict[str, Network] = {}


@dataclass(frozen=True)
class FrozenBackbone:
    """This says how to build a frozen backbone.

    Attributes:
        spec: The network.
        weights: The file of a timm model's weights, if they are not the hub's.
        digest: That of the weights, once `identify` has found it.
    """

    spec: NetworkSpec
    weights: Path | None
    digest: str = ""

    def __call__(self) -> Network:
        """Return the shared network, on the CPU. Its heads are untrained, and nothing may change it."""
        if self.digest not in _last_built:
            _remember(self.digest, self._build())
        return _last_built[self.digest]

    def identify(self, source: str) -> str:
        """Build the network, and return a digest of it. `source` stands for its code."""
        network, spec = self._build(), self.spec
        digest = hashlib.sha256(f"{source} {spec.size} {spec.window}".encode())
        for name, tensor in network.state_dict().items():
            if not name.startswith("heads."):
                digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
        _remember(digest.hexdigest(), network)
        return digest.hexdigest()

    def _build(self) -> Network:
        spec = self.spec
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # a user's function may draw some of its weights
            try:
                network = spec.build(isinstance(spec.backbone, str), self.weights)
            except InputError as error:
                if WITHOUT_THE_HUB not in str(error):
                    raise
                cure = "copy its model.safetensors here from the Hugging Face hub and give --freeze "
                cure += "--backbone-weights FOLDER, or train from nothing with --backbone small"
                raise InputError(str(error).replace(WITHOUT_THE_HUB, cure)) from error
        network.mean[:, 0, 0], network.std[:, 0, 0] = own_normalisation(spec.backbone, spec.channels)
        return network.eval().requires_grad_(False)


def _remember(digest: str, network: Network) -> None:
    _last_built.clear()
    _last_built[digest] = network
