"""Comparing methods at equal budget."""

from collections.abc import Callable, Sequence
from functools import partial

from rich.console import Console

from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import RULES
from lagrange_consistency.results.reader import Results
from lagrange_consistency.settings import SHORTCUT, Comparison, Limits
from lagrange_consistency.studies.display import Display
from lagrange_consistency.studies.frontier import stem_of
from lagrange_consistency.studies.results_writer import ResultsWriter
from lagrange_consistency.studies.running import Run
from lagrange_consistency.studies.search import Weights, search
from lagrange_consistency.training import ranks
from lagrange_consistency.training.cache import Choice, TrainingCache
from lagrange_consistency.training.exchange import every
from lagrange_consistency.training.methods import Method

STEERED = ("lagrangian", "surrogate")
WEIGHTED = ("penalty", "semantic", "semantic-split")
OF_RULES_ALONE = ("semantic", "semantic-split", "repair")


def compare(settings: Comparison, console: Console | None = None) -> Results:
    """Train each method at each budget and seed. The same settings and data resume the same folder."""
    count = _count(settings)
    with Display(console) as display:
        run = Run(settings, display, settings.folds)
        trainings = count * len(settings.all_seeds()) * len(run.datasets)
        results = run.carry_out(trainings, partial(_train_any, settings, run), partial(_score, settings, run))
    if not ranks.own():
        for weights in (run.root / "trainings").glob("*.pt"):  # the chosen ones are in models/
            weights.unlink(missing_ok=True)
    return results


def _train_any(settings: Comparison, run: Run) -> None:
    """Whatever no other worker is at. Searches come first, since their trials wait for each other."""

    def chain(workshop: TrainingCache, method: str, seed: int, budgets: Sequence[Limits]) -> None:
        tried: list[Weights] = []
        for limits in budgets:
            _trials(settings, workshop, method, limits, seed, tried)

    chains: list[Callable[[], None]] = [
        partial(chain, run.workshop(index), method, seed, budgets)
        for method in sorted(_methods(settings), key=lambda name: name not in WEIGHTED)
        for seed in settings.all_seeds()
        for index in range(len(run.datasets))
        for budgets in (zip(settings.budgets()) if method in STEERED else [settings.budgets()])
    ]
    every(chains)


def _score(settings: Comparison, run: Run, writer: ResultsWriter) -> None:
    for seed in settings.all_seeds():
        for method in _methods(settings):
            tried: dict[TrainingCache, list[Weights]] = {
                run.workshop(i): [] for i in range(len(run.datasets))
            }
            for limits in settings.budgets():
                splits = [_trials(settings, shop, method, limits, seed, tried[shop]) for shop in tried]
                for trials in splits:
                    writer.add_trials(method, limits, seed, trials)
                chosen = [max(trials, key=lambda trial: trial.score.rank) for trials in splits]
                charged = [trial for trials in splits for trial in trials]
                run.display.on_row(writer.add_row(method, limits, seed, chosen, charged), limits)


def _trials(
    settings: Comparison,
    workshop: TrainingCache,
    method: str,
    limits: Limits,
    seed: int,
    tried: list[Weights],
) -> list[Choice]:
    """The trainings that one row chooses from. A search adds its weights to `tried`."""
    counter = workshop.validator.counter(limits)
    names, given, count = _weights(settings, method) if method in WEIGHTED else ([], None, 1)

    def train(weights: Weights = (), stem: Limits | None = None) -> Choice:
        name = "unconstrained" if method == "repair" else method
        named = tuple(zip(names, weights, strict=True))
        record = workshop.train(Method(name, named, limits if method in STEERED else None, stem), seed)
        return workshop.choose(record, counter, repaired=method == "repair")

    if method == "lagrangian" and (stem := stem_of(limits, settings.budgets(), workshop.plan)):
        branch = train(stem=stem)
        return [branch] if stem == limits or branch.score.reading.excess <= 0 else [branch, train()]
    if given or not names:
        return [train(given or ())]
    trials = search(names, count, counter, train, tried)
    tried[:] = dict.fromkeys([*tried, *(tuple(trial.record["weights"]) for trial in trials)])
    return trials


def _methods(settings: Comparison) -> list[str]:
    """With no budget on the rules, the methods that act on them alone have nothing to do."""
    on_rules = settings.budgets()[0].on_rules
    methods = [name for name in dict.fromkeys(settings.methods) if on_rules or name not in OF_RULES_ALONE]
    if not methods:
        raise InputError(f"{settings.methods[0]} acts on the rules alone; give them a budget with --eps")
    return list(methods)


def _weights(settings: Comparison, method: str) -> tuple[list[str], Weights | None, int]:
    """What a method's weights are on, their values if the user gave them, and a search's trials."""
    limits, semantic = settings.budgets()[0], method == "semantic"
    given: dict[str, float | None] = {}
    if limits.on_rules and semantic:
        given["semantic"] = settings.semantic_weight
    elif limits.on_rules:
        given |= zip(RULES, settings.penalty_weights or (None, None), strict=True)
    if limits.shortcut:
        given[SHORTCUT] = settings.shortcut_weight
    values = tuple(weight for weight in given.values() if weight is not None)
    if 0 < len(values) < len(given):
        raise InputError(f"give {method} both its weights on the rules and --shortcut-weight, or neither")
    return list(given), values or None, settings.semantic_trials if semantic else settings.penalty_trials


def _count(settings: Comparison) -> int:
    """The most trainings that one seed takes on one split."""
    methods, budgets = set(_methods(settings)), len(settings.budgets())
    count = budgets * len(methods & set(STEERED)) + bool(methods & {"unconstrained", "repair"})
    for method in methods & set(WEIGHTED):
        _, given, trials = _weights(settings, method)
        count += 1 if given else trials + (budgets - 1) * (trials - trials // 2)
    return count
