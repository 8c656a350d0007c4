"""A selection says which of the studies in MLflow to read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Selection:
    """These options choose among the studies that are logged to MLflow."""

    experiment: str | None = None
    """The MLflow experiment. Default: MLFLOW_EXPERIMENT_NAME, or else lagrange-consistency."""
    runs: tuple[str, ...] = ()
    """Only these studies: the names of their parent runs, or their ids or the start of them."""
    task: str | None = None
    """Only the studies of this task: its name, or the start of its fingerprint."""
    where: tuple[str, ...] = ()
    """Only the studies with these settings, such as steps=900 or folds=5."""
