"""A finished training keeps what is needed to choose among its checkpoints, and to restore any of them."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lagrange_consistency.models.network import Heads, Network, NetworkSpec


class FinishedTraining(NamedTuple):
    """A finished training has one backbone, and several checkpoints of the heads from the finish."""

    network: dict[str, Tensor]
    heads: list[dict[str, Tensor]]
    validation: Tensor  # the features of the validation images

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FinishedTraining":
        return cls(*(state[name] for name in cls._fields))

    def state_dict(self) -> dict[str, Any]:
        return self._asdict()

    def restore(self, spec: NetworkSpec, checkpoint: int) -> Network:
        """Build the network with one checkpoint of its heads, on the CPU."""
        network = spec.restore(self.network)
        network.heads.load_state_dict(self.heads[checkpoint])
        return network

    def logits(
        self, spec: NetworkSpec, features: Tensor, checkpoints: Iterable[int]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Apply checkpoints of the heads to features, in fp64 so that every machine decides alike."""
        with torch.random.fork_rng(devices=[]):
            heads = Heads(features.shape[-1], spec.rules, spec.bottleneck).double().requires_grad_(False)
        features = features.double()
        for checkpoint in checkpoints:
            heads.load_state_dict(self.heads[checkpoint])
            yield heads(features)
