"""Readings on validation images: they steer a budget, and are the history of every training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lagrange_consistency.budget.budget import Budget
from lagrange_consistency.budget.constraints import flipped
from lagrange_consistency.budget.counting import MeasuredRates
from lagrange_consistency.budget.weights import Weighted
from lagrange_consistency.errors import TrainingError
from lagrange_consistency.logic.rates import RATES
from lagrange_consistency.settings import SHORTCUT
from lagrange_consistency.training.defaults import Plan
from lagrange_consistency.training.methods import Method
from lagrange_consistency.training.validation import Validator

OPENING = 4096  # images at most
EXPECTED_BREAKS = 8  # in a sample that is at its target


class Monitor:
    def __init__(self, validator: Validator, method: Method, term: Weighted | None) -> None:
        self.validator, self.method = validator, method
        self.budget = term if isinstance(term, Budget) else None
        self.history: list[dict[str, float]] = []
        self.targets: list[float] = []  # those of the whole split, which a sample cannot give

    def sample(self, step: int, plan: Plan) -> np.ndarray:
        """As many validation rows as a reading needs, but no more than a 64th of the images trained on."""
        size = 4 * plan.batch_size
        if self.budget and self.targets:
            tightest = np.maximum(self.targets, self.budget.counter.eps / 4).min()
            needed = np.inf if self.validator.parts or self.method.explains else EXPECTED_BREAKS / tightest
            size = max(size, round(min(needed, plan.steps * plan.batch_size / 64)))
        return self._draw(step, size)

    def opening(self, step: int) -> np.ndarray:
        """The rows of a budget's first reading. It sets the targets, and those by class need every row."""
        self.targets = []
        return self.validator.rows if self.budget and self.validator.by_class else self._draw(step, OPENING)

    def read(
        self, step: int, loss: float, logits: Sequence[Tensor], rows: np.ndarray, steer: bool = True
    ) -> bool:
        """Record the logits of validation `rows`. Returns False if they are over a budget's targets."""
        outputs, cohort = self.validator.outputs(logits, rows), self.validator.cohort
        if not outputs.finite():
            raise TrainingError.not_finite(step)
        entry = {"step": step, "loss": loss, "accuracy": self.validator.accuracy(outputs, rows)}
        for name, broken in RATES.items():
            entry[f"rate/{name}"] = broken(*outputs[:2], cohort.rules).double().mean().item()
        if self.validator.marked is not None and (marked := outputs.context["marked"]).any():
            entry[f"rate/{SHORTCUT}"] = flipped(outputs)[marked].double().mean().item()
        self.history.append(entry)
        if not steer:
            return True
        if self.budget is None:
            entry |= {f"multiplier/{name}": weight for name, weight in self.method.weights}
            return True

        rates, targets = self.budget.counter.read(outputs, cohort.groups[rows])
        if len(rows) == len(self.validator.rows):
            self.targets = targets.tolist()
        elif not self.targets:  # they depend on which images count, and not on any logit
            every = self.validator.rows
            blank = [torch.zeros(len(every), *part.shape[1:]) for part in logits]
            found = self.budget.counter.read(self.validator.outputs(blank, every), cohort.groups[every])
            self.targets = found.targets.tolist()
        reading = MeasuredRates(rates, np.array(self.targets))
        self.budget.step(reading)
        measured = "surrogate" if self.method.name == "surrogate" else "rate"
        for kind, values in {
            measured: rates,
            "target": reading.targets,
            "multiplier": self.budget.weights.cpu().numpy(),
        }.items():
            named = zip(self.budget.counter.names, values.tolist(), strict=True)
            entry |= {f"{kind}/{name}": value for name, value in named if not np.isnan(value)}
        return reading.excess <= 0

    def _draw(self, step: int, size: int) -> np.ndarray:
        return np.sort(np.random.default_rng(step).permutation(self.validator.rows)[:size])

    def state_dict(self) -> dict[str, Any]:
        return {"history": list(self.history), "targets": self.targets}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history, self.targets = list(state["history"]), state["targets"]
