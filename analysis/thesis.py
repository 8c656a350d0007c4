"""This script rebuilds the figures and tables of Wang (2022) from logged runs."""

import sys
from collections.abc import Sequence
from typing import Any

import pandas as pd

from analysis import command
from analysis import thesis_figures as figures
from analysis.sweeps import CLASS_ONLY, SEMANTIC, ZERO, Cell, Sweep, Sweeps, is_fixed
from lagrange_consistency.errors import InputError
from lagrange_consistency.export import captions, paper, tables
from lagrange_consistency.export.files import Outputs, Plot
from lagrange_consistency.export.logged import downloaded
from lagrange_consistency.export.pooling import Pooled
from lagrange_consistency.export.recipes import described_rows
from lagrange_consistency.logic.rules import RULES
from lagrange_consistency.report import wording
from lagrange_consistency.results.reader import Results
from lagrange_consistency.studies.tracking.keys import finding_key

# Each sweep's architecture and loss, its tables, and its figures of slices and of the grid.
LAYOUT = [
    ("joint", "max-soft", ("A2", "A7"), "4-2", "4-4"),
    ("bottleneck", "max-soft", ("A3",), None, "4-6"),
    ("joint", "sum-hard", ("A4",), "A-1", "A-2"),
    ("joint", "sum-soft", ("A5",), "A-3", "A-4"),
    ("joint", "max-hard", ("A6",), "A-5", "A-6"),
    ("joint", SEMANTIC, ("A8",), "4-5", None),
]
_OF_CLASS = {"accuracy": "acc (y)", "auc": "auc (y)"}


def build(options: command.Options) -> Outputs:
    """Rebuild the thesis's figures and tables from the runs in MLflow that have the preset `thesis`."""
    with downloaded(options, preset="thesis") as studies:
        rows, comparable = described_rows(studies), paper.comparable(studies)
        metrics = pd.DataFrame(studies[study].metrics[run] for study, run in rows[["study", "run_id"]].values)
        rows = rows.join(metrics.drop(columns=rows.columns, errors="ignore"))
        fixed = rows.apply(is_fixed, axis=1)
        outputs = _sweeps(Sweeps(rows[fixed]), comparable[-1]) if fixed.any() else {}
        if finished := [
            each for each in comparable if each.manifest["plan"]["finish"] and each.rules.findings
        ]:
            title = "The regularizers at equal budget; exact is semantic loss split by rule"
            outputs["table-equal-budget"] = tables.comparison(Pooled(finished, ["regularizer"]), title, 2)
    if not outputs:
        raise InputError(
            "no run is a cell of the thesis's experiments; python -m experiments.thesis makes them"
        )
    return dict(sorted(outputs.items()))


def _sweeps(sweeps: Sweeps, study: Results) -> dict[str, Any]:
    """Build the outputs of each sweep that has a weight above zero. `study` is any one of the task."""
    outputs: dict[str, Any] = {}
    source = f"{captions.source(study.manifest)} Means over seeds; ± and bars are 2 standard deviations."
    if (plain := sweeps.of("joint")).cells:
        figure = figures.by_predicted_class(plain, study.rules.classes)
        outputs["figure-4-1"] = Plot(figure, f"Inconsistency by predicted class, at zero weights. {source}")
    for architecture, loss, numbers, slices, grid in LAYOUT:
        sweep = sweeps.of(architecture, loss)
        if not sweep.cells.keys() - {ZERO}:
            continue
        term = "semantic loss" if loss == SEMANTIC else f"the {loss} regularizers"
        title = f"The {architecture} model with {term}"
        header, body = _table(sweep, sweeps.of(CLASS_ONLY), study, loss == SEMANTIC)
        caption = f"y is the class, z the findings, and * a model of the class alone. {source}"
        cells = [list(map(wording.Cell, line)) for line in [header, *body]]
        outputs |= {
            f"table-{number}": wording.Table(title, cells[0], cells[1:], caption) for number in numbers
        }
        if slices:
            figure = (figures.semantic if loss == SEMANTIC else figures.slices)(sweep)
            outputs[f"figure-{slices}"] = Plot(figure, f"{title}: inconsistency by weight. {source}")
        if grid:
            outputs[f"figure-{grid}"] = Plot(figures.grid(sweep), f"{title}: each pair of weights. {source}")
    return outputs


def _table(
    sweep: Sweep, class_only: Sweep, study: Results, one_weight: bool
) -> tuple[list[str], list[list[str]]]:
    """Return the header and body of a table like A.2 to A.8, along the grid's diagonal."""
    cells = sweep.diagonal()
    lines = {rule: f"R{number}, {rule}" for number, rule in enumerate(RULES, 1)} | _OF_CLASS
    lines |= {finding_key("accuracy", each.name): f"acc ({each.name})" for each in study.rules.variables}
    lines["finding_accuracy"] = "acc (z)"
    body = [
        [
            label,
            _entry(class_only, ZERO, metric) if metric in _OF_CLASS else "-",
            *(_entry(sweep, cell, metric) for cell in cells),
        ]
        for metric, label in lines.items()
    ]
    columns = [(class_only, ZERO), *((sweep, cell) for cell in cells)]
    body.append(["seeds", *(str(len(own.values(cell, "seed")) or "") for own, cell in columns)])
    weights = [f"{w1:g}" if one_weight else f"{w1:g}, {w2:g}" for w1, w2 in cells]
    return ["w" if one_weight else "w1, w2", "*", *weights], body


def _entry(sweep: Sweep, cell: Cell, metric: str) -> str:
    values = sweep.values(cell, metric)
    return " ".join(tables.with_spread("", values, 2)[:2]).strip() if len(values) else ""


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run("thesis", build, arguments)


if __name__ == "__main__":
    sys.exit(main())
