"""A patient that the task does not name must not end up in two splits."""

import hashlib
import re

import numpy as np
import pandas as pd
import pytest

from lagrange_consistency.data.cohort import read_cohort

ROWS = np.arange(240)
PATIENT = np.random.default_rng(0).permutation(60)[ROWS // 4]
BY_PATIENT = np.random.default_rng(1).choice(["a", "b"], 60)[PATIENT]
BY_IMAGE = np.random.default_rng(2).choice(["a", "b"], 240)
DRAWN = np.random.default_rng(3).integers(0, 10**6, 240)


def digest(value):
    return hashlib.md5(str(value).encode()).hexdigest()


def letters(value):
    return re.sub(r"\d", lambda digit: "ghiklmnopr"[int(digit[0])], digest(value))[: 5 + value % 4]


@pytest.fixture
def study(task):
    """Writes a task of 240 images with these columns."""

    def write(columns, **keys):
        table = pd.DataFrame({"image": [f"{digest(row)}.png" for row in ROWS], "label": BY_PATIENT} | columns)
        plain = {"label": "label", "group": None, "split": None, "findings": None, "classes": "{a: , b: }"}
        return task(table.to_csv(index=False), **plain | keys)

    return write


def assert_cured(study, refusal, columns):
    """The task is refused, and the line that the message gives keeps each patient in one split."""
    message = refusal(read_cohort, study(columns))
    assert "`group: none`" in message
    cohort = read_cohort(study(columns, group=re.search("`group: (.*?)`", message)[1]))
    assert pd.factorize(cohort.groups)[0].tolist() == (ROWS // 4).tolist()
    assert len(set(zip(cohort.group_ids, cohort.split, strict=True))) == 60


@pytest.mark.parametrize(
    ("header", "form", "labels"),
    [
        *((header, str, BY_IMAGE) for header in ("patient", "MRN", "Patient #", "lesion_id", "SubjID")),
        ("who", "K-{:03}".format, BY_IMAGE),
        ("ref", digest, BY_IMAGE),
        ("ref", "1.2.840.{}.1".format, BY_IMAGE),
        ("ref", lambda patient: 10**6 + int(digest(patient)[:5], 16), BY_IMAGE),
        ("ref", lambda patient: f"{patient + 1}.0", BY_PATIENT),
        ("Hospital No", "H{}".format, BY_PATIENT),
        ("Nom", lambda patient: f"{letters(patient)} {letters(patient + 1)}", BY_PATIENT),
    ],
)
def test_a_patient_column_is_refused_with_its_cure(study, refusal, header, form, labels):
    assert_cured(study, refusal, {header: list(map(form, PATIENT)), "label": labels})


@pytest.mark.parametrize(
    ("form", "labels"),
    [
        ("train/patient{patient:05}/study{view}/view.jpg", BY_IMAGE),
        ("scans\\{hash}\\{row}.png", BY_IMAGE),
        ("{label}/{patient}/{view}.dcm", BY_PATIENT),
        ("{patient:08}_{view:03}.png", BY_IMAGE),
        ("{label}/XR{patient}v{view}.png", BY_PATIENT),
        ("{hash}_{view}.png", BY_IMAGE),
        ("img{row}_k{patient}.png", BY_PATIENT),
    ],
)
def test_a_patient_in_the_path_is_refused_with_its_pattern(study, refusal, form, labels):
    names = [
        form.format(patient=patient, view=row % 4, row=row, hash=digest(patient)[:12], label=labels[row])
        for row, patient in enumerate(PATIENT)
    ]
    assert_cured(study, refusal, {"image": names, "label": labels})


@pytest.mark.parametrize(
    "columns",
    [
        {"Patient Age": 20 + PATIENT, "patient sex": np.array(["F", "M"])[PATIENT % 2]},
        {"Alter": 20 + PATIENT, "Klinik": [f"K{patient % 6}" for patient in PATIENT]},
        {"site": [f"S{patient % 24:02}" for patient in PATIENT], "who": [f"reader {n % 25}" for n in DRAWN]},
        {"taken": [f"2021-{1 + patient % 12:02}-{1 + patient // 12:02}" for patient in PATIENT]},
        {"taken": 20200101 + PATIENT % 12 * 100 + PATIENT // 12, "born": 1940 + PATIENT},
        {"suv": PATIENT / 7, "extent": [f"{patient} mm" for patient in PATIENT], "hu": DRAWN % 300},
        {"pixels": DRAWN % 80, "label": np.where(DRAWN % 80 > 40, "a", "b")},
        {"lesion_no": 1 + DRAWN % 3, "case": np.where(DRAWN % 2, "case", "control")},
        {"case_id": ["k1", "k1", "k2", "k2", "k3", "k3"] + [""] * 234},
        {"patient": ROWS},
        {
            "when": [f"Jan {1 + patient % 20}, {2010 + patient // 20}" for patient in PATIENT],
            "day": 43000 + PATIENT,
        },
        {"who": [f"R{n % 30}" for n in DRAWN], "kv": 50 * (DRAWN % 50 + 10)},
        {
            "image": [
                f"{label}/{label}_{(BY_PATIENT[:row] == label).sum()}.png"
                for row, label in enumerate(BY_PATIENT)
            ]
        },
        {"image": [f"shard_{row // 10:02}/{row}.png" for row in ROWS], "label": np.sort(BY_IMAGE)},
        {"image": [f"{row // 10:03}/{row:04}.png" for row in ROWS], "label": BY_IMAGE},
        {"image": [f"{digest(row)[:2]}/{digest(row)}.png" for row in ROWS]},
        {"image": [f"2021-03-{1 + row // 8:02}_{row}.png" for row in ROWS]},
        {
            "image": [f"{'xyz'[row // 80]}/{row % 80}.png" for row in ROWS],
            "label": np.array(["a", "b"])[ROWS % 2],
        },
    ],
)
def test_other_repeated_values_pass(study, columns):
    cohort = read_cohort(study(columns))
    assert cohort.group_ids is None


def test_independent_images_are_not_refused(study):
    assert len(set(read_cohort(study({"patient": PATIENT}, group="none")).groups)) == 240


@pytest.mark.parametrize(
    "columns", [{"patient": PATIENT}, {"image": [f"patient{PATIENT[row]}/{row}.png" for row in ROWS]}]
)
def test_evaluation_counts_the_patients_that_a_task_does_not_name(study, columns):
    cohort = read_cohort(study(columns), for_training=False)
    assert pd.factorize(cohort.groups)[0].tolist() == (ROWS // 4).tolist()
    named = read_cohort(study(columns, group=re.search("`group: (.*?)`", cohort.notes[-1])[1]))
    assert cohort.group_ids == named.group_ids
    assert len(set(read_cohort(study(columns, group="none"), for_training=False).groups)) == 240


def test_a_declared_split_that_keeps_patients_apart_still_needs_them_for_its_bounds(study, refusal):
    columns = {"patient": PATIENT, "set": np.array(["train", "train", "val", "test"])[PATIENT % 4]}
    assert "count as independent; write `group: patient`" in refusal(read_cohort, study(columns, split="set"))
    columns["set"] = np.where(PATIENT % 4, "train", "test")
    assert "two splits" in refusal(read_cohort, study(columns, split="set", split_fractions="{train: 0.6}"))
    columns["set"] = np.array(["train", "train", "val", "test"])[ROWS % 4]
    assert "60 of them would be in two splits" in refusal(read_cohort, study(columns, split="set"))


def test_rows_without_a_patient(study, refusal):
    columns = {"patient": [f"P{patient}" if patient < 40 else "" for patient in PATIENT]}
    assert "`group: {column: patient, empty: alone}`" in refusal(read_cohort, study(columns))
    assert "add `empty: alone`" in refusal(read_cohort, study(columns, group="patient"))
    assert len(set(read_cohort(study(columns, group="{column: patient, empty: alone}")).groups)) == 40 + 80
    assert "has no match of" in refusal(read_cohort, study(columns, group="{column: patient, pattern: Q}"))
    assert "not a regular expression" in refusal(read_cohort, study(columns, group="{column: a, pattern: (}"))
