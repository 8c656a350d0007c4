"""The figures and tables of Wang (2022), and its regularizers at equal budget, from logged runs."""

import sys
from collections.abc import Sequence
from typing import Any

from analysis import command, tables, variants
from analysis import thesis_figures as figures
from analysis.compare import in_order
from analysis.logged import Logged, Options, read
from analysis.sweeps import CLASS_ONLY, SEMANTIC, ZERO, Cell, Sweep, Sweeps, is_fixed
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import RULES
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


def build(options: Options) -> command.Outputs:
    """Rebuild the thesis's figures and tables from the runs in MLflow that have the preset `thesis`."""
    logged = read(options, preset="thesis")
    rows, params = logged.rows, logged.rows["params"]
    fixed = params.map(is_fixed)
    outputs = _sweeps(Sweeps(rows[fixed]), logged) if fixed.any() else {}
    if len(at_budget := rows[~fixed & params.map(lambda own: own["finish"] == "True")]):
        title = f"The regularizers at equal budget on {logged.task}; exact is semantic loss split by rule."
        outputs["table-equal-budget"] = tables.comparison(
            in_order(variants.label(at_budget, "regularizer")), title, 2
        )
    if not outputs:
        raise InputError(
            "no run is a cell of the thesis's experiments; python -m experiments.thesis makes them"
        )
    return dict(sorted(outputs.items()))


def _sweeps(sweeps: Sweeps, logged: Logged) -> dict[str, Any]:
    """A sweep with no weight above zero is left out."""
    outputs: dict[str, Any] = {}
    if (plain := sweeps.of("joint")).cells:
        outputs["figure-4-1"] = figures.by_predicted_class(plain, logged.classes)
    for architecture, loss, numbers, slices, grid in LAYOUT:
        sweep = sweeps.of(architecture, loss)
        if not sweep.cells.keys() - {ZERO}:
            continue
        about = (
            f"{architecture} model with {'semantic loss' if loss == SEMANTIC else f'the {loss} regularizers'}"
        )
        table = _table(sweep, sweeps.of(CLASS_ONLY), logged, about, loss == SEMANTIC)
        outputs |= {f"table-{number}": table for number in numbers}
        if slices:
            outputs[f"figure-{slices}"] = (figures.semantic if loss == SEMANTIC else figures.slices)(sweep)
        if grid:
            outputs[f"figure-{grid}"] = figures.grid(sweep)
    return outputs


def _table(sweep: Sweep, class_only: Sweep, logged: Logged, about: str, one_weight: bool) -> tables.Table:
    """Laid out as tables A.2 to A.8, along the grid's diagonal."""
    cells = sweep.diagonal()
    lines = {rule: f"R{number}, {rule}" for number, rule in enumerate(RULES, 1)} | _OF_CLASS
    lines |= {finding_key("accuracy", name): f"acc ({name})" for name in logged.findings}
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
    caption = (
        f"The {about} on {logged.task}: inconsistency, and accuracy on the class y and the findings z. "
        "* is a model of the class alone. Means over seeds on the test split, ± 2 standard deviations."
    )
    return tables.Table(caption, ["w" if one_weight else "w1, w2", "*", *weights], body)


def _entry(sweep: Sweep, cell: Cell, metric: str) -> str:
    values = sweep.values(cell, metric)
    return tables.spread(values.mean(), 2 * values.std())


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run("thesis", build, arguments)


if __name__ == "__main__":
    sys.exit(main())
