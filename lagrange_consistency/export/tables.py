"""These are the tables that compare methods."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from lagrange_consistency.export import captions
from lagrange_consistency.export.pooling import Pooled
from lagrange_consistency.report import description
from lagrange_consistency.report import tables as report_tables
from lagrange_consistency.report.budgets import as_stated, in_words, of_study
from lagrange_consistency.report.differences import difference_table, estimates
from lagrange_consistency.report.wording import UNKNOWN, Cell, Table, percent, points, rate
from lagrange_consistency.results.frontier import at_common_rates, frontiers
from lagrange_consistency.settings import SHORTCUT

_SCORES = {
    "balanced_accuracy": Cell("Class", "accuracy"),
    "finding_balanced_accuracy": Cell("Finding", "accuracy"),
    "auc": Cell("AUC"),
    "auc_unmarked": Cell("AUC", "unmarked"),
    "kappa": Cell("Kappa"),
}
_RATES = {
    "incompatibility": "Incompatibility",
    "insufficiency": "Insufficiency",
    "inconsistency": "Any rule",
    SHORTCUT: "Shortcut",
}


def comparison(results: Pooled, title: str = "Methods at equal budget", deviations: int = 1) -> Table:
    """Tabulate each eps and method, with its rates, bounds, accuracies, AUC and, if it applies, kappa."""
    rows, rates = results.rows, _rates(results)
    groups = dict(list(rows.groupby(["eps", "method"], sort=False)))
    scores = {key: _scores(results, own, deviations) for key, own in groups.items()}
    shown = [name for name in _SCORES if any(name in own for own in scores.values())]
    header = [
        *(Cell("Method"), Cell("eps")),
        *(Cell(_RATES[name], "(bound)") for name in rates),
        *(Cell("Met", "certified"), *(_SCORES[name] for name in shown), Cell("Trainings")),
    ]
    body = [
        [
            *(Cell(f"{method}{' †' * _is_degenerate(own)}"), Cell(f"{eps:g}")),
            *(_bounded(own[name], own[f"{name}_upper"]) for name in rates),
            Cell(f"{own['met'].sum()}/{len(own)}", f"{own['certified'].sum()}/{len(own)}"),
            *(scores[eps, method].get(name, Cell(UNKNOWN)) for name in shown),
            Cell(f"{own['trainings'].mean():.3g}"),
        ]
        for (eps, method), own in groups.items()
    ]
    intervals = f"Intervals are at {captions.level(results)}, over patients and any seeds."
    spread = f"± is {deviations} standard deviation{'s' * (deviations > 1)} over seeds."
    about = results.manifest
    has_one_recipe = not results.differing and about["kind"] != "tuning"
    sentences = [
        *(captions.source(results.manifest), captions.seeds(rows), captions.bounds(results)),
        "Met and certified count the seeds whose rates, and whose bounds, are all within budget.",
        "Accuracies are balanced." + " Kappa has quadratic weights." * ("kappa" in shown),
        intervals * results.has_predictions,
        spread * any("±" in cell.below for row in body for cell in row),
        "Trainings include any search.",
        description.recipe(about["plan"], about["preprocessing"]) * has_one_recipe,
        "† A seed is near chance, or hardly ever predicts some class or finding." * _is_degenerate(rows),
    ]
    return Table(title, header, body, " ".join(filter(None, sentences)))


def differences(results: Pooled) -> Table:
    """Tabulate the main method less each other one, paired by image and seed."""
    found = difference_table(results)
    shown = [name for name in _SCORES if name in set(found["metric"])]
    body = []
    for (eps, method, other), own in found.groupby(["eps", "method", "other"], sort=False):
        cells = {line["metric"]: _difference(line) for line in own.to_dict("records")}
        about = [Cell(f"{method} minus {other}"), Cell(f"{eps:g}"), Cell(str(own["seeds"].iloc[0]))]
        body.append([*about, *(cells.get(name, Cell(UNKNOWN)) for name in shown)])
    caption = (
        f"{captions.source(results.manifest)} Balanced accuracies are in percentage points. Intervals are at "
        f"{captions.level(results)}, paired by patient and seed, with no correction for multiple comparisons."
        + " With one seed they leave out the noise of training."
        * bool((found["seeds"] < 2).any())
    )
    header = [Cell("Difference"), Cell("eps"), Cell("Seeds"), *(_SCORES[name] for name in shown)]
    return Table("Paired differences", header, body, caption)


def budgets(results: Pooled, eps: float) -> Table:
    """Tabulate each rule, subgroup and constraint that had a budget at one eps."""
    lines = of_study(results)
    lines = lines[lines["eps"] == eps]
    methods, body = lines["method"].unique(), []
    for (name, budget), own in lines.groupby(["name", "budget"], sort=False):
        cells = [_budget(own[own["method"] == method]) for method in methods]
        body.append([Cell(str(name)), Cell(in_words(float(str(budget)), own["floor"].iloc[0])), *cells])
    sentences = [
        captions.source(results.manifest),
        "Each cell is the share of images that break the constraint"
        + (", or the sensitivity where that has a floor." if lines["floor"].ne("").any() else "."),
        *(captions.seeds(lines), captions.bounds(results)),
        "An asterisk marks a budget that a seed missed." * (not lines["met"].all()),
    ]
    caption = " ".join(filter(None, sentences))
    header = [Cell("Constraint"), Cell("Budget"), *(Cell(method, "rate (bound)") for method in methods)]
    return Table(f"Each budget at eps {eps:g}", header, body, caption)


def at_equal_inconsistency(results: Pooled) -> Table:
    """Tabulate each method's accuracy, read off its frontier at rates that several methods reach."""
    table = report_tables.at_equal_inconsistency(at_common_rates(frontiers(results)))
    caption = (
        f"{captions.source(results.manifest)} Each cell is the balanced accuracy on classes, and then on "
        "findings, where that share of images breaks a rule. It is interpolated between checkpoints that "
        f"were chosen on validation, and never extrapolated. {captions.seeds(results.rows)}"
    )
    return table._replace(title="Accuracy at equal inconsistency", caption=caption)


