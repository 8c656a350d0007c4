"""The part of a report that is words and tables, for the terminal and the page to lay out."""

from typing import NamedTuple

import pandas as pd

from lagrange_consistency.report import tables, verdicts
from lagrange_consistency.report.differences import difference_table
from lagrange_consistency.report.wording import Table
from lagrange_consistency.results.reader import Results
from lagrange_consistency.settings import SHORTCUT


class Section(NamedTuple):
    """All that is said of one eps."""

    eps: float
    headline: str
    sound: bool  # met in every seed, without collapse
    remarks: list[str]
    comparison: Table
    with_and_without: Table | None  # the marked images, if the task has masks
    differences: Table | None
    budgets: Table


class Outline(NamedTuple):
    trials: Table | None  # of a tuning study
    sections: list[Section]  # none if no trial was feasible
    closing: str  # how to read the tables, or why there are none


def outline(results: Results, anonymous: bool = False) -> Outline:
    """If `anonymous`, the values of a subgroup column are numbered, since they could be patients' ids."""
    manifest, rows = results.manifest, results.rows
    findings, masks = bool(results.rules.findings), SHORTCUT in rows
    trials = tables.trials(results.trials, rows, findings) if manifest["kind"] == "tuning" else None
    if rows.empty:
        return Outline(trials, [], verdicts.none_feasible(results.trials))
    every_budget = _numbered(results.budgets) if anonymous else results.budgets
    sections, everything = [], (rows, every_budget, difference_table(results).query("metric != 'auc'"))
    for limits in manifest["budgets"]:
        eps = limits["eps"]
        own, budgets, found = (table[table["eps"] == eps] for table in everything)
        if not findings and limits.get(SHORTCUT):
            budgets = budgets[budgets["name"].str.startswith(SHORTCUT)]
        subject = verdicts.subject(own)
        sections.append(
            Section(
                eps,
                verdicts.headline(results, own),
                subject["met"].all() and not any(subject["collapsed"]),
                verdicts.remarks(results, own, budgets, found),
                tables.comparison(own, limits, findings),
                tables.with_and_without(own, results.truth["marked"]) if masks else None,
                tables.differences(found, manifest["settings"]["confidence"]) if len(found) else None,
                tables.budgets(budgets, f"eps {eps:g}"),
            )
        )
    key = tables.comparison_key(rows["seed"].nunique(), findings, masks)
    return Outline(trials, sections, f"{key} {verdicts.on_bounds(results)}")


def _numbered(budgets: pd.DataFrame) -> pd.DataFrame:
    start, equals, value = budgets["name"].str.partition(" = ").to_numpy().T
    numbers = pd.factorize(value)[0]  # the overall budgets come first, so subgroups start at 1
    names = [
        f"{name} #{number}" if named else name
        for name, named, number in zip(start, equals, numbers, strict=True)
    ]
    return budgets.assign(name=names)
