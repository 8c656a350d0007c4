"""Searching the recipe, with the budget as the study's constraint."""

from dataclasses import replace
from functools import partial

import optuna
from rich.console import Console

from lagrange_consistency import storage
from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.errors import TrainingError
from lagrange_consistency.report.results import Results
from lagrange_consistency.settings import Recipe, Tuning
from lagrange_consistency.studies.display import Display
from lagrange_consistency.studies.folder import claim
from lagrange_consistency.studies.ledger import Ledger
from lagrange_consistency.studies.preparation import load_splits
from lagrange_consistency.studies.running import Run
from lagrange_consistency.studies.search import create_study, tell
from lagrange_consistency.training.defaults import make_plan
from lagrange_consistency.training.methods import Method
from lagrange_consistency.training.workshop import Choice

RANGES = {"learning_rate": (5e-5, 1e-2), "weight_decay": (1e-4, 0.3)}


def tune(settings: Tuning, console: Console | None = None) -> Results:
    """Train `lagrangian` with each trial's recipe, and score the most accurate one within its targets.

    If no trial is within them, the results have no rows and the test split is not looked at.
    """
    with Display(console or Console()) as display:
        run = Run(settings, display)
        datasets = {}
        for backbone in settings.backbones or [run.plan.backbone]:
            recipe = replace(settings.recipe, backbone=backbone)
            datasets[backbone] = load_splits(settings, recipe, None, display)[0]
            run.check_backbone(recipe, datasets[backbone])
        # More trials add a folder beside the earlier ones, and reuse their trainings.
        with claim(run.root, run.manifest):
            run.folder = run.root / f"trials-{settings.trials}"
            identity = storage.digest(run.manifest["identity"], settings.trials)
            run.manifest |= {"trainings": "../trainings", "identity": identity}
            trainings = settings.trials * len(settings.all_seeds())
            return run.carry_out(trainings, partial(_search, settings, run, datasets))


def _search(settings: Tuning, run: Run, datasets: dict[str, Dataset], ledger: Ledger) -> None:
    (limits,), seeds = settings.budgets(), settings.all_seeds()
    study = create_study(optuna.samplers.TPESampler(seed=seeds[0], n_startup_trials=5))
    gauge = run.judges[0].gauge(limits)
    trials: dict[int, list[Choice]] = {}
    for number in range(settings.trials):
        if number == 0:
            study.enqueue_trial(_first_trial(settings, datasets))
        trial = study.ask()
        recipe = _suggest(trial, settings, list(datasets))
        workshop = run.workshop(recipe=recipe, dataset=datasets[trial.params["backbone"]])
        try:
            records = [workshop.train(Method("lagrangian", limits=limits), seed) for seed in seeds]
        except TrainingError as error:
            if not trials:
                raise
            run.display.say(f"A trial is left out: {error}")
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
            continue
        trials[number] = [workshop.choose(record, gauge) for record in records]
        tell(study, trial, trials[number])

    feasible = [
        trial for trial in study.trials if trial.number in trials and trial.constraints["budget"] <= 0
    ]
    best = max(feasible, key=lambda trial: trial.value or 0, default=None)
    for position, seed in enumerate(seeds):
        charged = [choices[position] for choices in trials.values()]
        ledger.add_trials("lagrangian", limits, seed, charged)
        if best:
            ledger.add_row("lagrangian", limits, seed, [trials[best.number][position]], charged)
    if best:
        options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in best.params.items())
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
    return replace(settings.recipe, **trial.params)


def _first_trial(settings: Tuning, datasets: dict[str, Dataset]) -> dict[str, object]:
    """The default learning rate and weight decay, as the mark to beat."""
    backbone, dataset = next(iter(datasets.items()))
    plan = make_plan(replace(settings.recipe, backbone=backbone), dataset)
    return {"backbone": backbone} | {name: max(getattr(plan, name), low) for name, (low, _) in RANGES.items()}
