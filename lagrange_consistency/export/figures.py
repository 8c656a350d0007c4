"""These are the report's figures, drawn from pooled studies and given captions for a paper."""

from matplotlib.figure import Figure

from lagrange_consistency.export import captions
from lagrange_consistency.export.files import Plot
from lagrange_consistency.export.pooling import Pooled
from lagrange_consistency.report import figures, probabilities
from lagrange_consistency.report.differences import answers, with_intervals
from lagrange_consistency.report.roles import subject
from lagrange_consistency.results.frontier import frontiers


def accuracy_against_inconsistency(results: Pooled) -> Plot:
    """Plot each method's chosen models."""
    rows = with_intervals(results) if results.has_predictions else results.rows
    bars = f" Bars are {captions.level(results)} intervals over patients and any seeds."
    caption = (
        f"Accuracy against inconsistency. {captions.source(results.manifest)} {captions.seeds(rows)} "
        f"A mark is hollow where a seed missed its budget.{bars * results.has_predictions}"
    )
    figure = figures.frontier(rows, bool(results.rules.findings), list(results.methods))
    return Plot(_named_for_folds(results, figure), caption)


def checkpoints(results: Pooled) -> Plot:
    """Plot each method's frontier."""
    caption = (
        "Each method's frontier: the checkpoints that no other of the method and seed beat on validation in "
        f"both accuracy and inconsistency. {captions.source(results.manifest)}"
    )
    return Plot(figures.frontiers(frontiers(results), list(results.methods)), caption)


def roc(results: Pooled, eps: float) -> Plot:
    """Plot the ROC curves of each method's first seed."""
    rows = results.rows
    first = rows[rows["eps"] == eps].drop_duplicates("method")
    models = {method: answers(results, file) for method, file in first[["method", "predictions"]].values}
    caption = (
        f"ROC curves at eps {eps:g}, of each method's first seed. Marks are the operating points of the "
        f"models' decisions, which need not lie on the curves. {captions.source(results.manifest)}"
    )
    names, methods = results.rules.classes, list(results.methods)
    return Plot(probabilities.roc_curves(models, names, results.truth["classes"], methods), caption)


def reliability(results: Pooled, eps: float) -> Plot:
    """Plot how often the main method's probabilities come true, for its first seed."""
    rows, truth = results.rows, results.truth
    row = subject(results, rows[rows["eps"] == eps]).iloc[0]
    own = answers(results, row["predictions"])
    caption = (
        f"Reliability of {row['method']} at eps {eps:g}, seed {row['seed']}: the observed share of positives "
        f"against the predicted probability. {captions.source(results.manifest)}"
    )
    figure = probabilities.reliability_curves(own, results.rules, truth["classes"], truth["findings"])
    return Plot(figure, caption)


def _named_for_folds(results: Pooled, figure: Figure) -> Figure:
    """Let the axes speak of held-out images where there is no test split."""
    for axes in figure.axes if results.manifest["settings"].get("folds") else []:
        axes.xaxis.label.set_text(
            axes.get_xlabel().replace("Test ", "Held-out ").replace(" test ", " held-out ")
        )
    return figure
