"""These functions print results in the terminal."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from lagrange_consistency.logic.rules import RULES
from lagrange_consistency.report import verdicts
from lagrange_consistency.report.budgets import described
from lagrange_consistency.report.budgets import table as budget_table
from lagrange_consistency.report.headline import WHAT_TO_TRY
from lagrange_consistency.report.outline import outline
from lagrange_consistency.report.summary import RULE_RATES, measured
from lagrange_consistency.report.text import plain
from lagrange_consistency.report.wording import Cell, Table, listed, percent, rate, with_interval
from lagrange_consistency.results.reader import Results

WIDTH, WIDEST_NAME = 80, 36
_STYLES = {"good": "green", "doubt": "yellow", "bad": "red", "": ""}
_SHORT = {
    "Incompatibility": "Incomp.",
    "Insufficiency": "Insuff.",
    "Inconsistency": "Any rule",
    "Certified": "Cert",
}
_SCORES = {
    "balanced_accuracy": "Balanced accuracy, classes",
    "accuracy": "Accuracy, classes",
    "f1": "F1, classes",
    "auc_unmarked": "AUC, unmarked images",
    "f1_unmarked": "F1, unmarked images",
}
_FINDING_SCORES = {
    "finding_balanced_accuracy": "Balanced accuracy, findings",
    "finding_accuracy": "Accuracy, findings",
}

Lines = list[Sequence[Cell]]


def print_results(results: Results, console: Console) -> None:
    """Print the tables and the verdict for each eps, after the trials of a tuning study."""
    trials, sections, closing, _ = outline(results)
    _print_tables(console, trials)
    for section in sections:
        _print_tables(console, section.comparison, section.further_budgets, section.agreement)
        _print_tables(console, section.with_and_without, section.differences)
        _print_sentences(console, [section.headline, *section.remarks])
    console.print()
    console.print(plain(closing), style="dim" if sections else "bold")


def print_score(
    summary: Mapping[str, Any],
    budgets: Sequence[Mapping[str, Any]],
    console: Console,
    classes: Sequence[str] = (),
) -> None:
    """Print one model's `Score` on one cohort. With its `classes`, floors are shown as sensitivities."""
    learnt = not summary.get("near_chance")
    defaults = [{"rule": each["name"], "column": "", "method": "Model", "learnt": learnt} for each in budgets]
    lines = described(pd.DataFrame([a | dict(b) for a, b in zip(defaults, budgets, strict=True)]), classes)
    _print_tables(console, _scores(summary, set(lines["rule"])))
    sentences = ["None of the model's budgets can be counted on these images."]
    if lines["images"].any():
        caption = "Bounds are exact for independent images, and approximate where patients have several."
        _print_tables(console, budget_table(lines, "Budgets")._replace(caption=caption))
        missed = listed(lines["name"][~lines["met"]])
        sentences = [f"The model missed its budget for {missed}." if missed else "The model met its budget."]
        sentences += verdicts.certification(lines)
    if not learnt:
        sentences = [
            "The model did not learn, or what it learnt does not hold on these images: its balanced accuracy "
            "on classes is not clearly above chance, so its rates mean nothing.",
            WHAT_TO_TRY,
        ]
    if summary["collapsed"]:
        sentences.append(f"Collapse: {listed(summary['collapsed'].split('; '))}.")
    _print_sentences(console, sentences)


def _scores(summary: Mapping[str, Any], limited: set[str]) -> Table:
    """Lay out a score's summary. `limited` names the rates that have a budget."""
    # A score does not name the task's findings, but without them there is no trace of any.
    findings = pd.notna(summary["finding_accuracy"]) or summary["inconsistency"] > 0
    findings |= bool(limited & set(RULE_RATES))
    shown = {
        name.title(): f"{rate(summary[name])} ({rate(summary[f'{name}_upper'])})"
        for name in measured(summary, findings)
        if name not in RULES or name in limited or summary[name]  # a task may have only named rules
    }
    shown["AUC, classes"] = with_interval(
        *(summary.get(f"auc{end}", math.nan) for end in ("", "_low", "_high"))
    )
    labels = _SCORES | (_FINDING_SCORES if findings else {})
    shown |= {label: percent(summary[name]) for name, label in labels.items() if name in summary}
    header = [Cell("Measure"), Cell("Value (bound or interval)")]
    return Table("Scores", header, [list(map(Cell, pair)) for pair in shown.items()])


def _print_tables(console: Console, *shown: Table | None) -> None:
    for table in filter(None, shown):
        header = [cell._replace(text=_SHORT.get(cell.text, cell.text)) for cell in table.header]
        width = min(console.width, WIDTH)
        console.print()
        console.print(plain(table.title), style="bold")
        for part, (first, *rows) in enumerate(_parts([header, *table.rows], width)):
            console.line(part)
            drawn = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0, width=width)
            for position, cell in enumerate(first):
                side: Any = "right" if position else "left"
                drawn.add_column(_text(cell), justify=side, overflow="fold", no_wrap=position > 0)
            for row in rows:
                drawn.add_row(*map(_text, row))
            console.print(drawn)
        if table.caption:
            console.print(plain(table.caption), style="dim")


def _parts(lines: Lines, width: int) -> list[Lines]:
    """Split a table that is too wide into several of about equal length, each with the first column."""
    first, *others = (
        1 + max(cell_len(text) for cell in column for text in cell[:2]) for column in zip(*lines, strict=True)
    )
    room = width + 1 - min(first, WIDEST_NAME)
    for count in range(1, len(others) + 1):
        parts = np.array_split(np.arange(len(others)), count)
        if all(sum(others[column] for column in part) <= room for part in parts):
            break
    return [[[line[0], *(line[1 + column] for column in part)] for line in lines] for part in parts]


def _text(cell: Cell) -> Text:
    text = Text.assemble((plain(cell.text).plain, _STYLES[cell.tone]))
    return text.append(f"\n{plain(cell.below).plain}", "dim") if cell.below else text


def _print_sentences(console: Console, sentences: Iterable[str]) -> None:
    """Print the first sentence as the verdict, and list the others under it."""
    verdict, *others = sentences
    bullets = rich.table.Table.grid(rich.table.Column(width=2), rich.table.Column(overflow="fold"))
    for sentence in others:
        bullets.add_row("-", plain(sentence))
    console.print()
    console.print(plain(verdict), style="bold")
    console.print(bullets)
