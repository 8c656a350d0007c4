"""This figure shows the course of one training."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from lagrange_consistency.report.style import (
    GREY,
    add_legend,
    in_percent,
    label,
    panels,
    rate_colours,
    styled,
)

MOST_RATES = 6


@styled()
def training_curves(record: Mapping[str, Any], labels: Mapping[str, str]) -> Figure:
    """Draw the rates with their targets, the multipliers and the accuracy by step, from a training's record.

    `labels` has the legend's text for each overall budget, by its name. Of many, those with the largest
    multipliers are drawn, or else those with the largest rates.
    """
    history, plan = pd.DataFrame(record["history"]).set_index("step"), record["plan"]
    # A method may steer by other values than the counted rates. The history has them under its own word.
    kinds = [key.partition("/")[0] for key in history.columns if "/" in key]
    kind = next((each for each in kinds if each not in ("rate", "target", "multiplier")), "rate")
    values = {name: history.get(f"{kind}/{name}", history.get(f"rate/{name}")) for name in labels}
    drawn = {name: own for name, own in values.items() if own is not None}
    sizes = {name: history.get(f"multiplier/{name}", own).mean() for name, own in drawn.items()}
    largest = sorted(sizes, key=lambda name: -sizes[name])[:MOST_RATES]
    colours = rate_colours([name for name in drawn if name in largest])
    others = history.filter(regex="^multiplier/").drop(
        columns=[f"multiplier/{name}" for name in colours], errors="ignore"
    )
    entries = [
        *(labels[name] for name in colours),
        "target",
        "warm-up",
        "finish",
        *["others"] * (not others.empty),
    ]
    figure, (rates, multipliers, accuracy) = panels(3, 3, 2.0, entries)
    shown = [pd.Series(0.0, history.index)]
    for name, colour in colours.items():
        shown.append(drawn[name])
        rates.plot(shown[-1], color=colour, linewidth=1.4, label=label(labels[name]))
        if f"target/{name}" in history:
            shown.append(history[f"target/{name}"])
            rates.plot(shown[-1], color=colour, linewidth=1, linestyle="--")
        if f"multiplier/{name}" in history:
            multipliers.plot(history[f"multiplier/{name}"], color=colour, linewidth=1.4)
    if is_steered := "target" in kinds:
        rates.plot([], color=GREY, linewidth=1, linestyle="--", label="target")
    if not others.empty:
        text = "largest other" if is_steered else "weight"
        multipliers.plot(others.max(axis=1), color=GREY, linewidth=1, label=text)
    accuracy.plot(history["accuracy"], color="#1f2933", linewidth=1.4)

    # A network that has learnt nothing yet breaks most rules, which would flatten the rest of the curve.
    top = pd.concat(shown, axis=1).loc[lambda table: table.index >= plan["warm_up_steps"] / 2].max().max()
    rates.set(title=f"{label(kind).title()}s", ylim=(0, 1.15 * top if top > 0 else 0.01))
    highest = history.filter(regex="^multiplier/").fillna(0).to_numpy().max(initial=0)
    multipliers.set(title="Multipliers" if is_steered else "Fixed weights", ylim=(0, 1.1 * highest or 1))
    accuracy.set(title="Balanced accuracy")
    in_percent(rates.yaxis, accuracy.yaxis)
    for axes in figure.axes:
        axes.set(xlabel="Step", xlim=(0, history.index.max()))
        axes.locator_params(axis="x", nbins=4, integer=True)
        for phase, start, end, colour in (
            ("warm-up", 0, plan["warm_up_steps"], "#eef0f3"),
            ("finish", plan["steps"], history.index.max(), "#e6f1fb"),
        ):
            if end > start:
                axes.axvspan(start, end, color=colour, linewidth=0, zorder=0, label=phase)
    add_legend(figure)
    return figure
