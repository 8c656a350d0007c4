"""These tables compare methods. The terminal and the page share them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lagrange_consistency.report.budgets import DID_NOT_LEARN, in_words
from lagrange_consistency.report.summary import ACCURACIES, WITH_AND_WITHOUT, known_accuracies, summarise
from lagrange_consistency.report.wording import (
    Cell,
    Table,
    counted,
    exact,
    listed,
    percent,
    points,
    rate,
    with_interval,
)
from lagrange_consistency.settings import SHORTCUT

_KINDS = dict(zip(ACCURACIES, ("Class", "Finding"), strict=True))


def comparison(rows: pd.DataFrame, overall: pd.DataFrame, rates: Sequence[str], findings: bool) -> Table:
    """Lay out the rows of one eps, with a column for each of `rates`. `overall` has its overall budgets."""
    accuracies = list(ACCURACIES)[: 1 + findings]
    header = [
        Cell("Method"),
        *(Cell(name.title(), "(bound)") for name in rates),
        *(Cell("Met"), Cell("Certified", "pooled" * bool(overall["pooled"].any())), Cell("Used")),
        *(Cell(_KINDS[name], "accuracy") for name in accuracies),
        Cell("Trainings", "seconds"),
    ]
    body, summary = [], summarise(rows)
    for row in summary.to_dict("records"):
        seeds = counted(row["seeds"], "seed") * (summary["seeds"].nunique() > 1)
        name = Cell(row["method"], seeds)
        met, certified = (
            _tally(row["met"], row["seeds"], "bad"),
            _tally(row["certified"], row["seeds"], "doubt"),
        )
        if (rows["verdict"][rows["method"] == row["method"]] == DID_NOT_LEARN).any():
            name = Cell(row["method"], DID_NOT_LEARN, "bad")
            met, certified = met._replace(tone=met.tone.replace("good", "")), Cell("no", tone="bad")
        body.append(
            [
                name,
                *(Cell(rate(row[each]), f"({rate(row[f'{each}_upper'])})") for each in rates),
                *(met, certified, Cell(percent(row["budget_used"], 0), bar=row["budget_used"])),
                *(_spread(row[each], row[f"{each}_sd"]) for each in accuracies),
                Cell(f"{row['trainings']:.3g}", f"{row['seconds']:,.{int(row['seconds'] < 100)}f} s"),
            ]
        )
    return Table(f"eps {rows['eps'].iloc[0]:g}: {_limits(overall) or 'no rate to limit'}", header, body)


def comparison_key(rows: pd.DataFrame, findings: bool, pooled: bool) -> str:
    """Return the sentences that explain the columns of a study's `comparison` tables."""
    seeds = rows.groupby(["eps", "method"]).size()
    whose = f"of {seeds.max()} seeds" if seeds.nunique() == 1 else "over each row's seeds"
    spread = f" Figures are means {whose}, ± one standard deviation; bounds are the highest seed's."
    shortcut = "Shortcut: the share of marked images whose class changes when the region is replaced. "
    return (
        f"{shortcut * (SHORTCUT in rows)}Met: every rate is within its budget. Certified: so is every "
        f"{'pooled ' * pooled}bound. Used: the largest share of a budget that a rate takes. Accuracy is "
        f"balanced over the classes{' and over the values of each finding' * findings}. "
        f"Trainings and seconds include any search.{spread * bool(seeds.max() > 1)}"
    )


def agreement(rows: pd.DataFrame, confidence: float) -> Table:
    """List each method's AUC and any weighted kappa, from one eps of `differences.with_intervals`."""
    shown = {name: text for name, text in (("auc", "AUC"), ("kappa", "Weighted kappa")) if name in rows}
    body = [
        [
            Cell(str(method)),
            *(Cell(with_interval(*own[[name, f"{name}_low", f"{name}_high"]].mean())) for name in shown),
        ]
        for method, own in rows.groupby("method", sort=False)
    ]
    over = "patients and seeds" if len(rows) > len(body) else "patients"
    names = "AUC" + " and weighted kappa" * ("kappa" in shown)
    title = f"{names}, with {exact(confidence)} intervals over {over}"
    return Table(title, [Cell("Method"), *map(Cell, shown.values())], body)


def at_equal_inconsistency(found: pd.DataFrame) -> Table:
    """Lay out `results.frontier.at_common_rates`: a row for each method, and a column for each rate."""
    rates, metrics = sorted(found["rate"].unique()), known_accuracies(found)
    body = []
    for method, own in found.groupby("method", sort=False):
        cells = {
            row["rate"]: Cell(percent(row[metrics[0]]), "".join(percent(row[name]) for name in metrics[1:]))
            for row in own.to_dict("records")
        }
        body.append([Cell(str(method)), *(cells.get(each, Cell("-")) for each in rates)])
    title = f"Balanced accuracy on {', and below it on '.join(ACCURACIES[name] for name in metrics)}"
    return Table(title, [Cell("Inconsistency"), *(Cell(exact(each)) for each in rates)], body)


