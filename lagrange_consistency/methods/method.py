"""`Method` is the interface through which a study trains, searches, chooses and decodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, TPESampler
from torch import Tensor

from lagrange_consistency.budget.counting import MeasuredRates
from lagrange_consistency.budget.weights import LossTerm
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.methods.problem import Problem
from lagrange_consistency.provenance import object_digest
from lagrange_consistency.settings import Limits

Parameters = Mapping[str, Any]
"""The values of a method's search space in one training, by name."""


class ValidationScore(NamedTuple):
    """A score says how one checkpoint does on the whole validation split, after the method's decoding."""

    reading: MeasuredRates  # each constraint's rate and target
    accuracy: float  # the mean of the class's and the findings' balanced accuracy
    inconsistency: float = 0.0  # the share of images that break any rule
    standard_error: float = 0.0  # of the accuracy

    @property
    def rank(self) -> tuple[float, float]:
        """This is largest for the most accurate checkpoint within its targets, or else for the nearest."""
        return -max(self.reading.excess, 0.0), self.accuracy


@dataclass(frozen=True)
class Training:
    """A training is one run of the loop. With the data, the recipe and a seed, it decides a network.

    Attributes:
        method: The method whose loss term it has.
        limits: The budget that the method is given.
        parameters: The values of the method's search space.
        stem: A nearby budget, whose training it follows for three quarters of the steps.
    """

    method: "Method"
    limits: Limits
    parameters: Parameters = field(default_factory=dict)
    stem: Limits | None = None

    @property
    def eps(self) -> float | None:
        """This is the budget that it depends on, if it depends on one."""
        return self.limits.eps if self.method.uses_budget else None

    def __str__(self) -> str:
        values = [f"{each:g}" if isinstance(each, float) else str(each) for each in self.parameters.values()]
        return " ".join([self.method.name, *values, *([f"at eps {self.eps:g}"] if self.eps else [])])


class Method:
    """A method is a way to get a model within a budget. Subclass it, set `name`, and override what differs.

    As it stands, it trains once on the labels alone, and keeps the most accurate checkpoint that is within
    the validation targets. Whatever it does, it is judged by all of the study's constraints.

    Attributes:
        name: Its name in results and file names: letters, digits, `-`, `_` and `.`.
        label: Completes a sentence that starts with the name, for the report.
        trials: The trainings in a search. The default is 4 for each parameter, and at least 8.
        uses_budget: Its loss depends on the budget. If not, all budgets share its trainings.
        trains_on_rules: Its loss has a term for the constraints.
        repairs: Each prediction that breaks a rule is replaced by the most probable one that does not.
        is_main: The report's verdict and the command's exit status are about it.
        branches: With `share_budgets`, its training can branch off that of a nearby budget.
        steered_by: The history's name for the values that its `Budget` counts.
    """

    name: str = ""
    label: str = ""
    trials: int | None = None
    uses_budget: bool = True
    trains_on_rules: bool = True
    repairs: bool = False
    is_main: bool = False
    branches: bool = False
    steered_by: str = "rate"

    def loss_term(self, problem: Problem, parameters: Parameters) -> LossTerm | None:
        """Build the term that is added to the classification loss after the warm-up, or return None."""
        return None

    def search_space(self, problem: Problem) -> Mapping[str, BaseDistribution]:
        """Return Optuna distributions by name. If there are any, each row is the best of a search."""
        return {}

    def first_trials(self, problem: Problem) -> list[Parameters]:
        """Return the parameters that a search tries before it asks its sampler."""
        return []

    def sampler(self, problem: Problem, seed: int) -> BaseSampler:
        """Build the search's Optuna sampler. Seed it, so that a stopped search resumes as it was."""
        return TPESampler(seed=seed, n_startup_trials=3)

    def trainings(self, problem: Problem) -> list[Training]:
        """Return the trainings that a row is chosen from when there is no search."""
        return [Training(self, problem.limits)]

    def rank(self, score: ValidationScore) -> Any:
        """Return a key to sort by. The checkpoint, and then the trial, with the largest one is kept."""
        return score.rank

    def choose(self, scores: Sequence[ValidationScore]) -> int:
        """Return the position of the training to keep, given the scores of each one's best checkpoint."""
        return max(range(len(scores)), key=lambda position: self.rank(scores[position]))

    def decode(self, class_logits: Tensor, finding_logits: Tensor, rules: Rules) -> tuple[Tensor, Tensor]:
        """Return logits [B, C] and [B, K] whose argmax and signs are the method's decisions."""
        return class_logits, finding_logits

    def applies_to(self, problem: Problem) -> bool:
        """Return False to be left out of a study, or raise an `InputError` to stop it before it trains."""
        return True

    def needs_explanation(self, problem: Problem, parameters: Parameters) -> bool:
        """Return whether its steps need the shortcut's explanation penalty, which takes further passes."""
        return problem.limits.shortcut is not None

    def settings(self) -> dict[str, Any]:
        """Return what it was given, as plain values for the results folder and MLflow."""
        own = {name: value for name, value in vars(self).items() if name not in ("name", "label", "trials")}
        return {name: value for name, value in own.items() if isinstance(value, str | int | float)}

    def trial_count(self, problem: Problem) -> int:
        """Return the number of trainings that one row is chosen from."""
        space = self.search_space(problem)
        return self.trials or max(8, 4 * len(space)) if space else len(self.trainings(problem))

    @property
    def is_built_in(self) -> bool:
        return type(self).__module__.startswith("lagrange_consistency.")

    @property
    def has_own_decoding(self) -> bool:
        return type(self).decode is not Method.decode

    @property
    def changes_answers(self) -> bool:
        return self.repairs or self.has_own_decoding

    def digest(self) -> str:
        """Return a digest of its values and of any code of the user's, which tells its trainings apart."""
        return object_digest(self, ignoring=("trials", "label"))
