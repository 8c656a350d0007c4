"""Figures that compare methods. Each is a function of a plain table."""

import math
import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lagrange_consistency.logic.rules import RULES
from lagrange_consistency.report.style import GREY, RATE_COLOURS, WIDTH, add_legend, in_percent, look, styled
from lagrange_consistency.report.summary import ACCURACIES, measured, summarise
from lagrange_consistency.report.text import plain
from lagrange_consistency.settings import SHORTCUT

MOST_CLASSES = 12
_ACROSS = {
    "inconsistency": "Test images that break a rule",
    SHORTCUT: "Marked test images whose class changes",
}


def frontier_rates(rows: pd.DataFrame, findings: bool) -> list[str]:
    return [name for name in measured(rows, findings) if name in _ACROSS and rows[name].notna().any()]


@styled()
def frontier(rows: pd.DataFrame, findings: bool) -> Figure:
    """Accuracy against inconsistency, the shortcut rate and eps if it varies, from rows of results.csv.

    Large marks are means over seeds, and hollow where a seed missed its budget. Small ones are single seeds.
    """
    metrics = [name for name in ACCURACIES if name in rows and rows[name].notna().any()]
    across = {name: _ACROSS[name] for name in frontier_rates(rows, findings)}
    if rows["eps"].nunique() > 1 or not across:
        across["eps"] = "Budget, eps"
    figure = Figure((WIDTH, 0.5 + 2.7 * len(across)), layout="constrained")
    grid = figure.subplots(len(across), max(len(metrics), 1), squeeze=False)
    for line, (x, label) in zip(grid, across.items(), strict=True):
        for axes, y in zip(line, metrics, strict=False):
            for method, own in rows.groupby("method", sort=False):
                _trace(axes, str(method), own, x, y)
            axes.set(title=f"Balanced accuracy, {ACCURACIES[y]}", xlabel=label)
            in_percent(axes.xaxis, axes.yaxis)
    add_legend(figure)
    return figure


@styled()
def search_cost(trials: pd.DataFrame) -> Figure:
    """The best validation accuracy within target against the trainings so far, from rows of trials.csv.

    A line is the mean over seeds and folds, from the trial at which each of them has one within target.
    """
    budgets = trials.groupby("eps", sort=False)
    columns = min(budgets.ngroups, 3)
    lines = math.ceil(budgets.ngroups / columns)
    figure = Figure((WIDTH, 0.4 + 2.6 * lines), layout="constrained")
    for position, (eps, tried) in enumerate(budgets, 1):
        axes = figure.add_subplot(lines, columns, position)
        for method, own in tried.groupby("method", sort=False):
            style, within = look(str(method)), own["validation_accuracy"].where(own["within_target"])
            runs = own.assign(best=within).pivot(index="trial", columns=["seed", "fold"], values="best")
            best = runs.cummax().ffill().mean(axis=1, skipna=False)
            axes.plot(best, drawstyle="steps-post", linewidth=1.4, markersize=6, label=method, **style)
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
    """Each rule's rate within each predicted class, from `method`, `class`, `images` and the rates.

    Of many classes, those with the most broken rules are shown.
    """
    breaks = (rates[list(RULES)].sum(axis=1) * rates["images"]).groupby(rates["class"], sort=False).sum()
    names = breaks.index[breaks.index.isin(breaks.nlargest(MOST_CLASSES).index)]
    methods, places = rates.groupby("method", sort=False), np.arange(len(names))
    figure = Figure((WIDTH, 1.2 + 0.42 * len(names)), layout="constrained")
    (grid,) = figure.subplots(1, methods.ngroups, sharex=True, sharey=True, squeeze=False)
    for axes, (method, own) in zip(grid, methods, strict=True):
        own = own.set_index("class").loc[names]
        for offset, rule in zip((-0.18, 0.18), RULES, strict=True):
            axes.barh(places + offset, own[rule], 0.34, color=RATE_COLOURS[rule], label=rule)
        for place, size in zip(places, own["images"], strict=True):
            axes.text(
                0.99,
                place,
                f"n = {size:,}",
                transform=axes.get_yaxis_transform(),
                ha="right",
                va="center",
                color=GREY,
            )
        axes.set(title=method, xlabel="Share of the n images given the class")
        axes.grid(visible=False, axis="y")
        in_percent(axes.xaxis)
    labels = [textwrap.fill(plain(name).plain, 30, max_lines=2, placeholder="…") for name in names]
    grid[0].set_yticks(places, labels)
    top = rates[rates["class"].isin(names)][list(RULES)].max().max()
    grid[0].set(xlim=(0, 1.3 * top or 0.01), ylim=(len(names) - 0.5, -0.5))
    add_legend(figure)
    return figure


def _trace(axes: Axes, method: str, rows: pd.DataFrame, x: str, y: str) -> None:
    means, style = summarise(rows).sort_values("eps"), look(method)
    missed = means[means["met"] < means["seeds"]]
    if len(rows) > len(means):
        axes.plot(rows[x], rows[y], linestyle="", markersize=3.5, alpha=0.4, markeredgewidth=0, **style)
    axes.plot(means[x], means[y], linewidth=1.2, markersize=7, label=method, **style)
    if len(missed):
        axes.plot(missed[x], missed[y], linestyle="", markersize=7, markerfacecolor="white", **style)
