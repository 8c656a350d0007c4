"""The Optuna search for a baseline's fixed weights."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from lagrange_consistency.budget.counting import RateCounter
from lagrange_consistency.logic.rates import RATES
from lagrange_consistency.logic.rules import RULES
from lagrange_consistency.training.cache import Choice

LOWEST, FIRST, HIGHEST = 0.01, 0.5, 30.0
AIM = 0.9  # of the target
SLOPE = 0.6  # a rate falls about as this power of its weight
NEIGHBOURS = (2.0, 0.5, 6.0, 1.4, 0.7, 20.0, 0.2, 60.0)  # factors to try around the best trial

Weights = tuple[float, ...]


def search(
    names: Sequence[str],
    trials: int,
    counter: RateCounter,
    train: Callable[[Weights], Choice],
    earlier: Sequence[Weights] = (),
) -> list[Choice]:
    """Run `trials` trials of the weights on `names`, and return them in order.

    Up to half of them are the trials among `earlier`, from other budgets, that came nearest to this one.
    """
    study = create_study(HomingSampler(names))
    nearest = sorted(earlier, key=lambda weights: np.abs(np.log(_uses(train(weights), names, counter))).max())
    for weights in nearest[: trials // 2]:
        study.enqueue_trial(dict(zip(names, weights, strict=True)))
    choices = []
    for _ in range(trials):
        trial = study.ask()
        choices.append(train(tuple(trial.suggest_float(name, LOWEST, HIGHEST, log=True) for name in names)))
        trial.set_user_attr("uses", _uses(choices[-1], names, counter))
        tell(study, trial, choices[-1:])
    return choices


def create_study(sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    """A study in memory. Its trainings are on disk, so replaying it resumes it."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna.create_study(direction="maximize", sampler=sampler)


def tell(study: optuna.Study, trial: optuna.Trial, choices: Sequence[Choice]) -> None:
    trial.set_constraint("budget", max(choice.score.reading.excess for choice in choices))
    study.tell(trial, float(np.mean([choice.score.accuracy for choice in choices])))


class HomingSampler(optuna.samplers.BaseSampler):
    """Brackets each weight's target on a log scale, then tries the neighbours of the best trial.

    Optuna's own samplers draw their first ten trials at random, which is more than a search has.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, Any]:
        return dict.fromkeys(self.names, optuna.distributions.FloatDistribution(LOWEST, HIGHEST, log=True))

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, Any]
    ) -> dict[str, float]:
        done = study.get_trials(states=[TrialState.COMPLETE])
        if not done:
            return dict.fromkeys(self.names, FIRST)
        tried = np.array([[each.params[name] for name in self.names] for each in done])
        uses = np.array([each.user_attrs["uses"] for each in done])
        best = tried[
            max(range(len(done)), key=lambda i: (-max(done[i].constraints["budget"], 0), done[i].value))
        ]
        rng = np.random.default_rng(len(done))
        proposals = [
            np.array([_root(*pair) for pair in zip(tried.T, uses.T / AIM, strict=True)]),
            *(best * factor for factor in NEIGHBOURS),
            *np.exp(rng.uniform(math.log(LOWEST), math.log(HIGHEST), (100, len(self.names)))),
        ]
        rounded = [[float(f"{w:.2g}") for w in proposal.clip(LOWEST, HIGHEST)] for proposal in proposals]
        novel = (each for each in rounded if np.abs(np.log(tried / each)).max(axis=1).min() > 0.15)
        return dict(zip(self.names, next(novel, rounded[-1]), strict=True))

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: Any) -> float:
        raise KeyError(f"{param_name!r} is not one of the weights {self.names}")


def _root(weights: np.ndarray, uses: np.ndarray) -> float:
    """The weight at which the use is 1: between the trials on either side, or beyond the last one."""
    order = np.argsort(weights, kind="stable")
    x, y = np.log(weights[order]), np.log(uses[order])
    over, under = np.flatnonzero(y > 0), np.flatnonzero(y <= 0)
    if len(over) and len(under):
        low, high = over[-1], under[0]
        return math.exp(x[low] + (x[high] - x[low]) * np.clip(y[low] / (y[low] - y[high]), 0.2, 0.8))
    last = -1 if len(over) else 0
    return math.exp(x[last] + np.clip(y[last] / SLOPE, -2, 2))


def _uses(choice: Choice, names: Sequence[str], counter: RateCounter) -> list[float]:
    """For each weight, the largest ratio of rate to target among the rates that it acts on."""
    rates, targets = choice.score.reading
    floor = counter.eps / 20
    ratios = np.nan_to_num((rates + floor) / (targets + floor))
    kinds = np.array([name.partition(":")[0] for name in counter.names])
    of_rules = {"semantic": RATES} | {rule: (rule, "inconsistency") for rule in RULES}
    acts = [np.isin(kinds, list(of_rules.get(name, [name]))) for name in names]
    return [float(ratios[own].max(initial=0.01)) for own in acts]
