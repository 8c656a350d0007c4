"""The feature cache keeps a frozen backbone's features of each image on disk, beside the image cache."""

import copy
import os
import shutil
import time
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from lagrange_consistency import storage
from lagrange_consistency.data.cache import SAVE_SECONDS, Progress, cache_root
from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.data.loading import writing_cache
from lagrange_consistency.data.schema import Augmentation, Cohort
from lagrange_consistency.errors import InputError
from lagrange_consistency.models.network import Network, embedding_batch_size
from lagrange_consistency.training.augment import augment, draw_changes
from lagrange_consistency.training.defaults import Plan
from lagrange_consistency.training.device import send

FORMAT = 2  # changes whenever the layout, the views or the pooling do
VIEWS = 3  # of a training image: the image itself, and then changed copies
FEW_IMAGES = 5000  # with more training images than this, further views are not worth their time
_STILL = Augmentation(False, False, rotation=0, shift=0, zoom=0, brightness=0, contrast=0)


def view_count(cohort: Cohort) -> int:
    """Return the number of views that each training image has."""
    return VIEWS if len(cohort.rows("train")) <= FEW_IMAGES else 1


class FeatureCache:
    """This cache embeds each view of an image when it is first asked for, and resumes if it is stopped.

    A view's features depend on that image alone, and not on its split or on any seed. View 0 is the image
    itself, embedded exactly as a saved model does it.
    """

    def __init__(self, dataset: Dataset, plan: Plan) -> None:
        self.dataset, self.plan, masks = dataset, plan, dataset.masks
        images = dataset.hashes, dataset.boxes, asdict(dataset.preprocessing)
        regions = masks and (masks.hashes, masks.index)
        how = plan.frozen_digest, plan.device[:3], plan.precision, asdict(plan.augmentation)
        with writing_cache():
            self.folder = cache_root() / f"features-{storage.digest(FORMAT, images, regions, how)}"

    def get(self, rows: np.ndarray, views: np.ndarray | int = 0) -> Tensor:
        """Return the `Network.features` of each row's view, on the CPU."""
        return torch.from_numpy(np.array(self.fill(rows, views)[views, rows]))

    def fill(self, rows: np.ndarray, views: np.ndarray | int, progress: Progress | None = None) -> np.ndarray:
        """Embed each row's view unless it is on disk. Return the whole file, as [views, images, ...]."""
        wanted = np.zeros((VIEWS, len(self.dataset.images)), dtype=bool)
        wanted[views, rows] = True
        with writing_cache(), FileLock(self.folder.with_suffix(".lock")):
            values, done = self._open(wanted.shape)
            if (missing := wanted & ~done).any():
                try:
                    self._embed(values, done, missing, progress)
                finally:
                    self._save(values, done)
        return values

    def _embed(
        self, values: np.memmap, done: np.ndarray, missing: np.ndarray, progress: Progress | None
    ) -> None:
        size = embedding_batch_size(torch.device(self.plan.device), self.dataset.images.shape[1], 0, True)
        count, total, saved = 0, int(missing.sum()), time.monotonic()
        for view, rows in enumerate(map(np.flatnonzero, missing)):
            for start in range(0, len(rows), size):
                own = rows[start : start + size]
                features = self._features(np.resize(own, size), view)[: len(own)].cpu().numpy()
                if not np.isfinite(features).all():
                    raise InputError(
                        "the frozen backbone gives features that are not finite; check its weights"
                    )
                values[view, own], done[view, own], count = features, True, count + len(own)
                if time.monotonic() - saved > SAVE_SECONDS:
                    self._save(values, done)
                    saved = time.monotonic()
                if progress:
                    progress(count, total)

    @torch.no_grad()
    def _features(self, rows: np.ndarray, view: int) -> Tensor:
        network, images, masks = self._network, self.dataset.images, self.dataset.masks
        if view == 0:
            return network.embed(images, rows, masks)
        changes = np.concatenate([self._changes(int(each), view) for each in self.dataset.hashes[rows]])
        device = network.mean.device
        regions = None if masks is None else send(masks[rows], device)
        # A frozen network cannot get used to the jagged edges that the nearest pixel leaves.
        return network.features(
            *augment(send(images[rows], device), send(changes, device), regions, mode="bilinear")
        )

    def _changes(self, image_hash: int, view: int) -> np.ndarray:
        """Draw a view's changes. The first is a plain mirror image if the task allows one."""
        amounts, rng = self.plan.augmentation, np.random.default_rng((image_hash, view))
        if view > 1 or not amounts.horizontal_flip:
            return draw_changes(1, amounts, rng)
        changes = draw_changes(1, _STILL, rng)
        changes[:, 0] *= -1
        return changes

    @cached_property
    def _network(self) -> Network:
        shared = self.plan.frozen_backbone(self.dataset)()
        network = (
            copy.copy(shared) if self.plan.device == "cpu" else copy.deepcopy(shared).to(self.plan.device)
        )
        network.precision = self.plan.precision
        return network

    def _open(self, shape: tuple[int, ...]) -> tuple[np.memmap, np.ndarray]:
        """Return the features, and which of them are on disk. A damaged cache starts again."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        os.utime(self.folder)
        file, marks = self.folder / "features.npy", self.folder / "done"
        with suppress(OSError, ValueError, EOFError):
            if file.stat().st_size == np.fromfile(marks, np.int64, count=1).item():
                return np.load(file, mmap_mode="r+"), np.fromfile(marks, bool, offset=8).reshape(shape)
        marks.unlink(missing_ok=True)
        return self._create(file, shape), np.zeros(shape, dtype=bool)

    def _create(self, file: Path, shape: tuple[int, ...]) -> np.memmap:
        file.unlink(missing_ok=True)
        shape += (*([] if self.dataset.masks is None else [2]), self._network.heads.linear.in_features)
        if (size := 4 * int(np.prod(shape))) > shutil.disk_usage(self.folder).free:
            raise OSError(0, f"{size / 1e9:.1f} GB are needed for features, and the disk has less room")
        return np.lib.format.open_memmap(file, "w+", np.float32, shape)

    def _save(self, values: np.memmap, done: np.ndarray) -> None:
        values.flush()
        size = np.int64((self.folder / "features.npy").stat().st_size)
        storage.write_bytes(self.folder / "done", size.tobytes() + done.tobytes())
