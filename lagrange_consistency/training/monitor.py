"""The monitor counts rates on validation images, which steer a budget and make up a training's history."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lagrange_consistency.budget.budget import Budget
from lagrange_consistency.budget.constraints import flipped
from lagrange_consistency.budget.counting import MeasuredRates
from lagrange_consistency.budget.weights import LossTerm
from lagrange_consistency.errors import TrainingError
from lagrange_consistency.logic.rates import broken
from lagrange_consistency.methods.method import Training
from lagrange_consistency.settings import SHORTCUT
from lagrange_consistency.training.defaults import Plan
from lagrange_consistency.training.validation import Validator

FIRST_SAMPLE = 4096  # images at most
EXPECTED_BREAKS = 8  # in a sample that is at its target


class Monitor:
    """A monitor chooses the validation images of each reading, records it, and steers the `Budget` by it."""

    def __init__(self, validator: Validator, training: Training | None, term: LossTerm | None) -> None:
        self.validator = validator
        self.budget = term if isinstance(term, Budget) else None
        self.parameters: Mapping[str, Any] = training.parameters if training else {}
        self.steered_by = training.method.steered_by if training else "rate"
        self.history: list[dict[str, float]] = []
        self.targets: list[float] = []  # those of the whole split, which a sample cannot give

    def sample(self, step: int, plan: Plan) -> np.ndarray:
        """Draw as many validation rows as a reading needs, but at most a 64th of the images trained on."""
        size = 4 * plan.batch_size
        if self.budget and self.targets:
            counter = self.budget.counter
            tightest = np.maximum(self.targets, counter.eps / 4).min()
            counts_all = not any(each.parts or each.where for each in counter.constraints)
            needed = EXPECTED_BREAKS / tightest if counts_all else np.inf
            size = max(size, round(min(needed, plan.steps * plan.batch_size / 64)))
        return self._draw(step, size)

    def first_sample(self, step: int) -> np.ndarray:
        """Draw the rows of a budget's first reading. A target that is not fixed yet needs all of them."""
        self.targets = []
        counter = self.budget.counter if self.budget else None
        if counter and counter.confidence and len(counter.targets or ()) < len(counter.names):
            return self.validator.rows
        return self._draw(step, FIRST_SAMPLE)

    def read(
        self, step: int, loss: float, logits: Sequence[Tensor], rows: np.ndarray, steer: bool = True
    ) -> bool:
        """Record the logits of validation `rows`. Return False if they are over a budget's targets."""
        outputs, cohort = self.validator.outputs(logits, rows), self.validator.cohort
        if not outputs.finite():
            raise TrainingError.not_finite(step)
        entry = {"step": step, "loss": loss, "accuracy": self.validator.accuracy(outputs, rows)}
        breaks = broken(outputs.classes, outputs.findings, cohort.rules).numpy()
        for name, own in zip(
            [*cohort.rules.names, "inconsistency"], [*breaks.T, breaks.any(axis=1)], strict=True
        ):
            entry[f"rate/{name}"] = float(own.mean())
        if (marked := outputs.context["marked"]).any():
            entry[f"rate/{SHORTCUT}"] = flipped(outputs)[marked].double().mean().item()
        self.history.append(entry)
        if not steer:
            return True
        if self.budget is None:
            entry |= {
                f"multiplier/{name}": each for name, each in self.parameters.items() if type(each) is float
            }
            return True

        rates, targets = self.budget.counter.read(outputs, cohort.groups[rows])
        if len(rows) == len(self.validator.rows) or not self.targets:
            self.targets = targets.tolist()
        reading = MeasuredRates(rates, np.array(self.targets))
        self.budget.step(reading)
        multipliers = self.budget.weights.cpu().numpy()
        for kind, values in {
            self.steered_by: rates,
            "target": reading.targets,
            "multiplier": multipliers,
        }.items():
            named = zip(self.budget.counter.names, values.tolist(), strict=True)
            entry |= {f"{kind}/{name}": value for name, value in named if not np.isnan(value)}
        return reading.excess <= 0

    def state_dict(self) -> dict[str, Any]:
        return {"history": list(self.history), "targets": self.targets}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history, self.targets = list(state["history"]), state["targets"]

    def _draw(self, step: int, size: int) -> np.ndarray:
        """Draw rows in the validator's own order, so that the table's order plays no part."""
        rows = self.validator.rows
        return rows[np.sort(np.random.default_rng(step).permutation(len(rows))[:size])]
