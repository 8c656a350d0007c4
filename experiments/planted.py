"""These functions write tasks with a planted shortcut, as users' own files would be."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from PIL import Image

from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.data.schema import Augmentation


def write_task(folder: Path, table: pd.DataFrame, images: np.ndarray, masks: np.ndarray, **keys: Any) -> Path:
    """Write a task of uint8 images [N, S, S, channels] and masks [N, S, S]. Equal masks share a file."""
    task = folder / "task.yaml"
    if task.exists():  # it is written last
        return task
    (folder / "files").mkdir(parents=True, exist_ok=True)
    mask_names = {np.zeros_like(masks[0]).tobytes(): ""}
    for row, (image, mask) in enumerate(zip(images, masks, strict=True)):
        Image.fromarray(image.squeeze()).save(folder / f"files/{row}.png", compress_level=1)
        if mask.tobytes() not in mask_names:
            mask_names[mask.tobytes()] = f"files/mask-{row}.png"
            Image.fromarray(mask).save(folder / mask_names[mask.tobytes()])
    table = table.assign(
        image=[f"files/{row}.png" for row in range(len(table))], mask=[mask_names[m.tobytes()] for m in masks]
    )
    table.to_csv(folder / "labels.csv", index=False)
    keys |= {"table": "labels.csv", "image": "image", "label": "label", "split": "split"}
    task.write_text(yaml.safe_dump(keys | ({"ignore_mask": "mask"} if masks.any() else {}), sort_keys=False))
    return task


def decoy_mnist(folder: Path, images: np.ndarray, digits: np.ndarray, split: np.ndarray) -> Path:
    """Write DecoyMNIST, whose corner patch tells the digit y: 255 - 25y in train and val, 25y in test."""
    corners = np.zeros((4, 28, 28), dtype=bool)
    corners[0, :5, :5] = corners[1, :5, -5:] = corners[2, -5:, :5] = corners[3, -5:, -5:] = True
    patches = corners[np.random.default_rng(0).integers(4, size=len(images))]
    levels = np.where(split == "test", 25 * digits, 255 - 25 * digits).astype(np.uint8)
    return write_task(
        folder,
        pd.DataFrame({"label": digits, "split": split}),
        np.where(patches, levels[:, None, None], images),
        np.broadcast_to(corners.any(axis=0), patches.shape),
        classes={str(digit): {} for digit in range(10)},
        augmentation=asdict(Augmentation(False, False, 0, 0, 0, 0, 0)),
    )


def with_patch(folder: Path, dataset: Dataset, marked: np.ndarray) -> Path:
    """Write the data with a coloured disc, like a sticker, near the edge of each `marked` image."""
    cohort, size, rng = dataset.cohort, dataset.preprocessing.size, np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, len(marked))
    centres = np.round(size * (0.5 + 0.4 * np.stack([np.sin(angles), np.cos(angles)])))[..., None, None]
    down, across = np.mgrid[:size, :size]
    masks = (np.hypot(down - centres[0], across - centres[1]) < size / 10) & marked[:, None, None]
    colour = np.array([30, 200, 60], dtype=np.uint8)[: dataset.preprocessing.channels]
    table = pd.DataFrame(cohort.findings, columns=list(cohort.rules.findings)).assign(
        label=np.array([*cohort.rules.classes, ""])[cohort.classes], split=cohort.split, patient=cohort.groups
    )
    images = np.where(masks[..., None], colour, dataset.images)
    keys = {"group": "patient", "minus_one": "unknown", **cohort.rules.to_names()}
    used = cohort.split != ""
    return write_task(folder, table[used], images[used], masks[used], **keys)
