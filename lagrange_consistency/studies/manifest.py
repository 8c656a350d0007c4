"""A study's manifest describes it, and decides whether a results folder may grow by its rows."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from lagrange_consistency import __version__, storage
from lagrange_consistency.data.schema import SPLITS, Augmentation
from lagrange_consistency.errors import InputError
from lagrange_consistency.methods.method import Method
from lagrange_consistency.models.backbones import backbone_name
from lagrange_consistency.provenance import code_digest, object_digest
from lagrange_consistency.results.format import FORMAT, MethodInfo
from lagrange_consistency.results.rows import Row
from lagrange_consistency.settings import Limits, Recipe, Study, Tuning
from lagrange_consistency.studies.data import StudyData
from lagrange_consistency.studies.preparation import absent_classes, notes_on
from lagrange_consistency.training.defaults import SPEED_ONLY, Plan

Manifest = dict[str, Any]
NOT_STORED = ("recipe", "data", "out", "log_images", "storage", "mlflow", "jobs", "scheduler")
"""These settings change no result. Two of them may hold a password."""
BY_ROW = (
    *("seeds", "methods", "eps", "eps_incompatible", "eps_insufficient", "eps_total", "eps_shortcut"),
    *("penalty_weights", "semantic_weight", "shortcut_weight", "dual_step_size"),
)
"""These settings say which rows a comparison has, so they may differ when it grows."""
FREE = (
    *(
        "trials",
        "penalty_trials",
        "semantic_trials",
        "dual_trials",
        "parallel",
        "share_budgets",
        "score_test",
    ),
    *("device", "backbone_weights", *SPEED_ONLY),
)
"""These may differ too. The kind of device and the content of the weights are compared in their place."""


def stored_settings(study: Study) -> dict[str, Any]:
    """Return a study's settings as plain values, with names for the objects among them."""
    settings = {f.name: getattr(each, f.name) for each in (study, study.recipe) for f in fields(each)}
    settings |= {
        "seeds": study.all_seeds(),
        "eps": [limits.eps for limits in study.budgets()],
        "methods": [method.name for method in study.all_methods()],
        "constraints": [getattr(each, "name", None) for each in study.constraints],
        "backbone": None if study.recipe.backbone is None else backbone_name(study.recipe.backbone),
    }
    if isinstance(study, Tuning):
        settings["backbones"] = list(map(backbone_name, study.backbones))
    return _plain({name: value for name, value in settings.items() if name not in NOT_STORED})


def method_info(method: Method, digest: str) -> dict[str, Any]:
    flags = method.is_main, method.trains_on_rules, method.changes_answers
    return _plain(MethodInfo(method.label, *flags, method.settings() | {"digest": digest})._asdict())


def describe(
    study: Study, data: StudyData, plan: Plan, budgets: Sequence[Limits], methods: Manifest
) -> Manifest:
    """Build a study's manifest. `methods` holds each method's `method_info` by name."""
    dataset, validator = data.splits[0]
    facts, settings = validator.facts, stored_settings(study) | {"methods": list(methods)}
    manifest = {
        "format": FORMAT,
        "release": __version__,
        "code": code_digest(),
        "kind": type(study).__name__.lower(),
        "task": dataset.cohort.name,
        "fingerprint": data.fingerprint,
        "subgroups": storage.digest(facts.subgroup_values, facts.subgroups),
        "constraints": storage.digest(object_digest(study.constraints), facts.columns)
        if study.constraints
        else "",
        "rules": dataset.cohort.rules.to_names(),
        "ordinal": dataset.cohort.ordinal,
        "images": {split: len(dataset.cohort.rows(split)) for split in SPLITS},
        "absent_classes": absent_classes(data),
        "preprocessing": asdict(data.preprocessing),
        "plan": plan.describe(),
        "settings": settings,
        "methods": methods,
        "budgets": [asdict(limits) for limits in budgets],
        "trainings": "trainings",
    }
    # It names the default folder, so anything that could change a result gives a new one.
    kept = {name: value for name, value in settings.items() if name not in ("trials", "backbone_weights")}
    manifest["identity"] = storage.digest(manifest | {"settings": kept, "plan": plan.identity()}, data.key)
    return _plain(manifest | {"notes": notes_on(data, budgets)})


