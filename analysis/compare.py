"""Which method is most accurate within each budget, over every logged study of one task?"""

import sys
import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from analysis import command, tables, variants
from analysis.logged import Options, read
from lagrange_consistency.errors import InputError
from lagrange_consistency.report.figures import frontier
from lagrange_consistency.report.style import styled
from lagrange_consistency.report.text import plain
from lagrange_consistency.results.format import KEY
from lagrange_consistency.settings import SHORTCUT, Comparison

METHODS = Comparison.methods


def build(options: Options) -> command.Outputs:
    """Rebuild the comparison's table and frontier from MLflow, pooling separate invocations."""
    logged = read(options)
    rows, findings = logged.rows, bool(logged.findings)
    if findings or SHORTCUT not in rows:
        rows = rows[[params["architecture"] != "class-only" for params in rows["params"]]]
    if rows.empty:
        raise InputError("these runs are of class-only models, which have no rates to compare")
    rows = in_order(variants.label(rows))
    outputs: dict[str, Any] = {
        "comparison": tables.comparison(rows, f"Methods at equal budget on {logged.task}.", findings=findings)
    }
    names = list(rows["method"].unique())
    for page, start in enumerate(range(0, len(names), len(METHODS)), 1):
        own = rows[rows["method"].isin(names[start : start + len(METHODS)])]
        outputs["frontier" if page == 1 else f"frontier-{page}"] = _frontier(own, findings)
    measures = [name for name in rows if name not in (*KEY, "params") and "/" not in name]
    return outputs | {"rows": rows[[*KEY, *sorted(measures)]]}


def in_order(rows: pd.DataFrame) -> pd.DataFrame:
    """The loosest budget first, and the methods as the command lists them."""
    place = [METHODS.index(params["method"]) for params in rows["params"]]
    ordered = rows.assign(place=place).sort_values(
        ["eps", "place", "method", "seed"], ascending=[False, *[True] * 3]
    )
    return ordered.drop(columns="place")


@styled()
def _frontier(rows: pd.DataFrame, findings: bool) -> Figure:
    """`frontier` has one look for each method, so a method's further variants borrow the unused looks."""
    first = rows.drop_duplicates("method")
    owners = {
        params["method"]: name
        for name, params in zip(first["method"][::-1], first["params"][::-1], strict=True)
    }
    spare = (method for method in METHODS if method not in owners)
    owners |= {next(spare): name for name in first["method"] if name not in owners.values()}
    borrowed = rows["method"].map({name: look for look, name in owners.items()})
    figure = frontier(rows.assign(method=borrowed), findings)
    if any(look != name for look, name in owners.items()) and figure.legends:
        handles, looks = figure.axes[0].get_legend_handles_labels()
        labels = [textwrap.fill(plain(owners[look]).plain, 62) for look in looks]
        figure.legends[0].remove()
        figure.legend(handles, labels, loc="outside upper center", ncols=2)
        figure.set_figheight(figure.get_figheight() + 0.1 * sum(label.count("\n") + 1 for label in labels))
    return figure


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run("compare", build, arguments)


if __name__ == "__main__":
    sys.exit(main())
