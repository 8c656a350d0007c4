"""A small tree in MIMIC-CXR's layout, from phantom images and made-up reports."""

import shutil
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from lagrange_consistency import Results, load_model
from lagrange_consistency.cli import main
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.mimic import GRADE_CAVEAT, build_task
from lagrange_consistency.data.phantom.patients import label_table, sample_patients
from lagrange_consistency.data.phantom.radiograph import radiographs
from lagrange_consistency.data.splits import hash_split
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import EDEMA

FINDINGS = list(EDEMA.findings)


@dataclass(frozen=True)
class Tree:
    jpg: Path
    reports: Path
    truth: pd.DataFrame  # a row for each frontal image, in the order of their paths


def made_up_report(row) -> str:
    present = [name.replace("_", " ") for name in FINDINGS if row[name] == "1"]
    absent = [name.replace("_", " ") for name in FINDINGS if row[name] == "0"]
    findings = (
        "".join(f"There is {name}.  " for name in present) + f"No {', '.join([*absent, 'effusion'])} or mass."
    )
    sections = ["FINAL REPORT", "INDICATION:  ___ with severe pulmonary edema.", f"FINDINGS:  {findings}"]
    return "\n \n".join(textwrap.indent(textwrap.fill(section, 78), " ") for section in sections)


def write_mimic_tree(folder: Path, train: int = 16, held_out: int = 6) -> Tree:
    """Each study has a frontal image and a report that states every finding. The first has a lateral too."""
    rng = np.random.default_rng(0)
    patients = sample_patients({"train": train, "validate": held_out, "test": held_out}, rng)
    everything_known = replace(patients, split=np.full(len(patients.split), "test"))
    truth = label_table(everything_known, rng).assign(split=patients.split)
    truth["subject_id"] = (10_000_032 + 7_001 * patients.patient).astype(str)
    truth["study_id"] = (50_414_267 + truth.index).astype(str)
    truth["dicom_id"] = ["-".join(rng.bytes(4).hex() for _ in range(5)) for _ in truth.index]
    studies = [f"files/p{row.subject_id[:2]}/p{row.subject_id}/s{row.study_id}" for row in truth.itertuples()]
    truth["image"] = [f"{study}/{dicom}.jpg" for study, dicom in zip(studies, truth["dicom_id"], strict=True)]

    tree = Tree(folder / "mimic-cxr-jpg", folder / "mimic-cxr-reports", truth)
    for study, row, image in zip(studies, truth.to_dict("records"), radiographs(patients, rng), strict=True):
        (tree.jpg / study).mkdir(parents=True)
        image.save(tree.jpg / row["image"], quality=95)
        (tree.reports / study).parent.mkdir(parents=True, exist_ok=True)
        (tree.reports / f"{study}.txt").write_text(made_up_report(row))
    lateral = truth[:1].assign(dicom_id="-".join(["0a1b2c3d"] * 5), view="LATERAL")
    shutil.copy(tree.jpg / truth["image"][0], tree.jpg / studies[0] / f"{lateral['dicom_id'][0]}.jpg")

    release = pd.concat([truth, lateral])
    metadata = release[["dicom_id", "subject_id", "study_id"]].assign(
        PerformedProcedureStepDescription="CHEST (PA AND LAT)",
        ViewPosition=release["view"],
        Rows=96,
        Columns=96,
        StudyDate=21800506,
        StudyTime=213014.531,
        ProcedureCodeSequence_CodeMeaning="CHEST (PA AND LAT)",
        ViewCodeSequence_CodeMeaning="",
        PatientOrientationCodeSequence_CodeMeaning="Erect",
    )
    metadata.to_csv(tree.jpg / "mimic-cxr-2.0.0-metadata.csv.gz", index=False)
    split = release[["dicom_id", "study_id", "subject_id", "split"]]
    split.to_csv(tree.jpg / "mimic-cxr-2.0.0-split.csv.gz", index=False)
    return tree


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return write_mimic_tree(tmp_path_factory.mktemp("physionet"))


@pytest.fixture
def own_tree(tree, tmp_path):
    """A copy that a test may damage."""
    jpg, reports = (shutil.copytree(path, tmp_path / path.name) for path in (tree.jpg, tree.reports))
    return Tree(jpg, reports, tree.truth)


def labels(summary):
    return pd.read_csv(summary.task.with_name("labels.csv"), dtype=str, keep_default_na=False)


