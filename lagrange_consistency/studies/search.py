"""A search is an Optuna study of a method's parameters, with the budget as its constraint."""

from collections.abc import Callable, Sequence

import numpy as np
import optuna

from lagrange_consistency.budget.counting import RateCounter
from lagrange_consistency.methods.method import Method, Parameters
from lagrange_consistency.methods.problem import Problem
from lagrange_consistency.studies.jobs.scheduling import Task
from lagrange_consistency.studies.trainings import Trial


def search(
    method: Method,
    problem: Problem,
    seed: int,
    train: Callable[[Parameters], Task[Trial]],
    save: Callable[[optuna.Study], None],
    earlier: Sequence[Parameters] = (),
) -> Task[list[Trial]]:
    """Run a method's trials one after another, and return them in order.

    The study is replayed in memory each time, from trainings that may be on disk already, which is how it
    resumes and grows. `save` stores it after every trial. Up to half of the trials are those among
    `earlier`, from other budgets, that came nearest to this one.
    """
    count, space = method.trial_count(problem), dict(method.search_space(problem))
    study = optuna.create_study(direction="maximize", sampler=method.sampler(problem, seed))
    distances = []
    for parameters in earlier:
        used = target_used((yield from train(parameters)), problem.counter)
        distances.append(np.abs(np.log(np.maximum(list(used.values()), 0.01))).max())
    nearest = [earlier[index] for index in np.argsort(distances, kind="stable")[: count // 2]]
    for parameters in [*nearest, *method.first_trials(problem)]:
        study.enqueue_trial(dict(parameters), skip_if_exists=True)
    trials = []
    for _ in range(count):
        asked = study.ask(space)
        trials.append((yield from train({name: asked.params[name] for name in space})))
        tell(study, asked, trials[-1:], problem.counter)
        save(study)
    return trials


def tell(study: optuna.Study, asked: optuna.Trial, trials: Sequence[Trial], counter: RateCounter) -> None:
    """Complete an Optuna trial from its trainings, one for each seed. Its constraint is the worst one's."""
    asked.set_user_attr("trainings", [trial.name for trial in trials])
    asked.set_user_attr("target_used", target_used(trials[0], counter))
    asked.set_constraint("budget", max(trial.score.reading.excess for trial in trials))
    study.tell(asked, float(np.mean([trial.score.accuracy for trial in trials])))


def target_used(trial: Trial, counter: RateCounter) -> dict[str, float]:
    """Return for each rule the largest ratio of a validation rate to its target, kept a little off zero."""
    rates, targets = trial.score.reading
    floor = counter.eps / 20
    used: dict[str, float] = {}
    for rate, ratio in zip(counter.rates, np.nan_to_num((rates + floor) / (targets + floor)), strict=True):
        used[rate.rule] = max(used.get(rate.rule, 0.0), float(ratio))
    return used
