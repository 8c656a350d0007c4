"""The phantom is a task of synthetic chest radiographs, with the grades, findings and rules of edema."""

import shutil
from pathlib import Path

import numpy as np
import yaml
from filelock import FileLock

from lagrange_consistency import storage
from lagrange_consistency.data.phantom.difficulty import EASY, HARD
from lagrange_consistency.data.phantom.patients import label_table, sample_patients
from lagrange_consistency.data.phantom.radiograph import radiographs
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import EDEMA

__all__ = ["phantom_task", "write_phantom"]

VERSION = 2  # Names the cache folders. Stored studies can grow only while their phantom stays the same.
TASK_FILE = "synthetic-edema-phantom.yaml"
_TABLE = "labels.csv"
_COMMENT = "# Synthetic chest radiographs, drawn by seeded code. No image shows a real patient.\n"


def write_phantom(
    folder: Path, train: int = 4000, held_out: int = 2000, seed: int = 0, *, hard: bool = False
) -> Path:
    """Draw a phantom into `folder`, and return the path of its task file.

    Args:
        folder: Where the images, the table and the task file go.
        train: The number of training images.
        held_out: The number of validation images, and of test images.
        seed: The same seed gives the same files.
        hard: Draw subtler findings, and withhold training labels selectively, as real reports do.
    """
    if min(train, held_out) < 2:
        raise InputError("each split of the phantom needs at least 2 images")
    if taken := [name for name in (TASK_FILE, _TABLE, "images") if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} already exists; choose another folder")
    difficulty = HARD if hard else EASY
    sampling, labelling, drawing = np.random.default_rng(seed).spawn(3)
    patients = sample_patients({"train": train, "val": held_out, "test": held_out}, sampling, difficulty)
    table = label_table(patients, labelling, difficulty)

    (folder / "images").mkdir(parents=True)
    for name, image in zip(table["image"], radiographs(patients, drawing, difficulty), strict=True):
        image.save(folder / name, compress_level=0)  # Noise hardly compresses.
    storage.write_bytes(folder / _TABLE, table.to_csv(index=False, lineterminator="\n").encode())

    task = {"table": _TABLE, "image": "image", "label": "grade", "group": "patient", "split": "split"}
    order = {"ordinal": True} if hard else {}  # The easy task file stays as stored studies know it.
    text = yaml.safe_dump(
        {"name": Path(TASK_FILE).stem} | task | order | EDEMA.to_names(),
        sort_keys=False,
        default_flow_style=None,
    )
    storage.write_bytes(folder / TASK_FILE, (_COMMENT + text).encode())
    return folder / TASK_FILE


def phantom_task(*, hard: bool = True) -> Path:
    """Return the task file of the built-in phantom, which is drawn into the cache on first use."""
    folder = storage.cache_folder() / f"phantom{'-hard' if hard else ''}-v{VERSION}"
    task = folder / TASK_FILE
    if not task.exists():  # It is written last, so a folder without it is unfinished.
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not task.exists():
                shutil.rmtree(folder, ignore_errors=True)
                write_phantom(folder, hard=hard)
    return task
