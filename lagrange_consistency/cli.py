"""The `lagrange-consistency` command. Each subcommand imports what it needs only once it runs."""

import atexit
import gc
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro
from tyro.conf import FlagCreatePairsOff, Positional, arg

from lagrange_consistency.errors import InputError, TrainingError
from lagrange_consistency.settings import Comparison, Tuning, check_confidence

if TYPE_CHECKING:
    from lagrange_consistency.report.results import Results

DONE, FAILED, BAD_INPUT, MISSED, INTERRUPTED = 0, 1, 2, 3, 130
_RESUME = "Finished work is kept, and the same command goes on from it."


def budget(settings: Annotated[Comparison, arg(name="")]) -> int:
    """Train under a budget, and compare the baselines at that same budget."""
    from lagrange_consistency import compare

    return _status(compare(settings))


def tune(settings: Annotated[Tuning, arg(name="")]) -> int:
    """Search the recipe for the most accurate model within the budget."""
    from lagrange_consistency import tune

    return _status(tune(settings))


def predict(
    model: Positional[Path],
    images: Positional[list[Path]],
    out: Path,
    repair: FlagCreatePairsOff[bool] = False,
    column: str | None = None,
    device: str | None = None,
) -> int:
    """Write a saved model's predictions.

    Args:
        model: A file from the `model` column of results.csv.
        images: Image files, folders of them, or tables that list them.
        out: The CSV file to write.
        repair: Replace each prediction that breaks a rule by the most probable one that does not.
        column: The tables' column of images.
        device: `cpu`, `cuda` or `cuda:N`.
    """
    from lagrange_consistency import load_model
    from lagrange_consistency.spreadsheets import write_csv
    from lagrange_consistency.storage import refuse_existing

    refuse_existing(out)
    table = load_model(model, device).predict(images, repair, column)
    write_csv(out, table)
    _say(f"Wrote {len(table):,} predictions to {out}; {(table['broken_rule'] != '').sum():,} break a rule.")
    return DONE


def evaluate(
    model: Positional[Path],
    task: Positional[Path],
    split: Literal["train", "val", "test", "all"] | None = None,
    repair: FlagCreatePairsOff[bool] = False,
    out: Path | None = None,
    device: str | None = None,
) -> int:
    """Score a saved model on another cohort.

    Args:
        model: A file from the `model` column of results.csv.
        task: The cohort's task file.
        split: Default: test where the task declares one, and else all.
        repair: Score the repaired predictions.
        out: A folder for scores.csv and predictions.csv.
        device: `cpu`, `cuda` or `cuda:N`.
    """
    import pandas as pd
    from rich.console import Console

    from lagrange_consistency import evaluate, load_model
    from lagrange_consistency.report.terminal import print_score
    from lagrange_consistency.spreadsheets import write_csv
    from lagrange_consistency.storage import refuse_existing

    if out:
        refuse_existing(out / "scores.csv", out / "predictions.csv")
    score = evaluate(load_model(model, device), task, split, repair)
    print_score(score.summary, score.budgets, Console())
    if out:
        write_csv(out / "predictions.csv", score.predictions)
        write_csv(out / "scores.csv", pd.DataFrame([score.summary]))
    return DONE


def check(task: Positional[Path], confidence: float = 0.95, images: bool = True) -> int:
    """Show how a task is read, and what its splits can certify.

    Args:
        task: The task file.
        confidence: The level of the bounds.
        images: Also decode every image, and look for identical ones in two splits.
    """
    from rich.console import Console

    from lagrange_consistency.budget.bounds import smallest_eps
    from lagrange_consistency.data.cohort import read_cohort
    from lagrange_consistency.data.loading import load_dataset
    from lagrange_consistency.data.splits import check_leaks, check_splits
    from lagrange_consistency.report.check import print_check
    from lagrange_consistency.settings import SMALL_SIZE

    check_confidence(confidence)
    cohort = read_cohort(task, require=())
    try:
        if images:
            dataset = load_dataset(cohort, SMALL_SIZE)
            cohort = dataset.cohort
            check_leaks(dataset)
    finally:  # the tables help even when an image does not open
        print_check(cohort, Console(), lambda groups: smallest_eps(groups, confidence))
    if images:
        _say(f"All {len(cohort.names):,} images can be read, and none is in two splits.")
    for note in check_splits(cohort):
        _say(note)
    return DONE


def init(table: Positional[Path], out: Path | None = None, sheet: str = "") -> int:
    """Draft a task file from a table.

    Args:
        table: The table of images and labels.
        out: The file to write. Default: the table's name, ending in .yaml.
        sheet: The workbook's sheet.
    """
    from lagrange_consistency.data.draft import draft_task
    from lagrange_consistency.storage import refuse_existing, write_bytes

    out = out or table.with_name(table.name.removesuffix(".gz")).with_suffix(".yaml")
    refuse_existing(out)
    write_bytes(out, draft_task(table, out, sheet).encode())
    _say(f"Wrote {out}. Fill in each class's rules, then run: lagrange-consistency check {out}")
    return DONE


def mimic(
    jpg_root: Positional[Path],
    reports: Path,
    out: Path,
    cohort: Path | None = None,
    grades: tuple[Path, ...] = (),
) -> int:
    """Build the edema task from MIMIC-CXR-JPG and its reports.

    Args:
        jpg_root: The folder that holds `files` and the metadata.
        reports: mimic-cxr-reports.zip, or the folder that it unpacks to.
        out: The folder for task.yaml and its table.
        cohort: A table of the subjects, studies or images to grade.
        grades: PhysioNet's files of edema grades.
    """
    from lagrange_consistency.data.mimic import build_task

    for line in str(build_task(jpg_root, reports, out, cohort, grades)).splitlines():
        _say(line)
    return DONE


def label(table: Positional[Path], out: Path, column: str | None = None) -> int:
    """Add edema grades and findings to a table of report texts.

    Args:
        table: The table of reports.
        out: The CSV file to write.
        column: The column with the texts.
    """
    from lagrange_consistency.data.mimic import GRADE_CAVEAT, label_table

    _say(f"Wrote {label_table(table, out, column)}. {GRADE_CAVEAT}")
    return DONE


def run(command: Callable[[], int]) -> int:
    """Run `command`, and turn the errors that users can mend into one line and an exit status."""
    try:
        return command()
    except InputError as error:
        status, message = BAD_INPUT, f"error: {error}"
    except TrainingError as error:
        status, message = FAILED, f"error: {error}. Finished trainings are kept."
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        status, message = FAILED, f"error: {error.strerror or error}{where}. {_RESUME}"
    except KeyboardInterrupt:
        status, message = INTERRUPTED, f"Interrupted. {_RESUME}"
    _say(message, sys.stderr)
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # spares the last collection, which takes half a second with torch loaded
    commands = (budget, tune, predict, evaluate, check, init, mimic, label)
    named: dict[str, Callable[..., int]] = {command.__name__: command for command in commands}
    about = "Train image classifiers whose class and findings agree, within a stated budget."
    return run(
        lambda: tyro.extras.subcommand_cli_from_dict(
            named, prog="lagrange-consistency", description=about, args=arguments
        )
    )


def _status(results: "Results") -> int:
    from lagrange_consistency.training import ranks

    if ranks.own():  # on another machine it has no results to read
        return DONE
    rows = results.rows
    return DONE if len(rows) and rows.loc[rows["method"] == "lagrangian", "met"].all() else MISSED


def _say(text: str, file: Any = None) -> None:
    from lagrange_consistency.report.text import plain

    print(plain(text), file=file)