def with_and_without(rows: pd.DataFrame, marked: np.ndarray) -> Table:
    """List AUC and F1 in the rows of one eps, without the `marked` [N] images and with them."""
    body = [
        [Cell(row["method"]), *(_spread(row[name], row[f"{name}_sd"]) for name in WITH_AND_WITHOUT)]
        for row in summarise(rows).to_dict("records")
    ]
    title = f"Without and with the {counted(int(marked.sum()), 'marked image')} of {len(marked):,}"
    return Table(title, [Cell("Method"), *(Cell(*label) for label in WITH_AND_WITHOUT.values())], body)


def differences(found: pd.DataFrame, confidence: float) -> Table:
    """Lay out the lines of one eps in `difference_table`."""
    is_ragged, metrics = found["seeds"].nunique() > 1, found["metric"].unique()
    body = [
        [
            Cell(str(other), counted(own["seeds"].iloc[0], "common seed") * is_ragged),
            *(_difference(row) for row in own.to_dict("records")),
        ]
        for other, own in found.groupby("other", sort=False)
    ]
    title = f"{found['method'].iloc[0]} minus each method, in points, with {exact(confidence)} intervals"
    header = [
        Cell("Method"),
        *(Cell(f"{_KINDS[name]} accuracy" if name in _KINDS else "AUC") for name in metrics),
    ]
    return Table(title, header, body)


def trials(tried: pd.DataFrame, chosen: pd.DataFrame, findings: bool) -> Table:
    """Lay out a tuning study's trials.csv, and mark the trials that its `chosen` rows came from."""
    header = [
        *(Cell("Trial"), Cell("Backbone", "regularizer"), Cell("Learning rate", "weight decay")),
        *(Cell("Batch"), Cell("Accuracy"), Cell("Target", "used"), Cell("Within"), Cell("Seconds")),
    ]
    body = []
    varied = [name for name in ("method", "eps") if tried[name].nunique() > 1]
    for _, own in tried.groupby([*varied, "trial"], sort=False):
        first, used = own.iloc[0], own["target_used"].max()
        best = own["training"].isin(chosen.get("training", [])).all()
        name = " ".join(f"{'eps ' * (each == 'eps')}{first[each]}" for each in [*varied, "trial"])
        how = ", frozen" if first["freeze"] else ", self-trained" if first["self_training"] else ""
        body.append(
            [
                Cell(name, "chosen" if best else "", "good" if best else ""),
                Cell(first["backbone"] + how, first["regularizer"]),
                Cell(f"{first['learning_rate']:.3g}", f"{first['weight_decay']:.3g}"),
                Cell(str(first["batch_size"])),
                _spread(own["validation_accuracy"].mean(), own["validation_accuracy"].std()),
                Cell(percent(used, 0), bar=used),
                _tally(own["within_target"].sum(), len(own), "bad"),
                Cell(f"{own['seconds'].sum():,.1f}"),
            ]
        )
    title = f"{counted(len(body), 'trial')}, on the validation images"
    return Table(title, header, body, accuracy_key(findings))


def accuracy_key(findings: bool) -> str:
    """Return a sentence that says which accuracy chooses models."""
    whose = "the mean of the classes' and the findings'" if findings else "the classes'"
    return f"Accuracy is {whose} balanced accuracy."


def _tally(count: int, seeds: int, otherwise: str) -> Cell:
    text = f"{count}/{seeds}" if seeds > 1 else "yes" if count else "no"
    return Cell(text, tone="good" if count == seeds else otherwise)


def _spread(mean: float, deviation: float) -> Cell:
    return Cell(percent(mean), "" if pd.isna(deviation) else f"±{100 * deviation:.1f}")


def _difference(row: Mapping[Any, Any]) -> Cell:
    tone = {row["method"]: "good", row["other"]: "bad"}.get(row["winner"], "")
    return Cell(f"{points(row['difference'])} ({points(row['low'])} to {points(row['high'])})", tone=tone)


def _limits(overall: pd.DataFrame) -> str:
    """List overall budgets in words. More than two with the same limit are only counted."""
    parts = []
    for (_, floor), own in overall.drop_duplicates("name").groupby(["budget", "floor"], sort=False):
        names = [counted(len(own), "rate")] if len(own) > 2 else list(own["name"])
        parts += [f"{name} {in_words(own['budget'].iloc[0], str(floor))}" for name in names]
    return listed(parts, 4)
