"""The subcommands that turn radiology reports into labels."""

from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

if TYPE_CHECKING:
    pass

from lagrange_consistency.commands.output import DONE, say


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
        say(line)
    return DONE


def label(table: Positional[Path], out: Path, column: str | None = None) -> int:
    """Add edema grades and findings to a table of report texts.

    Args:
        table: The table of reports.
        out: The CSV file to write.
        column: The column with the texts.
    """
    from lagrange_consistency.data.mimic import GRADE_CAVEAT, label_table

    say(f"Wrote {label_table(table, out, column)}. {GRADE_CAVEAT}")
    return DONE
