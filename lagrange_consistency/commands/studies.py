"""These subcommands train."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import arg

from lagrange_consistency.commands.output import DONE, MISSED
from lagrange_consistency.settings import Comparison, Study, Tuning

if TYPE_CHECKING:
    from lagrange_consistency.results.reader import Results


def budget(settings: Annotated[Comparison, arg(name="")]) -> int:
    """Train under a budget, and compare the baselines at that same budget."""
    from lagrange_consistency import compare

    return _run(compare, settings)


def tune(settings: Annotated[Tuning, arg(name="")]) -> int:
    """Search the recipe for the most accurate model within the budget."""
    from lagrange_consistency import tune

    return _run(tune, settings)


def _run(study: Callable[[Any], "Results"], settings: Study) -> int:
    """Run a study, and return whether the rows that were asked of its main methods met their budgets."""
    from lagrange_consistency.training import ranks
    from lagrange_consistency.training.device import keep_freed_memory

    keep_freed_memory()
    results = study(settings)
    if ranks.own():  # on another machine it has no results to read
        return DONE
    rows, main = results.rows, [method.name for method in settings.all_methods() if method.is_main]
    eps, seeds = [limits.eps for limits in settings.budgets()], settings.all_seeds()
    asked = rows[rows["method"].isin(main) & rows["eps"].isin(eps) & rows["seed"].isin(seeds)]
    met = asked.get("met" if settings.score_test else "within_target")
    return DONE if len(rows) and (asked.empty or met.all()) else MISSED
