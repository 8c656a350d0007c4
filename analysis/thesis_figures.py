"""These are the figures of chapter 4 of Wang (2022). Marks are means over seeds, ± 2 standard deviations."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.sweeps import ZERO, Cell, Sweep
from lagrange_consistency.logic.rules import RULES
from lagrange_consistency.report.style import RATE_COLOURS, WIDTH, add_legend, in_percent, styled
from lagrange_consistency.report.text import plain
from lagrange_consistency.studies.tracking.keys import class_key

_RULE_LABELS = dict(zip(RULES, ("R1, incompatibility", "R2, insufficiency"), strict=True))
_PANELS = {
    **_RULE_LABELS,
    "accuracy": "acc (y)",
    "auc": "auc (y)",
    "finding_accuracy": "acc (z)",
    "finding_balanced_accuracy": "balanced acc (z)",
}


@styled()
def by_predicted_class(sweep: Sweep, classes: Sequence[str]) -> Figure:
    """Draw figure 4-1. A rule's bars for the classes add up to its bar for all."""
    figure = Figure((max(0.7 * WIDTH, 1.1 * len(classes)), 3.4), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(classes) + 1)
    for offset, rule in zip((-0.19, 0.19), RULES, strict=True):
        metrics = [rule, *(class_key(rule, name) for name in classes)]
        means, errors = np.array([_mean_and_error(sweep, ZERO, metric) for metric in metrics]).T
        style: dict[str, Any] = {"color": RATE_COLOURS[rule], "label": _RULE_LABELS[rule]}
        axes.bar(places + offset, means, 0.36, yerr=errors, error_kw={"elinewidth": 1, "capsize": 2}, **style)
    labels = [
        textwrap.fill(plain(name).plain.replace("_", " "), 14, max_lines=3, placeholder="…")
        for name in classes
    ]
    axes.set_xticks(places, ["all classes", *labels])
    axes.set(xlabel="Predicted class", ylabel="Share of all test images", ylim=(0, None))
    axes.grid(visible=False, axis="x")
    in_percent(axes.yaxis)
    add_legend(figure)
    return figure


@styled()
def slices(sweep: Sweep) -> Figure:
    """Draw figure 4-2: the grid's first column, first row and diagonal."""
    figure = Figure((WIDTH, 3.2), layout="constrained")
    first, second, both = figure.subplots(1, 3, sharey=True)
    _rates(first, sweep, {(w, 0.0): f"{w:g}" for w in sweep.axis(0)})
    _rates(second, sweep, {(0.0, w): f"{w:g}" for w in sweep.axis(1)})
    _rates(both, sweep, {(w1, w2): f"{w1:g}, {w2:g}" for w1, w2 in sweep.diagonal()})
    first.set(title="(a) Incompatibility penalised", xlabel="w1, with w2 = 0", ylabel="Share of test images")
    second.set(title="(b) Insufficiency penalised", xlabel="w2, with w1 = 0")
    both.set(title="(c) Both penalised", xlabel="w1, w2")
    _from_zero(first)
    add_legend(figure)
    return figure


@styled()
def semantic(sweep: Sweep) -> Figure:
    """Draw figure 4-5: both rates against the weight of semantic loss."""
    figure = Figure((WIDTH / 2, 3.2), layout="constrained")
    axes = figure.subplots()
    _rates(axes, sweep, {cell: f"{cell[0]:g}" for cell in sweep.diagonal()})
    axes.set(xlabel="Weight of semantic loss", ylabel="Share of test images")
    _from_zero(axes)
    add_legend(figure)
    return figure


@styled()
def grid(sweep: Sweep) -> Figure:
    """Draw figure 4-4 or 4-6: the mean of each measure for each pair of weights."""
    down, across = sweep.axis(0), sweep.axis(1)
    size = max(WIDTH, 2.4 + 1.5 * len(across)), 1.8 + 0.8 * max(len(down), 3)
    figure = Figure(size, layout="constrained")
    for axes, (metric, title) in zip(figure.subplots(2, 3).T.flat, _PANELS.items(), strict=True):
        means = np.array([[sweep.values((w1, w2), metric).mean() for w2 in across] for w1 in down])
        known = means[~np.isnan(means)]
        high = known.max(initial=0.01)
        # Accuracies span ten points or more, so that noise does not look like an effect.
        low = 0 if metric in RULES else min(known.min(initial=1), high - 0.1)
        palest = low - 0.12 * (high - low)  # so that no cell looks blank
        axes.imshow(
            means, cmap="Oranges" if metric in RULES else "Blues", vmin=palest, vmax=high, aspect="auto"
        )
        for (row, column), mean in np.ndenumerate(means):
            if not np.isnan(mean):
                colour = "white" if mean > low + 0.55 * (high - low) else "black"
                axes.text(column, row, f"{mean:.3f}", ha="center", va="center", color=colour)
        axes.set_xticks(range(len(across)), [f"{w:g}" for w in across])
        axes.set_yticks(range(len(down)), [f"{w:g}" for w in down])
        axes.set(title=title, xlabel="w2", ylabel="w1")
        axes.grid(visible=False)
    return figure


def _mean_and_error(sweep: Sweep, cell: Cell, metric: str) -> tuple[float, float]:
    values = sweep.values(cell, metric)
    return values.mean(), 2 * values.std()


def _from_zero(axes: Axes) -> None:
    """Start the axis just below zero, and cut off any error bar that passes 100 %."""
    top = min(axes.get_ylim()[1], 1.03)
    axes.set_ylim(-0.03 * top, top)


def _rates(axes: Axes, sweep: Sweep, cells: dict[Cell, str]) -> None:
    """Plot both rates along `cells`, evenly spaced under their labels."""
    places = np.arange(len(cells))
    for offset, marker, rule in zip((-0.03, 0.03), "os", RULES, strict=True):
        means, errors = np.array([_mean_and_error(sweep, cell, rule) for cell in cells]).T
        style: dict[str, Any] = {"color": RATE_COLOURS[rule], "label": _RULE_LABELS[rule], "marker": marker}
        axes.errorbar(places + offset, means, errors, markersize=5, elinewidth=1, capsize=2, **style)
    axes.set_xticks(places, list(cells.values()))
    axes.set_xlim(-0.3, len(cells) - 0.7)
    in_percent(axes.yaxis)
