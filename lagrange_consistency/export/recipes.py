"""A row's recipe is all that decides it beside its seed. Only rows of one recipe are pooled as seeds."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from lagrange_consistency.results.format import KEY, TUNED
from lagrange_consistency.results.reader import Results
from lagrange_consistency.settings import Limits
from lagrange_consistency.studies.tracking.keys import as_text, can_grow

LONGEST_NAME = 40  # characters that a legend shows; past that, recipes are numbered and not described
CHANGE_NO_RESULT = ("device", "cuda_graph", "images_on_device", "reuse_graphs", "storage", "backbone_weights")
_DERIVED = ("warm_up_steps", "cosine", "one_label", "keep_most_accurate")  # from settings that remain
_OF_THE_RULES = ("regularizer", "shortcut_penalty")
# Recipes are compared among all rows, except for these settings, which differ by method or by eps anyway.
_COMPARED_WITHIN = {"budgets": ["eps"], "trials": ["method", "eps"]}
_OF_METHOD = "method."


def described_rows(studies: Sequence[Results]) -> pd.DataFrame:
    """Return the rows of all studies, each with its `study` as a position and its `recipe` as a dict."""
    lines = []
    for position, results in enumerate(studies):
        trials = dict(list(results.trials.groupby(KEY)))
        for line in results.rows.to_dict("records"):
            own = trials[tuple(line[name] for name in KEY)]
            lines.append(line | {"study": position, "recipe": _recipe(results, line, own)})
    return pd.DataFrame(lines)


def differing(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each row's value of the settings in which it differs from a row that it is compared with."""
    recipes, shown = pd.DataFrame(rows["recipe"].tolist(), index=rows.index), {}
    for name, values in recipes.items():
        within = ["method"] if str(name).startswith(_OF_METHOD) else _COMPARED_WITHIN.get(str(name))
        groups = [rows[each] for each in within] if within else [0] * len(rows)
        if (differs := values.groupby(groups).transform("nunique") > 1).any():
            shown[name] = values.where(differs)
    table = pd.DataFrame(shown, index=rows.index)
    if (digest := f"{_OF_METHOD}digest") in table:  # it adds something only where the settings are equal
        others = table.drop(columns=digest).fillna("")
        groups = [rows["method"], *(values for _, values in others.items())]
        table[digest] = table[digest].where(table[digest].groupby(groups).transform("nunique") > 1)
    return table.dropna(axis=1, how="all")


def labelled(rows: pd.DataFrame, always: Sequence[str] = ()) -> tuple[pd.Series, dict[str, str]]:
    """Return a name for each row's method that sets its recipe apart, and what any numbered recipes are.

    The settings in `always` are named even where all rows agree on them.
    """
    shown = differing(rows)
    for name in always:
        shown[name] = [recipe.get(name) for recipe in rows["recipe"]]
    about = [
        ", ".join(f"{str(name).removeprefix(_OF_METHOD)} {value}" for name, value in own.dropna().items())
        for _, own in shown.iterrows()
    ]
    numbered = {}
    if any(
        len(f"{method} ({own})") > LONGEST_NAME for method, own in zip(rows["method"], about, strict=True)
    ):
        numbered = {each: f"recipe {n}" for n, each in enumerate(dict.fromkeys(filter(None, about)), 1)}
    names = [
        f"{method} ({numbered.get(own, own)})" if own else method
        for method, own in zip(rows["method"], about, strict=True)
    ]
    return pd.Series(names, rows.index), {number: each for each, number in numbered.items()}


def _recipe(results: Results, line: dict[Any, Any], trials: pd.DataFrame) -> dict[str, str]:
    about, method = results.manifest, results.methods[line["method"]]
    left_out = CHANGE_NO_RESULT + _DERIVED + (() if method.trains_on_rules else _OF_THE_RULES)
    settings = about["settings"] | about["plan"] | {"kind": about["kind"], "code": line["code"]}
    if about.get("constraints"):
        settings["constraints"] = [*settings["constraints"], about["constraints"][:8]]
    recipe = {name: value for name, value in settings.items() if not (can_grow(name) or name in left_out)}
    recipe |= {f"{_OF_METHOD}{name}": value for name, value in method.settings.items()}
    (limits,) = [Limits(**each) for each in about["budgets"] if each["eps"] == line["eps"]]
    recipe["budgets"] = limits.by_rate(results.rules) or None
    if about["kind"] == "tuning":
        chosen = trials[trials["training"] == line["training"]].iloc[0]
        recipe |= {name: chosen[name] for name in TUNED if name in recipe}
        recipe["trials"] = about["settings"]["trials"]
    elif line["weights"]:
        recipe["trials"] = trials["trial"].max()
    if method.trains_on_rules and "share_budgets" in about["settings"]:
        recipe["share_budgets"] = about["settings"]["share_budgets"]
    return {name: as_text(value) for name, value in recipe.items()}
