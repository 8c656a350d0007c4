"""Results in the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from lagrange_consistency.report import tables, verdicts
from lagrange_consistency.report.outline import outline
from lagrange_consistency.report.summary import RULE_RATES, measured
from lagrange_consistency.report.text import plain
from lagrange_consistency.report.wording import Cell, Table, listed, percent, rate
from lagrange_consistency.results.reader import Results

WIDTH = 80
_STYLES = {"good": "green", "doubt": "yellow", "bad": "red", "": ""}
_SHORT = {
    "Incompatibility": "Incomp.",
    "Insufficiency": "Insuff.",
    "Inconsistency": "Either",
    "Certified": "Cert",
}
_SCORES = {
    "balanced_accuracy": "Balanced accuracy, classes",
    "accuracy": "Accuracy, classes",
    "auc": "AUC, classes",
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
    """A table and its verdicts for each eps, after the trials of a tuning study."""
    trials, sections, closing = outline(results)
    _print_tables(console, trials)
    for section in sections:
        _print_tables(console, section.comparison, section.with_and_without, section.differences)
        _print_sentences(console, [section.headline, *section.remarks])
    console.print()
    console.print(plain(closing), style="dim" if sections else "bold")


def print_score(summary: Mapping[str, Any], budgets: Sequence[Mapping[str, Any]], console: Console) -> None:
    """One model on one cohort, from the fields of a `Score`."""
    # A score does not name the task's findings, but without them there is no trace of any.
    findings = pd.notna(summary["finding_accuracy"]) or summary["inconsistency"] > 0
    findings |= any(each["name"] in RULE_RATES for each in budgets)
    labels = _SCORES | (_FINDING_SCORES if findings else {})
    measures = [
        *(
            [Cell(name.title()), Cell(f"{rate(summary[name])} ({rate(summary[f'{name}_upper'])})")]
            for name in measured(summary, findings)
        ),
        *([Cell(label), Cell(percent(summary[name]))] for name, label in labels.items() if name in summary),
    ]
    caption = "Bounds are exact for independent images, and approximate where patients have several."
    _print_tables(console, Table("Scores", [Cell("Measure"), Cell("Value (bound)")], measures))
    sentences = ["None of the model's budgets can be counted on these images."]
    if any(each["images"] for each in budgets):
        own = pd.DataFrame(budgets).assign(method="Model")
        _print_tables(console, tables.budgets(own, "Budgets")._replace(caption=caption))
        missed = listed(own["name"][~own["met"]])
        sentences = [f"The model missed its budget for {missed}." if missed else "The model met its budget."]
        sentences += verdicts.certification(own)
    if summary["collapsed"]:
        sentences.append(f"Collapse: {listed(summary['collapsed'].split('; '))}.")
    _print_sentences(console, sentences)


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
                drawn.add_column(_text(cell), justify="right" if position else "left", overflow="fold")
            for row in rows:
                drawn.add_row(*map(_text, row))
            console.print(drawn)
        if table.caption:
            console.print(plain(table.caption), style="dim")


def _parts(lines: Lines, width: int) -> list[Lines]:
    """A table of many columns that is too wide gives its last three to a second one."""
    columns = list(zip(*lines, strict=True))
    needed = sum(1 + max(cell_len(text) for cell in column for text in cell[:2]) for column in columns) - 1
    if needed <= width or len(columns) < 8:
        return [lines]
    return [[line[:-3] for line in lines], [[line[0], *line[-3:]] for line in lines]]


def _text(cell: Cell) -> Text:
    text = Text.assemble((plain(cell.text).plain, _STYLES[cell.tone]))
    return text.append(f"\n{plain(cell.below).plain}", "dim") if cell.below else text


def _print_sentences(console: Console, sentences: Iterable[str]) -> None:
    """The first is the verdict, and the others are listed under it."""
    verdict, *others = sentences
    bullets = rich.table.Table.grid(rich.table.Column(width=2), rich.table.Column(overflow="fold"))
    for sentence in others:
        bullets.add_row("-", plain(sentence))
    console.print()
    console.print(plain(verdict), style="bold")
    console.print(bullets)
