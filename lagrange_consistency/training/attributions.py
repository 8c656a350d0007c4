"""Where a model looks, for the report."""

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.training.device import send
from lagrange_consistency.training.saved import Model

SHOWN = 6


def attributions(model: Model, dataset: Dataset, rows: np.ndarray) -> dict[str, np.ndarray]:
    """For a few of the marked `rows`, drawn at random: the smoothed gradient of the predicted class.

    No penalty is on this map itself, except `input-gradients`.
    """
    assert dataset.masks is not None
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:SHOWN])
    network, images = model.network.eval(), dataset.images[rows]
    predicted, replaced = model.logits(dataset.images, rows, dataset.masks)[0].argmax(dim=2).T
    pixels = send(images, network.mean.device).permute(0, 3, 1, 2).float().requires_grad_()
    classes = network.heads(network.features(pixels, exact=True))[0].cpu()
    lead = classes.gather(1, predicted[:, None]).sum() - classes.mean(dim=1).sum()
    size = torch.autograd.grad(lead, pixels)[0].abs().mean(dim=1, keepdim=True)
    reach = max(1, images.shape[1] // 48)
    return {
        "images": images,
        "masks": dataset.masks[rows][..., 0],
        "maps": avg_pool2d(size, 2 * reach + 1, stride=1, padding=reach)[:, 0].cpu().numpy(),
        "predicted": predicted.numpy(),
        "replaced": replaced.numpy(),
        "classes": dataset.cohort.classes[rows],
    }
