"""The names, columns and version of a results folder."""

from pathlib import Path
from typing import Any, NamedTuple

FORMAT = 2
MANIFEST, REPORT, TRUTH, OPTUNA = "study.json", "report.html", "truth.npz", "optuna.db"
FOLDERS = ("attributions", "models", "predictions", "rows", "trainings")
KEY = ["method", "eps", "seed"]
TABLES = {  # each table's first columns; results.csv is written last, so a folder that has it is finished
    "trials": KEY,
    "findings": [*KEY, "finding", "accuracy", "balanced_accuracy"],
    "frontier": [
        *KEY,
        *("training", "checkpoint", "validation_inconsistency", "validation_accuracy"),
        *("inconsistency", "balanced_accuracy", "finding_balanced_accuracy"),
    ],
    "budgets": [*KEY, "name", "rule", "column", "subgroup"],
    "results": [
        *KEY,
        *("incompatibility", "insufficiency", "incompatibility_upper", "insufficiency_upper", "met"),
        *("balanced_accuracy", "auc", "finding_balanced_accuracy", "trainings", "seconds"),
        *("run_id", "predictions", "model"),
    ],
}
TUNED = (  # the settings that `tune` can choose, which are columns of trials.csv
    *("backbone", "learning_rate", "weight_decay", "batch_size", "regularizer"),
    *("head_learning_rate", "freeze", "self_training"),
)
TEXT_COLUMNS = (
    *("method", "run_id", "predictions", "model", "training", "weights", "collapsed", "verdict", "code"),
    *("name", "rule", "column", "subgroup", "finding", "backbone"),
)


class MethodInfo(NamedTuple):
    """This is what a results folder keeps of a method, so that no reader has to know its name.

    Attributes:
        label: Completes a sentence that starts with the method's name.
        is_main: The study is about it. Verdicts and differences are given for the first such method.
        trains_on_rules: Its loss has a term for the constraints.
        changes_answers: Its decisions are not simply the network's own.
        settings: What it was given, as plain values.
    """

    label: str
    is_main: bool
    trains_on_rules: bool
    changes_answers: bool
    settings: dict[str, Any]


def row_name(method: str, eps: float, seed: int) -> str:
    """Return the stem of the files that belong to one row."""
    return f"{method}-eps{eps}-seed{seed}"


def attributions_file(predictions: str) -> str:
    return f"attributions/{Path(predictions).stem}.npz"
