"""These are the two calls that workers make: one trains, and one applies trained networks to test images.

Each takes and returns checkpoints as bytes, so a worker needs no access to the results folder.
"""

import copy
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency import storage
from lagrange_consistency.methods.method import Training
from lagrange_consistency.models.saved import Model
from lagrange_consistency.studies.data import StudyData
from lagrange_consistency.training import broadcast, checkpoints
from lagrange_consistency.training.attributions import attributions
from lagrange_consistency.training.defaults import Plan
from lagrange_consistency.training.device import using_device
from lagrange_consistency.training.finished import FinishedTraining
from lagrange_consistency.training.frozen.features import FeatureCache
from lagrange_consistency.training.frozen.trainer import FrozenTrainer
from lagrange_consistency.training.trainer import Trainer
from lagrange_consistency.training.workspace import kept_workspace

CHECKPOINT_SECONDS = 10.0
CHECKPOINT_SPACING = 50  # times as long as saving takes, if that is longer
PROGRESS_SECONDS = 0.5


class Trained(NamedTuple):
    """This is what a `TrainingCall` returns."""

    checkpoint: bytes  # a `FinishedTraining`, or the trainer's state if it was to stop early
    history: list[dict[str, float]]
    seconds: float
    notes: list[str]


@dataclass(frozen=True)
class TrainingCall:
    """This call trains from the state `start`, or from nothing.

    Attributes:
        until: The step at which to stop. By default it trains to the end of the finish.
        checkpoint: Where a worker on the study's machine saves its state from time to time.
        progress: Where such a worker writes its step, for the progress bar.
    """

    data: StudyData
    split: int
    plan: Plan
    seed: int
    training: Training | None
    start: bytes | None
    until: int | None
    checkpoint: Path | None = None
    progress: Path | None = None

    def __call__(self) -> Trained:
        broadcast.to_other_ranks(replace(self, checkpoint=None, progress=None)._join)
        return self._train()

    def _join(self) -> None:
        """Train as one of the other ranks. Rank 0 meets the same errors, and decides what follows."""
        self.data.splits  # noqa: B018 - an error in loading is this rank's alone, and must not be suppressed
        with suppress(*broadcast.ON_EVERY_RANK):
            self._train()

    def _train(self) -> Trained:
        with using_device(torch.device(self.plan.device)), ThreadPoolExecutor(1) as writer:
            given = *self.data.splits[self.split], self.plan, self.seed
            workspace = kept_workspace(*given, bool(self.start)) if self.plan.reuse_graphs else None
            trainer = (
                FrozenTrainer(*given, self.training)
                if self.plan.freeze
                else Trainer(*given, self.training, workspace)
            )
            if self.start:
                trainer.load_state_dict(checkpoints.loads(self.start))
            saver = _Saver(self.checkpoint, self.progress, writer)
            trainer.run(self.plan.steps if self.until is None else self.until, saver.on_step)
            saver.wait()
            state = trainer.state_dict() if self.until is not None else trainer.finish().state_dict()
        return Trained(checkpoints.dumps(state), trainer.monitor.history, trainer.seconds, trainer.notes)


class _Saver:
    """A saver reports a training's step and saves its checkpoints, which another thread writes to disk."""

    def __init__(self, checkpoint: Path | None, progress: Path | None, writer: ThreadPoolExecutor) -> None:
        self.checkpoint, self.progress, self.writer = checkpoint, progress, writer
        self.due, self.reported, self.quickest = time.monotonic() + CHECKPOINT_SECONDS, 0.0, math.inf
        self.writing: Future[None] | None = None

    def on_step(self, trainer: Trainer) -> None:
        now = time.monotonic()
        if self.progress and now >= self.reported + PROGRESS_SECONDS:
            self.reported = now
            self.writer.submit(self.progress.write_text, str(trainer.step))
        if self.checkpoint and now >= self.due and trainer.loss.isfinite():
            self.wait()
            content = checkpoints.dumps(trainer.state_dict())
            self.writing = self.writer.submit(storage.write_bytes, self.checkpoint, content)
            self.quickest = min(self.quickest, time.monotonic() - now)
            self.due = time.monotonic() + max(CHECKPOINT_SECONDS, CHECKPOINT_SPACING * self.quickest)

    def wait(self) -> None:
        """Wait until the last checkpoint is on disk, and raise if it could not be written."""
        if self.writing:
            self.writing.result()


class Tested(NamedTuple):
    """This is what a `TestCall` returns."""

    logits: list[list[tuple[np.ndarray, np.ndarray]]]  # for each training, and each checkpoint asked for
    attributions: dict[str, np.ndarray] | None  # of the first of those, if any test image is marked


@dataclass(frozen=True)
class TestCall:
    """This call is the only one in a study that shows test images to a network. Every choice is made by then.

    Attributes:
        trainings: Each `FinishedTraining` as bytes, with the checkpoints of its heads to apply.
    """

    data: StudyData
    split: int
    plan: Plan
    trainings: Sequence[tuple[bytes, Sequence[int]]]
    with_attributions: bool

    def __call__(self) -> Tested:
        dataset, validator = self.data.splits[self.split]
        rows, spec, logits, maps = dataset.cohort.rows("test"), self.plan.network(dataset), [], None
        marked = rows[validator.facts.marked[rows]]
        with using_device(torch.device(self.plan.device)):
            for content, wanted in self.trainings:
                finished = FinishedTraining.from_state(checkpoints.loads(content))
                if self.plan.freeze:
                    features = FeatureCache(dataset, self.plan).get(rows)
                else:
                    network = finished.restore(spec, wanted[0]).to(self.plan.device)
                    features = network.embed(dataset.images, rows, dataset.masks).cpu()
                logits.append([_as_arrays(*each) for each in finished.logits(spec, features, wanted)])
                if self.with_attributions and len(marked) and maps is None:
                    if self.plan.freeze:  # a copy, since the shared backbone stays on the CPU
                        network = copy.deepcopy(finished.restore(spec, wanted[0])).to(self.plan.device)
                    maps = attributions(
                        Model(network, spec.rules, dataset.preprocessing, ""), dataset, marked
                    )
        return Tested(logits, maps)


def _as_arrays(class_logits: Tensor, finding_logits: Tensor) -> tuple[np.ndarray, np.ndarray]:
    return class_logits.float().numpy(), finding_logits.float().numpy()
