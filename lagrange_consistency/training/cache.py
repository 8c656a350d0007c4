"""Trainings on disk: each is run once, goes on from its last checkpoint, and shares its start."""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from lagrange_consistency import __version__, storage
from lagrange_consistency.budget.counting import RateCounter
from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.models.backbones import build_backbone
from lagrange_consistency.models.network import Heads, Network
from lagrange_consistency.models.saved import Model
from lagrange_consistency.training import checkpoints, ranks
from lagrange_consistency.training.broadcast import TrainingRequest
from lagrange_consistency.training.defaults import Plan
from lagrange_consistency.training.exchange import Busy, Exchange
from lagrange_consistency.training.methods import Method
from lagrange_consistency.training.trainer import Trainer
from lagrange_consistency.training.validation import ValidationScore, Validator

CHECKPOINT_SECONDS = 10.0
CHECKPOINT_SPACING = 50  # times as long as saving takes, if that is longer


class Observer(Protocol):
    def on_step(self, description: str, step: int, steps: int) -> None: ...

    def on_finish(self, record: Path, description: str) -> None: ...


@dataclass(frozen=True)
class Choice:
    """One checkpoint of a finished training, with how it does on validation."""

    workshop: "TrainingCache"
    record: dict[str, Any]
    checkpoint: int
    score: ValidationScore

    @property
    def multipliers(self) -> dict[str, float]:
        """As the training ended."""
        entry = self.record["history"][-1]
        return {key.partition("/")[2]: value for key, value in entry.items() if key.startswith("multiplier/")}


