"""These are the names that logging writes to MLflow, and that exporting reads."""

import re

from lagrange_consistency import storage

EXPERIMENT = "lagrange-consistency"
PARENT = "mlflow.parentRunId"
# These are the values of the tag `role`.
STUDY, TRAINING, RESULT, REPLACED, FRONTIER = "study", "training", "result", "replaced", "frontier"
_GROWING = re.compile(
    r"seeds|methods|eps(_.*)?|(.*_)?trials|(penalty|semantic|shortcut)_weights?|dual_step_size"
    r"|parallel|share_budgets|score_test"
)


def can_grow(setting: str) -> bool:
    """Tell whether a setting may change as a study grows, so that it has to be a tag and not a param."""
    return bool(_GROWING.fullmatch(setting))


def as_text(value: object) -> str:
    """Write a setting as the value of a param or a tag."""
    if isinstance(value, dict):
        return " ".join(f"{name}={as_text(each)}" for name, each in value.items())
    if isinstance(value, list):
        return " ".join(map(as_text, value)) or "None"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def safe(name: str) -> str:
    """Turn a user's name into one part of a key that is valid on any store.

    A name that has to change ends in a dot and its hash. No other has a dot, so none collide.
    """
    words = " ".join(re.findall(r"[\w-]+", name))[:120].strip()
    return name if words and words == name else f"{words or '_'}.{storage.digest(name)[:10]}"


def finding_key(score: str, finding: str) -> str:
    """Return the key of a finding's `accuracy` or `balanced_accuracy` on test."""
    return f"finding/{safe(finding)}/{score}"


def class_key(rule: str, predicted: str) -> str:
    """Return the key of the share of all test images that are given this class and break this rule."""
    return f"predicted/{safe(predicted)}/{safe(rule)}"
