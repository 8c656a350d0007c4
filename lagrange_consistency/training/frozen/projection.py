"""A projection puts features into coordinates in which linear heads train in few steps."""

from typing import NamedTuple

import torch
from torch import Tensor

from lagrange_consistency.models.network import Heads

COMPONENTS = 512  # at most
DAMPING = 4e-3  # a variance, of a total of 1, below which a component is not scaled up to unit variance


class Projection(NamedTuple):
    """A projection standardises features [..., D], and whitens their principal components."""

    mean: Tensor  # [D]
    matrix: Tensor  # [D, components]
    penalty: Tensor  # [components]: turns squared weights on these into those on standardised features

    @classmethod
    def fit(cls, features: Tensor) -> "Projection":
        """Fit to the features [N, D] of training images."""
        mean, std = features.mean(dim=0), features.std(dim=0)
        # A feature that is constant but for rounding must not be scaled up.
        scale = 1 / ((std + 1e-3 * std.mean()).clamp_min(1e-12) * features.shape[1] ** 0.5)
        centred = ((features - mean) * scale).double() / len(features) ** 0.5
        by_image = len(centred) < centred.shape[1]  # the smaller of two matrices with the same eigenvalues
        variances, vectors = torch.linalg.eigh(centred @ centred.T if by_image else centred.T @ centred)
        count = min(COMPONENTS, max(1, int((variances > 1e-8).sum())))
        variances, vectors = variances[-count:].clamp_min(1e-8), vectors[:, -count:]
        axes = centred.T @ vectors / variances.sqrt() if by_image else vectors
        penalty = 1 / (variances + DAMPING)
        return cls(mean, (scale[:, None] * axes * penalty.sqrt()).float(), penalty.float())

    def __call__(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.matrix

    @torch.no_grad()
    def folded_into(self, heads: Heads) -> dict[str, Tensor]:
        """Return the `state_dict` of heads that give the same logits from the backbone's own features."""
        weight = heads.linear.weight @ self.matrix.T
        bias = heads.linear.bias - (weight.double() @ self.mean.double()).float()
        others = {name: each.clone() for name, each in heads.state_dict().items()}
        return others | {"linear.weight": weight, "linear.bias": bias}
