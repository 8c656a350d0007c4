"""This is the one training loop, which every method shares."""

import copy
import math
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency.budget.budget import Budget
from lagrange_consistency.budget.weights import FixedWeights, LossTerm
from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.errors import InputError, TrainingError
from lagrange_consistency.methods.method import Training
from lagrange_consistency.models.network import Heads, Network, embedding_batch_size
from lagrange_consistency.training import ranks
from lagrange_consistency.training.augment import augment
from lagrange_consistency.training.batches import Batch
from lagrange_consistency.training.capture import Captured
from lagrange_consistency.training.defaults import Plan
from lagrange_consistency.training.device import send
from lagrange_consistency.training.finished import FinishedTraining
from lagrange_consistency.training.loader import BatchLoader
from lagrange_consistency.training.losses import Objective
from lagrange_consistency.training.monitor import Monitor
from lagrange_consistency.training.step import Step
from lagrange_consistency.training.validation import Validator
from lagrange_consistency.training.workspace import Workspace

WARM_UP_READINGS, READINGS, FINISH_READINGS = 4, 25, 30
FINISH_STEPS = 8  # between two readings
FINISH_BATCH, FINISH_IMAGES = 512, 6400
FINISH_RATE = 0.015  # about the most that one step moves a logit
NOT_CAPTURED = "Steps run eagerly, which is slower, because they cannot be captured as a CUDA graph: {}."


