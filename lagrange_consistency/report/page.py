"""This module writes report.html, one page that needs no other file, no network and no script."""

from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from lagrange_consistency import storage
from lagrange_consistency.report import budgets, description, diagnostics, figures, roles, tables
from lagrange_consistency.report.attributions import attribution_maps
from lagrange_consistency.report.curves import training_curves
from lagrange_consistency.report.differences import answers
from lagrange_consistency.report.evidence import draw_cards
from lagrange_consistency.report.headline import images_scored
from lagrange_consistency.report.outline import outline
from lagrange_consistency.report.probabilities import reliability_curves, roc_curves
from lagrange_consistency.report.style import svg
from lagrange_consistency.report.summary import known_accuracies
from lagrange_consistency.report.text import plain
from lagrange_consistency.report.wording import counted, exact, listed
from lagrange_consistency.results.frontier import at_common_rates, frontiers
from lagrange_consistency.results.migration import CODE_OF_FORMAT_1
from lagrange_consistency.results.reader import Results
from lagrange_consistency.settings import SHORTCUT

MOST_CURVES = 6


def write_report(results: Results) -> None:
    """Write the page into the study's folder."""
    storage.write_bytes(results.folder / "report.html", render(results, images=True).encode())


def render(results: Results, images: bool) -> str:
    """Return the page. Without `images` it shows no patient or file: no cards, maps, notes or subgroups."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else plain(value).plain,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "svg": lambda figure: Markup(svg(figure)),
        "counted": counted,
        "exact": exact,
        "listed": listed,
    }
    study, methods, outlined = results.manifest, results.methods, outline(results, anonymous=not images)
    rows, trials = outlined.rows, results.trials
    searched = [name for name, info in methods.items() if info.trains_on_rules]
    trials = trials[trials["method"].isin([*searched, *trials["method"][trials["trial"] > 1]])]
    context = {
        "study": study,
        "rules": results.rules,
        "images": images,
        "masks": SHORTCUT in rows,
        "recipe": description.recipe(study["plan"], study["preprocessing"]),
        "accuracy_key": tables.accuracy_key(bool(results.rules.findings)),
        "outline": outlined,
        "search": figures.search_cost(trials, list(methods)) if (trials["trial"] > 1).any() else None,
    }
    if len(rows):
        context |= _overview(results, rows) | _at_equal_rates(results) | _training(results, rows)
        context |= _close_up(results, rows, images)
    return environment.get_template("report.html").render(context)


def _overview(results: Results, rows: pd.DataFrame) -> dict[str, Any]:
    """Return the parts of the page that are about the task and all its rows."""
    rules, truth, present = results.rules, results.truth, set(rows["method"])
    patients, findings = len(np.unique(truth["groups"])), bool(rules.findings)
    rates = figures.frontier_rates(rows, findings)
    comparable = len(rows) > 1 and rates and known_accuracies(rows)
    return {
        "scored": images_scored(results),
        "patients": patients if patients < len(truth["groups"]) else None,
        "methods": {name: info for name, info in results.methods.items() if name in present},
        "rules_in_words": findings and description.rules_in_words(rules, truth["classes"], truth["findings"]),
        "class_lists": description.class_lists(rules),
        "frontier": figures.frontier(rows, findings, list(results.methods)) if comparable else None,
        "frontier_rates": rates,
    }


def _at_equal_rates(results: Results) -> dict[str, Any]:
    """Return the comparison at equal measured inconsistency, if any frontier has more than one point."""
    points = frontiers(results)
    if not (
        results.rules.findings and known_accuracies(points) and points.duplicated(["method", "seed"]).any()
    ):
        return {"frontiers": None}
    common = at_common_rates(points)
    return {
        "frontiers": figures.frontiers(points, list(results.methods)),
        "common_rates": tables.at_equal_inconsistency(common) if len(common) else None,
    }


def _training(results: Results, rows: pd.DataFrame) -> dict[str, Any]:
    """Return the curves of the subject's first seed at each eps, and the recipe that a tuning chose."""
    records, lines = results.trainings(), budgets.of_study(results).query("overall")
    labels = {name: "1 - " * bool(floor) + name for name, floor in lines[["name", "floor"]].to_numpy()}
    if results.rules.findings and not set(labels) & set(results.rules.names):
        labels |= {name: name for name in results.rules.names}
    firsts = roles.subject(results, rows).drop_duplicates("eps").drop_duplicates("training")
    shown = [row for row in firsts.head(MOST_CURVES).to_dict("records") if row["training"] in records]
    parts: dict[str, Any] = {
        "curves": [(row, training_curves(records[row["training"]], labels)) for row in shown]
    }
    if shown and results.manifest["kind"] == "tuning":
        plan = results.manifest["plan"] | records[shown[0]["training"]]["plan"]
        parts["recipe"] = f"The chosen trial: {description.recipe(plan, results.manifest['preprocessing'])}"
    return parts


def _close_up(results: Results, rows: pd.DataFrame, images: bool) -> dict[str, Any]:
    """Return the parts about one model, fixed before any result is known: the subject's first row."""
    focus, rules, truth = roles.subject(results, rows).iloc[0], results.rules, results.truth
    peers = rows[(rows["eps"] == focus["eps"]) & (rows["seed"] == focus["seed"])]
    files = dict(zip(peers["method"], peers["predictions"], strict=True))
    shown = filter(None, [roles.baseline_name(results, peers), focus["method"]])
    answered = {name: answers(results, files[name]) for name in shown}
    models = {name: (own.classes, own.findings) for name, own in answered.items()}
    predicted, present = models[focus["method"]]
    over_patients = truth["groups"], results.manifest["settings"]["confidence"]
    said, labels = (
        diagnostics.one_against_rest(each, len(rules.classes)) for each in (predicted, truth["classes"])
    )
    detection = [
        diagnostics.detection(kind, names, own, known, *over_patients)
        for kind, names, own, known in (
            ("Class", rules.classes, said, labels),
            ("Finding", rules.findings, present, truth["findings"]),
        )
        if (known >= 0).any()
    ]
    rates = [diagnostics.rates_by_class(rules, *own).assign(method=name) for name, own in models.items()]
    saved = {name: results.attributions(files[name]) for name in models if images}
    maps = {name: arrays for name, arrays in saved.items() if arrays}
    return {
        "maps": attribution_maps(maps, rules.classes) if maps else None,
        "focus": focus.to_dict(),
        "roc": len(np.unique(truth["classes"][truth["classes"] >= 0])) > 1
        and roc_curves(answered, rules.classes, truth["classes"], list(results.methods)),
        "reliability": detection
        and reliability_curves(answered[focus["method"]], rules, truth["classes"], truth["findings"]),
        "calibrated": focus["code"] != CODE_OF_FORMAT_1,
        "detection": detection,
        "confusion": (labels >= 0).any()
        and diagnostics.confusion(rules.classes, predicted, truth["classes"], *over_patients),
        "by_class": figures.by_class(pd.concat(rates, ignore_index=True)) if rules.findings else None,
        "most_classes": figures.MOST_CLASSES,
        "most_rules": figures.MOST_RULES,
        "piles": draw_cards(results, models) if images and rules.findings else [],
    }
