"""What `check` prints: a task as the program understands it."""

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
    """`smallest_eps` takes the groups of a split's images. The notes of `check_splits` are not printed."""
    splits = {name: cohort.rows(name) for name in SPLITS}
    for table in (
        _readings(cohort),
        _classes("Images by class", cohort, splits),
        *([_classes("Marked images by class", cohort, _marked(cohort, splits))] if cohort.mask_paths else []),
        _findings(cohort, splits),
        _breaks(cohort),
        _sizes(cohort, splits, smallest_eps),
    ):
        if table.row_count:
            console.print(table)


def _table(title: str, names: list[str], numbers: list[str]) -> Table:
    table = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE, min_width=len(title))
    for name in names + numbers:
        table.add_column(name, justify="right" if name in numbers else "left", overflow="fold")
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
    for name, labels in zip(cohort.rules.findings, cohort.findings.T, strict=True):
        counts = ([(labels[rows] == state).sum() for state in (1, 0, UNKNOWN)] for rows in splits.values())
        table.add_row(plain(name), *(" / ".join(f"{count:,}" for count in own) for own in counts))
    return table


def _breaks(cohort: Cohort) -> Table:
    table = _table("Labels that surely break a rule", ["Class"], [*RULES, "either"])
    if not cohort.rules.findings:
        return table
    broken = cohort.rules.broken_by(cohort.classes, cohort.findings)
    broken = np.column_stack([broken, broken.any(axis=1)])
    used = (cohort.split != "") & (cohort.classes != UNKNOWN)
    members = [(name, cohort.classes == index) for index, name in enumerate(cohort.rules.classes)]
    for name, member in [*members, ("(all)", used)]:
        if len(rows := np.flatnonzero(member & used)):
            counts = [f"{count:,} ({count / len(rows):.1%})" for count in broken[rows].sum(axis=0)]
            table.add_row(plain(name), *counts)
    if first := [(cohort.places or cohort.names)[row] for row in np.flatnonzero(used & broken[:, -1])[:3]]:
        table.caption, table.caption_justify = plain(f"For example: {', '.join(first)}"), "left"
    return table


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
