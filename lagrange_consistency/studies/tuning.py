"""Searching the recipe, with the budget as the study's constraint."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import optuna
from rich.console import Console

from lagrange_consistency.errors import TrainingError
from lagrange_consistency.results.reader import Results
from lagrange_consistency.settings import Recipe, Tuning
from lagrange_consistency.studies.display import Display
from lagrange_consistency.studies.preparation import load_splits
from lagrange_consistency.studies.results_writer import ResultsWriter
from lagrange_consistency.studies.running import Run
from lagrange_consistency.studies.search import create_study, tell
from lagrange_consistency.training.cache import Choice
from lagrange_consistency.training.defaults import check_devices
from lagrange_consistency.training.exchange import Busy, every
from lagrange_consistency.training.methods import Method

RANGES = {"learning_rate": (5e-5, 1e-2), "weight_decay": (1e-4, 0.3)}
Trials = dict[int, list[Choice]]  # by number, with one choice for each seed


def tune(settings: Tuning, console: Console | None = None) -> Results:
    """Train `lagrangian` with each trial's recipe, and score the most accurate one within its targets.

    If no trial is within them, the results have no rows and the test split is not looked at.
    """
    with Display(console) as display:
        run = Run(settings, display)
        for size in settings.batch_sizes:
            check_devices(settings.recipe, size, run.plan.device)
        for backbone in settings.backbones:
            recipe = replace(settings.recipe, backbone=backbone)
            run.by_backbone[backbone] = load_splits(settings, recipe, None, display)[0]
            run.check_backbone(recipe, run.by_backbone[backbone])
        run.by_backbone = run.by_backbone or {run.plan.backbone: run.datasets[0]}
        run.narrow(f"trials-{settings.trials}")
        train = partial(_search, settings, run, lambda message: None)
        return run.carry_out(
            settings.trials * len(settings.all_seeds()), train, partial(_score, settings, run)
        )


def _search(settings: Tuning, run: Run, say: Callable[[str], None]) -> tuple[optuna.Study, Trials]:
    """Each trial is chosen from all but the last few before it, however many workers there are."""
    (limits,), seeds, width = settings.budgets(), settings.all_seeds(), settings.at_once()
    study = create_study(optuna.samplers.TPESampler(seed=seeds[0], n_startup_trials=5))
    study.enqueue_trial(_first_trial(settings, run))
    counter, method = run.validators[0].counter(limits), Method("lagrangian", limits=limits)
    asked: list[tuple[optuna.Trial, Recipe]] = []
    trials: Trials = {}

    def train(recipe: Recipe) -> list[Choice]:
        workshop = run.workshop(recipe=recipe)
        return [
            workshop.choose(each, counter)
            for each in every(partial(workshop.train, method, s) for s in seeds)
        ]

    for number in range(settings.trials):
        while len(asked) < min(number + width, settings.trials):
            trial = study.ask()
            asked.append((trial, _suggest(trial, settings, list(run.by_backbone))))
        trial, recipe = asked[number]
        try:
            trials[number] = train(recipe)
            tell(study, trial, trials[number])
        except TrainingError as error:
            if not trials:
                raise
            say(f"A trial is left out: {error}")
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
        except Busy:
            for _, later in asked[number + 1 :]:
                with suppress(Busy, TrainingError):
                    train(later)
            raise
    return study, trials


def _score(settings: Tuning, run: Run, writer: ResultsWriter) -> None:
    (limits,), (study, trials) = settings.budgets(), _search(settings, run, run.display.say)
    feasible = [
        trial for trial in study.trials if trial.number in trials and trial.constraints["budget"] <= 0
    ]
    best = max(feasible, key=lambda trial: trial.value or 0, default=None)
    for position, seed in enumerate(settings.all_seeds()):
        charged = [choices[position] for choices in trials.values()]
        writer.add_trials("lagrangian", limits, seed, charged)
        if best:
            writer.add_row("lagrangian", limits, seed, [trials[best.number][position]], charged)
    if best:
        options = " ".join(
            f"--{name.replace('_', '-')} {value}" for name, value in _rounded(best.params).items()
        )
        run.display.say(f"The most accurate trial within its targets has {options}")


def _suggest(trial: optuna.Trial, settings: Tuning, backbones: list[str]) -> Recipe:
    """What the user has set stays fixed."""
    trial.suggest_categorical("backbone", backbones)
    for name, choices in (("batch_size", settings.batch_sizes), ("regularizer", settings.regularizers)):
        if choices:
            trial.suggest_categorical(name, choices)
    for name, (low, high) in RANGES.items():
        if getattr(settings.recipe, name) is None:
            trial.suggest_float(name, low, high, log=True)
    return replace(settings.recipe, **_rounded(trial.params))


def _rounded(params: dict[str, Any]) -> dict[str, Any]:
    """The sampler's last digits differ between processors, and would make workers' trainings differ."""
    return {name: float(f"{value:.3g}") if name in RANGES else value for name, value in params.items()}


def _first_trial(settings: Tuning, run: Run) -> dict[str, object]:
    """The default learning rate and weight decay, as the mark to beat."""
    backbone = next(iter(run.by_backbone))
    plan = run.workshop(recipe=replace(settings.recipe, backbone=backbone)).plan
    return {"backbone": backbone} | {name: max(getattr(plan, name), low) for name, (low, _) in RANGES.items()}
