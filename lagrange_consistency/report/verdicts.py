"""What the results mean, in the sentences that the terminal and the page share."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from lagrange_consistency.report.differences import paired_difference
from lagrange_consistency.report.summary import ACCURACIES, RATES, RULE_RATES, measured
from lagrange_consistency.report.wording import counted, exact, in_seeds, listed, percent, rate
from lagrange_consistency.results.reader import Results
from lagrange_consistency.settings import SHORTCUT

_REMARKS = {
    "slack": "The budget is slack for {who}: its multipliers ended at zero, so it no longer binds.",
    "out of reach": "The budget is out of reach for {who}: nothing tried was within the validation target, "
    "and the nearest missed on test.",
    "met by collapse": "For {who}, the budget was met by collapse.",
    "missed": "The budget was missed on test by {who}.",
    "met, but over target": "Although over the validation target, {who} met the budget on test.",
}


def subject(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of the method that the report is about: `lagrangian`, or else the first with a rule in it."""
    rank = {"lagrangian": 0, "repair": 2, "unconstrained": 3}
    return rows[rows["method"] == min(rows["method"], key=lambda method: rank.get(method, 1))]


def headline(results: Results, rows: pd.DataFrame) -> str:
    """The verdict on the rows of one eps."""
    own = subject(rows)
    method, eps, met = own["method"].iloc[0], own["eps"].iloc[0], own["met"].sum()
    accuracies = [f"{percent(own[name].mean())} on {ACCURACIES[name]}" for name in _metrics(own)]
    accuracy = (
        f"a balanced accuracy of {listed(accuracies)}" if accuracies else "no labels to score accuracy on"
    )
    if not (limits := _limits(results, eps)):
        return f"With no findings, no rule can be broken; {method} has {accuracy}."
    if met < len(own):
        overall = any((own[name] > limit).any() for name, limit in limits.items())
        outcome = f"missed {'its' if overall else 'a subgroup'} budget{in_seeds(len(own) - met, len(own))}"
    else:
        outcome = f"met its budget{in_seeds(met, len(own))}" + ", but by collapse" * any(own["collapsed"])
    rates = ", and ".join(_rates(results, own, limits))
    return f"At eps {eps:g}, {method} {outcome}: {'on average, ' * (len(own) > 1)}{rates}, with {accuracy}."


def _limits(results: Results, eps: float) -> dict[str, float]:
    """The overall budgets at one eps that a model could miss."""
    limits = next(each for each in results.manifest["budgets"] if each["eps"] == eps)
    return {name: limits[name] for name in measured(limits, bool(results.rules.findings)) if limits[name]}


def _rates(results: Results, own: pd.DataFrame, limits: dict[str, float]) -> Iterator[str]:
    if limits.keys() & RULE_RATES:
        first, second, either = (rate(own[name].mean()) for name in RULE_RATES)
        yield (
            f"its findings contradict its class on {first} of {images_scored(results)} and fail to support "
            f"it on {second}{f' (either on {either})' * ('inconsistency' in limits)}"
        )
    if SHORTCUT in limits and not results.truth["marked"].any():
        yield "no scored image is marked, so the shortcut rate is unknown"
    elif SHORTCUT in limits:
        share, images = rate(own[SHORTCUT].mean()), images_scored(results, marked=True)
        yield f"replacing the marked region changes its class on {share} of {images}"


def none_feasible(trials: pd.DataFrame) -> str:
    return (
        f"None feasible: of {counted(trials['trial'].nunique(), 'trial')}, none was within its validation "
        "targets, so no model was chosen and the test images were not looked at."
    )


def remarks(results: Results, rows: pd.DataFrame, budgets: pd.DataFrame, found: pd.DataFrame) -> list[str]:
    """On one eps: its rows, its budgets and its rows of `difference_table`."""
    if not _limits(results, rows["eps"].iloc[0]):
        return list(_collapses(rows))
    return [
        *certification(subject(budgets)),
        *_ranking(results, rows),
        *_leads(found),
        *_verdicts(rows),
        *_collapses(rows),
        *_subgroups(budgets),
    ]


def images_scored(results: Results, marked: bool = False) -> str:
    kind = "out-of-fold" if results.manifest["settings"].get("folds") else "test"
    count = int(results.truth["marked"].sum()) if marked else len(results.truth["groups"])
    return counted(count, f"{'marked ' * marked}{kind} image")


def on_bounds(results: Results) -> str:
    settings, groups = results.manifest["settings"], results.truth["groups"]
    reasons = ["some patients have several images"] * (len(np.unique(groups)) < len(groups))
    if settings.get("folds"):
        reasons.append(f"they pool the models of {settings['folds']} folds, not the final one")
    kind = f"approximate, as {listed(reasons)}" if reasons else "exact if the images are independent"
    return f"Bounds are one-sided, at {exact(settings['confidence'])} for each rate alone. They are {kind}."


