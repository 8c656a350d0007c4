"""These helpers are shared by the experiments that print tables over several tasks."""

import sys
from pathlib import Path

import pandas as pd
from rich.console import Console

ROOT = Path("../shared/data")
LOG = Console(file=sys.stderr)  # so that standard output holds the tables alone
SCORES = {"balanced_accuracy": "classes", "finding_balanced_accuracy": "findings"}


def task_file(root: Path, task: str) -> Path | None:
    """Return the file of a task that is named without its .yaml, or None for the synthetic phantom."""
    return None if task == "phantom" else root / f"{task}.yaml"


def in_percent(rows: pd.DataFrame) -> dict[str, str]:
    """Return the mean balanced accuracies of some rows of results.csv."""
    return {name: f"{100 * rows[column].mean():.1f}" for column, name in SCORES.items()}


def markdown(table: pd.DataFrame) -> str:
    lines = [table.columns, ["---"] * table.shape[1], *table.astype(object).fillna("-").to_numpy()]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
