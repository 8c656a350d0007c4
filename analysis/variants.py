"""Which rows are seeds of the same thing."""

from collections.abc import Mapping

import pandas as pd

_PER_RUN = ("method", "eps", "seed", "fold", "weights", "device")
_DERIVED = ("warm_up_steps", "cosine", "one_label", "keep_most_accurate")  # from params that remain
_PENALTIES = ("penalty", "semantic-split")
_USED_BY = {
    "regularizer": ("lagrangian", "penalty", "surrogate"),
    "penalty_weights": _PENALTIES,
    "penalty_trials": _PENALTIES,
    "semantic_weight": ("semantic",),
    "semantic_trials": ("semantic",),
    "shortcut_penalty": ("lagrangian", "surrogate", "semantic", *_PENALTIES),
    "shortcut_weight": ("semantic", *_PENALTIES),
}
GIVEN = {"penalty_weights": "penalty_trials", "semantic_weight": "semantic_trials"}  # which they replace


def recipe(params: Mapping[str, str]) -> dict[str, str]:
    """The settings that decide a row, beside its method, eps and seed."""
    found = {
        name: value
        for name, value in params.items()
        if name not in _PER_RUN + _DERIVED and params["method"] in _USED_BY.get(name, [params["method"]])
    }
    for weights, trials in GIVEN.items():
        found.pop(weights if found.get(weights, "None") == "None" else trials, None)
    return found


def differing(recipes: pd.DataFrame) -> list[str]:
    """The settings that have several values, among the rows to which they apply."""
    return sorted(name for name in recipes if recipes[name].nunique(dropna=name in _USED_BY) > 1)


def label(rows: pd.DataFrame, *always: str) -> pd.DataFrame:
    """Add to each `method` its given weights, the settings `always`, and those that set its recipe apart.

    Of rows that then have the same method, eps and seed, the last is kept.
    """
    recipes = pd.DataFrame(map(recipe, rows["params"]), index=rows.index)
    shown = [name for name in dict.fromkeys([*GIVEN, *always, *differing(recipes)]) if name in recipes]
    about = [
        ", ".join(f"{name} {value}" for name, value in own.dropna().items())
        for _, own in recipes[shown].iterrows()
    ]
    names = [
        f"{method} ({own})" if own else method for method, own in zip(rows["method"], about, strict=True)
    ]
    return rows.assign(method=names).drop_duplicates(["method", "eps", "seed"], keep="last")