class Trainer:
    """A trainer trains one network by one method, in three phases that take the same step.

    In the warm-up no rule counts, so all methods can start from its state. Then the method's loss term
    is added. In the finish the backbone is frozen and the heads go on alone, on cached features.

    Under `torchrun` every rank makes the same calls. Each takes a share of every batch and of every
    reading, and all count the rates over all the shares, so their multipliers stay the same.
    """

    def __init__(
        self,
        dataset: Dataset,
        validator: Validator,
        plan: Plan,
        seed: int,
        training: Training | None = None,
        workspace: Workspace | None = None,
    ) -> None:
        """Build the network and the loss term. Without a `training` there is no term, as in a warm-up.

        Given a `workspace`, it trains that one's network, and keeps its steps there for later trainings.
        """
        self.dataset, self.validator, self.plan, self.seed = dataset, validator, plan, seed
        self.training, self.device = training, torch.device(plan.device)
        self._keeps_steps = workspace is not None
        own = self.workspace = workspace or Workspace(dataset, validator, plan, seed)
        self.network, self.optimizer, self.loss = own.network, own.optimizer, own.loss
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=plan.precision == "fp16")
        self.objective = objective_of(validator, plan, training)
        self.term = self.objective.term and self.objective.term.to(self.device)
        self.loader = BatchLoader(dataset, validator.facts, plan, seed)
        self.monitor = Monitor(validator, training, self.term)
        self.notes: list[str] = []  # what the user should hear, once for a study
        self.step, self.seconds = 0, 0.0
        self.best: dict[str, Any] = {}  # the most accurate checkpoint, where the plan keeps it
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
            self.optimizer = self.workspace.heads_optimizer
            step = self._step_of(heads, self.objective)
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
        self.workspace.load_optimizer(state["optimizer"])
        self.scaler.load_state_dict(state.get("scaler", {}))
        self.monitor.load_state_dict(state["monitor"])
        if self.term and state["budget"]:
            self.term.load_state_dict(state["budget"])

    def _branch(self) -> None:
        """Switch from the nearby budget whose training this one has shared to its own budget."""
        training = self.training
        if training and training.stem and training.stem != training.limits and isinstance(self.term, Budget):
            self.term.adopt(self.validator.counter(training.stem).eps)
            self._read(self.monitor.first_sample(self.step), steer=True)

    def _begin_phase(self) -> Step:
        if self.step < self.plan.warm_up_steps:
            return self._step_of(self.network, objective_of(self.validator, self.plan, None))
        return self._step_of(self.network, self.objective)

    def _step_of(self, model: Network | Heads, objective: Objective) -> Step:
        term, training, whole = objective.term, self.training, isinstance(model, Network)

        def build() -> Step:
            losses = partial(objective.of_images if whole else objective.of_features, model)  # type: ignore[arg-type]
            obstacle = f"{type(term).__name__} is not `capturable`" if term and not term.capturable else None
            captured = Captured(obstacle) if self.plan.cuda_graph else None
            return Step(model, losses, self.optimizer, self.scaler, self.loss, captured)

        if not self._keeps_steps:
            return build()
        if term is None or training is None:
            return self.workspace.step((whole, objective.teacher), None, build)
        if not training.method.is_built_in or type(term) not in (Budget, FixedWeights):  # it has other state
            return build()
        used = tuple(name for name, value in training.parameters.items() if value)
        return self.workspace.step((whole, training.method.digest(), training.limits, used), term, build)

    def _descend(self, step: Step, micro_batches: list[Batch], learning_rate: float) -> None:
        step(micro_batches, learning_rate, smoothing=max(0.05, 1 / (self.step + 1)))
        if step.captured and step.captured.obstacle and not self.notes:
            self.notes.append(NOT_CAPTURED.format(step.captured.obstacle))
        if self.term and self.step >= self.plan.warm_up_steps:
            self.term.after_step()
        self.step += 1

    @torch.no_grad()
    def _cached_features(self) -> Batch:
        """Return the features of the next steps' augmented images, in batches as large as `embed` takes."""
        plan, encoded = self.plan, []
        steps = range(self.step, self.step + max(4, min(FINISH_IMAGES // plan.batch_size, plan.steps // 10)))
        drawn = (each for step in steps for each in self.loader.micro_batches(step))
        largest = embedding_batch_size(self.device, self.dataset.preprocessing.size, FINISH_IMAGES, False)
        at_once = max(1, largest * plan.ranks * plan.accumulate // plan.batch_size)
        while group := list(islice(drawn, at_once)):
            batch = Batch.joined(group)
            features = self.network.features(*augment(batch.inputs, batch.changes, batch.masks))
            encoded.append(batch._replace(inputs=features, masks=None))
        return Batch.joined(encoded)

    def _embed(self, rows: np.ndarray, exact: bool) -> Tensor:
        """Return the features of this rank's share of `rows`, under rank 0's batch norm statistics."""
        ranks.copy_from_first(self.network.buffers())
        return self.network.embed(self.loader.images, rows[ranks.share(len(rows))], self.dataset.masks, exact)

    @torch.no_grad()
    def _record(self, features: Tensor, rows: np.ndarray, steer: bool = True) -> bool:
        """Count the rates on validation `rows`. Return False if they are over a budget's targets."""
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
        """Return the learning rate, which rises for a tenth of the steps and then falls along a cosine."""
        plan, done = self.plan, (self.step + 0.5) / self.plan.steps
        shape = min(done / 0.1, (1 + math.cos(math.pi * max(done - 0.1, 0) / 0.9)) / 2)
        return plan.learning_rate * (shape if plan.cosine else 1)


def objective_of(validator: Validator, plan: Plan, training: Training | None) -> Objective:
    """Build what a training minimises after the warm-up, or without one, what the warm-up does."""
    plain = Objective(validator.facts, teacher="network" if plan.self_training else None)
    if training is None:
        return plain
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
    knows_rules = plain.teacher and term and method.trains_on_rules and problem.limits_rules
    penalty = plan.shortcut_penalty if explains else None
    return Objective(validator.facts, term, penalty, "rules" if knows_rules else plain.teacher)


def _spread(start: int, end: int, count: int) -> set[int]:
    """Return about `count` evenly spaced steps after `start`, at least 10 apart, ending at `end`."""
    return set(range(end, start, -max(10, (end - start) // count)))
