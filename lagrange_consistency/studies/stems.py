"""With `share_budgets`, nearby budgets branch off one training, which is called their stem."""

from collections.abc import Sequence

from lagrange_consistency.settings import Limits
from lagrange_consistency.training.defaults import Plan

FEWEST = 3  # two budgets would save a sixth of their time
TIGHTER, LOOSER = 2.0, 2.5  # the largest factors between a branch's budget and its stem's


def stem_of(limits: Limits, budgets: Sequence[Limits], plan: Plan) -> Limits | None:
    """Return the budget whose training this one follows up to the branch step, which may be itself.

    A branch has few steps left, so it relies on the finish, and on going on from its own last checkpoint.
    """
    if len(budgets) < FEWEST or not plan.finish or plan.keep_most_accurate:
        return None
    left = sorted(budgets, key=lambda each: each.eps)
    while True:
        stem = _within(left, TIGHTER * left[0].eps)[-1]
        group = _within(left, LOOSER * stem.eps)
        if limits in group:
            return stem if len(group) > 1 else None
        left = left[len(group) :]


def _within(budgets: list[Limits], eps: float) -> list[Limits]:
    return [each for each in budgets if each.eps <= eps * (1 + 1e-9)]