def recipes(results: Pooled) -> Table:
    """Tabulate what sets the numbered recipes apart."""
    body = [[Cell(number), Cell(about)] for number, about in results.recipes.items()]
    return Table("What sets the recipes apart", [Cell("Recipe"), Cell("Settings")], body)


def with_interval(name: str, value: float, low: float, high: float) -> Cell:
    """Write an accuracy in percent, or any other score as it is, with its interval below it."""
    if pd.isna(value):
        return Cell(UNKNOWN)
    is_share = name.endswith("accuracy")
    limits = [f"{100 * each:.1f}" if is_share else f"{each:.3f}" for each in (low, high)]
    text = percent(value) if is_share else f"{value:.3f}"
    return Cell(text, "" if pd.isna(low) else f"({limits[0]} to {limits[1]})")


def with_spread(name: str, values: pd.Series, deviations: int = 1) -> Cell:
    """Write the mean of an accuracy or another score over seeds, with its standard deviation below it."""
    spread = deviations * values.std()
    below = f"± {100 * spread:.1f}" if name.endswith("accuracy") else f"± {spread:.3f}"
    mean = with_interval(name, values.mean(), float("nan"), float("nan"))
    return mean._replace(below="" if pd.isna(spread) else below)


def _rates(results: Pooled) -> list[str]:
    """Choose the comparison's rates. Where there are named rules, each has its line among the budgets."""
    rules, rows = results.rules, results.rows
    names = [*rules.names] * (set(rules.names) <= _RATES.keys()) + ["inconsistency"] if rules.findings else []
    return [name for name in [*names, SHORTCUT] if name in rows]


def _scores(results: Pooled, rows: pd.DataFrame, deviations: int) -> dict[str, Cell]:
    cells = {name: with_spread(name, rows[name], deviations) for name in _SCORES if name in rows}
    if results.has_predictions:
        found = estimates(results, rows, results.manifest["settings"]["confidence"])
        cells |= {name: with_interval(name, *each) for name, each in found.items()}
    return {name: cell for name, cell in cells.items() if cell.text != UNKNOWN}


def _is_degenerate(rows: pd.DataFrame) -> bool:
    near_chance = "near_chance" in rows and rows["near_chance"].eq(True).any()
    return bool(near_chance or rows["collapsed"].ne("").any())


def _bounded(rates: pd.Series, bounds: pd.Series, floor: str = "") -> Cell:
    return Cell(rate(as_stated(rates.mean(), floor)), f"({rate(as_stated(bounds.max(), floor))})")


def _budget(seeds: pd.DataFrame) -> Cell:
    if (own := seeds[seeds["images"] > 0]).empty:
        return Cell(UNKNOWN)
    cell = _bounded(own["rate"], own["upper"], own["floor"].iloc[0])
    return cell._replace(text=f"{'*' * (not own['met'].all())}{cell.text}")


def _difference(line: Mapping[Any, Any]) -> Cell:
    numbers = [line[name] for name in ("difference", "low", "high")]
    is_share = line["metric"].endswith("accuracy")
    value, low, high = (points(each) if is_share else f"{round(each, 3) + 0:+.3f}" for each in numbers)
    return Cell(value, "" if pd.isna(line["low"]) else f"({low} to {high})")
