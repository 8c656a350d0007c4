"""These figures compare methods. Each is a function of a plain table.

Where one takes `methods`, those are all the study's methods, whose order decides their colours and marks.
"""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lagrange_consistency.report.style import (
    GREY,
    add_legend,
    in_percent,
    label,
    looks,
    panels,
    rate_colours,
    styled,
)
from lagrange_consistency.report.summary import ACCURACIES, known_accuracies, measured
from lagrange_consistency.report.text import plain
from lagrange_consistency.settings import SHORTCUT

MOST_CLASSES, MOST_RULES = 12, 4
_ACROSS = {
    "inconsistency": "Test images that break a rule",
    SHORTCUT: "Marked test images whose class changes",
}


def frontier_rates(rows: pd.DataFrame, findings: bool) -> list[str]:
    """Return the rates that `frontier` draws accuracy against."""
    return [name for name in measured(rows, findings) if name in _ACROSS and rows[name].notna().any()]


@styled()
def frontier(rows: pd.DataFrame, findings: bool, methods: Sequence[str] = ()) -> Figure:
    """Draw accuracy against inconsistency, the shortcut rate and eps if it varies, from rows of results.csv.

    Large marks are means over seeds, and hollow where a seed missed its budget. Small ones are single seeds.
    Error bars come from the columns that `differences.with_intervals` adds, if the rows have them.
    """
    metrics, styles = known_accuracies(rows), looks([*methods, *rows["method"]])
    across = {name: _ACROSS[name] for name in frontier_rates(rows, findings)}
    if rows["eps"].nunique() > 1 or not across:
        across["eps"] = "Budget, eps"
    pairs = [(x, y) for x in across for y in metrics]
    figure, grid = panels(len(pairs), max(len(metrics), 1), 2.2, rows["method"].unique())
    for axes, (x, y) in zip(grid, pairs, strict=True):
        for method, own in rows.groupby("method", sort=False):
            _trace(axes, own, x, y, styles[str(method)])
        axes.set(title=f"Balanced accuracy, {ACCURACIES[y]}", xlabel=across[x])
        in_percent(axes.xaxis, axes.yaxis)
    add_legend(figure)
    return figure


@styled()
def frontiers(points: pd.DataFrame, methods: Sequence[str] = ()) -> Figure:
    """Draw a line for each method and seed through the test figures of `results.frontier.frontiers`."""
    metrics, styles = known_accuracies(points), looks([*methods, *points["method"]])
    figure, grid = panels(len(metrics), len(metrics), 2.2, points["method"].unique())
    lines = points.sort_values("inconsistency", kind="stable").groupby(["method", "seed"])
    for axes, y in zip(grid, metrics, strict=True):
        for method, seed in points[["method", "seed"]].drop_duplicates().itertuples(index=False):
            own, style = lines.get_group((method, seed)), styles[method]
            axes.plot(own["inconsistency"], own[y], linewidth=1, markersize=4.5, label=label(method), **style)
        axes.set(title=f"Balanced accuracy, {ACCURACIES[y]}", xlabel=_ACROSS["inconsistency"])
        in_percent(axes.xaxis, axes.yaxis)
    add_legend(figure)
    return figure


