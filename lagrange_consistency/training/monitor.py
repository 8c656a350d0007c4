"""Readings on validation images: they steer a budget, and are the history of every training."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lagrange_consistency.budget.budget import Budget
from lagrange_consistency.budget.gauge import Reading
from lagrange_consistency.budget.weights import Weighted
from lagrange_consistency.errors import TrainingError
from lagrange_consistency.logic.rates import RATES
from lagrange_consistency.training.defaults import Plan
from lagrange_consistency.training.methods import WEIGHT_NAMES, Method
from lagrange_consistency.training.validation import Judge

EXPECTED_BREAKS = 8  # in a sample at its target


class Monitor:
    def __init__(self, judge: Judge, method: Method, term: Weighted | None) -> None:
        self.judge, self.method = judge, method
        self.budget = term if isinstance(term, Budget) else None
        self.history: list[dict[str, float]] = []
        self.targets: list[float] = []  # those of the whole split, which a sample cannot give

    def sample(self, step: int, plan: Plan) -> np.ndarray:
        """As many validation rows as one reading needs."""
        size = 4 * plan.batch_size
        if self.budget and self.targets:
            tightest = np.maximum(self.targets, self.budget.gauge.eps / 4).min()
            size = max(size, round(EXPECTED_BREAKS / tightest * (4 if self.judge.parts else 1)))
            size = min(size, max(4 * plan.batch_size, plan.steps * plan.batch_size // 64))
        return np.sort(np.random.default_rng(step).permutation(self.judge.rows)[:size])

    def read(
        self, step: int, loss: float, logits: Sequence[Tensor], rows: np.ndarray, steer: bool = True
    ) -> bool:
        """Record the logits of validation `rows`. Returns False if they are over a budget's targets."""
        outputs = self.judge.outputs(logits, rows)
        if not (
            math.isfinite(loss) and outputs.classes.isfinite().all() and outputs.findings.isfinite().all()
        ):
            raise TrainingError(
                f"the loss of {self.method.name} became NaN by step {step}; try a lower --learning-rate"
            )
        cohort = self.judge.cohort
        entry = {"step": step, "loss": loss, "accuracy": self.judge.accuracy(outputs, rows)}
        for name, broken in RATES.items():
            entry[f"rate/{name}"] = (
                broken(outputs.classes, outputs.findings, cohort.rules).float().mean().item()
            )
        self.history.append(entry)
        if not steer:
            return True
        if self.budget is None:
            names = WEIGHT_NAMES.get(self.method.name, ())
            entry |= {
                f"multiplier/{name}": weight for name, weight in zip(names, self.method.weights, strict=True)
            }
            return True

        reading = self.budget.gauge.read(outputs, cohort.groups[rows])
        if len(rows) == len(self.judge.rows):
            self.targets = reading.targets.tolist()
        reading = Reading(reading.rates, np.array(self.targets))
        self.budget.step(reading)
        measured = "surrogate" if self.method.name == "surrogate" else "rate"
        for name, rate, target, multiplier in zip(
            self.budget.gauge.names, *reading, self.budget.weights.tolist(), strict=True
        ):
            entry |= {
                f"{measured}/{name}": float(rate),
                f"target/{name}": float(target),
                f"multiplier/{name}": multiplier,
            }
        return reading.excess <= 0

    def state_dict(self) -> dict[str, Any]:
        return {"history": list(self.history), "targets": self.targets}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history, self.targets = list(state["history"]), state["targets"]