def certification(budgets: pd.DataFrame) -> Iterator[str]:
    """Of one model's budgets, for any number of seeds."""
    doubtful = budgets[~budgets["certified"] & ((budgets["images"] > 0) | budgets["name"].isin(RATES))]
    if doubtful.empty:
        yield "It is certified: every upper bound is within its budget."
        return
    overall = doubtful["name"].isin(RATES)
    causes = []
    for cause, own in (
        ("the bound is over the budget for", doubtful[doubtful["certifiable"]]),
        ("there are too few images for", doubtful[~doubtful["certifiable"]]),
    ):
        names = [name for name in RATES if name in set(own["name"])]
        if parts := own["name"].nunique() - len(names):
            names.append(counted(parts, "subgroup budget"))
        causes += [f"{cause} {listed(names)}"] * bool(names)
    start = "It is not certified" if overall.any() else "It is certified overall, but not in every subgroup"
    yield f"{start}: {'; '.join(causes)}."


def _metrics(rows: pd.DataFrame) -> list[str]:
    return [name for name in ACCURACIES if rows[name].notna().any()]


def _ranking(results: Results, rows: pd.DataFrame) -> Iterator[str]:
    methods, metrics = dict(list(rows.groupby("method", sort=False))), _metrics(rows)
    within = {name: own for name, own in methods.items() if own["met"].all() and not any(own["collapsed"])}
    if len(methods) < 2 or not metrics:
        return
    seeds, metric = rows["seed"].nunique(), metrics[0]
    if len(within) < 2:
        who = f"Only {listed(within)}" if within else "No method"
        yield f"{who} met the budget without collapse{in_seeds(seeds, seeds)}."
        return
    name = max(within, key=lambda name: within[name][metric].mean())
    best, confidence = within.pop(name), results.manifest["settings"]["confidence"]
    accuracy = percent(best[metric].mean())
    start = f"Within the budget, {name} is the most accurate on {ACCURACIES[metric]} ({accuracy})"
    if seeds == 1:
        yield f"{start}, but one seed hides the noise of training, so no winner is named: add --seeds 0 1 2."
    elif close := [
        other
        for other, own in within.items()
        if paired_difference(results, best, results, own, confidence)[metric].ahead < 1
    ]:
        yield f"{start}, but its lead over {listed(close)} is within the noise, so no winner is named."
    else:
        yield f"{start}, and it wins: its lead over {listed(within)} is beyond the noise."


def _leads(found: pd.DataFrame) -> Iterator[str]:
    for metric, own in found[found["winner"] != ""].groupby("metric", sort=False):
        ahead = own["winner"] == own["method"]
        sides = (("ahead of", own["other"][ahead]), ("behind", own["other"][~ahead]))
        places = ", and ".join(f"{word} {listed(others)}" for word, others in sides if len(others))
        yield f"On {ACCURACIES[str(metric)]}, {own['method'].iloc[0]} is {places}, beyond the noise."


def _verdicts(rows: pd.DataFrame) -> Iterator[str]:
    for verdict, sentence in _REMARKS.items():
        if who := _who(rows, rows["verdict"] == verdict):
            yield sentence.format(who=who)
    if len(free := rows[rows["method"] == "unconstrained"]) and free["met"].all():
        yield "The budget asks little: unconstrained meets it too."


def _who(rows: pd.DataFrame, chosen: pd.Series) -> str:
    seeds, counts = rows["seed"].nunique(), rows[chosen].groupby("method", sort=False).size()
    return listed(
        f"{method}{f' ({count} of {seeds} seeds)' * (count < seeds)}" for method, count in counts.items()
    )


def _collapses(rows: pd.DataFrame) -> Iterator[str]:
    alike = defaultdict(list)
    for method, own in rows[rows["collapsed"] != ""].groupby("method", sort=False):
        alike[listed("; ".join(own["collapsed"]).split("; "), 3)].append(method)
    for what, methods in alike.items():
        yield f"Collapse in {_who(rows, rows['method'].isin(methods) & (rows['collapsed'] != ''))}: {what}."


def _subgroups(budgets: pd.DataFrame) -> Iterator[str]:
    missed = budgets[~budgets["met"] & ~budgets["name"].isin(RATES)]
    for method, own in missed.groupby("method", sort=False):
        worst = own.sort_values("rate", ascending=False).drop_duplicates("name")
        cases = (
            f"{row.name} ({rate(row.rate)} of {counted(row.images, 'image')})" for row in worst.itertuples()
        )
        yield f"In subgroups, {method} missed {listed(cases, 2)}."