def test_the_task_reads_back_with_the_true_labels(tree, tmp_path):
    summary = build_task(tree.jpg, tree.reports, tmp_path, published_split=True)
    cohort = read_cohort(summary.task)
    assert cohort.rules == EDEMA
    task = yaml.safe_load(summary.task.read_text())
    assert (task["group"], task["augmentation"]) == ("subject_id", {"vertical_flip": False})
    assert cohort.paths == [tree.jpg.resolve() / name for name in tree.truth["image"]]
    assert [EDEMA.classes[grade] for grade in cohort.classes] == tree.truth["grade"].tolist()
    assert (cohort.findings == tree.truth[FINDINGS].to_numpy(int)).all()
    assert cohort.split.tolist() == tree.truth["split"].replace("validate", "val").tolist()
    assert (summary.images, summary.not_frontal) == ({"train": 16, "val": 6, "test": 6}, 1)
    assert GRADE_CAVEAT in str(summary)


def test_reports_may_be_zipped_or_given_at_another_level(tree, tmp_path):
    archive = Path(shutil.make_archive(str(tmp_path / "reports"), "zip", tree.reports))
    for index, reports in enumerate([archive, tree.reports / "files"]):
        table = labels(build_task(tree.jpg, reports, tmp_path / str(index)))
        assert table["grade"].tolist() == tree.truth["grade"].tolist()


def test_a_partial_download_is_counted(own_tree, tmp_path):
    images = [own_tree.jpg / name for name in own_tree.truth["image"]]
    reports = [own_tree.reports / f"{Path(name).parent}.txt" for name in own_tree.truth["image"]]
    images[0].unlink()
    images[1].write_bytes(b"")
    images[2].write_bytes(images[2].read_bytes()[:1500])
    images[3].write_text("<html>403 Forbidden</html>")
    reports[4].unlink()
    reports[5].write_text("The tube is in place.")
    summary = build_task(own_tree.jpg, own_tree.reports, tmp_path / "out")
    assert (summary.missing_images, summary.damaged_images) == (1, 3)
    assert (summary.missing_reports, summary.unlabelled) == (1, 2)
    assert read_cohort(summary.task).names == own_tree.truth["image"][4:].tolist()


def test_patients_are_split_by_a_hash_and_those_with_a_consensus_grade_are_tested(tree, tmp_path):
    patients = tree.truth["subject_id"]
    drawn = hash_split(patients.to_numpy())
    plain = labels(build_task(tree.jpg, tree.reports, tmp_path / "plain"))["split"]
    assert "test" not in drawn  # so few patients leave it empty, and one is moved there
    assert (patients[plain != drawn].nunique(), set(plain[plain != drawn])) == (1, {"test"})
    chosen = tree.truth[(drawn == "train") & patients.duplicated()][:1]
    file = tmp_path / "consensus_image_edema_severity.csv"
    chosen[["dicom_id"]].assign(edema_severity=1).to_csv(file, index=False)
    moved = patients.isin(chosen["subject_id"])
    split = labels(build_task(tree.jpg, tree.reports, tmp_path, grades=[file]))["split"]
    assert moved.sum() > 1
    assert split.tolist() == np.where(moved, "test", drawn).tolist()


def test_the_published_split_is_needed_only_when_asked_for(own_tree, tmp_path):
    (own_tree.jpg / "mimic-cxr-2.0.0-split.csv.gz").unlink()
    with pytest.raises(InputError, match="which --published-split needs"):
        build_task(own_tree.jpg, own_tree.reports, tmp_path, published_split=True)
    assert sum(build_task(own_tree.jpg, own_tree.reports, tmp_path).images.values()) == len(own_tree.truth)


@pytest.mark.parametrize(
    ("name", "yes", "no", "column", "members"),
    [
        ("CHF", "True", "False", None, 5),
        ("Heart failure", "yes", "", None, 5),
        ("in_cohort", "1.0", "0.0", None, 5),
        ("eligible", "1", "0", "eligible", 5),
        ("died", "1", "0", "none", 28),
    ],
)
def test_a_cohort_may_list_its_non_members(tree, tmp_path, name, yes, no, column, members):
    flags = {"dicom_available": tree.truth.index != 2, name: np.where(tree.truth.index < 5, yes, no)}
    tree.truth[["subject_id", "dicom_id"]].assign(**flags).to_csv(tmp_path / "cohort.csv", index=False)
    summary = build_task(tree.jpg, tree.reports, tmp_path, tmp_path / "cohort.csv", cohort_column=column)
    assert np.flatnonzero(labels(summary)["grade"] != "").tolist() == list(range(members))
    patients = tree.truth["subject_id"][:members].nunique()
    assert f"Cohort: {patients} patients, {members} studies, {members} frontal images" in str(summary)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("subject_id\n{subject_id}", "subject_id"),
        ("Subject ID,Study ID\n{subject_id},s{study_id}", "study_id"),
        ("dicom_id\n{dicom_id}", "dicom_id"),
        ("p{subject_id}\n", "subject_id"),
    ],
)
def test_only_the_cohort_is_graded_and_the_rest_keep_their_findings(tree, tmp_path, text, key):
    member = tree.truth.iloc[3]
    (tmp_path / "cohort.csv").write_text(text.format(**member))
    summary = build_task(tree.jpg, tree.reports, tmp_path, cohort=tmp_path / "cohort.csv")
    table = labels(summary)
    assert table["grade"].tolist() == tree.truth["grade"].where(tree.truth[key] == member[key], "").tolist()
    assert (table[FINDINGS].to_numpy() == tree.truth[FINDINGS].to_numpy()).all()
    assert GRADE_CAVEAT not in str(summary)


