"""An outline is the part of a report that is words and tables, which the terminal and the page lay out."""

from typing import NamedTuple

import pandas as pd

from lagrange_consistency.report import budgets, roles, tables, verdicts
from lagrange_consistency.report.differences import difference_table, with_intervals
from lagrange_consistency.report.headline import headline
from lagrange_consistency.report.summary import measured
from lagrange_consistency.report.wording import Table
from lagrange_consistency.results.reader import Results
from lagrange_consistency.settings import SHORTCUT


class Section(NamedTuple):
    """A section is all that is said of one eps. A table that would be empty is None."""

    eps: float
    headline: str
    sound: bool  # the subject learnt, and met its budget in every seed without collapse
    remarks: list[str]
    comparison: Table
    further_budgets: Table | None  # the overall budgets that have no column in `comparison`
    agreement: Table | None  # AUC and kappa
    with_and_without: Table | None  # the marked images, if the task has masks
    differences: Table | None
    budgets: Table | None


class Outline(NamedTuple):
    """An outline has a section for each eps, or none if no trial was feasible."""

    trials: Table | None  # of a tuning study
    sections: list[Section]
    closing: str  # how to read the tables, or why there are none
    rows: pd.DataFrame  # the study's rows, with intervals


def outline(results: Results, anonymous: bool = False) -> Outline:
    """Build a study's outline. If `anonymous`, the values of a subgroup column are numbered."""
    manifest, rows, findings = results.manifest, results.rows, bool(results.rules.findings)
    trials = tables.trials(results.trials, rows, findings) if manifest["kind"] == "tuning" else None
    if rows.empty:
        return Outline(trials, [], verdicts.none_feasible(results.trials), rows)
    rows, places = with_intervals(results), {name: place for place, name in enumerate(results.methods)}
    everything = [
        table.sort_values("method", key=lambda names: names.map(places), kind="stable")
        for table in (rows, budgets.of_study(results, anonymous))
    ] + [difference_table(results)]
    sections = [
        _section(results, *(table[table["eps"] == eps] for table in everything))
        for eps in (limits["eps"] for limits in manifest["budgets"])
        if (rows["eps"] == eps).any()
    ]
    key = tables.comparison_key(rows, findings, bool(manifest["settings"].get("folds")))
    return Outline(trials, sections, f"{key} {verdicts.on_bounds(results)}", rows)


def _section(results: Results, rows: pd.DataFrame, lines: pd.DataFrame, found: pd.DataFrame) -> Section:
    eps, confidence, rules = rows["eps"].iloc[0], results.manifest["settings"]["confidence"], results.rules
    overall, shown = lines[lines["overall"]], measured(rows, bool(rules.findings))
    if rules.definitions:  # they are too many for a column each
        shown = [name for name in shown if name not in rules.names and name in ("inconsistency", SHORTCUT)]
    elif "inconsistency" not in set(overall["rule"]):
        shown = [name for name in shown if name != "inconsistency"]
    further = overall[~overall["rule"].isin(shown)]
    return Section(
        eps,
        headline(results, rows, lines),
        verdicts.is_sound(roles.subject(results, rows)),
        verdicts.remarks(results, rows, lines, found),
        tables.comparison(rows, overall, shown, bool(rules.findings)),
        budgets.table(further, "The rate of each budget", brief=True) if len(further) else None,
        tables.agreement(rows, confidence) if rows["auc"].notna().any() else None,
        tables.with_and_without(rows, results.truth["marked"]) if SHORTCUT in rows else None,
        tables.differences(found, confidence) if len(found) else None,
        budgets.table(lines, f"eps {eps:g}") if len(lines) else None,
    )