def check_settings(old: Manifest, study: Study, folder: Path) -> None:
    """Refuse settings whose rows could not stand beside those of the study in `folder`."""
    if old["kind"] != type(study).__name__.lower():
        raise _refusal(folder, f"a {old['kind']}")
    ignored = FREE if isinstance(study, Tuning) else FREE + BY_ROW
    defaults = stored_settings(type(study)())  # for the settings that came after the folder was written
    for name, value in stored_settings(study).items():
        given = old["settings"].get(name, defaults[name])
        chosen = old["plan"].get(name, given) if given is None else given
        if name not in ignored and value not in (given, chosen):
            raise _refusal(folder, f"another --{name.replace('_', '-')}")


def stored_recipe(old: Manifest, recipe: Recipe) -> Recipe:
    """Fill in what a recipe leaves open as the stored study did, even if the defaults have changed since."""
    unset = [f.name for f in fields(recipe) if getattr(recipe, f.name) is None and f.name not in FREE]
    return replace(recipe, **{name: old["plan"][name] for name in unset if name in old["plan"]})


def stored_augmentation(old: Manifest, of_task: Augmentation) -> Augmentation:
    """Fill in what a task leaves open as the stored study did. Format 1 chose flips and turns by a test."""
    unset = [name for name, value in asdict(of_task).items() if value is None]
    stored = old["plan"]["augmentation"] if old.get("first_format") == 1 else {}
    return replace(of_task, **{name: stored[name] for name in unset if name in stored})


def check_same_study(old: Manifest, new: Manifest, folder: Path) -> None:
    """Refuse other data, constraints, weights or devices than those of the study in `folder`."""
    causes = {
        "fingerprint": "other images, labels or rules",
        "subgroups": "other subgroups",
        "constraints": "other constraints",
        "augmentation": "another augmentation",
        "backbone_digest": "another backbone or other weights",
        "ranks": "another number of ranks",
        "device": "another kind of device",
    }
    before, now = (each | each["plan"] | {"device": each["plan"]["device"][:3]} for each in (old, new))
    for name, cause in causes.items():
        if before.get(name, now[name]) != now[name]:
            raise _refusal(folder, cause)
    if bool(old["plan"]["backbone_weights"]) != bool(new["plan"]["backbone_weights"]):
        raise _refusal(folder, causes["backbone_digest"])


def check_rows(rows: Iterable[Row], new: Manifest, folder: Path) -> None:
    """Refuse a method or a budget that has the name of a finished row's, but is not the same."""
    budgets = {each["eps"]: each for each in new["budgets"]}
    for row in rows:
        method, eps, _ = row.key
        if method in new["methods"] and not _agrees(
            row.method["settings"], new["methods"][method]["settings"]
        ):
            raise _refusal(folder, f"other settings or code for the method {method}")
        if eps in budgets and not _agrees(row.limits, budgets[eps]):
            raise _refusal(folder, f"other budgets at eps {eps:g}")
        if row.is_scored and not new["settings"]["score_test"]:
            raise _refusal(folder, "a study whose test split was scored")


def grown(old: Manifest | None, new: Manifest, rows: Sequence[Row]) -> Manifest:
    """Return the manifest of a folder that holds `rows`. Earlier seeds, methods and eps come first."""
    first = old or new
    order = {name: [*first["settings"][name], *new["settings"][name]] for name in ("methods", "eps", "seeds")}
    for position, (name, listed) in enumerate(order.items()):
        held = [row.key[position] for row in rows] or listed
        order[name] = [each for each in dict.fromkeys([*listed, *held]) if each in held]
    methods = first["methods"] | new["methods"] | {row.key[0]: row.method for row in rows}
    budgets = {each["eps"]: each for each in [*new["budgets"], *(row.limits for row in rows)]}
    kept = {name: first[name] for name in ("identity", "task", "first_format", "plan") if name in first}
    return (
        new
        | kept
        | {
            "settings": first["settings"]
            | {name: new["settings"][name] for name in FREE if name in new["settings"]}
            | order,
            "methods": {name: methods[name] for name in order["methods"]},
            "budgets": [budgets[eps] for eps in order["eps"]],
            "notes": list(dict.fromkeys([*first["notes"], *new["notes"]])),
        }
    )


def _agrees(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """Compare on the keys that both have, since an earlier release stored fewer."""
    return all(new.get(name, value) == value for name, value in old.items())


def _plain(content: Manifest) -> Manifest:
    return dict(json.loads(json.dumps(content, default=str)))


def _refusal(folder: Path, cause: str) -> InputError:
    return InputError(f"{folder} holds the results of {cause}; choose another --out")
