"""Trainings on disk: each is run once, goes on from its last checkpoint, and shares its warm-up."""

import io
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency import __version__, storage
from lagrange_consistency.budget.gauge import Gauge
from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.training.backbones import build_backbone
from lagrange_consistency.training.defaults import Plan
from lagrange_consistency.training.methods import Method
from lagrange_consistency.training.models import Heads, Network
from lagrange_consistency.training.saved import Model
from lagrange_consistency.training.trainer import Trainer
from lagrange_consistency.training.validation import Judge, Judgement

FORMAT = 1
CHECKPOINT_SECONDS = 10.0
CHECKPOINT_SPACING = 50  # times as long as saving takes, if that is longer


class Observer(Protocol):
    def on_step(self, description: str, step: int, steps: int) -> None: ...

    def on_finish(self, training: str, description: str) -> None: ...


@dataclass(frozen=True)
class Choice:
    """One checkpoint of a finished training, with how it does on validation."""

    workshop: "Workshop"
    record: dict[str, Any]
    checkpoint: int
    judgement: Judgement

    @property
    def multipliers(self) -> dict[str, float]:
        """As the training ended."""
        entry = self.record["history"][-1]
        return {key.partition("/")[2]: value for key, value in entry.items() if key.startswith("multiplier/")}


class Workshop:
    """Runs the trainings of one plan on one split of the data."""

    def __init__(
        self,
        folder: Path,
        dataset: Dataset,
        judge: Judge,
        plan: Plan,
        observer: Observer,
        fold: int | None = None,
    ) -> None:
        self.folder, self.dataset, self.judge, self.plan, self.fold = folder, dataset, judge, plan, fold
        self.observer = observer
        gauged = judge.confidence, [part.names for part in judge.parts], judge.subgroups
        weights = plan.backbone_weights and [
            file.stat().st_mtime_ns for file in _files(plan.backbone_weights)
        ]
        self.identity = storage.digest(
            __version__,
            dataset.fingerprint(),
            asdict(dataset.preprocessing),
            asdict(plan),
            weights,
            gauged,
            fold,
        )

    def train(self, method: Method, seed: int) -> dict[str, Any]:
        """The training's record. It is written last, so a training that has one is finished."""
        name = f"{method.name}-{storage.digest(self.identity, seed, asdict(method))}"
        record, checkpoint = self.folder / f"{name}.json", self.folder / f"{name}.checkpoint.pt"
        if not record.exists():
            trainer = Trainer(self.dataset, self.judge, self.plan, seed, method)
            if not checkpoint.exists():
                trainer.load_state_dict(self._warm_up(method, seed))
            self._run(trainer, self.plan.steps, checkpoint, method)
            heads, features = trainer.finish()
            weights = {"network": trainer.network.state_dict(), "heads": heads, "validation": features}
            _save(self.folder / f"{name}.pt", weights)
            about = {
                "format": FORMAT,
                "training": name,
                "method": method.name,
                "seed": seed,
                "fold": self.fold,
                "weights": [weight for _, weight in method.weights],
                "eps": method.limits.eps if method.limits else None,
                "plan": asdict(self.plan),
                "seconds": trainer.seconds,
                "history": trainer.monitor.history,
            }
            storage.write_json(record, about)
        checkpoint.unlink(missing_ok=True)
        self.observer.on_finish(name, f"{method}, seed {seed}")
        return storage.read_json(record)

    @torch.no_grad()
    def choose(self, record: dict[str, Any], gauge: Gauge, repaired: bool = False) -> Choice:
        """The most accurate checkpoint within the gauge's targets, or else the nearest to them.

        An unconstrained training is chosen from by accuracy alone, so that no budget touches it.
        """
        weights = _load(self.folder / f"{record['training']}.pt")
        features: Tensor = weights["validation"]
        heads = Heads(features.shape[-1], self.dataset.cohort.rules, self.plan.architecture == "bottleneck")
        judgements = []
        for state in weights["heads"]:
            heads.load_state_dict(state)
            judgements.append(self.judge.judge(heads(features), gauge, repaired))
        ranks = [each.rank[record["method"] == "unconstrained" :] for each in judgements]
        best = max(reversed(range(len(ranks))), key=ranks.__getitem__)
        return Choice(self, record, best, judgements[best])

    def model(self, choice: Choice, repaired: bool) -> Model:
        weights = _load(self.folder / f"{choice.record['training']}.pt")
        cohort, preprocessing = self.dataset.cohort, self.dataset.preprocessing
        shape = preprocessing.size, preprocessing.channels
        backbone = build_backbone(self.plan.backbone, *shape)
        network = Network(backbone, *shape, cohort.rules, self.plan.architecture == "bottleneck")
        network.load_state_dict(weights["network"])
        network.heads.load_state_dict(weights["heads"][choice.checkpoint])
        network.to(self.plan.device)
        seen = self.dataset.hashes[np.isin(cohort.split, ("train", "val"))]
        confidence = self.judge.confidence
        return Model(network, cohort.rules, preprocessing, self.plan.backbone, repaired, [], confidence, seen)

    def _warm_up(self, method: Method, seed: int) -> dict[str, Any]:
        checkpoint = self.folder / f"warm-up-{storage.digest(self.identity, seed)}.checkpoint.pt"
        if not checkpoint.exists() or (state := _load(checkpoint))["step"] < self.plan.warm_up_steps:
            trainer = Trainer(self.dataset, self.judge, self.plan, seed, Method())
            self._run(trainer, self.plan.warm_up_steps, checkpoint, method)
            _save(checkpoint, state := trainer.state_dict())
        return state

    def _run(self, trainer: Trainer, until: int, checkpoint: Path, method: Method) -> None:
        if checkpoint.exists():
            trainer.load_state_dict(_load(checkpoint))
        due = time.monotonic() + CHECKPOINT_SECONDS

        def on_step(trainer: Trainer) -> None:
            nonlocal due
            if (started := time.monotonic()) >= due:
                trainer.check_loss()
                _save(checkpoint, trainer.state_dict())
                due = time.monotonic() + max(
                    CHECKPOINT_SECONDS, CHECKPOINT_SPACING * (time.monotonic() - started)
                )
            self.observer.on_step(f"{method}, seed {trainer.seed}", trainer.step, self.plan.steps)

        trainer.run(until, on_step)


def _files(path: Path) -> list[Path]:
    return sorted(path.glob("*.safetensors")) if path.is_dir() else [path] * path.exists()


def _save(path: Path, state: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # torch reports a full disk as a RuntimeError that does not name the cause
    torch.save({"format": FORMAT, **state}, buffer)
    storage.write_bytes(path, buffer.getvalue())


def _load(path: Path) -> dict[str, Any]:
    state = torch.load(path, map_location="cpu", weights_only=True)
    storage.check_format(state["format"], FORMAT, path)
    return state
