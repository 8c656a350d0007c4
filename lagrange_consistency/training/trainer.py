"""This is the one training loop, which every method shares."""

import copy
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lagrange_consistency.budget.budget import Budget
from lagrange_consistency.budget.weights import LossTerm
from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.errors import InputError, TrainingError
from lagrange_consistency.methods.method import Training
from lagrange_consistency.models.network import Network
from lagrange_consistency.training import ranks
from lagrange_consistency.training.augment import augment
from lagrange_consistency.training.batches import Batch
from lagrange_consistency.training.defaults import Plan
from lagrange_consistency.training.device import send
from lagrange_consistency.training.finished import FinishedTraining
from lagrange_consistency.training.loader import BatchLoader
from lagrange_consistency.training.losses import Objective
from lagrange_consistency.training.monitor import Monitor
from lagrange_consistency.training.step import Losses, Step
from lagrange_consistency.training.validation import Validator

WARM_UP_READINGS, READINGS, FINISH_READINGS = 4, 25, 30
FINISH_STEPS = 8  # between two readings
FINISH_BATCH, FINISH_IMAGES = 512, 6400
FINISH_RATE = 0.015  # about the most that one step moves a logit


class Trainer:
    """A trainer trains one network by one method, in three phases that take the same step.

    In the warm-up no rule counts, so all methods can start from its state. Then the method's loss term
    is added. In the finish the backbone is frozen and the heads go on alone, on cached features.

    Under `torchrun` every rank makes the same calls. Each takes a share of every batch and of every
    reading, and all count the rates over all the shares, so their multipliers stay the same.
    """

    def __init__(
        self, dataset: Dataset, validator: Validator, plan: Plan, seed: int, training: Training | None = None
    ) -> None:
        """Build the network and the loss term. Without a `training` there is no term, as in a warm-up."""
        self.dataset, self.validator, self.plan, self.seed = dataset, validator, plan, seed
        self.training, self.device = training, torch.device(plan.device)
        self.network = _initial_network(dataset, plan, seed).to(self.device)
        self.optimizer = self._optimizer(self.network, plan.weight_decay)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=plan.precision == "fp16")
        self.objective = _objective(validator, plan, training)
        self.term = self.objective.term and self.objective.term.to(self.device)
        self.loader = BatchLoader(dataset, validator.facts, plan, seed)
        self.monitor = Monitor(validator, training, self.term)
        self.notes: list[str] = []  # what the user should hear, once for a study
        self.step, self.seconds = 0, 0.0
        self.best: dict[str, Any] = {}  # the most accurate checkpoint, where the plan keeps it
        self.loss = torch.zeros((), device=self.device)  # a running mean
        self._phase: Step | None = None

    def run(self, until: int, on_step: Callable[["Trainer"], None] = lambda trainer: None) -> None:
        """Train the whole network up to step `until`. Between steps, `state_dict` holds everything."""
        plan = self.plan
        readings = _spread(0, plan.warm_up_steps, WARM_UP_READINGS) - {plan.warm_up_steps}
        readings |= _spread(plan.warm_up_steps, plan.steps, READINGS)
        while self.step < until:
            started = time.perf_counter()
            if self.step == plan.warm_up_steps:
                self._phase = None
                self._read(self.monitor.first_sample(self.step), steer=True)
            if self.step == plan.branch_step:
                self._branch()
            if not self.network.training:
                self.network.train()
            self._phase = self._phase or self._begin_phase()
            self._descend(self._phase, self.loader.micro_batches(self.step), self._learning_rate())
            if self.step in readings:
                rows = (
                    self.validator.rows if plan.keep_most_accurate else self.monitor.sample(self.step, plan)
                )
                self._read(rows, steer=self.step > plan.warm_up_steps)
            self.seconds += time.perf_counter() - started
            on_step(self)

    def finish(self) -> FinishedTraining:
        """Train the heads alone, and keep their checkpoint at each reading."""
        started, self._phase = time.perf_counter(), None
        if self.best:
            self.network.load_state_dict(self.best["network"])
        heads, rows = self.network.heads, self.validator.rows
        validation = self._embed(rows, exact=True)
        checkpoints = [copy.deepcopy(heads.state_dict())]
        if self.plan.finish:
            cached = self._cached_features()
            self.optimizer = self._optimizer(heads, weight_decay=0.0)
            step = self._step_of(heads, partial(self.objective.of_features, heads))
            rate = FINISH_RATE / (1 + ranks.broadcast(cached.inputs.abs().sum(dim=-1).mean().item()))
            rng = np.random.default_rng((self.seed, self.plan.steps))
            within = False
            # A budget that has not been within its targets yet goes on, with ever larger steps.
            for done in range(1, 4 * FINISH_READINGS + 1):
                for _ in range(FINISH_STEPS):
                    picks = rng.integers(len(cached.inputs), size=FINISH_BATCH // self.plan.ranks)
                    batch = cached.map(partial(torch.index_select, dim=0, index=send(picks, self.device)))
                    self._descend(step, [batch], rate * max(1, done / FINISH_READINGS) ** 2)
                within |= self._record(validation, rows)
                checkpoints.append(copy.deepcopy(heads.state_dict()))
                if done >= FINISH_READINGS and within:
                    break
        self.seconds += time.perf_counter() - started
        return FinishedTraining(self.network.state_dict(), checkpoints, ranks.gather(validation, len(rows)))

    def state_dict(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("step", "seconds", "best", "loss")},
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "monitor": self.monitor.state_dict(),
            "budget": self.term.state_dict() if self.term else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from this training's own state, or from the warm-up or stem that it shares."""
        self.step, self.seconds, self.best = state["step"], state["seconds"], state["best"]
        self._phase = None
        self.loss.copy_(state["loss"])
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(copy.deepcopy(state["optimizer"]))
        self.scaler.load_state_dict(state.get("scaler", {}))
        self.monitor.load_state_dict(state["monitor"])
        if self.term and state["budget"]:
            self.term.load_state_dict(state["budget"])

    def _branch(self) -> None:
        """Leave the stem's budget for this training's own."""
        training = self.training
        if training and training.stem and training.stem != training.limits and isinstance(self.term, Budget):
            self.term.adopt(self.validator.counter(training.stem).eps)
            self._read(self.monitor.first_sample(self.step), steer=True)

    def _begin_phase(self) -> Step:
        warming_up = self.step < self.plan.warm_up_steps
        objective = Objective(self.validator.facts) if warming_up else self.objective
        return self._step_of(self.network, partial(objective.of_images, self.network))

    def _step_of(self, model: nn.Module, losses: Losses) -> Step:
        captured = self.plan.cuda_graph and (self.term is None or self.term.capturable)
        return Step(model, losses, self.optimizer, self.scaler, self.loss, captured)

    def _descend(self, step: Step, micro_batches: list[Batch], learning_rate: float) -> None:
        step(micro_batches, learning_rate, smoothing=max(0.05, 1 / (self.step + 1)))
        if self.term and self.step >= self.plan.warm_up_steps:
            self.term.after_step()
        self.step += 1

    @torch.no_grad()
    def _cached_features(self) -> Batch:
        count = max(4, min(FINISH_IMAGES // self.plan.batch_size, self.plan.steps // 10))
        encoded = [
            (self.network.features(*augment(piece.inputs, piece.changes, piece.masks)), *piece[1:-1])
            for step in range(self.step, self.step + count)
            for piece in self.loader.micro_batches(step)
        ]
        return Batch(*map(torch.cat, zip(*encoded, strict=True)))

    def _embed(self, rows: np.ndarray, exact: bool) -> Tensor:
        """The features of this rank's share of `rows`, under the first rank's batch statistics."""
        ranks.copy_from_first(self.network.buffers())
        return self.network.embed(self.loader.images, rows[ranks.share(len(rows))], self.dataset.masks, exact)

    @torch.no_grad()
    def _record(self, features: Tensor, rows: np.ndarray, steer: bool = True) -> bool:
        """Take a reading, which waits for the device. Returns False if it is over a budget's targets."""
        ranks.copy_from_first([self.loss])
        if not math.isfinite(loss := self.loss.item()):
            raise TrainingError.not_finite(self.step)
        logits = [ranks.gather(part, len(rows)) for part in self.network.heads(features)]
        return self.monitor.read(self.step, loss, logits, rows, steer)

    def _read(self, rows: np.ndarray, steer: bool) -> None:
        self._record(self._embed(rows, exact=False), rows, steer)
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


def _objective(validator: Validator, plan: Plan, training: Training | None) -> Objective:
    if training is None:
        return Objective(validator.facts)
    method, problem = training.method, validator.problem(training.limits, plan.regularizer)
    term = method.loss_term(problem, training.parameters)
    if not isinstance(term, LossTerm | None):
        raise InputError(
            f"`loss_term` of method {method.name!r} must return a LossTerm or None, not {term!r}"
        )
    if term and list(term.parameters()):
        raise InputError(
            f"no optimiser would train the loss term of {method.name!r}; give it buffers instead"
        )
    explains = term and method.needs_explanation(problem, training.parameters)
    return Objective(validator.facts, term, plan.shortcut_penalty if explains else None)


def _initial_network(dataset: Dataset, plan: Plan, seed: int) -> Network:
    torch.default_generator.manual_seed(seed)
    network = plan.network(dataset).build(plan.pretrained, plan.backbone_weights)
    network.precision = plan.precision
    rows = dataset.cohort.rows("train")
    sample = torch.from_numpy(dataset.images[rows[:: max(1, len(rows) // 128)]]).float().flatten(0, 2)
    network.mean[:, 0, 0], network.std[:, 0, 0] = sample.mean(dim=0), sample.std(dim=0).clamp_min(1)
    return network


def _spread(start: int, end: int, count: int) -> set[int]:
    """About `count` evenly spaced steps after `start`, at least 10 apart, ending at `end`."""
    return set(range(end, start, -max(10, (end - start) // count)))
