"""report.html: one page that needs no other file, no network and no script."""

from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from lagrange_consistency import storage
from lagrange_consistency.report import diagnostics, figures, tables, verdicts
from lagrange_consistency.report.attributions import attribution_maps
from lagrange_consistency.report.curves import training_curves
from lagrange_consistency.report.differences import answers
from lagrange_consistency.report.evidence import draw_cards
from lagrange_consistency.report.outline import outline
from lagrange_consistency.report.style import svg
from lagrange_consistency.report.summary import ACCURACIES
from lagrange_consistency.report.text import plain
from lagrange_consistency.report.wording import counted, exact, listed
from lagrange_consistency.results.reader import Results
from lagrange_consistency.settings import SHORTCUT

MOST_CURVES = 6


def write_report(results: Results) -> None:
    storage.write_bytes(results.folder / "report.html", render(results, images=True).encode())


def render(results: Results, images: bool) -> str:
    """Without `images` nothing can show a patient or a file: no cards, maps, notes or subgroup values."""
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
    rows, trials = results.rows, results.trials
    trials = trials[~trials["method"].isin(["unconstrained", "repair"])]
    context = {
        "study": results.manifest,
        "rules": results.rules,
        "images": images,
        "masks": SHORTCUT in rows,
        "accuracy_key": tables.accuracy_key(bool(results.rules.findings)),
        "outline": outline(results, anonymous=not images),
        "search": figures.search_cost(trials) if len(trials) and trials["trial"].max() > 1 else None,
    }
    if len(rows):
        context |= _overview(results, rows) | _close_up(results, rows, images)
    return environment.get_template("report.html").render(context)


def _overview(results: Results, rows: pd.DataFrame) -> dict[str, Any]:
    records, firsts = results.trainings(), verdicts.subject(rows).drop_duplicates("eps")
    patients = len(np.unique(results.truth["groups"]))
    findings = bool(results.rules.findings)
    rates = figures.frontier_rates(rows, findings)
    comparable = len(rows) > 1 and rates and rows[list(ACCURACIES)].notna().any(axis=None)
    return {
        "scored": verdicts.images_scored(results),
        "patients": patients if patients < len(results.truth["groups"]) else None,
        "methods": list(rows["method"].unique()),
        "frontier": figures.frontier(rows, findings) if comparable else None,
        "frontier_rates": rates,
        "curves": [
            (row, training_curves(records[row["training"]], findings))
            for row in firsts.drop_duplicates("training").head(MOST_CURVES).to_dict("records")
            if row["training"] in records
        ],
    }


def _close_up(results: Results, rows: pd.DataFrame, images: bool) -> dict[str, Any]:
    """Of one model, which is fixed before any result is known: that of the first eps and the first seed."""
    focus, rules, truth = verdicts.subject(rows).iloc[0], results.rules, results.truth
    peers = rows[(rows["eps"] == focus["eps"]) & (rows["seed"] == focus["seed"])].set_index("method")
    models = {
        method: answers(results, peers["predictions"][method])[:2]
        for method in ("unconstrained", focus["method"])
        if method in peers.index
    }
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
    saved = {name: results.attributions(peers["predictions"][name]) for name in models if images}
    maps = {name: arrays for name, arrays in saved.items() if arrays}
    return {
        "maps": attribution_maps(maps, rules.classes) if maps else None,
        "focus": focus.to_dict(),
        "detection": detection,
        "confusion": (labels >= 0).any()
        and diagnostics.confusion(rules.classes, predicted, truth["classes"], *over_patients),
        "by_class": figures.by_class(pd.concat(rates, ignore_index=True)) if rules.findings else None,
        "most_classes": figures.MOST_CLASSES,
        "piles": draw_cards(results, models) if images and rules.findings else [],
    }
