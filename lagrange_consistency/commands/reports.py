"""The subcommands that turn radiology reports into labels."""

from pathlib import Path

from tyro.conf import Positional, UseAppendAction

from lagrange_consistency.commands.output import DONE, say


def mimic(
    jpg_root: Positional[Path],
    reports: Path,
    out: Path,
    cohort: Path | None = None,
    grades: tuple[Path, ...] = (),
    cohort_column: str | None = None,
    published_split: bool = False,
) -> int:
    """Build the edema task from MIMIC-CXR-JPG and its reports.

    Args:
        jpg_root: The folder that holds `files` and the metadata.
        reports: mimic-cxr-reports.zip, or the folder that it unpacks to.
        out: The folder for task.yaml and its table.
        cohort: A table of the subjects, studies or images to grade.
        grades: PhysioNet's files of edema grades.
        cohort_column: The cohort's yes-or-no column, or `none` if every row is a member.
        published_split: Use the release's own split, and not 60/20/20 by a hash of the patient's id.
    """
    from lagrange_consistency.data.mimic import build_task

    summary = build_task(jpg_root, reports, out, cohort, grades, cohort_column, published_split)
    for line in str(summary).splitlines():
        say(line)
    return DONE


def label(
    table: Positional[Path],
    out: Path,
    column: UseAppendAction[tuple[str, ...]] = (),
    sheet: str = "",
    encoding: str = "",
) -> int:
    """Add edema grades and findings to a table of report texts.

    Args:
        table: The table of reports.
        out: The CSV file to write.
        column: The column with the texts. Repeat the option to read several as one report.
        sheet: The sheet of a workbook that has several.
        encoding: The encoding of a text file that is not UTF-8, such as cp1252.
    """
    from lagrange_consistency.data.mimic import GRADE_CAVEAT, label_table

    say(f"Wrote {label_table(table, out, column, sheet, encoding)}. {GRADE_CAVEAT}")
    return DONE
