"""These functions pool the rows of results.csv over seeds."""

from collections.abc import Container

import pandas as pd

from lagrange_consistency.settings import SHORTCUT

RULE_RATES = ("incompatibility", "insufficiency", "inconsistency")
RATES = (*RULE_RATES, SHORTCUT)
ACCURACIES = {"balanced_accuracy": "classes", "finding_balanced_accuracy": "findings"}
WITH_AND_WITHOUT = {
    "auc_unmarked": ("AUC", "unmarked"),
    "f1_unmarked": ("F1", "unmarked"),
    "auc": ("AUC", "all images"),
    "f1": ("F1", "all images"),
}
_AVERAGED = (*RATES, "budget_used", *ACCURACIES, *WITH_AND_WITHOUT, "changed", "trainings", "seconds")


def measured(columns: Container[str], findings: bool) -> list[str]:
    """Return the rates that say something: the rules' with findings, and `shortcut` with masks."""
    return [name for name in RATES if name in columns and (findings or name == SHORTCUT)]


def known_accuracies(rows: pd.DataFrame) -> list[str]:
    """Return the balanced accuracies that the scored images have labels for."""
    return [name for name in ACCURACIES if name in rows and rows[name].notna().any()]


def summarise(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each eps and method, in the order in which they first appear.

    A measure keeps its name for its mean, and `NAME_sd` is its standard deviation (NaN with one seed).
    `NAME_upper` is the highest seed's bound. `met` and `certified` count seeds, out of `seeds`.
    Columns that `rows` lacks are left out.
    """
    how = {"seeds": ("seed", "size")} | {name: (name, "sum") for name in ("met", "certified")}
    for name in _AVERAGED:
        how |= {name: (name, "mean"), f"{name}_sd": (name, "std"), f"{name}_upper": (f"{name}_upper", "max")}
    how = {name: (column, function) for name, (column, function) in how.items() if column in rows}
    summary = rows.groupby(["eps", "method"], sort=False).agg(**how).reset_index()
    order = summary.groupby("eps", sort=False).ngroup().argsort(kind="stable")
    return summary.iloc[order].reset_index(drop=True)