@styled()
def search_cost(trials: pd.DataFrame, methods: Sequence[str] = ()) -> Figure:
    """Draw the best validation accuracy within target against the trainings so far, from trials.csv.

    A line is the mean over seeds and folds, from the trial at which each of them has one within target.
    """
    budgets, styles = trials.groupby("eps", sort=False), looks([*methods, *trials["method"]])
    figure, grid = panels(budgets.ngroups, min(budgets.ngroups, 3), 2.0, trials["method"].unique())
    for axes, (eps, tried) in zip(grid, budgets, strict=True):
        for method, own in tried.groupby("method", sort=False):
            style, within = dict(styles[str(method)]), own["validation_accuracy"].where(own["within_target"])
            runs = own.assign(best=within).pivot(index="trial", columns=["seed", "fold"], values="best")
            best = runs.cummax().ffill().mean(axis=1, skipna=False)
            axes.plot(best, drawstyle="steps-post", linewidth=1.4, markersize=6, label=label(method), **style)
            if len(best) == 1 and best.notna().all():
                axes.axhline(best.iloc[0], color=style["color"], linewidth=1, linestyle="--")
            if len(over := own[~own["within_target"]]):
                style.update(alpha=0.7, markersize=4.5, markerfacecolor="none", linestyle="")
                axes.plot(over["trial"], over["validation_accuracy"], **style)
        axes.set(title=f"Validation accuracy, eps {eps:g}", xlabel="Trainings")
        axes.set_xlim(0.5, tried["trial"].max() + 0.5)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        in_percent(axes.yaxis)
    add_legend(figure)
    return figure


@styled()
def by_class(rates: pd.DataFrame) -> Figure:
    """Draw each rule's rate by predicted class, from `method`, `class`, `images` and a column for each rule.

    Of many classes or rules, those with the most breaks are shown.
    """
    breaks = rates.drop(columns=["method", "class", "images"]).mul(rates["images"], axis=0)
    totals = breaks.sum(), breaks.sum(axis=1).groupby(rates["class"], sort=False).sum()
    rules, names = (
        list(own.index[own.index.isin(own.nlargest(most).index)])
        for own, most in zip(totals, (MOST_RULES, MOST_CLASSES), strict=True)
    )
    ticks = [textwrap.fill(plain(name).plain, 30, max_lines=2, placeholder="…") for name in names]
    margin = 0.3 + 0.085 * max(len(line) for tick in ticks for line in tick.split("\n"))
    methods, places, height = rates.groupby("method", sort=False), np.arange(len(names)), 0.76 / len(rules)
    tall = (0.12 + 0.15 * max(len(rules), 2)) * len(names)
    figure, grid = panels(methods.ngroups, methods.ngroups, tall, rules, left=margin)
    top = rates[rates["class"].isin(names)][rules].max().max()
    for axes, (method, own) in zip(grid, methods, strict=True):
        own = own.set_index("class").loc[names]
        for position, (rule, colour) in enumerate(rate_colours(rules).items()):
            offset = (position + 0.5) * height - 0.38
            axes.barh(places + offset, own[rule], 0.92 * height, color=colour, label=label(rule))
        edge = axes.get_yaxis_transform()
        for place, size in enumerate(own["images"]):
            axes.text(0.99, place, f"n = {size:,}", transform=edge, ha="right", va="center", color=GREY)
        axes.set(title=label(method), xlabel="Share of the n images given the class", yticks=[])
        axes.set(xlim=(0, 1.3 * top or 0.01), ylim=(len(names) - 0.5, -0.5))
        axes.grid(visible=False, axis="y")
        in_percent(axes.xaxis)
    grid[0].set_yticks(places, ticks)
    add_legend(figure)
    return figure


def _trace(axes: Axes, rows: pd.DataFrame, x: str, y: str, style: dict[str, Any]) -> None:
    """Draw one method's seeds, and its means at each eps with their intervals."""
    columns = [name for name in dict.fromkeys([x, y, f"{y}_low", f"{y}_high", "met"]) if name in rows]
    means = rows[columns].astype(float).groupby(rows["eps"].to_numpy()).mean()
    if len(rows) > len(means):
        axes.plot(rows[x], rows[y], linestyle="", markersize=3.5, alpha=0.4, markeredgewidth=0, **style)
    if f"{y}_low" in means:
        axes.vlines(means[x], means[f"{y}_low"], means[f"{y}_high"], style["color"], linewidth=1, alpha=0.7)
    axes.plot(means[x], means[y], linewidth=1.2, markersize=7, label=label(rows["method"].iloc[0]), **style)
    if len(missed := means[means["met"] < 1]):
        axes.plot(missed[x], missed[y], linestyle="", markersize=7, markerfacecolor="white", **style)
