"""The course of one training."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from lagrange_consistency.report.style import GREY, RATE_COLOURS, WIDTH, add_legend, in_percent, styled
from lagrange_consistency.report.summary import RATES, measured


@styled()
def training_curves(record: Mapping[str, Any], findings: bool) -> Figure:
    """Rates with their targets, multipliers and accuracy by step, from a training's record."""
    history, plan = pd.DataFrame(record["history"]).set_index("step"), record["plan"]
    figure = Figure((WIDTH, 3.0), layout="constrained")
    rates, multipliers, accuracy = figure.subplots(1, 3, width_ratios=(1.4, 1, 1), sharex=True)
    kind = "surrogate" if record["method"] == "surrogate" else "rate"
    shown = [pd.Series(0.0, history.index)]
    for name in measured([key.removeprefix("rate/") for key in history.columns], findings):
        colour = RATE_COLOURS[name]
        if name != "inconsistency" or f"target/{name}" in history:
            shown.append(history.get(f"{kind}/{name}", history[f"rate/{name}"]))
            rates.plot(shown[-1], color=colour, linewidth=1.4, label=name)
        if f"target/{name}" in history:
            shown.append(history[f"target/{name}"])
            rates.plot(shown[-1], color=colour, linewidth=1, linestyle="--")
        if f"multiplier/{name}" in history:
            multipliers.plot(history[f"multiplier/{name}"], color=colour, linewidth=1.4)
    if not history.filter(regex="^target/").empty:
        rates.plot([], color=GREY, linewidth=1, linestyle="--", label="target")
    others = history.filter(regex="^multiplier/").drop(
        columns=[f"multiplier/{name}" for name in RATES], errors="ignore"
    )
    if not others.empty:
        label = "largest of the subgroups" if record["eps"] else "weight"
        multipliers.plot(others.max(axis=1), color=GREY, linewidth=1, label=label)
    accuracy.plot(history["accuracy"], color="#1f2933", linewidth=1.4)

    # A network that has learnt nothing yet breaks most rules, which would flatten the rest of the curve.
    top = pd.concat(shown, axis=1).loc[lambda table: table.index >= plan["warm_up_steps"] / 2].max().max()
    rates.set(title=f"{kind.title()}s", ylim=(0, 1.15 * top if top > 0 else 0.01))
    multipliers.set(title="Multipliers" if record["eps"] else "Fixed weights", ylim=(0, None))
    accuracy.set(title="Balanced accuracy", xlim=(0, history.index.max()))
    in_percent(rates.yaxis, accuracy.yaxis)
    for axes in figure.axes:
        axes.set_xlabel("Step")
        axes.locator_params(axis="x", nbins=4, integer=True)
        for label, start, end, colour in (
            ("warm-up", 0, plan["warm_up_steps"], "#eef0f3"),
            ("finish", plan["steps"], history.index.max(), "#e6f1fb"),
        ):
            if end > start:
                axes.axvspan(start, end, color=colour, linewidth=0, zorder=0, label=label)
    add_legend(figure)
    return figure
