"""A tuning study searches the recipe with Optuna, with the budget as the study's constraint."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import optuna
from rich.console import Console

from lagrange_consistency.errors import InputError, TrainingError
from lagrange_consistency.methods.method import Method, Training
from lagrange_consistency.models.backbones import backbone_name
from lagrange_consistency.results.reader import Results
from lagrange_consistency.settings import Tuning
from lagrange_consistency.studies.jobs.scheduling import Task
from lagrange_consistency.studies.recipe_space import RecipeSpace, as_options
from lagrange_consistency.studies.results_writer import trial_lines, write_row
from lagrange_consistency.studies.running import Run, started
from lagrange_consistency.studies.search import tell
from lagrange_consistency.studies.trainings import TrainingCache, Trial
from lagrange_consistency.training.defaults import check_batch_size


def tune(settings: Tuning, console: Console | None = None) -> Results:
    """Train each method with each trial's recipe, and score its most accurate one within the targets.

    If no trial is within them, that method has no row, and the test split is not looked at for it.
    """
    if not isinstance(settings, Tuning):
        raise InputError(f"tune takes a Tuning, not {type(settings).__name__}")
    with started(settings, console) as run:
        tuner = _Tuner(settings, run)
        return run.carry_out(tuner.count, tuner.tasks)


class _Tuner:
    """A tuner runs one Optuna study for each method."""

    def __init__(self, settings: Tuning, run: Run) -> None:
        self.settings, self.run, self.seeds = settings, run, settings.all_seeds()
        (self.limits,) = run.budgets
        for size in settings.batch_sizes:
            check_batch_size(settings.recipe, size)
        loaded = [run.load(replace(settings.recipe, backbone=each)) for each in settings.backbones]
        self.by_backbone = {
            backbone_name(plan.backbone): (data, plan) for data, plan in loaded or [(run.data, run.plan)]
        }
        if len(self.by_backbone) < len(loaded):
            raise InputError("two of the backbones have the same name; give each a function of its own")
        plans = {name: plan for name, (_, plan) in self.by_backbone.items()}
        self.space = RecipeSpace(settings, plans, run.is_of_format_1)
        run.in_use = [
            (
                data,
                run.plan_for(
                    replace(settings.recipe, backbone=plan.backbone, freeze=True), data.splits[0].dataset
                ),
            )
            for name, (data, plan) in self.by_backbone.items()
            if plan.freeze or name in self.space.may_freeze
        ]
        self.problem = run.data.splits[0].validator.problem(self.limits, run.plan.regularizer)

    def count(self) -> tuple[int, int]:
        """Return how many trainings are needed, and how many of them could run at once."""
        searches = len(self._missing()) * len(self.seeds)
        return searches * self.settings.trials, searches * min(self.settings.parallel, self.settings.trials)

    def tasks(self) -> Iterator[Task[None]]:
        return map(self._tune, self._missing())

    def _missing(self) -> list[Method]:
        has, eps = self.run.folder.has, self.limits.eps
        return [
            each for each in self.run.methods if not all(has((each.name, eps, seed)) for seed in self.seeds)
        ]

    def _tune(self, method: Method) -> Task[None]:
        study, trials = yield from self._search(method)
        feasible = [
            each for each in study.trials if each.number in trials and each.constraints["budget"] <= 0
        ]
        best, folder = max(feasible, key=lambda trial: trial.value or 0, default=None), self.run.folder
        for position, seed in enumerate(self.seeds):
            charged = [own[position] for own in trials.values()]
            if best is None:
                folder.unchosen += trial_lines(
                    {"method": method.name, "eps": self.limits.eps, "seed": seed}, charged
                )
                continue
            info, chosen = self.run.manifest["methods"][method.name], [trials[best.number][position]]
            folder.add(
                row := (yield from write_row(folder.path, method, info, self.limits, seed, [charged], chosen))
            )
            self.run.display.on_row(row.result, row.tables["budgets"])
        if best:
            options = as_options(self.space.recipe(best.params))
            self.run.display.say(f"The most accurate trial of {method.name} within its targets has {options}")

    def _search(self, method: Method) -> Task[tuple[optuna.Study, dict[int, list[Trial]]]]:
        """Choose each trial from all but the last few before it, however many jobs there are."""
        settings, own_space = self.settings, method.search_space(self.problem)
        sampler = optuna.samplers.TPESampler(seed=self.seeds[0], n_startup_trials=5)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for first in self.space.first_trials():
            study.enqueue_trial(first)
        space = self.space.distributions() | {
            f"{method.name}:{name}": each for name, each in own_space.items()
        }
        asked: list[tuple[optuna.Trial, TrainingCache, list[Training]]] = []
        trials: dict[int, list[Trial]] = {}  # by number, with one for each seed
        for number in range(settings.trials):
            while len(asked) < min(number + settings.parallel, settings.trials):
                trial = study.ask(space)
                cache, given = (
                    self._cache(trial.params),
                    {name: trial.params[f"{method.name}:{name}"] for name in own_space},
                )
                trainings = (
                    [Training(method, self.limits, given)] if given else method.trainings(self.problem)
                )
                asked.append((trial, cache, trainings))
                jobs = (cache.jobs(each, seed, in_search=True) for each in trainings for seed in self.seeds)
                self.run.scheduler.start(job for own in jobs for job in own)
            trial, cache, trainings = asked[number]
            try:
                trials[number] = yield from self._train(cache, method, trainings)
                tell(study, trial, trials[number], self.problem.counter)
            except TrainingError as error:
                if not trials:
                    raise
                self.run.display.say(f"A trial is left out: {error}")
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
            self.run.optuna.save(f"tune-{method.name}", study)
        return study, trials

    def _train(self, cache: TrainingCache, method: Method, trainings: list[Training]) -> Task[list[Trial]]:
        chosen = []
        for seed in self.seeds:
            own = []
            for training in trainings:
                own.append((yield from cache.trial(training, seed, method, self.limits, in_search=True)))
            chosen.append(own[method.choose([trial.score for trial in own])])
        return chosen

    def _cache(self, params: dict[str, Any]) -> TrainingCache:
        data, plan = self.by_backbone[params["backbone"]]
        recipe = replace(replace(self.settings.recipe, **self.space.recipe(params)), backbone=plan.backbone)
        return self.run.cache(data, 0, self.run.plan_for(recipe, data.splits[0].dataset))
