"""These remarks qualify a headline. The terminal and the page share them."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from lagrange_consistency.report import roles
from lagrange_consistency.report.budgets import DID_NOT_LEARN, as_stated
from lagrange_consistency.report.differences import paired_difference
from lagrange_consistency.report.summary import ACCURACIES, known_accuracies
from lagrange_consistency.report.wording import counted, exact, listed, percent, rate
from lagrange_consistency.results.reader import Results

_REMARKS = {
    DID_NOT_LEARN: "Accuracy is not clearly above chance for {who}, which did not learn.",
    "slack": "The budget is slack for {who}: its multipliers ended at zero, so it no longer binds.",
    "out of reach": "The budget is out of reach for {who}: nothing tried was within the validation target, "
    "and the nearest missed on test.",
    "met by collapse": "For {who}, the budget was met by collapse.",
    "missed": "The budget was missed on test by {who}.",
    "met, but over target": "Although over the validation target, {who} met the budget on test.",
}


def remarks(results: Results, rows: pd.DataFrame, budgets: pd.DataFrame, found: pd.DataFrame) -> list[str]:
    """Return the remarks on one eps, from its rows, its budgets and its lines of `difference_table`."""
    if budgets.empty:
        return [*_collapses(rows), *_other_code(results, rows)]
    own = roles.subject(results, budgets)
    return [
        *(certification(own) if own["learnt"].all() else []),
        *_cost(results, rows, found),
        *_ranking(results, rows),
        *_leads(found),
        *_changed(results, rows),
        *_verdicts(results, rows),
        *_collapses(rows),
        *_subgroups(budgets),
        *_other_code(results, rows),
    ]


def is_sound(rows: pd.DataFrame) -> bool:
    """Return whether each of these models learnt, and met its budget without collapse."""
    return bool(rows["met"].all() and not any(rows["collapsed"]) and (rows["verdict"] != DID_NOT_LEARN).all())


def none_feasible(trials: pd.DataFrame) -> str:
    """Return the verdict on a tuning study that has no rows."""
    count = len(trials.drop_duplicates(["method", "eps", "trial"]))
    return (
        f"None feasible: of {counted(count, 'trial')}, none was within its validation targets, so no model "
        "was chosen and the test images were not looked at."
    )


def on_bounds(results: Results) -> str:
    """Return sentences that say what kind of bounds a study has."""
    settings, groups = results.manifest["settings"], results.truth["groups"]
    reasons = ["some patients have several images"] * (len(np.unique(groups)) < len(groups))
    if settings.get("folds"):
        reasons.append(f"they pool the models of {settings['folds']} folds, not the final one")
    kind = f"approximate, as {listed(reasons)}" if reasons else "exact if the images are independent"
    return f"Bounds are one-sided, at {exact(settings['confidence'])} for each rate alone. They are {kind}."


def certification(budgets: pd.DataFrame) -> Iterator[str]:
    """Yield whether one method's `budgets.described` lines, of any number of seeds, are certified."""
    is_pooled = "pooled" in budgets and budgets["pooled"].any()
    certified = "certified" + " on the pooled folds" * bool(is_pooled)
    doubtful = budgets[~budgets["certified"] & ((budgets["images"] > 0) | budgets["overall"])]
    if doubtful.empty:
        caveat = " The saved model was trained apart from the folds, and has no bound of its own."
        yield f"It is {certified}: every bound is within its budget.{caveat * bool(is_pooled)}"
        return
    causes = []
    for cause, own in (
        ("the bound is over the budget for", doubtful[doubtful["certifiable"]]),
        ("there are too few images for", doubtful[~doubtful["certifiable"]]),
    ):
        names = list(own["name"][own["overall"]].unique())
        if len(names) > 4:
            names[3:] = [counted(len(names) - 3, "more overall budget")]
        if parts := own["name"][~own["overall"]].nunique():
            names.append(counted(parts, "subgroup budget"))
        causes += [f"{cause} {listed(names)}"] * bool(names)
    state = (
        f"not {certified}" if doubtful["overall"].any() else f"{certified} overall, but not in every subgroup"
    )
    yield f"It is {state}: {'; '.join(causes)}."


def _cost(results: Results, rows: pd.DataFrame, found: pd.DataFrame) -> Iterator[str]:
    """Yield what the budget costs the subject against the baseline, if that is beyond the noise."""
    against = found[found["other"] == roles.baseline_name(results, rows)]
    lost = against[against["metric"].isin(ACCURACIES) & (against["high"] < 0)].to_dict("records")
    if not lost:
        return
    level, first = exact(results.manifest["settings"]["confidence"]), lost[0]
    amounts = listed(
        f"{-100 * each['difference']:.1f} points on {ACCURACIES[each['metric']]} "
        f"({level} interval {-100 * each['high']:.1f} to {-100 * each['low']:.1f})"
        for each in lost
    )
    sentence = f"Against {first['other']}, the budget costs {first['method']} {amounts}."
    sentence += " With one seed, that interval is over patients only." * (first["seeds"] == 1)
    if (repaired := roles.repaired_name(results, rows)) not in (None, first["method"]):
        accuracy = percent(rows[first["metric"]][rows["method"] == repaired].mean())
        sentence += (
            f" See the row of {repaired}, which both trains on the rules and changes answers: it has "
            f"{accuracy} on {ACCURACIES[first['metric']]}."
        )
    yield sentence


