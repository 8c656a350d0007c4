"""The tables that the terminal and the page share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lagrange_consistency.report.summary import ACCURACIES, RATES, WITH_AND_WITHOUT, measured, summarise
from lagrange_consistency.report.wording import Cell, Table, counted, exact, listed, percent, points, rate

MOST_BUDGETS = 24


def comparison(rows: pd.DataFrame, limits: Mapping[str, Any], findings: bool) -> Table:
    """Of the rows of one eps. `limits` is that budget's entry in the manifest."""
    names = [name for name in measured(rows, findings) if limits.get(name) or name != "inconsistency"]
    accuracies = [name for name, of in ACCURACIES.items() if findings or of != "findings"]
    header = [
        Cell("Method"),
        *(Cell(name.title(), "(bound)") for name in names),
        *(Cell("Met"), Cell("Certified"), Cell("Used")),
        *(Cell(ACCURACIES[name].title()) for name in accuracies),
        Cell("Trainings", "seconds"),
    ]
    body = [
        [
            Cell(row["method"]),
            *(Cell(rate(row[name]), f"({rate(row[f'{name}_upper'])})") for name in names),
            _tally(row["met"], row["seeds"], "bad"),
            _tally(row["certified"], row["seeds"], "doubt"),
            Cell(percent(row["budget_used"], 0), bar=row["budget_used"]),
            *(_spread(row[name], row[f"{name}_sd"]) for name in accuracies),
            Cell(f"{row['trainings']:.3g}", f"{row['seconds']:,.{int(row['seconds'] < 100)}f} s"),
        ]
        for row in summarise(rows).to_dict("records")
    ]
    allowed = listed(f"{name} within {exact(limits[name])}" for name in names if limits.get(name))
    return Table(f"eps {limits['eps']:g}: {allowed or 'no rate to limit'}", header, body)


def with_and_without(rows: pd.DataFrame, marked: np.ndarray) -> Table:
    """AUC and F1 in the rows of one eps, without the `marked` [N] images and with them."""
    body = [
        [Cell(row["method"]), *(_spread(row[name], row[f"{name}_sd"]) for name in WITH_AND_WITHOUT)]
        for row in summarise(rows).to_dict("records")
    ]
    title = f"Without and with the {counted(int(marked.sum()), 'marked image')} of {len(marked):,}"
    return Table(title, [Cell("Method"), *(Cell(*label) for label in WITH_AND_WITHOUT.values())], body)


def comparison_key(seeds: int, findings: bool, masks: bool) -> str:
    spread = f" Figures are means of {seeds} seeds, ± one standard deviation; bounds are the highest seed's."
    shortcut = "Shortcut: the share of marked images whose class changes when the region is replaced. "
    return (
        f"{shortcut * masks}Met: every rate is within its budget. Certified: so is every bound. Used: the "
        f"largest share of a budget that a rate takes. Classes{', Findings' * findings}: balanced accuracy. "
        f"Trainings and seconds include any search.{spread * (seeds > 1)}"
    )


def differences(found: pd.DataFrame, confidence: float) -> Table:
    """Of the rows of one eps in `difference_table`."""
    metrics, first = found["metric"].unique(), found.iloc[0]
    body = [
        [Cell(str(other)), *(_difference(row) for row in own.to_dict("records"))]
        for other, own in found.groupby("other", sort=False)
    ]
    title = f"{first['method']} minus each method, in points of balanced accuracy"
    header = [
        Cell("Method"),
        *(Cell(f"{ACCURACIES[name].title()} ({exact(confidence)} interval)") for name in metrics),
    ]
    return Table(title, header, body)


def budgets(rows: pd.DataFrame, title: str) -> Table:
    """Of one eps in budgets.csv. Of very many, the overall budgets and the most often missed are kept."""
    met = rows.groupby("name", sort=False)["met"].mean()
    kept = sorted(met.index, key=lambda name: (name not in RATES, met[name]))[:MOST_BUDGETS]
    body = [
        [
            Cell(str(name), f"within {exact(own['budget'].iloc[0])}, on {_sizes(own['images'])} images"),
            *(_budget(each) for _, each in own.groupby("method", sort=False)),
        ]
        for name, own in rows[rows["name"].isin(kept)].groupby("name", sort=False)
    ]
    header = [Cell("Budget"), *(Cell(method, "rate (bound)") for method in rows["method"].unique())]
    left_out = len(met) - len(kept)
    caption = f"{left_out:,} more budgets, missed no more often than these, are in budgets.csv."
    return Table(title, header, body, caption if left_out else "")


def trials(tried: pd.DataFrame, chosen: pd.DataFrame, findings: bool) -> Table:
    """A tuning study's trials.csv, and the rows of results.csv that came of it."""
    header = [
        *(Cell("Trial"), Cell("Backbone", "regularizer"), Cell("Learning rate", "weight decay")),
        *(Cell("Batch"), Cell("Accuracy"), Cell("Target", "used"), Cell("Within"), Cell("Seconds")),
    ]
    body = []
    for number, own in tried.groupby("trial"):
        first, used = own.iloc[0], own["target_used"].max()
        best = own["training"].isin(chosen.get("training", [])).all()
        body.append(
            [
                Cell(str(number), "chosen" if best else "", "good" if best else ""),
                Cell(first["backbone"], first["regularizer"]),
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


def _sizes(images: pd.Series) -> str:
    return " to ".join(f"{size:,}" for size in sorted({images.min(), images.max()}))


def _budget(seeds: pd.DataFrame) -> Cell:
    """One method's rows for one budget. A seed in which it has no images is left out."""
    own = seeds[seeds["images"] > 0]
    if own.empty:
        return Cell("no images")
    if missed := (~own["met"]).sum():
        state, tone = "missed" + f" in {missed}/{len(seeds)}" * (len(seeds) > 1), "bad"
    elif own["certified"].all():
        state, tone = "certified", "good"
    else:
        state, tone = "met, not certified" if own["certifiable"].all() else "met, too small", "doubt"
    return Cell(f"{rate(own['rate'].mean())} ({rate(own['upper'].max())})", state, tone)
