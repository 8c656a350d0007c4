"""Find out, from the training images, which flips and turns leave a task's labels as they are.

They multiply the training set where orientation means nothing (cells, nodules), and destroy the labels
where it does (left lung, right lung). Orientation matters if what a flip does to simple local features
depends on an image's label.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, conv2d, interpolate

from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.data.schema import Augmentation
from lagrange_consistency.training.augment import warp

FEWEST_IMAGES, MOST_IMAGES = 40, 1000  # with a label; below the first, nothing could be detected
SIDE = 48
FALSE_ALARMS = 0.001
SMALLEST_EFFECT = 0.25  # in standard deviations of a feature; optics and JPEG leave smaller traces


def settle_symmetries(dataset: Dataset) -> Augmentation:
    """The task's augmentation, with the flips and the rotation that it left unset filled in."""
    cohort, amounts = dataset.cohort, dataset.cohort.augmentation
    rows = cohort.rows("train")
    rows = rows[(cohort.classes[rows] >= 0) | (cohort.findings[rows] >= 0).any(axis=1)]
    graded_first = np.lexsort((dataset.hashes[rows], cohort.classes[rows] < 0))
    rows = rows[graded_first[:MOST_IMAGES]]
    classes = cohort.classes[rows, None]
    of_class = np.where(classes < 0, -1, classes == np.arange(len(cohort.rules.classes)))
    labels = np.column_stack([of_class, cohort.findings[rows]])
    chunks = (torch.from_numpy(dataset.images[part]) for part in np.array_split(rows, len(rows) // 32 + 1))
    images = torch.cat(
        [interpolate(chunk.permute(0, 3, 1, 2).float(), SIDE, mode="area") for chunk in chunks]
    )

    def harmless(one: Tensor, other: Tensor) -> bool:
        return len(rows) >= FEWEST_IMAGES and not _depends_on_labels(_features(one), _features(other), labels)

    if amounts.horizontal_flip is None:
        amounts = replace(amounts, horizontal_flip=harmless(images, images.flip(3)))
    if amounts.vertical_flip is None:
        amounts = replace(amounts, vertical_flip=harmless(images, images.flip(2)))
    if amounts.rotation is None:
        # Both sides are turned, so that both are blurred alike.
        free = amounts.horizontal_flip and amounts.vertical_flip
        free = free and all(harmless(_turn(images, 15), _turn(images, 15 + by)) for by in (45, 90))
        amounts = replace(amounts, rotation=180.0 if free else 15.0)
    return amounts


def _turn(images: Tensor, degrees: float) -> Tensor:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return warp(
        images, torch.tensor([[cos, sin, -sin, cos, 0, 0]]).float().expand(len(images), 6), "bilinear"
    )


def _features(images: Tensor) -> np.ndarray:
    """[N, F]: brightness, and the energy of random filters, over the whole image and by region."""
    filters = torch.randn(16, images.shape[1], 5, 5, generator=torch.Generator().manual_seed(0))
    energy = conv2d(images, filters - filters.mean(dim=(2, 3), keepdim=True), stride=2).relu_().square_()
    pooled = [adaptive_avg_pool2d(energy, cells).sqrt() for cells in (1, 3)]
    pooled += [adaptive_avg_pool2d(images, cells) for cells in (2, 6)]
    return torch.cat([part.flatten(1) for part in pooled], dim=1).double().numpy()


def _depends_on_labels(before: np.ndarray, after: np.ndarray, labels: np.ndarray) -> bool:
    """Whether any feature changes differently on a label's positives and on its negatives."""
    change = (after - before) / (np.r_[before, after].std(axis=0) + 1e-3)
    groups = [(labels == value).T.astype(float) for value in (0, 1)]
    sizes = [group.sum(axis=1, keepdims=True) for group in groups]
    means = [group @ change / size.clip(1) for group, size in zip(groups, sizes, strict=True)]
    # The larger of the two groups' variances keeps a rare label's test from raising false alarms.
    variances = [g @ change**2 / n.clip(1) - m**2 for g, n, m in zip(groups, sizes, means, strict=True)]
    error = np.sqrt(np.maximum(*variances).clip(0) * sum(1 / size.clip(1) for size in sizes))
    threshold = -stdtrit(np.add(*sizes).clip(3) - 2, FALSE_ALARMS / error.size / 2)
    found = np.abs(means[1] - means[0]) > np.maximum(threshold * error, SMALLEST_EFFECT)
    return bool((found & (np.minimum(*sizes) >= 3)).any())
