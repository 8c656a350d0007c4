"""These functions find the methods that play a part in the report by what they do, not by their names."""

import pandas as pd

from lagrange_consistency.results.reader import Results


def subject_name(results: Results, rows: pd.DataFrame) -> str:
    """Return the method of `rows` that the report is about.

    It is the study's first main method, or else the first that trains on the rules or changes answers.
    """
    methods, present = results.methods, set(rows["method"])

    def rank(name: str) -> tuple[bool, bool, bool]:
        info = methods[name]
        uses_rules = info.is_main or info.trains_on_rules
        return not info.is_main, not uses_rules, not (uses_rules or info.changes_answers)

    return min((name for name in methods if name in present), key=rank)


def subject(results: Results, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the lines of a table that belong to the method that the report is about."""
    return rows[rows["method"] == subject_name(results, rows)]


def baseline_name(results: Results, rows: pd.DataFrame) -> str | None:
    """Return the first method of `rows` that neither trains on the rules nor changes answers."""
    return _first(results, rows, False)


def repaired_name(results: Results, rows: pd.DataFrame) -> str | None:
    """Return the first method of `rows` that both trains on the rules and changes answers."""
    return _first(results, rows, True)


def _first(results: Results, rows: pd.DataFrame, does_both: bool) -> str | None:
    present = set(rows["method"])
    fitting = (
        name
        for name, info in results.methods.items()
        if name in present and info.trains_on_rules == info.changes_answers == does_both
    )
    return next(fitting, None)
