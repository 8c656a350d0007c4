"""This trainer trains the heads alone, on the cached features of a frozen backbone."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.errors import TrainingError
from lagrange_consistency.methods.method import Training
from lagrange_consistency.models.network import Heads
from lagrange_consistency.training.batches import Sampler
from lagrange_consistency.training.defaults import Plan
from lagrange_consistency.training.facts import Facts
from lagrange_consistency.training.finished import FinishedTraining
from lagrange_consistency.training.frozen.features import FeatureCache, view_count
from lagrange_consistency.training.frozen.fitting import (
    HeadsLoss,
    Labelled,
    Regularisation,
    fit_heads,
    fit_teacher,
)
from lagrange_consistency.training.frozen.projection import Projection
from lagrange_consistency.training.losses import own_view
from lagrange_consistency.training.monitor import Monitor
from lagrange_consistency.training.trainer import FINISH_READINGS, objective_of
from lagrange_consistency.training.validation import Validator

PROJECTION_VIEWS, FITTED_VIEWS = 2048, 100_000  # the most that the projection and the first fit are made from
PROJECTED_AT_ONCE = 4096
BLEND = 0.5  # of an image's own features, and the standard deviation of another image's share
KEPT_EVERY = 3  # readings; a checkpoint of wide heads is large


class FrozenTrainer:
    """A frozen trainer has the calls of a `Trainer`, and works on the CPU whatever embeds the images.

    Its warm-up fits the heads to the labels, and all methods share it. Its finish goes on from there with
    the method's loss term, and validation rates steer the multipliers as they do in a `Trainer`.
    """

    def __init__(
        self, dataset: Dataset, validator: Validator, plan: Plan, seed: int, training: Training | None = None
    ) -> None:
        self.validator, self.plan, self.seed, self.cohort = validator, plan, seed, dataset.cohort
        self.features, self.views = FeatureCache(dataset, plan), view_count(dataset.cohort)
        self.sampler = Sampler(dataset.cohort, plan.batch_size, one_label=False)
        self.objective = objective_of(validator, plan, training)
        self.monitor = Monitor(validator, training, self.objective.term)
        self.notes: list[str] = []
        self.step, self.seconds, self.loss = 0, 0.0, torch.zeros(())
        self.fitted: dict[str, Any] = {}

    def run(self, until: int, on_step: Callable[[Any], None] = lambda trainer: None) -> None:
        """Fit the heads to the labels, unless that is done. No step is taken before the finish."""
        if self.fitted:
            return
        started, rng = time.perf_counter(), np.random.default_rng(self.seed)
        rows, views = _views_of(self.sampler.rows, PROJECTION_VIEWS, rng, self.views)
        projection = Projection.fit(self.features.get(rows, views).flatten(0, -2))
        training = self._labelled(self.sampler, projection, self.views, rng)
        as_training = replace(self.cohort, split=np.where(self.cohort.split == "val", "train", ""))
        validation = self._labelled(Sampler(as_training, self.plan.batch_size, False), projection, 1, rng)
        teacher = fit_teacher(training, self.cohort.rules)
        heads, loss = self._heads(projection), HeadsLoss(self.cohort.rules, projection.penalty, teacher)
        chosen = fit_heads(heads, loss, training, validation, self.plan.weight_decay)
        self.fitted = {"projection": tuple(projection), "teacher": teacher, "regularisation": tuple(chosen)}
        self.fitted["heads"] = heads.state_dict()
        self.seconds += time.perf_counter() - started

    def finish(self) -> FinishedTraining:
        """Train the heads with the method's loss term, and keep some of their checkpoints."""
        started, plan, facts = time.perf_counter(), self.plan, self.validator.facts
        projection, chosen = (
            Projection(*self.fitted["projection"]),
            Regularisation(*self.fitted["regularisation"]),
        )
        heads, loss = (
            self._heads(projection),
            HeadsLoss(self.cohort.rules, projection.penalty, self.fitted["teacher"]),
        )
        heads.load_state_dict(self.fitted["heads"])
        optimizer = torch.optim.Adam(heads.parameters(), fused=True)
        rng, validation = np.random.default_rng((self.seed, 1)), self.features.get(self.validator.rows)
        draws = [self.sampler.draw(rng) for _ in range(plan.steps)]
        rows, weights = map(np.stack, zip(*draws, strict=True))
        drawn = rows * self.views + rng.integers(self.views, size=rows.shape)
        pairs, index = np.unique(drawn, return_inverse=True)
        inputs, held_out = self._projected(projection, *np.divmod(pairs, self.views)), projection(validation)

        def descend(learning_rate: float) -> None:
            own = self.step % plan.steps
            known = Facts(*map(torch.from_numpy, facts[rows[own]]))
            outputs = heads.linear(inputs.index_select(0, torch.from_numpy(index[own])))
            logits = own_view(heads.after_linear(outputs))[0]
            fit = loss.parts(
                logits, known.labels, torch.from_numpy(weights[own]), chosen.findings_share
            ).sum()
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.zero_grad()
            total = fit + loss.l2(heads, chosen)
            if self.objective.term:
                blends = heads.after_linear(_blended(outputs, heads.linear.bias))
                total = self.objective.with_term(total, *own_view(blends), known)
            total.backward()
            optimizer.step()
            self.loss.lerp_(fit.detach(), max(0.05, 1 / (self.step + 1)))
            if self.objective.term:
                self.objective.term.after_step()
            self.step += 1

        self._read(heads, held_out)
        checkpoints, within = [projection.folded_into(heads)], False
        # A budget that has not been within its targets yet goes on, with ever larger steps.
        for done in range(1, 4 * FINISH_READINGS + 1):
            while self.step * FINISH_READINGS < done * plan.steps:
                descend(plan.head_learning_rate * max(1, done / FINISH_READINGS))
            is_within = self._read(heads, held_out)
            if done % KEPT_EVERY == 0 or (is_within and done > FINISH_READINGS):
                checkpoints.append(projection.folded_into(heads))
                within |= is_within
            if done >= FINISH_READINGS and within:
                break
        self.seconds += time.perf_counter() - started
        return FinishedTraining({}, checkpoints, validation)

    def state_dict(self) -> dict[str, Any]:
        return {"fitted": self.fitted, "seconds": self.seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from the shared warm-up."""
        self.fitted, self.seconds = state["fitted"], state["seconds"]

    @torch.no_grad()
    def _read(self, heads: Heads, held_out: Tensor) -> bool:
        if not math.isfinite(loss := self.loss.item()):
            raise TrainingError.not_finite(self.step)
        return self.monitor.read(self.step, loss, heads(held_out), self.validator.rows)

    def _heads(self, projection: Projection) -> Heads:
        torch.default_generator.manual_seed(self.seed)
        return Heads(len(projection.penalty), self.cohort.rules, self.plan.architecture == "bottleneck")

    def _labelled(
        self, sampler: Sampler, projection: Projection, views: int, rng: np.random.Generator
    ) -> Labelled:
        """Return a sampler's labelled images, weighted so that their mean loss is that of its batches."""
        positions = np.flatnonzero((sampler.labels >= 0).any(axis=1))
        picks, own_views = _views_of(positions, FITTED_VIEWS, rng, views)
        weights = sampler.weights_of(picks) * (sampler.chance[picks, None] * len(positions))
        inputs = self._projected(projection, sampler.rows[picks], own_views)
        labels = torch.from_numpy(self.validator.facts[sampler.rows[picks]][0])
        return Labelled(
            inputs if inputs.ndim == 2 else inputs[:, 0], labels, torch.from_numpy(weights).float()
        )

    def _projected(self, projection: Projection, rows: np.ndarray, views: np.ndarray) -> Tensor:
        values = self.features.fill(rows, views)
        parts = (
            slice(start, start + PROJECTED_AT_ONCE) for start in range(0, len(rows) or 1, PROJECTED_AT_ONCE)
        )
        return torch.cat(
            [projection(torch.from_numpy(np.array(values[views[own], rows[own]]))) for own in parts]
        )


def _blended(outputs: Tensor, bias: Tensor) -> Tensor:
    """Return a linear layer's outputs as if each image's features were mixed with some of another's.

    Wide heads can keep the rules on every training image and still break them on new ones. These blends
    never repeat, and like new images they lie nearer to the decision boundaries.
    """
    own = outputs - bias
    others = (own if own.ndim == 2 else own[:, :1]).index_select(0, torch.randperm(len(own)))
    return bias + BLEND * (own + torch.randn(len(others), *[1] * (others.ndim - 1)) * others)


def _views_of(
    items: np.ndarray, most: int, rng: np.random.Generator, views: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair of an item and a view as two arrays, or a sample of `most` pairs."""
    positions, own_views = np.divmod(np.sort(rng.permutation(len(items) * views)[:most]), views)
    return items[positions], own_views
