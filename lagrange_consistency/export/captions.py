"""These sentences tell a paper's reader what the figures in a table or a plot were measured on."""

from typing import Any

import pandas as pd

from lagrange_consistency.report.wording import counted, exact
from lagrange_consistency.results.reader import Results


def source(manifest: dict[str, Any]) -> str:
    """Name the task, and say whether it is synthetic and whether the figures are from a test split."""
    task, folds = manifest["task"], manifest["settings"].get("folds")
    if folds:
        images = (
            f"out-of-fold predictions of {folds}-fold cross-validation on {task}, with no separate test split"
        )
    else:
        images = f"the test split of {task} ({counted(manifest['images']['test'], 'image')})"
    return f"From {images}." + " The images are synthetic." * task.lower().startswith("synthetic")


def seeds(rows: pd.DataFrame) -> str:
    """Say how many seeds each figure is the mean of."""
    sizes = rows.groupby(["method", "eps"])["seed"].nunique()
    if sizes.max() == 1:
        return "One seed each."
    return f"Means of {' to '.join(map(str, sorted({sizes.min(), sizes.max()})))} seeds."


def level(results: Results) -> str:
    """Return the confidence of bounds and intervals, such as 95%."""
    return exact(results.manifest["settings"]["confidence"])


def bounds(results: Results) -> str:
    """Say what the bounds on the rates are."""
    pooled = ", and approximate since they pool the folds' models"
    return (
        f"Bounds are one-sided at {level(results)}, for each rate alone, of the worst seed"
        f"{pooled if results.manifest['settings'].get('folds') else ''}."
    )
