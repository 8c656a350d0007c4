"""`export_results` writes all the tables and figures of a paper."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from lagrange_consistency import storage
from lagrange_consistency.errors import InputError
from lagrange_consistency.export import detection, figures, files, tables
from lagrange_consistency.export.logged import downloaded
from lagrange_consistency.export.pooling import Pooled, open_study
from lagrange_consistency.export.selection import Selection
from lagrange_consistency.report.wording import Table, counted, listed
from lagrange_consistency.results.format import MANIFEST
from lagrange_consistency.results.frontier import frontiers
from lagrange_consistency.results.reader import Results


def export_results(
    folders: str | Path | Results | Iterable[str | Path | Results],
    out: str | Path,
    logged: Selection | None = None,
    say: Callable[[str], None] = print,
) -> list[Path]:
    """Write LaTeX and Markdown tables and PDF figures of finished studies, and return the files' paths.

    Args:
        folders: One results folder or several, of the same data. Of a row that two have, the last counts.
        out: The folder to write to. If it has any of the files already, nothing is written.
        logged: Which studies to read from MLflow too. Without folders, the default is all of them.
        say: Is given a line on what was written, and one on anything that was left out.
    """
    out, given = Path(out), [folders] if isinstance(folders, str | Path | Results) else list(folders)
    if (out / MANIFEST).exists() or out.is_file():
        raise InputError(f"{out} is a {'file' if out.is_file() else 'results folder'}; choose another --out")
    storage.refuse_existing(out / "main.tex")
    studies = [open_study(each.folder if isinstance(each, Results) else each) for each in given]
    with ExitStack() as stack:
        fetched = stack.enter_context(downloaded(logged or Selection())) if logged or not given else []
        results = Pooled([*comparable(fetched), *studies])
        written = files.write(outputs(results), out)
        rows = results.rows
    say(f"Wrote {counted(len(written), 'file')} on {counted(len(rows), 'row')} to {out}; see main.tex.")
    if results.differing:
        say(f"Rows that differ in {listed(results.differing)} are kept apart.")
    if not results.has_predictions:
        say("Some predictions or labels are not at hand, so intervals and curves are left out.")
    return written


def comparable(logged: Iterable[Results]) -> list[Results]:
    """Leave out the studies of class-only models if there are others, since they have no findings."""
    studies = list(logged)
    return [each for each in studies if each.manifest["plan"]["architecture"] != "class-only"] or studies


def outputs(results: Pooled) -> files.Outputs:
    """Build every table and figure that the results allow, by the stem of its files."""
    rows, findings, frontier = results.rows, bool(results.rules.findings), results.frontier
    found: dict[str, Any] = {"comparison": tables.comparison(results), "recipes": tables.recipes(results)}
    if results.has_predictions:
        found["differences"] = tables.differences(results)
    if findings and frontiers(results).duplicated(["method", "seed"]).any():
        found["equal-inconsistency"] = tables.at_equal_inconsistency(results)
    found["frontier"] = figures.accuracy_against_inconsistency(results)
    if findings and frontier.duplicated(["method", "eps", "seed"]).any():
        found["checkpoints"] = figures.checkpoints(results)

    builders: dict[str, Callable[[Pooled, float], Any]] = {"budgets": tables.budgets}
    if findings:
        builders["finding-accuracy"] = detection.finding_accuracies
    if results.has_predictions:
        builders |= {"classes": detection.classes} | ({"findings": detection.findings} if findings else {})
        if rows["auc"].notna().any():
            builders |= {"roc": figures.roc, "reliability": figures.reliability}
    for eps in (budgets := rows["eps"].unique()):
        suffix = f"-eps{eps}" * (len(budgets) > 1)
        found |= {f"{stem}{suffix}": build(results, eps) for stem, build in builders.items()}
    found["rows"] = pd.DataFrame(rows.drop(columns=["predictions", "model"]))
    return {stem: each for stem, each in found.items() if not isinstance(each, Table) or each.rows}
