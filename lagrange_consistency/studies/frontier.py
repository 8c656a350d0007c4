"""Which budgets of a frontier share most of one training."""

from collections.abc import Sequence

from lagrange_consistency.settings import Limits
from lagrange_consistency.training.defaults import Plan

FEWEST = 3  # two budgets would save a sixth of their time
REACH = 5.0  # the largest factor between a budget and its stem's


def stem_of(limits: Limits, budgets: Sequence[Limits], plan: Plan) -> Limits | None:
    """The middle budget, if this one may follow its training up to the plan's branch step.

    A branch has few steps left, so it relies on the finish, and on going on from its own last checkpoint.
    """
    if len(budgets) < FEWEST or not plan.finish or plan.keep_most_accurate:
        return None
    middle = sorted(budgets, key=lambda each: each.eps)[(len(budgets) - 1) // 2]
    return middle if round(max(limits.eps / middle.eps, middle.eps / limits.eps), 6) <= REACH else None
