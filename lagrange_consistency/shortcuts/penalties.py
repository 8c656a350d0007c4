"""An explanation penalty measures how much the class logits depend on the masked pixels.

Each takes a model, normalised images [B, channels, H, W] and masks [B, 1, H, W]. It returns what
`model(images)` returns and one fp32 value an image, which is 0 where the mask is empty.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lagrange_consistency.shortcuts.decomposition import Outputs, decompose
from lagrange_consistency.shortcuts.replacement import replacement


def cdep(model: Callable[[Tensor], Outputs], images: Tensor, masks: Tensor) -> tuple[Outputs, Tensor]:
    """Penalise the mean magnitude of the masked pixels' part of the logits, centred over classes."""
    outputs, relevant = decompose(model, images, masks)
    return outputs, _centred(_classes(relevant)).abs().mean(dim=1) * _marked(masks)


def cdep_sigmoid(model: Callable[[Tensor], Outputs], images: Tensor, masks: Tensor) -> tuple[Outputs, Tensor]:
    """Penalise sigmoid(the masked part - the rest), averaged over classes, as in Rieger et al. (2020)."""
    outputs, relevant = decompose(model, images, masks)
    return outputs, (2 * _classes(relevant) - _classes(outputs)).sigmoid().mean(dim=1) * _marked(masks)


def input_gradients(
    model: Callable[[Tensor], Outputs], images: Tensor, masks: Tensor
) -> tuple[Outputs, Tensor]:
    """Penalise the squared gradient of the mean log-probability in the region (RRR; Ross et al., 2017).

    A pixel's slope falls as the pixels grow in number, so the sum is multiplied by the region's area.
    """
    images = images.detach().requires_grad_()
    outputs = model(images)
    (slopes,) = torch.autograd.grad(
        _classes(outputs).log_softmax(dim=1).mean(dim=1).sum(), images, create_graph=True
    )
    return outputs, (slopes.float() * masks).square().sum(dim=(1, 2, 3)) * masks.sum(dim=(1, 2, 3))


def expected_gradients(
    model: Callable[[Tensor], Outputs], images: Tensor, masks: Tensor
) -> tuple[Outputs, Tensor]:
    """Penalise the magnitude of the region's attribution to the predicted class (Erion et al., 2021).

    It is estimated from one random point on the way to the batch's previous image.
    """
    steps = images - images.roll(1, dims=0)
    outputs = model(images)
    points = (images - torch.rand_like(images[:, :1, :1, :1]) * steps).detach().requires_grad_()
    with _KeepRunningStatistics():
        logits = _centred(_classes(model(points)))
    chosen = logits.gather(1, _classes(outputs).argmax(dim=1, keepdim=True))
    (slopes,) = torch.autograd.grad(chosen.sum(), points, create_graph=True)
    return outputs, (slopes.float() * steps * masks).sum(dim=(1, 2, 3)).abs()


PENALTIES: dict[str, Callable[..., tuple[Any, Tensor]]] = {
    "cdep": cdep,
    "cdep-sigmoid": cdep_sigmoid,
    "input-gradients": input_gradients,
    "expected-gradients": expected_gradients,
    "replacement": replacement,
}


class _KeepRunningStatistics(TorchFunctionMode):
    """In this mode batch norm uses a batch's statistics without recording them, even outside a module."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is torch.nn.functional.batch_norm and kwargs["training"]:
            args = (args[0], None, None)
        elif function is Tensor.add_ and args[0].dtype == torch.long and args[0].ndim == 0:
            return args[0]  # num_batches_tracked
        return function(*args, **kwargs)


def _classes(outputs: Tensor | tuple[Tensor, ...]) -> Tensor:
    return (outputs if isinstance(outputs, Tensor) else outputs[0]).float()


def _centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(dim=1, keepdim=True)


def _marked(masks: Tensor) -> Tensor:
    return masks.flatten(1).any(dim=1)
