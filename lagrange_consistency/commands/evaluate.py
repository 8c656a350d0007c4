"""This subcommand scores a saved model on another cohort."""

from pathlib import Path
from typing import Literal

from tyro.conf import FlagCreatePairsOff, Positional

from lagrange_consistency.commands.output import DONE


def evaluate(
    model: Positional[Path],
    task: Positional[Path],
    split: Literal["train", "val", "test", "all"] | None = None,
    repair: FlagCreatePairsOff[bool] = False,
    out: Path | None = None,
    device: str | None = None,
    cropped: FlagCreatePairsOff[bool] = False,
    new_patients: FlagCreatePairsOff[bool] = False,
) -> int:
    """Score a saved model on another cohort.

    Args:
        model: A file from the `model` column of results.csv.
        task: The cohort's task file.
        split: Default: test where the task declares one, and else all.
        repair: Score the repaired predictions.
        out: A folder for scores.csv and predictions.csv.
        device: `cpu`, `cuda` or `cuda:N`.
        cropped: The model takes crops, and the task's images are such crops already.
        new_patients: The task numbers its patients in its own way, so keep those with an id seen in training.
    """
    import pandas as pd
    from rich.console import Console

    from lagrange_consistency import evaluate, load_model
    from lagrange_consistency.report.terminal import print_score
    from lagrange_consistency.spreadsheets import write_csv
    from lagrange_consistency.storage import refuse_existing

    if out:
        refuse_existing(out / "scores.csv", out / "predictions.csv")
    loaded = load_model(model, device)
    score = evaluate(loaded, task, split, repair, cropped=cropped, new_patients=new_patients)
    print_score(score.summary, score.budgets, Console(), classes=loaded.rules.classes)
    if out:
        write_csv(out / "predictions.csv", score.predictions)
        write_csv(out / "scores.csv", pd.DataFrame([score.summary]))
    return DONE
