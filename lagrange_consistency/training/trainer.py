"""The one training loop."""

import copy
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lagrange_consistency.budget.budget import Budget
from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.errors import TrainingError
from lagrange_consistency.shortcuts.penalties import PENALTIES
from lagrange_consistency.shortcuts.replacement import logit_change
from lagrange_consistency.training.augment import augment
from lagrange_consistency.training.backbones import build_backbone
from lagrange_consistency.training.batches import Batch, Sampler, classification_loss
from lagrange_consistency.training.defaults import Plan
from lagrange_consistency.training.device import prepare_for_training, seed_device, send
from lagrange_consistency.training.methods import Method
from lagrange_consistency.training.models import Network
from lagrange_consistency.training.monitor import Monitor
from lagrange_consistency.training.validation import Judge

WARM_UP_READINGS, READINGS, FINISH_READINGS = 4, 25, 30
FINISH_STEPS = 8  # between two readings
FINISH_BATCH, FINISH_IMAGES = 512, 6400
FINISH_RATE = 0.015  # about the most that one step moves a logit

Logits = tuple[Tensor, Tensor]
Forward = tuple[Logits, Tensor | None]  # with the explanation penalty's values [B], where the step has one


class Trainer:
    """Trains one network by one method, in three phases that take the same step.

    In the warm-up no rule counts, so all methods can start from its state. Then the method's loss term
    is added. In the finish the backbone is frozen and the heads go on alone, on cached features.
    """

    def __init__(self, dataset: Dataset, judge: Judge, plan: Plan, seed: int, method: Method) -> None:
        self.dataset, self.judge, self.plan, self.seed, self.method = dataset, judge, plan, seed, method
        self.device = torch.device(plan.device)
        prepare_for_training(self.device)
        self.network = _initial_network(dataset, plan, seed).to(self.device)
        self.optimizer = self._optimizer(self.network, plan.weight_decay)
        self.term = method.build(judge, plan.regularizer)
        if self.term:
            self.term.to(self.device)
        self.sampler = Sampler(dataset.cohort, plan.batch_size, plan.one_label)
        self.monitor = Monitor(judge, method, self.term)
        self.step, self.seconds = 0, 0.0
        self.best: dict[str, Any] = {}  # the most accurate checkpoint, where the plan keeps it
        self.loss = torch.zeros((), device=self.device)  # a running mean

    def run(self, until: int, on_step: Callable[["Trainer"], None] = lambda trainer: None) -> None:
        """Train the whole network up to step `until`. Between steps, `state_dict` holds everything."""
        plan = self.plan
        readings = _spread(0, plan.warm_up_steps, WARM_UP_READINGS) - {plan.warm_up_steps}
        readings |= _spread(plan.warm_up_steps, plan.steps, READINGS)
        while self.step < until:
            started = time.perf_counter()
            if self.step == plan.warm_up_steps:
                self._read(self.judge.rows, steer=True)
            if not self.network.training:
                self.network.train()
            batch, masks = self._batch(self.step)
            self._descend(*self._forward(batch.inputs, masks), batch, self._learning_rate())
            if self.step in readings:
                rows = self.judge.rows if plan.keep_most_accurate else self.monitor.sample(self.step, plan)
                self._read(rows, steer=self.step > plan.warm_up_steps)
            self.seconds += time.perf_counter() - started
            on_step(self)

    def finish(self) -> tuple[list[dict[str, Tensor]], Tensor]:
        """Train the heads alone. Returns their checkpoints, and the validation features to choose by."""
        started = time.perf_counter()
        if self.best:
            self.network.load_state_dict(self.best["network"])
        heads = self.network.heads
        validation = self.network.embed(self.dataset.images, self.judge.rows, self.dataset.masks)
        checkpoints = [copy.deepcopy(heads.state_dict())]
        if self.plan.finish:
            cached = self._cached_features()
            self.optimizer = self._optimizer(heads, weight_decay=0.0)
            rate = FINISH_RATE / (1 + cached.inputs.abs().sum(dim=-1).mean().item())
            rng = np.random.default_rng((self.seed, self.plan.steps))
            within = False
            # A budget that has not been within its targets yet goes on, with ever larger steps.
            for done in range(1, 4 * FINISH_READINGS + 1):
                for _ in range(FINISH_STEPS):
                    picks = send(rng.integers(len(cached.inputs), size=FINISH_BATCH), self.device)
                    batch = Batch(*(part[picks] for part in cached))
                    self._descend(
                        *_forward_cached(heads, batch.inputs),
                        batch,
                        rate * max(1, done / FINISH_READINGS) ** 2,
                    )
                within |= self.monitor.read(self.step, self.check_loss(), heads(validation), self.judge.rows)
                checkpoints.append(copy.deepcopy(heads.state_dict()))
                if done >= FINISH_READINGS and within:
                    break
        self.seconds += time.perf_counter() - started
        return checkpoints, validation

    def check_loss(self) -> float:
        """The running mean of the classification loss. This waits for the device."""
        if not math.isfinite(loss := self.loss.item()):
            raise TrainingError.not_finite(self.step)
        return loss

    def state_dict(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("step", "seconds", "best", "loss")},
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "monitor": self.monitor.state_dict(),
            "budget": self.term.state_dict() if isinstance(self.term, Budget) else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from this training's own state, or from the warm-up that it shares."""
        self.step, self.seconds, self.best = state["step"], state["seconds"], state["best"]
        self.loss.copy_(state["loss"])
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(copy.deepcopy(state["optimizer"]))
        self.monitor.load_state_dict(state["monitor"])
        if self.term and state["budget"]:
            self.term.load_state_dict(state["budget"])

    def _forward(self, pixels: Tensor, masks: Tensor | None) -> Forward:
        if masks is None or not self.method.explains or self.step < self.plan.warm_up_steps:
            return self.network(pixels), None
        penalty = PENALTIES[self.plan.shortcut_penalty]
        return penalty(self.network.of_normalised, self.network.normalise(pixels), masks)

    def _descend(
        self, logits: Logits, explanation: Tensor | None, batch: Batch, learning_rate: float
    ) -> None:
        """An ordinary step. It reads nothing from the device."""
        loss = classification_loss(*logits, batch)
        self.loss.lerp_(loss.detach(), max(0.05, 1 / (self.step + 1)))
        if self.term and self.step >= self.plan.warm_up_steps:
            context: dict[str, Any] = {
                "subgroups": batch.subgroups,
                "marked": batch.marked,
                "explanation": explanation,
            }
            loss = loss + self.term.loss(*logits, **context)
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.step += 1

    def _batch(self, step: int) -> tuple[Batch, Tensor | None]:
        """All of a step's randomness, dropout included, derives from the seed and the step."""
        rng = np.random.default_rng((self.seed, step))
        seed_device(self.device, int(rng.integers(2**63)))
        rows, labels, weights = self.sampler.draw(rng)
        regions = self.dataset.masks
        marked = np.zeros(len(rows), dtype=bool) if regions is None else regions.marked[rows]
        parts = self.dataset.images[rows], labels, weights, self.judge.subgroups[rows], marked
        images, *rest = (send(part, self.device) for part in parts)
        masks = None if regions is None else send(regions[rows], self.device)
        pixels, masks = augment(images, self.plan.augmentation, rng, masks)
        return Batch(pixels, *rest), masks

    @torch.no_grad()
    def _cached_features(self) -> Batch:
        count = max(4, min(FINISH_IMAGES // self.plan.batch_size, self.plan.steps // 10))
        batches = map(self._batch, range(self.step, self.step + count))
        encoded = [
            batch._replace(inputs=self.network.features(batch.inputs, masks)) for batch, masks in batches
        ]
        return Batch(*map(torch.cat, zip(*encoded, strict=True)))

    @torch.no_grad()
    def _read(self, rows: np.ndarray, steer: bool) -> None:
        logits = self.network.heads(
            self.network.embed(self.dataset.images, rows, self.dataset.masks, exact=False)
        )
        self.monitor.read(self.step, self.check_loss(), logits, rows, steer)
        accuracy = self.monitor.history[-1]["accuracy"]
        eligible = self.plan.keep_most_accurate and self.step > self.plan.warm_up_steps
        if eligible and accuracy >= self.best.get("accuracy", 0):
            self.best = {"accuracy": accuracy, "network": copy.deepcopy(self.network.state_dict())}

    def _learning_rate(self) -> float:
        """A linear rise over a tenth of the steps, then half a cosine."""
        plan, done = self.plan, (self.step + 0.5) / self.plan.steps
        shape = min(done / 0.1, (1 + math.cos(math.pi * max(done - 0.1, 0) / 0.9)) / 2)
        return plan.learning_rate * (shape if plan.cosine else 1)

    def _optimizer(self, model: nn.Module, weight_decay: float) -> torch.optim.Optimizer:
        fused = self.device.type in ("cpu", "cuda")
        return torch.optim.AdamW(model.parameters(), weight_decay=weight_decay, fused=fused)


def _forward_cached(heads: nn.Module, features: Tensor) -> Forward:
    classes, findings = heads(features)
    if features.ndim == 2:
        return (classes, findings), None
    return (classes[:, 0], findings[:, 0]), logit_change(*classes.unbind(dim=1))


def _initial_network(dataset: Dataset, plan: Plan, seed: int) -> Network:
    size, channels = dataset.preprocessing.size, dataset.preprocessing.channels
    torch.manual_seed(seed)
    backbone = build_backbone(plan.backbone, size, channels, plan.pretrained, plan.backbone_weights)
    network = Network(backbone, size, channels, dataset.cohort.rules, plan.architecture == "bottleneck")
    rows = dataset.cohort.rows("train")
    sample = torch.from_numpy(dataset.images[rows[:: max(1, len(rows) // 128)]]).float().flatten(0, 2)
    network.mean[:, 0, 0], network.std[:, 0, 0] = sample.mean(dim=0), sample.std(dim=0).clamp_min(1)
    return network


def _spread(start: int, end: int, count: int) -> set[int]:
    """About `count` evenly spaced steps after `start`, at least 10 apart, ending at `end`."""
    return set(range(end, start, -max(10, (end - start) // count)))
