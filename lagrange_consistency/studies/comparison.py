"""Comparing methods at equal budget."""

from collections import defaultdict
from functools import partial

from rich.console import Console

from lagrange_consistency.report.results import Results
from lagrange_consistency.settings import Comparison, Limits
from lagrange_consistency.studies.display import Display
from lagrange_consistency.studies.ledger import Ledger
from lagrange_consistency.studies.running import Run
from lagrange_consistency.studies.search import Weights, search
from lagrange_consistency.training.methods import WEIGHT_NAMES, Method
from lagrange_consistency.training.workshop import Choice, Workshop

STEERED = ("lagrangian", "surrogate")


def compare(settings: Comparison, console: Console | None = None) -> Results:
    """Train each method at each budget and seed. The same settings and data resume the same folder."""
    with Display(console or Console()) as display:
        run = Run(settings, display, settings.folds)
        trainings = _count(settings) * len(settings.all_seeds()) * len(run.datasets)
        results = run.carry_out(trainings, partial(_train_all, settings, run))
    for weights in (run.root / "trainings").glob("*.pt"):  # the chosen ones are in models/
        weights.unlink(missing_ok=True)
    return results


def _train_all(settings: Comparison, run: Run, ledger: Ledger) -> None:
    workshops = [run.workshop(index) for index in range(len(run.datasets))]
    for seed in settings.all_seeds():
        for method in dict.fromkeys(settings.methods):
            tried: dict[Workshop, list[Weights]] = defaultdict(list)
            for limits in settings.budgets():
                splits = [_trials(settings, shop, method, limits, seed, tried[shop]) for shop in workshops]
                for trials in splits:
                    ledger.add_trials(method, limits, seed, trials)
                chosen = [max(trials, key=lambda trial: trial.judgement.rank) for trials in splits]
                charged = [trial for trials in splits for trial in trials]
                run.display.on_row(ledger.add_row(method, limits, seed, chosen, charged))


def _trials(
    settings: Comparison, workshop: Workshop, method: str, limits: Limits, seed: int, tried: list[Weights]
) -> list[Choice]:
    """The trainings that one row chooses from. A search adds its weights to `tried`."""
    gauge = workshop.judge.gauge(limits)

    def train(weights: Weights = ()) -> Choice:
        name = "unconstrained" if method == "repair" else method
        record = workshop.train(Method(name, weights, limits if method in STEERED else None), seed)
        return workshop.choose(record, gauge, repaired=method == "repair")

    if method not in WEIGHT_NAMES:
        return [train()]
    given, count = _search_settings(settings, method)
    if given:
        return [train(given)]
    trials = search(WEIGHT_NAMES[method], count, gauge, train, tried)
    tried[:] = dict.fromkeys([*tried, *(tuple(trial.record["weights"]) for trial in trials)])
    return trials


def _search_settings(settings: Comparison, method: str) -> tuple[Weights | None, int]:
    """The weights that the user gave, and the trials to search for them otherwise."""
    if method != "semantic":
        return settings.penalty_weights, settings.penalty_trials
    return None if settings.semantic_weight is None else (settings.semantic_weight,), settings.semantic_trials


def _count(settings: Comparison) -> int:
    """The most trainings that one seed takes on one split."""
    methods, budgets = set(settings.methods), len(settings.budgets())
    count = budgets * len(methods & set(STEERED)) + bool(methods & {"unconstrained", "repair"})
    for method in methods & set(WEIGHT_NAMES):
        given, trials = _search_settings(settings, method)
        count += 1 if given else trials + (budgets - 1) * (trials - trials // 2)
    return count
