"""The subcommands that train."""

from typing import TYPE_CHECKING, Annotated

from tyro.conf import arg

from lagrange_consistency.settings import Comparison, Tuning

if TYPE_CHECKING:
    from lagrange_consistency.results.reader import Results

from lagrange_consistency.commands.output import DONE, MISSED


def budget(settings: Annotated[Comparison, arg(name="")]) -> int:
    """Train under a budget, and compare the baselines at that same budget."""
    from lagrange_consistency import compare

    return _status(compare(settings))


def tune(settings: Annotated[Tuning, arg(name="")]) -> int:
    """Search the recipe for the most accurate model within the budget."""
    from lagrange_consistency import tune

    return _status(tune(settings))


def _status(results: "Results") -> int:
    from lagrange_consistency.training import ranks

    if ranks.own():  # on another machine it has no results to read
        return DONE
    rows = results.rows
    return DONE if len(rows) and rows.loc[rows["method"] == "lagrangian", "met"].all() else MISSED
