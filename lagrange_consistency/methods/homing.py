"""This Optuna sampler finds fixed weights that just meet their targets, in a handful of trials."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

LOWEST, FIRST, HIGHEST = 0.01, 0.5, 30.0
WEIGHTS = optuna.distributions.FloatDistribution(LOWEST, HIGHEST, log=True)
AIM = 0.9  # of the target
SLOPE = 0.6  # a rate falls about as this power of its weight
FEWEST_TRIALS = 8  # that all go to bracketing, if it needs them
NEIGHBOURS = (2.0, 0.5, 6.0, 1.4, 0.7, 20.0, 0.2, 60.0)  # factors to try around the best trial


class HomingSampler(optuna.samplers.BaseSampler):
    """This sampler brackets each weight's target on a log scale, then tries the best trial's neighbours.

    Optuna's own samplers draw their first ten trials at random, which is more than a search has. It reads
    each trial's attribute `target_used`: for each rule, the largest ratio of a rate to its target.

    Args:
        acts_on: For each weight, the rules whose rates it lowers.
    """

    def __init__(self, acts_on: Mapping[str, Sequence[str]]) -> None:
        self.acts_on, self.names = acts_on, list(acts_on)

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, Any]:
        return dict.fromkeys(self.names, WEIGHTS)

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, Any]
    ) -> dict[str, float]:
        done = study.get_trials(states=[TrialState.COMPLETE])
        if not done:
            return dict.fromkeys(self.names, FIRST)
        tried = np.array([[each.params[name] for name in self.names] for each in done])
        uses = np.array([self._uses(each.user_attrs["target_used"]) for each in done])
        best = tried[
            max(range(len(done)), key=lambda i: (-max(done[i].constraints["budget"], 0), done[i].value))
        ]
        rng = np.random.default_rng(len(done))
        # With many weights some root always moves, and the neighbours would never get their turn.
        homes = len(done) < FEWEST_TRIALS or len(done) % 2
        proposals = [
            *(
                [np.array([_root(*pair) for pair in zip(tried.T, uses.T / AIM, strict=True)])]
                if homes
                else []
            ),
            *(best * factor for factor in NEIGHBOURS),
            *np.exp(rng.uniform(math.log(LOWEST), math.log(HIGHEST), (100, len(self.names)))),
        ]
        rounded = [[float(f"{w:.2g}") for w in proposal.clip(LOWEST, HIGHEST)] for proposal in proposals]
        novel = (each for each in rounded if np.abs(np.log(tried / each)).max(axis=1).min() > 0.15)
        return dict(zip(self.names, next(novel, rounded[-1]), strict=True))

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: Any) -> float:
        raise KeyError(f"{param_name!r} is not one of the weights {self.names}")

    def _uses(self, by_rule: Mapping[str, float]) -> list[float]:
        return [max(0.01, *(by_rule.get(rule, 0) for rule in rules)) for rules in self.acts_on.values()]


def _root(weights: np.ndarray, uses: np.ndarray) -> float:
    """Estimate the weight at which the use is 1, between the trials on either side or beyond the last."""
    order = np.argsort(weights, kind="stable")
    x, y = np.log(weights[order]), np.log(uses[order])
    over, under = np.flatnonzero(y > 0), np.flatnonzero(y <= 0)
    if len(over) and len(under):
        low, high = over[-1], under[0]
        return math.exp(x[low] + (x[high] - x[low]) * np.clip(y[low] / (y[low] - y[high]), 0.2, 0.8))
    last = -1 if len(over) else 0
    return math.exp(x[last] + np.clip(y[last] / SLOPE, -2, 2))
