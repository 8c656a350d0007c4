"""The loader takes each step's batch from the image cache to the device."""

import weakref

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.training import ranks, self_training
from lagrange_consistency.training.augment import draw_changes
from lagrange_consistency.training.batches import Batch, Sampler
from lagrange_consistency.training.defaults import Plan
from lagrange_consistency.training.device import seed_device, send, take
from lagrange_consistency.training.facts import FactTable

ROOM = 0.5  # of a device's free memory, which leaves the rest to the training
_COPIED_AT_ONCE = 2**26  # bytes
_AHEAD_STEPS, _AHEAD_BYTES = 32, 2**23  # the most that is drawn at once
_resident: dict[tuple[int, torch.device], Tensor] = {}


class BatchLoader:
    """A loader draws batches. All of a step's randomness derives from the seed, the step and the rank."""

    def __init__(self, dataset: Dataset, facts: FactTable, plan: Plan, seed: int) -> None:
        self.masks, self.facts, self.plan, self.seed = dataset.masks, facts, plan, seed
        self.device = torch.device(plan.device)
        sampling = dataset.cohort, plan.batch_size, plan.one_label
        self.sampler = Sampler(*sampling)
        self._self_training_sampler = (
            Sampler(*sampling, self_training.LABELLED_SHARE) if plan.self_training else self.sampler
        )
        self.images = on_device(dataset.images, self.device) if plan.images_on_device else dataset.images
        size = dataset.images[0].nbytes * plan.batch_size // plan.ranks
        self._steps_ahead = int(np.clip(_AHEAD_BYTES // size, 1, _AHEAD_STEPS))
        self._ahead: dict[int, tuple[int, list[Batch]]] = {}  # each step's seed and micro-batches

    def micro_batches(self, step: int) -> list[Batch]:
        """Return this rank's micro-batches. Every rank draws the same batch, whatever the world size."""
        if step not in self._ahead:
            first = step - step % self._steps_ahead
            self._ahead = self._draw(range(first, first + self._steps_ahead))
        seed, micro_batches = self._ahead[step]
        seed_device(self.device, seed)
        return micro_batches

    def _draw(self, steps: range) -> dict[int, tuple[int, list[Batch]]]:
        """Draw several steps' batches, which then take one look-up and one copy to the device."""
        plan, seeds, drawn = self.plan, [], []
        count, rank = plan.ranks * plan.accumulate, ranks.own()
        for step in steps:
            rng = np.random.default_rng((self.seed, step))
            seeds.append(int(rng.integers(2**63)) + rank)
            started = step >= self_training.FIRST_STEP
            sampler = self._self_training_sampler if started else self.sampler
            batch = [*sampler.draw(rng), draw_changes(plan.batch_size, plan.augmentation, rng)]
            if plan.self_training:
                strong = self_training.draw_strong_changes(batch[2], plan.augmentation, rng, started)
                batch[2] = np.hstack([batch[2], strong])
            # Every n-th image, so that each micro-batch has its share of the labelled ones.
            drawn += [[part[first::count] for part in batch] for first in range(rank, count, plan.ranks)]
        rows, weights, changes = map(np.concatenate, zip(*drawn, strict=True))
        parts = [weights, *self.facts[rows], changes]
        if self.masks is not None:
            parts.append(self.masks[rows])
        sent = [take(self.images, rows, self.device), *(send(part, self.device) for part in parts)]
        cut = zip(*(part.split(plan.batch_size // count) for part in sent), strict=True)
        return {
            step: (seed, [Batch(*next(cut)) for _ in range(plan.accumulate)])
            for step, seed in zip(steps, seeds, strict=True)
        }


def on_device(images: np.ndarray, device: torch.device) -> np.ndarray | Tensor:
    """Return a copy on the device if it fits there. It is made once, and lasts as long as `images`."""
    key = id(images), device
    if key not in _resident:
        if images.nbytes > ROOM * torch.cuda.mem_get_info(device)[0]:
            return images
        copy = torch.empty(images.shape, dtype=torch.uint8, device=device)
        size = max(1, _COPIED_AT_ONCE // images[0].nbytes)
        for start in range(0, len(images), size):
            copy[start : start + size] = torch.from_numpy(np.array(images[start : start + size]))
        _resident[key] = copy
        weakref.finalize(images, _resident.pop, key)
    return _resident[key]
