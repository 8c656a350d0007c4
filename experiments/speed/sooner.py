"""Whole commands, from files and an empty cache to the report and the MLflow runs."""

import time
from typing import Any

import numpy as np
import pandas as pd

from experiments.speed import grid
from experiments.speed.timing import Bench, Table, Timed, apart

AS_GOOD = 0.005  # of validation accuracy
FIVE = (0.2, 0.1, 0.05, 0.02, 0.01)
SCORES = {"balanced_accuracy": "classes", "finding_balanced_accuracy": "findings"}


def against_searches(bench: Bench) -> Table:
    """At eps 0.05, with another seed in each round. Times are medians, and scores are means."""
    options = {
        "`lagrangian`": ["lagrangian"],
        "`unconstrained`": ["unconstrained"],
        "`penalty`, untuned weights of 1": ["penalty", "--penalty-weights", "1", "1"],
        "`penalty`, Optuna's search": ["penalty"],
    }
    rounds = [
        [bench.budget("--jobs", 1, "--seeds", seed, "--methods", *each) for each in options.values()]
        for seed in range(bench.rounds)
    ]
    found = {
        name: list(map(_outcome, runs)) for name, runs in zip(options, zip(*rounds, strict=True), strict=True)
    }
    firsts = [_first_as_good(runs[0], runs[-1]) for runs in rounds]
    if reached := [{"wall": seconds} for seconds in firsts if seconds]:
        found[f"The search, to its first trial as good ({len(reached)} of {len(firsts)} seeds)"] = reached
    if bench.grid:
        started = time.perf_counter()
        scores = apart(grid.search, bench)
        found["The 5 by 5 grid in plain PyTorch"] = [scores | {"wall": time.perf_counter() - started}]
    ours = np.median([each["wall"] for each in found["`lagrangian`"]])
    return [{"at eps 0.05": name} | _summary(pd.DataFrame(runs), ours) for name, runs in found.items()]


def frontier(bench: Bench) -> Table:
    """Five budgets in one command, and each in a command of its own."""
    together, alone = [], {eps: list[dict[str, Any]]() for eps in FIVE}
    for seed in range(bench.rounds):
        common = "--methods", "lagrangian", "--share-budgets", "--seeds", seed, "--eps"
        together.append(bench.budget(*common, *FIVE))
        for eps in FIVE:
            alone[eps].append(_outcome(bench.budget(*common, eps)))
    one = np.median([run["wall"] for runs in alone.values() for run in runs])
    table = []
    for position, eps in enumerate(FIVE):
        for name, runs in (("alone", alone[eps]), ("of five", [_outcome(run, position) for run in together])):
            table.append({"eps": f"{eps:g} {name}"} | _summary(pd.DataFrame(runs), one))
    return table


def _outcome(run: Timed, position: int = 0) -> dict[str, Any]:
    return run.results.rows.iloc[position].to_dict() | {"wall": run.seconds}


def _first_as_good(ours: Timed, search: Timed) -> float | None:
    """When the first trial ended that is within its targets, and about as accurate on validation."""
    trials, mark = search.results.trials, ours.results.rows["validation_accuracy"][0] - AS_GOOD
    for name in trials["training"][trials["within_target"] & (trials["validation_accuracy"] >= mark)]:
        return (search.results.folder / "trainings" / f"{name}.json").stat().st_mtime - search.started
    return None


def _summary(runs: pd.DataFrame, unit: float) -> dict[str, str]:
    row = {"seconds": f"{runs['wall'].median():.1f}", "ratio": f"{runs['wall'].median() / unit:.2f}"}
    if "met" in runs:
        row["met"] = f"{runs['met'].sum()} of {len(runs)}"
        row |= {name: f"{100 * runs[score].mean():.1f}" for score, name in SCORES.items()}
    return row
