"""Figures that compare methods. Each is a function of a plain table."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lagrange_consistency.report.style import WIDTH, add_legend, in_percent, look, styled
from lagrange_consistency.report.summary import ACCURACIES, summarise


@styled()
def frontier(rows: pd.DataFrame) -> Figure:
    """Accuracy against inconsistency and, with several eps, against eps, from rows of results.csv.

    Large marks are means over seeds, and hollow where a seed missed its budget. Small ones are single seeds.
    """
    metrics = [name for name in ACCURACIES if name in rows and rows[name].notna().any()]
    across = {"inconsistency": "Test images that break a rule"}
    if rows["eps"].nunique() > 1:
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


def _trace(axes: Axes, method: str, rows: pd.DataFrame, x: str, y: str) -> None:
    means, style = summarise(rows).sort_values("eps"), look(method)
    missed = means[means["met"] < means["seeds"]]
    if len(rows) > len(means):
        axes.plot(rows[x], rows[y], linestyle="", markersize=3.5, alpha=0.4, markeredgewidth=0, **style)
    axes.plot(means[x], means[y], linewidth=1.2, markersize=7, label=method, **style)
    if len(missed):
        axes.plot(missed[x], missed[y], linestyle="", markersize=7, markerfacecolor="white", **style)
