"""The names that logging writes and `analysis` reads."""

import re

from lagrange_consistency import storage

EXPERIMENT = "lagrange-consistency"
PARENT = "mlflow.parentRunId"
STUDY, TRAINING, RESULT = "study", "training", "result"  # the values of the tag `role`


def safe(name: str) -> str:
    """A user's name as one part of a key, valid on any store.

    A name that has to change ends in a dot and its hash. No other has a dot, so none collide.
    """
    words = " ".join(re.findall(r"[\w-]+", name))[:120].strip()
    return name if words and words == name else f"{words or '_'}.{storage.digest(name)[:10]}"


def finding_key(score: str, finding: str) -> str:
    """Of a finding's `accuracy` or `balanced_accuracy` on test."""
    return f"finding/{safe(finding)}/{score}"


def class_key(rule: str, predicted: str) -> str:
    """Of the share of all test images that are given this class and break this rule."""
    return f"predicted/{safe(predicted)}/{rule}"
