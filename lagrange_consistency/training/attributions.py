"""Attribution maps show the report where a model looks."""

import numpy as np
import torch
from torch.nn.functional import interpolate

from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.models.saved import Model
from lagrange_consistency.shortcuts.replacement import replace_region
from lagrange_consistency.training.device import send

SHOWN = 6
PLACES, WINDOW = 8, 0.3  # along each side, and the share of the side that is painted over


@torch.no_grad()
def attributions(model: Model, dataset: Dataset, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Map how much painting over each place weakens the class, for a random few of the marked `rows`.

    Gradients would not do: they vanish inside a mark that the network is sure of.
    """
    assert dataset.masks is not None
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:SHOWN])
    network, images = model.network.eval(), dataset.images[rows]
    predicted, replaced = model.logits(dataset.images, rows, dataset.masks)[0].argmax(dim=2).T
    size, device = images.shape[1], network.mean.device
    centres = (torch.arange(PLACES, device=device) + 0.5) * size / PLACES
    near = (torch.arange(size, device=device) + 0.5 - centres[:, None]).abs() <= WINDOW * size / 2
    windows = near[:, None, None, :, None] & near[None, :, None, None, :]  # [PLACES, PLACES, 1, S, S]
    maps = []
    for pixels, chosen in zip(send(images, device).permute(0, 3, 1, 2).float(), predicted, strict=True):
        views = [pixels[None], *(replace_region(pixels.expand(PLACES, -1, -1, -1), row) for row in windows)]
        classes = torch.cat([network(view)[0] for view in views])
        lead = classes[:, chosen] - classes.mean(dim=1)
        maps.append((lead[0] - lead[1:]).relu().view(1, PLACES, PLACES))
    return {
        "images": images,
        "masks": dataset.masks[rows][..., 0],
        "maps": interpolate(torch.stack(maps), size, mode="bilinear")[:, 0].cpu().numpy(),
        "predicted": predicted.numpy(),
        "replaced": replaced.numpy(),
        "classes": dataset.cohort.classes[rows],
    }
