"""These figures judge a model's probabilities: how well they rank, and how well they are calibrated."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.report import metrics
from lagrange_consistency.report.diagnostics import one_against_rest
from lagrange_consistency.report.differences import Answers
from lagrange_consistency.report.style import (
    GREY,
    PALETTE,
    add_legend,
    in_percent,
    label,
    looks,
    panels,
    styled,
)

MOST_ROC_CLASSES = 8


@styled()
def roc_curves(
    models: Mapping[str, Answers], names: Sequence[str], classes: np.ndarray, methods: Sequence[str] = ()
) -> Figure:
    """Draw each model's ROC curve and operating point, for each class against the rest.

    Of two classes only the second is drawn, and of many the commonest. The labels `classes` [N] need two
    values or more. `methods` are all the study's methods, whose order decides their colours.
    """
    known, styles = classes >= 0, looks([*methods, *models])
    sizes = np.bincount(classes[known], minlength=len(names))
    commonest = [each for each in np.argsort(-sizes, kind="stable")[:MOST_ROC_CLASSES] if sizes[each]]
    shown = [1] if len(names) == 2 else sorted(commonest)
    figure, grid = panels(len(shown), min(len(shown), 4), 2.9 if len(shown) == 1 else 1.8, list(models))
    for axes, index in zip(grid, shown, strict=True):
        positive = classes[known] == index
        for method, own in models.items():
            false, true = metrics.roc_curve(own.class_probabilities[known, index], positive)
            axes.plot(false, true, color=styles[method]["color"], linewidth=1.4)
            said = own.classes[known] == index
            point = said[~positive].mean(), said[positive].mean()
            axes.plot(*point, markersize=7, label=label(method), clip_on=False, **styles[method])
        _unit_square(axes, label(names[index], 26), "1 - specificity")
    for axes in grid[::4]:
        axes.set_ylabel("Sensitivity")
    add_legend(figure)
    return figure


@styled()
def reliability_curves(answers: Answers, rules: Rules, classes: np.ndarray, findings: np.ndarray) -> Figure:
    """Draw how often a class or finding is present against the probability that it was given.

    `classes` [N] and `findings` [N, K] are the labels, of which some must be known. Of two classes only the
    second is drawn. More classes or findings than there are colours are pooled into one curve.
    """
    own = slice(len(rules.classes) == 2, None)
    labels = one_against_rest(classes, len(rules.classes))
    kinds = [
        ("Classes", rules.classes[own], answers.class_probabilities[:, own], labels[:, own]),
        ("Findings", rules.findings, answers.finding_probabilities, findings),
    ]
    kinds = [kind for kind in kinds if (kind[3] >= 0).any()]
    figure, grid = panels(len(kinds), len(kinds), 2.5, [])
    for axes, (title, names, probabilities, truth) in zip(grid, kinds, strict=True):
        curves = list(zip(names, probabilities.T, truth.T, strict=True))
        if len(curves) > len(PALETTE):
            curves = [(f"all {len(curves):,} together", probabilities.ravel(), truth.ravel())]
        for colour, (name, given, known) in zip(PALETTE, curves, strict=False):
            if (known >= 0).any():
                bins = metrics.reliability(given[known >= 0], known[known >= 0] == 1)
                points = bins["probability"], bins["observed"]
                axes.plot(*points, ".-", color=colour, linewidth=1.2, clip_on=False, label=label(name, 24))
        _unit_square(axes, title, "Predicted probability")
        axes.set(ylabel="Share of images that have it", anchor="W" if len(kinds) > 1 else "C")
        axes.legend(loc="lower left", bbox_to_anchor=(1, 0), fontsize=8, handlelength=1)
    return figure


def _unit_square(axes: Axes, title: str, across: str) -> None:
    """Give axes the range from 0 to 100 % both ways, with the diagonal."""
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
    axes.set(xlim=(0, 1), ylim=(0, 1), aspect=1, title=title, xlabel=across)
    in_percent(axes.xaxis, axes.yaxis, steps=2)
