"""The tables that `check` prints, which show a task as the program understands it."""

import math
from collections.abc import Callable

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from lagrange_consistency.data.schema import SPLITS, UNKNOWN, Cohort
from lagrange_consistency.logic.rules import RULES
from lagrange_consistency.report.text import plain

SHOWN = 12  # raw values listed for one meaning

Splits = dict[str, np.ndarray]


def print_check(cohort: Cohort, console: Console, smallest_eps: Callable[[np.ndarray], float]) -> None:
    """Print how a task is read. `smallest_eps` is called with the groups of a split's images."""
    splits = {name: cohort.rows(name) for name in SPLITS}
    for table in (
        _steps(cohort),
        _readings(cohort),
        _classes("Images by class", cohort, splits),
        *([_classes("Marked images by class", cohort, _marked(cohort, splits))] if cohort.mask_paths else []),
        _findings(cohort, splits),
        _categories(cohort, splits),
        *_rules(cohort),
        _sizes(cohort, splits, smallest_eps),
    ):
        if table.row_count:
            console.print(table)


def _table(title: str, names: list[str], numbers: list[str]) -> Table:
    table = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE, min_width=len(title))
    for name in names + numbers:
        table.add_column(name, justify="right" if name in numbers else "left", overflow="fold")
    return table


def _steps(cohort: Cohort) -> Table:
    table = _table("Rows after each step", ["Step"], ["Rows"])
    for step, count in cohort.steps:
        table.add_row(plain(step), f"{count:,}")
    return table


def _readings(cohort: Cohort) -> Table:
    table = _table("How each value is read", ["Label", "Read as", "Raw values (rows)"], [])
    for reading in cohort.readings:
        by_meaning: dict[str, list[str]] = {}
        for raw, meaning, count in sorted(reading.values, key=lambda value: -value[2]):
            by_meaning.setdefault(meaning, []).append(f"{repr(raw) if raw else 'empty'} ({count:,})")
        name = reading.target + (f", from {reading.column}" if reading.column != reading.target else "")
        for meaning, raws in sorted(by_meaning.items()):
            more = f" and {len(raws) - SHOWN:,} more" if len(raws) > SHOWN else ""
            table.add_row(plain(name), plain(meaning), plain(", ".join(raws[:SHOWN]) + more))
            name = ""
    return table


def _marked(cohort: Cohort, splits: Splits) -> Splits:
    marked = np.array([path is not None for path in cohort.mask_paths or ()])
    return {name: rows[marked[rows]] for name, rows in splits.items()}


def _classes(title: str, cohort: Cohort, splits: Splits) -> Table:
    table = _table(title, ["Class"], list(splits))
    for index, name in [*enumerate(cohort.rules.classes), (UNKNOWN, "(unknown)")]:
        table.add_row(
            plain(name), *(f"{(cohort.classes[rows] == index).sum():,}" for rows in splits.values())
        )
    return table


def _findings(cohort: Cohort, splits: Splits) -> Table:
    table = _table("Images by finding: present / absent / unknown", ["Finding"], list(splits))
    for name, categories, columns in cohort.rules.variables:
        labels = cohort.findings[:, columns[0]]
        if not categories:
            counts = (
                [(labels[rows] == state).sum() for state in (1, 0, UNKNOWN)] for rows in splits.values()
            )
            table.add_row(plain(name), *(" / ".join(f"{count:,}" for count in own) for own in counts))
    return table


def _categories(cohort: Cohort, splits: Splits) -> Table:
    table = _table("Images by category", ["Finding", "Category"], list(splits))
    for name, categories, columns in cohort.rules.categorical:
        members = [cohort.findings[:, column] == 1 for column in columns]
        members.append(cohort.findings[:, columns[0]] == UNKNOWN)
        for index, (category, member) in enumerate(zip([*categories, "(unknown)"], members, strict=True)):
            counts = (f"{member[rows].sum():,}" for rows in splits.values())
            table.add_row(plain("" if index else name), plain(category), *counts)
    return table


def _rules(cohort: Cohort) -> list[Table]:
    """Each rule in words with the labels that surely break it, and the classes' own lists by class."""
    rules = cohort.rules
    if not rules.findings and not rules.definitions:
        return []
    broken, used = rules.broken_by(cohort.classes, cohort.findings), cohort.split != ""
    table = _table("Rules, and the labels that surely break them", ["Rule", "In words"], ["Images"])
    for rule, own in zip(rules.each, broken.T, strict=True):
        # Only an image with a class can break the lists of a class.
        judged = used & (cohort.classes != UNKNOWN) if rule.name in RULES else used
        first = f" First broken on {_examples(cohort, own & used, 1)}." if (own & used).any() else ""
        budget = f" (eps {rule.eps:g})" if rule.eps else ""
        table.add_row(plain(rule.name + budget), plain(rule.words + first), _share(own[judged]))
    if not rules.definitions:
        return [table, _breaks_by_class(cohort, broken)]
    table.add_row("(any rule)", "", _share(broken[used].sum(axis=1) > 0))
    return [table, _breaks_by_class(cohort, broken[:, : len(RULES)])] if rules.names[0] in RULES else [table]


def _breaks_by_class(cohort: Cohort, broken: np.ndarray) -> Table:
    table = _table("Labels that surely break a class's lists", ["Class"], [*RULES, "either"])
    broken = np.column_stack([broken, broken.any(axis=1)])
    used = (cohort.split != "") & (cohort.classes != UNKNOWN)
    members = [(name, cohort.classes == index) for index, name in enumerate(cohort.rules.classes)]
    for name, member in [*members, ("(all)", used)]:
        if len(rows := np.flatnonzero(member & used)):
            table.add_row(plain(name), *map(_share, broken[rows].T))
    if examples := _examples(cohort, used & broken[:, -1], 3):
        table.caption, table.caption_justify = plain(f"For example: {examples}"), "left"
    return table


def _share(broken: np.ndarray) -> str:
    return f"{broken.sum():,} ({broken.sum() / max(len(broken), 1):.1%})"


def _examples(cohort: Cohort, chosen: np.ndarray, most: int) -> str:
    return ", ".join((cohort.places or cohort.names)[row] for row in np.flatnonzero(chosen)[:most])


def _sizes(cohort: Cohort, splits: Splits, smallest_eps: Callable[[np.ndarray], float]) -> Table:
    table = _table("Splits", ["Split"], ["Images", "Groups", "Smallest eps it can certify"])
    marked = _marked(cohort, splits) if cohort.mask_paths else {}
    for name, rows in (splits | {f"{name}, marked": rows for name, rows in marked.items()}).items():
        groups, eps = cohort.groups[rows], ""
        if not name.startswith("train"):
            smallest = smallest_eps(groups) if len(rows) else 1.0
            eps = f"{math.ceil(round(smallest * 1e4, 6)) / 1e4:.4f}" if smallest < 1 else "none"
        table.add_row(name, f"{len(rows):,}", f"{len(np.unique(groups)):,}", eps)
    if aside := len(cohort.rows("")):
        table.add_row("(set aside)", f"{aside:,}")
    return table
