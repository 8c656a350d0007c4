"""The headline is the verdict on one eps, which the terminal and the page both start with."""

from collections.abc import Iterator

import pandas as pd

from lagrange_consistency.report import roles
from lagrange_consistency.report.budgets import DID_NOT_LEARN
from lagrange_consistency.report.summary import ACCURACIES, RULE_RATES, known_accuracies
from lagrange_consistency.report.wording import counted, exact, in_seeds, listed, percent, rate
from lagrange_consistency.results.reader import Results
from lagrange_consistency.settings import SHORTCUT

WHAT_TO_TRY = (
    "Run `check` on the task to see how its labels and images are read, then try more --steps, a larger "
    "--image-size, a pretrained --backbone or another --learning-rate."
)
MOST_CONSTRAINTS = 3


def headline(results: Results, rows: pd.DataFrame, budgets: pd.DataFrame) -> str:
    """Return the verdict on one eps, from its rows and its lines of `budgets.of_study`."""
    own = roles.subject(results, rows)
    lines = budgets[budgets["method"] == own["method"].iloc[0]]
    return " ".join([_verdict(results, own, lines), *_absent_classes(results)])


def images_scored(results: Results, marked: bool = False) -> str:
    """Return words such as "2,000 test images"."""
    kind = "out-of-fold" if results.manifest["settings"].get("folds") else "test"
    count = int(results.truth["marked"].sum()) if marked else len(results.truth["groups"])
    return counted(count, f"{'marked ' * marked}{kind} image")


def _verdict(results: Results, own: pd.DataFrame, budgets: pd.DataFrame) -> str:
    method, eps, seeds = own["method"].iloc[0], own["eps"].iloc[0], len(own)
    if len(failed := own[own["verdict"] == DID_NOT_LEARN]):
        return (
            f"At eps {eps:g}, {method} did not learn{in_seeds(len(failed), seeds)}: its balanced accuracy on "
            f"classes, {percent(failed['balanced_accuracy'].mean())}, is not clearly above chance, so its "
            f"rates mean nothing. {WHAT_TO_TRY}"
        )
    accuracies = [f"{percent(own[name].mean())} on {ACCURACIES[name]}" for name in known_accuracies(own)]
    accuracy = (
        f"a balanced accuracy of {listed(accuracies)}" if accuracies else "no labels to score accuracy on"
    )
    if budgets.empty:
        return f"With no findings, no rule can be broken; {method} has {accuracy}."
    overall = budgets[budgets["overall"]]
    if missed := (~own["met"]).sum():
        names = listed(overall["name"][~overall["met"]], 3)
        outcome = (
            f"missed {f'its budget for {names}' if names else 'a subgroup budget'}{in_seeds(missed, seeds)}"
        )
    else:
        outcome = f"met its budget{in_seeds(seeds, seeds)}" + ", but by collapse" * any(own["collapsed"])
    clauses = [*_rule_rates(results, own, overall), *_other_rates(results, own, overall)]
    rates = ", and ".join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))
    return f"At eps {eps:g}, {method} {outcome}: {'on average, ' * (seeds > 1)}{rates}, with {accuracy}."


def _rule_rates(results: Results, own: pd.DataFrame, overall: pd.DataFrame) -> Iterator[str]:
    """Yield the clause on the task's rules, if any of them has a budget."""
    rules, limited = results.rules, set(overall["rule"])
    if not limited & {*rules.names, *RULE_RATES}:
        return
    incompatible, insufficient, either = (rate(own[name].mean()) for name in RULE_RATES)
    if rules.definitions:
        means = overall[overall["rule"].isin(rules.names)].groupby("rule", sort=False)["rate"].mean()
        worst = f" (most often {means.idxmax()}, on {rate(means.max())})" if means.any() else ""
        yield f"it breaks a rule on {either} of {images_scored(results)}{worst}"
    else:
        yield (
            f"its findings contradict its class on {incompatible} of {images_scored(results)} and fail to "
            f"support it on {insufficient}{f' (either on {either})' * ('inconsistency' in limited)}"
        )


def _other_rates(results: Results, own: pd.DataFrame, overall: pd.DataFrame) -> Iterator[str]:
    """Yield a clause for shortcuts, and for each floor or constraint of the user's, the missed ones first."""
    if SHORTCUT in set(overall["rule"]) and not results.truth["marked"].any():
        yield "no scored image is marked, so the shortcut rate is unknown"
    elif SHORTCUT in set(overall["rule"]):
        share, images = rate(own[SHORTCUT].mean()), images_scored(results, marked=True)
        yield f"replacing the marked region changes its class on {share} of {images}"
    others = overall[~overall["rule"].isin([*results.rules.names, *RULE_RATES, SHORTCUT])]
    for name in others.sort_values("met", kind="stable")["name"].unique()[:MOST_CONSTRAINTS]:
        lines = others[others["name"] == name]
        first, share = lines.iloc[0], lines["rate"].mean()
        if pd.isna(share):
            yield f"no scored image counts for {name}"
        elif first["floor"]:
            floor = exact(1 - first["budget"])
            yield f"its sensitivity for {first['floor']} is {rate(1 - share)} (floor {floor})"
        else:
            yield f"it breaks {name} on {rate(share)} (budget {exact(first['budget'])})"


def _absent_classes(results: Results) -> Iterator[str]:
    """Yield sentences on the classes that a labelled split lacks."""
    count, folds = len(results.rules.classes), results.manifest["settings"].get("folds")
    absent = {split: own for split, own in results.manifest["absent_classes"].items() if 0 < len(own) < count}
    for split, where, accuracy in (
        ("test", "The scored images have" if folds else "The test split has", "this accuracy"),
        ("val", f"{'A' if folds else 'The'} validation split has", "the accuracy that chose the models"),
    ):
        if names := absent.get(split):
            pronoun = "it" if len(names) == 1 else "them"
            yield f"{where} no image of {listed(names, word='or')}, so {accuracy} leaves {pronoun} out."
    if absent:
        yield (
            "Use fewer --folds, or label more such images."
            if folds
            else "Use --folds 5 to score every class."
        )