def test_the_most_trusted_grade_wins_in_any_order(tree, tmp_path):
    files = []
    for name, rows, grade in (("consensus_image", 1, 3), ("expert_report", 2, 0), ("regex_report", 3, 1.0)):
        columns = ["subject_id", "study_id", *(["dicom_id"] if "image" in name else [])]
        files.append(tmp_path / f"{name}_edema_severity.csv")
        tree.truth[columns][:rows].assign(edema_severity=grade).to_csv(files[-1], index=False)
    summary = build_task(tree.jpg, tree.reports, tmp_path, grades=files)
    assert labels(summary)[["grade", "grade_source"]][:4].to_numpy().tolist() == [
        ["severe", "consensus"],
        ["none", "expert"],
        ["mild", "regex"],
        [tree.truth["grade"][3], "report"],
    ]
    cohort = read_cohort(summary.task)
    assert not EDEMA.broken_by(cohort.classes, cohort.findings).any()


@pytest.mark.parametrize(
    ("argument", "text", "message"),
    [
        ("jpg_root", "", "is not a folder"),
        ("reports", "PK", "did its download finish"),
        ("out", "", "is a file"),
        ("cohort", "name\nAda", "needs one of the columns"),
        ("cohort", "subject_id\n1", "names no subject"),
        ("cohort", "subject_id,eligible\n1,yes\n2,no", "non-members, by 'eligible'.*--cohort-column"),
        ("cohort", "subject_id,cohort\n1,case\n2,control", "row 2.*is not yes or no"),
        ("grades", "study_id,edema_severity\n1,4", "row 2.*not a grade from 0 to 3"),
        ("grades", "study_id,edema_severity\n1,2\n1,3", "row 3.*another grade"),
    ],
)
def test_bad_files_are_refused_before_anything_is_written(tree, tmp_path, argument, text, message):
    bad = tmp_path / "bad.csv"
    bad.write_text(text)
    arguments = {"jpg_root": tree.jpg, "reports": tree.reports, "out": tmp_path / "out"}
    with pytest.raises(InputError, match=message):
        build_task(**arguments | {argument: [bad] if argument == "grades" else bad})
    assert not (tmp_path / "out").exists()


def test_wrong_folders_and_earlier_results_are_refused(tree, tmp_path):
    with pytest.raises(InputError, match=r"has no mimic-cxr-2\.0\.0-metadata"):
        build_task(tree.reports, tree.reports, tmp_path)
    with pytest.raises(InputError, match="has no report for any"):
        build_task(tree.jpg, tree.jpg, tmp_path)
    (tmp_path / "task.yaml").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        build_task(tree.jpg, tree.reports, tmp_path)
    assert (tmp_path / "task.yaml").read_text() == "mine"


@pytest.mark.usefixtures("no_reporting")
def test_from_the_download_to_a_trained_model(tmp_path):
    tree = write_mimic_tree(tmp_path, train=300, held_out=100)
    assert (
        main(["mimic", str(tree.jpg), "--reports", str(tree.reports), "--out", str(tmp_path / "task")]) == 0
    )
    options = "--methods lagrangian --eps 0.3 --steps 150 --image-size 32 --batch-size 32 --backbone small"
    command = ["budget", "--data", str(tmp_path / "task" / "task.yaml"), "--out", str(tmp_path / "out")]
    assert main([*command, *options.split()]) == 0
    row = Results(tmp_path / "out").rows.iloc[0]
    assert row.auc > 0.7
    assert len(load_model(tmp_path / "out" / row.model).predict(tree.jpg / tree.truth["image"][0])) == 1