def _ranking(results: Results, rows: pd.DataFrame) -> Iterator[str]:
    """Yield which sound method is the most accurate, and whether it wins beyond the noise."""
    methods, metrics = dict(list(rows.groupby("method", sort=False))), known_accuracies(rows)
    within = {name: own for name, own in methods.items() if is_sound(own)}
    if len(methods) < 2 or not metrics:
        return
    if len(within) < 2:
        who = f"Only {listed(within)}" if within else "No method"
        learnt = "learnt and " * bool((rows["verdict"] == DID_NOT_LEARN).any())
        yield f"{who} {learnt}met the budget without collapse{' in every seed' * (len(rows) > len(methods))}."
        return
    metric, confidence = metrics[0], results.manifest["settings"]["confidence"]
    name = max(within, key=lambda name: within[name][metric].mean())
    best = within.pop(name)
    accuracy = percent(best[metric].mean())
    start = f"Within the budget, {name} is the most accurate on {ACCURACIES[metric]} ({accuracy})"
    if any(own["seed"].isin(best["seed"]).sum() < 2 for own in within.values()):
        seeds = " ".join(
            map(str, list(dict.fromkeys([*rows["seed"], 0, 1, 2]))[: max(3, rows["seed"].nunique())])
        )
        yield (
            f"{start}, but one seed hides the noise of training, so no winner is named: add --seeds {seeds}. "
            "With the same --out the study grows, and trains only what is new."
        )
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
        measure = ACCURACIES.get(str(metric), "AUC")
        yield f"On {measure}, {own['method'].iloc[0]} is {places}, beyond the noise."


def _changed(results: Results, rows: pd.DataFrame) -> Iterator[str]:
    """Yield the share of the network's answers that each decoding method changed, where it is stored."""
    if "changed" in rows:
        methods, shares = results.methods, rows.groupby("method", sort=False)["changed"].mean().dropna()
        cases = [
            f"{name} on {rate(own)}" for name, own in shares.items() if methods[str(name)].changes_answers
        ]
        if cases:
            yield f"The network's own answer was changed by {listed(cases)} of the images."


def _verdicts(results: Results, rows: pd.DataFrame) -> Iterator[str]:
    for verdict, sentence in _REMARKS.items():
        if who := _who(rows, rows["verdict"] == verdict):
            yield sentence.format(who=who)
    baseline = roles.baseline_name(results, rows)
    if baseline not in (None, roles.subject_name(results, rows)) and is_sound(
        rows[rows["method"] == baseline]
    ):
        yield f"The budget asks little: {baseline} meets it too."
    if results.manifest["kind"] == "tuning":
        tried = results.trials["method"]
        if names := listed(tried[~tried.isin(rows["method"])]):
            yield f"No trial of {names} was within its validation targets."


def _who(rows: pd.DataFrame, chosen: pd.Series) -> str:
    """List the methods of the `chosen` rows, with a count where only some of a method's seeds are chosen."""
    seeds, counts = rows["method"].value_counts(), rows[chosen].groupby("method", sort=False).size()
    return listed(
        f"{name}{f' ({count} of {seeds[name]} seeds)' * bool(count < seeds[name])}"
        for name, count in counts.to_dict().items()
    )


def _collapses(rows: pd.DataFrame) -> Iterator[str]:
    alike = defaultdict(list)
    for method, own in rows[rows["collapsed"] != ""].groupby("method", sort=False):
        alike[listed("; ".join(own["collapsed"]).split("; "), 3)].append(method)
    for what, methods in alike.items():
        yield f"Collapse in {_who(rows, rows['method'].isin(methods) & (rows['collapsed'] != ''))}: {what}."


def _subgroups(budgets: pd.DataFrame) -> Iterator[str]:
    for method, own in budgets[~budgets["met"] & ~budgets["overall"]].groupby("method", sort=False):
        worst = own.sort_values("rate", ascending=False).drop_duplicates("name")
        cases = (
            f"{name} ({rate(as_stated(share, floor))} of {counted(images, 'image')})"
            for name, share, floor, images in worst[["name", "rate", "floor", "images"]].to_numpy()
        )
        yield f"In subgroups, {method} missed {listed(cases, 2)}."


def _other_code(results: Results, rows: pd.DataFrame) -> Iterator[str]:
    """Yield which rows were not made by the code that last wrote the folder."""
    code = results.manifest["code"]
    if (is_other := rows["code"] != code).any():
        yield (
            f"Other code ({listed(rows['code'][is_other], 3)}) than this study's latest ({code}) made the "
            f"rows of {_who(rows, is_other)}. For results of one code alone, choose another --out."
        )
