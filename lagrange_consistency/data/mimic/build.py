"""Building a task file and its table from MIMIC-CXR-JPG and its reports."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
import yaml
from rich.console import Console
from rich.progress import track

from lagrange_consistency.data.mimic.download import FRONTAL, image_states, open_reports, read_metadata
from lagrange_consistency.data.mimic.labeller import COLUMNS, GRADE_CAVEAT, ReportLabels, label_report
from lagrange_consistency.data.mimic.lists import given_grades, in_cohort, read_published_split
from lagrange_consistency.data.schema import SPLITS
from lagrange_consistency.data.splits import hash_split
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import EDEMA
from lagrange_consistency.spreadsheets import write_csv
from lagrange_consistency.storage import refuse_existing, write_bytes

T = TypeVar("T")
_UNREPORTED = ReportLabels(None, {})


@dataclass(frozen=True)
class Summary:
    """An account of what `build_task` wrote. Counts are of images, and `str` gives it all as text."""

    task: Path
    images: dict[str, int]  # by split
    grades: dict[str, int]  # by grade
    cohort: dict[str, int] | None  # its patients, studies and images in the task
    unlabelled: int  # kept, with neither a grade nor a finding
    missing_reports: int  # kept
    not_frontal: int  # left out, as are the next two
    missing_images: int
    damaged_images: int
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        def counts(named: dict[str, int]) -> str:
            return ", ".join(f"{count:,} {name}" for name, count in named.items())

        left_out = {
            "not frontal": self.not_frontal,
            "missing": self.missing_images,
            "damaged": self.damaged_images,
        }
        lines = (
            f"Wrote {self.task}",
            f"Frontal images: {counts(self.images)}",
            *([f"Cohort: {counts(self.cohort)}"] if self.cohort else []),
            f"Grades: {counts(self.grades)}",
            f"Kept with no label: {self.unlabelled:,}. Kept with no report: {self.missing_reports:,}",
            f"Left out: {counts(left_out)}",
        )
        return "\n".join(lines + self.warnings)


def build_task(
    jpg_root: Path,
    reports: Path,
    out: Path,
    cohort: Path | None = None,
    grades: Sequence[Path] = (),
    cohort_column: str | None = None,
    published_split: bool = False,
) -> Summary:
    """Write `out`/task.yaml and `out`/labels.csv for the frontal images that are on disk.

    Findings are read from every report, and grades from those in `cohort` (by default all), whose
    `cohort_column` marks the members. A grade in one of the files `grades` replaces the report's.
    Patients are split by a hash of their id, and those with a consensus grade go to test, unless
    `published_split` asks for the release's own split.
    """
    task, labels = out / "task.yaml", out / "labels.csv"
    refuse_existing(task, labels)
    if out.is_file():
        raise InputError(f"{out} is a file, not a folder")
    if cohort_column and not cohort:
        raise InputError("--cohort-column needs --cohort")
    release = read_metadata(jpg_root)
    release["in_cohort"] = in_cohort(cohort, release, cohort_column) if cohort else True
    release = release.join(given_grades(grades, release))
    release["split"] = read_published_split(jpg_root, release) if published_split else _draw_split(release)
    frontal = release[release["view"].isin(FRONTAL)]

    with open_reports(reports) as read:
        checks = image_states(jpg_root, frontal["image"].tolist())
        states = np.array(list(_progress(checks, len(frontal), "Checking images")), dtype=str)
        table = frontal[states == "whole"].sort_values("image")
        if table.empty:
            raise InputError(
                f"none of the {len(frontal):,} frontal images is whole under {jpg_root / 'files'}"
            )
        studies = _label_studies(table, read)
    if not studies:
        raise InputError(f"{reports} has no report for any of the {len(table):,} frontal images on disk")
    _fill_empty_splits(table, published_split)
    members = table[table["in_cohort"]]
    size = {"patients": members["subject_id"].nunique(), "studies": members["study_id"].nunique()}
    table = _with_labels(table, studies)

    warnings = []
    if cohort is None and (table["grade_source"] == "report").any():
        warnings.append(f"{GRADE_CAVEAT} No cohort was given, so every report was graded.")
    for split in SPLITS:
        seen = set(table.loc[table["split"] == split, "grade"])
        if lacking := [grade for grade in EDEMA.classes if grade not in seen]:
            warnings.append(f"The {split} split has no image of grade {', '.join(lacking)}.")

    write_csv(labels, table)
    write_bytes(task, _task_text(labels.name, jpg_root).encode())
    return Summary(
        task=task,
        images={split: int((table["split"] == split).sum()) for split in SPLITS},
        grades={grade: int((table["grade"] == grade).sum()) for grade in EDEMA.classes},
        cohort=size | {"frontal images": len(members)} if cohort else None,
        unlabelled=int((table[["grade", *EDEMA.findings]] == "").all(axis=1).sum()),
        missing_reports=sum(study not in studies for study in table["study_id"]),
        not_frontal=len(release) - len(frontal),
        missing_images=int((states == "missing").sum()),
        damaged_images=int((states == "damaged").sum()),
        warnings=tuple(warnings),
    )


def _draw_split(release: pd.DataFrame) -> np.ndarray:
    """Split patients 60/20/20 by a hash of their id. Those with the best labels, by consensus, go to test."""
    patients = release["subject_id"]
    with_consensus = patients.isin(patients[release["grade_source"] == "consensus"])
    return np.where(with_consensus, "test", hash_split(patients.to_numpy()))


def _fill_empty_splits(table: pd.DataFrame, is_published: bool) -> None:
    """Give one training patient to each split that a very small download leaves empty."""
    for split in (split for split in SPLITS if not (table["split"] == split).any()):
        if is_published:
            raise InputError(f"no image of the published {split} split is on disk; drop --published-split")
        if len(training := table.loc[table["split"] == "train", "subject_id"].unique()) > 1:
            table.loc[table["subject_id"] == min(training), "split"] = split


def _label_studies(images: pd.DataFrame, read: Callable[[str, str], str]) -> dict[str, ReportLabels]:
    """Return the labels of each study that has a report, by its id."""
    subjects = dict(zip(images["study_id"], images["subject_id"], strict=True))
    return {
        study: label_report(text)
        for study, subject in _progress(subjects.items(), len(subjects), "Reading reports")
        if (text := read(subject, study))
    }


def _with_labels(images: pd.DataFrame, studies: dict[str, ReportLabels]) -> pd.DataFrame:
    rows = []
    for study, graded, given, source in images[["study_id", "in_cohort", "grade", "grade_source"]].to_numpy():
        report = studies.get(study, _UNREPORTED)
        grade = given or (report.grade if graded else None)
        rows.append([source or ("report" if grade else ""), *report.with_grade(grade).cells()])
    labels = pd.DataFrame(rows, index=images.index, columns=["grade_source", *COLUMNS])
    return images.drop(columns=["in_cohort", "grade", "grade_source"]).join(labels)


def _task_text(table: str, jpg_root: Path) -> str:
    task = {
        "table": table,
        "image": "image",
        "image_folder": str(jpg_root.resolve()),
        "label": "grade",
        "group": "subject_id",
        "split": "split",
        "grey": True,
    }
    text = yaml.safe_dump(
        task | EDEMA.to_names(), sort_keys=False, default_flow_style=None, allow_unicode=True
    )
    return (
        f"# Pulmonary edema in MIMIC-CXR's frontal views, with labels mined from the reports.\n{text}"
        "# Radiographs are not flipped, except left to right under `--preset thesis`, as in the thesis.\n"
        "# Add `horizontal_flip: true` or `false` to decide that for every run.\n"
        "augmentation: {vertical_flip: false}\n"
    )


def _progress(items: Iterable[T], total: int, description: str) -> Iterable[T]:
    console = Console(stderr=True)
    return track(items, description, total, console=console, transient=True, disable=not console.is_terminal)