class TrainingCache:
    """Runs the trainings of one plan on one split of the data."""

    def __init__(
        self,
        folder: Path,
        dataset: Dataset,
        validator: Validator,
        plan: Plan,
        observer: Observer,
        exchange: Exchange,
        fold: int | None = None,
    ) -> None:
        self.folder, self.dataset, self.validator, self.plan, self.fold = (
            folder,
            dataset,
            validator,
            plan,
            fold,
        )
        self.observer, self.exchange = observer, exchange
        self._choices: dict[tuple[Any, ...], Choice] = {}
        gauged = validator.confidence, [part.names for part in validator.parts], validator.subgroups
        self.identity = storage.digest(
            __version__,
            dataset.fingerprint(),
            asdict(dataset.preprocessing),
            plan.identity(),
            gauged,
            fold,
        )

    def train(self, method: Method, seed: int) -> dict[str, Any]:
        """The training's record. It is written last, so a training that has one is finished."""
        name = f"{method.name}-{storage.digest(self.identity, seed, asdict(method))}"
        record = self.folder / f"{name}.json"
        if not self.exchange.fetch(files := [record.with_suffix(".pt"), record]):
            start = self._warm_up(seed, str(method))
            if method.stem:
                stem = replace(method, limits=method.stem, stem=None)
                start = self._stem(stem, seed, self.plan.branch_step, start, str(method))
            self._make(files, method, seed, start, None, str(method))
        self.observer.on_finish(record, f"{method}, seed {seed}")
        return storage.read_json(record)

    def choose(self, record: dict[str, Any], counter: RateCounter, repaired: bool = False) -> Choice:
        """The most accurate checkpoint within the counter's targets, or else the nearest to them.

        An unconstrained training is chosen from by accuracy alone, so that no budget touches it.
        """
        key = record["training"], repaired, *counter.names, *counter.eps
        if key not in self._choices:
            scores = [
                self.validator.score(logits, counter, repaired) for logits in self._on_validation(record)
            ]
            order = [each.rank[record["method"] == "unconstrained" :] for each in scores]
            best = max(reversed(range(len(order))), key=order.__getitem__)
            self._choices[key] = Choice(self, record, best, scores[best])
        return self._choices[key]

    def model(self, choice: Choice, repaired: bool) -> Model:
        weights = checkpoints.load(self.folder / f"{choice.record['training']}.pt")
        cohort, preprocessing = self.dataset.cohort, self.dataset.preprocessing
        shape = preprocessing.size, preprocessing.channels
        backbone = build_backbone(self.plan.backbone, *shape)
        network = Network(backbone, *shape, cohort.rules, self.plan.architecture == "bottleneck")
        network.load_state_dict(weights["network"])
        network.heads.load_state_dict(weights["heads"][choice.checkpoint])
        network.to(self.plan.device)
        seen = self.dataset.hashes[np.isin(cohort.split, ("train", "val"))]
        confidence = self.validator.confidence
        return Model(network, cohort.rules, preprocessing, self.plan.backbone, repaired, [], confidence, seen)

    def _on_validation(self, record: dict[str, Any]) -> Iterator[tuple[Tensor, Tensor]]:
        """Each checkpoint's logits, in fp64 so that workers on other machines decide alike."""
        weights = checkpoints.load(self.folder / f"{record['training']}.pt")
        features = weights["validation"].double()
        heads = Heads(features.shape[-1], self.dataset.cohort.rules, self.plan.architecture == "bottleneck")
        heads.double().requires_grad_(False)
        for state in weights["heads"]:
            heads.load_state_dict(state)
            yield heads(features)

    def _warm_up(self, seed: int, shown: str) -> Path:
        return self._stem(Method(), seed, self.plan.warm_up_steps, None, shown)

    def _stem(self, method: Method, seed: int, until: int, start: Path | None, shown: str) -> Path:
        """The file with a training's state at step `until`, from which several go on."""
        kind = "stem" if start else "warm-up"
        file = self.folder / f"{kind}-{storage.digest(self.identity, seed, asdict(method))}.pt"
        if not self.exchange.fetch([file]):
            self._make([file], method, seed, start, until, shown)
        return file

    def _make(
        self, files: list[Path], method: Method, seed: int, start: Path | None, until: int | None, shown: str
    ) -> None:
        """Train from the state in `start`, or from this job's own checkpoint, and write `files`."""
        checkpoint = files[-1].with_suffix(".checkpoint.pt")
        with self.exchange.claim(files, checkpoint) as share_checkpoint:
            due, quickest = time.monotonic() + CHECKPOINT_SECONDS, math.inf

            def on_step(trainer: Trainer) -> None:
                nonlocal due, quickest
                if (started := time.monotonic()) >= due and trainer.loss.isfinite():
                    checkpoints.save(checkpoint, trainer.state_dict())
                    # Other ranks cannot be stopped in mid-order, so with them a lost job runs to its end.
                    with suppress(Busy) if self.plan.ranks > 1 else nullcontext():
                        share_checkpoint()
                    quickest = min(quickest, time.monotonic() - started)
                    due = time.monotonic() + max(CHECKPOINT_SECONDS, CHECKPOINT_SPACING * quickest)
                self.observer.on_step(f"{shown}, seed {seed}", trainer.step, self.plan.steps)

            source = checkpoint if checkpoint.exists() else start
            state = checkpoints.load(source) if source else None
            order = TrainingRequest(self.fold, self.plan, seed, method, state, until)
            ranks.announce(order)
            trainer, finish = order.carry_out(self.dataset, self.validator, on_step)
            if finish is None:
                checkpoints.save(files[0], trainer.state_dict())
            else:
                weights = {
                    "network": trainer.network.state_dict(),
                    "heads": finish[0],
                    "validation": finish[1],
                }
                checkpoints.save(files[0], weights)
                storage.write_json(files[1], self._record(files[1].stem, trainer))
        checkpoint.unlink(missing_ok=True)

    def _record(self, name: str, trainer: Trainer) -> dict[str, Any]:
        method = trainer.method
        return {
            "format": checkpoints.FORMAT,
            "training": name,
            "method": method.name,
            "seed": trainer.seed,
            "fold": self.fold,
            "weights": [weight for _, weight in method.weights],
            "eps": method.limits.eps if method.limits else None,
            "plan": asdict(self.plan),
            "seconds": trainer.seconds,
            "history": trainer.monitor.history,
        }
