"""A results folder of format 1 is read as one of format 2."""

from typing import Any

import pandas as pd

from lagrange_consistency.results.format import FORMAT, TABLES, TUNED, MethodInfo

CODE_OF_FORMAT_1 = "0.1.0"  # such folders recorded only their release
RECIPE_OF_FORMAT_1: dict[str, Any] = {"freeze": False, "self_training": False, "normalisation": "data"}
_METHODS = {
    "lagrangian": ("learns a weight for each rate while it trains, to hold the budget", True, True, False),
    "penalty": ("has a fixed weight for each rate", False, True, False),
    "semantic": ("has one fixed weight on semantic loss", False, True, False),
    "semantic-split": ("has a fixed weight on each rule's part of semantic loss", False, True, False),
    "surrogate": ("bounds the regularizers' values instead of the counted rates", False, True, False),
    "unconstrained": ("is trained on the labels alone", False, False, False),
    "repair": ("repairs the unconstrained model's predictions", False, False, True),
}
_WEIGHTS = {"penalty": "penalty_weights", "semantic-split": "penalty_weights", "semantic": "semantic_weight"}


def upgraded_manifest(old: dict[str, Any]) -> dict[str, Any]:
    """Return a manifest of format 1 with all that format 2 added."""
    settings = {"methods": ["lagrangian"], "min_sensitivity": [], "score_test": True} | old["settings"]
    methods = {}
    for name in settings["methods"]:
        given = {}
        if name in _WEIGHTS:
            weights = settings[_WEIGHTS[name]]
            weights = [weights] if isinstance(weights, int | float) else weights
            given = {"weights": weights, "shortcut_weight": settings["shortcut_weight"]}
        methods[name] = MethodInfo(*_METHODS[name], given)._asdict()
    plan = {"ranks": 1, "accumulate": 1, "precision": "auto"} | old["plan"]
    warm_up = settings["warm_up"] or (0.5 if plan["warm_up_steps"] == plan["steps"] // 2 else 0.1)
    plan |= {"warm_up": warm_up * (settings["warm_up"] != 0), "image_size": old["preprocessing"]["size"]}
    plan |= _recipe_added(plan)
    added = {"format": FORMAT, "first_format": 1, "code": CODE_OF_FORMAT_1, "absent_classes": {}}
    return old | added | {"settings": settings, "methods": methods, "plan": plan}


def upgraded_table(name: str, table: pd.DataFrame, manifest: dict[str, Any]) -> pd.DataFrame:
    """Return a table of format 1 with the columns that format 2 added. One that has them stays as it is."""
    if name == "results" and "code" not in table:
        return table.assign(code=CODE_OF_FORMAT_1)
    if name == "trials" and "freeze" not in table:
        return table.assign(**{key: value for key, value in _recipe_added(table).items() if key in TUNED})
    if name == "budgets" and "rule" not in table:
        about = pd.DataFrame([_about_budget(each) for each in table["name"]], columns=TABLES[name][-3:])
        return pd.concat([table, about], axis=1).assign(pooled=bool(manifest["settings"].get("folds")))
    return table


def upgraded_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return a training's record of format 1 with the keys that format 2 added."""
    return {"code": CODE_OF_FORMAT_1} | record | {"plan": _recipe_added(record["plan"]) | record["plan"]}


def training_key(record: dict[str, Any]) -> tuple[Any, ...]:
    """Return what tells a study's trainings apart. Format 1 hashed their names in another way."""
    recipe = (record["plan"][name] for name in TUNED)
    return record["method"], record["seed"], record["fold"], tuple(record["weights"]), record["eps"], *recipe


def _recipe_added(old: dict[str, Any] | pd.DataFrame) -> dict[str, Any]:
    """Return the settings that format 1 had no names for, for a plan or for a table of trials."""
    return RECIPE_OF_FORMAT_1 | {"head_learning_rate": old["learning_rate"]}


def _about_budget(name: str) -> tuple[str, str, str]:
    """Format 1 had a budget's rule, column and subgroup only in its name."""
    rule, _, part = name.partition(": ")
    column, is_column, value = part.partition(" = ")
    if part and not is_column:
        return rule, "predicted class", part.removeprefix("predicted ")
    return rule, column, value
