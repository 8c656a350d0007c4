import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

from lagrange_consistency.data import phantom
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.phantom import phantom_task, write_phantom
from lagrange_consistency.data.phantom.difficulty import EASY, HARD
from lagrange_consistency.data.phantom.patients import LABELLED_SHARE, Patients, label_table, sample_patients
from lagrange_consistency.data.phantom.radiograph import radiographs
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import EDEMA, Rules

FINDINGS = list(EDEMA.findings)


@pytest.fixture(scope="module", params=[EASY, HARD], ids=["easy", "hard"])
def difficulty(request):
    return request.param


@pytest.fixture(scope="module")
def table(difficulty):
    rng = np.random.default_rng(0)
    patients = sample_patients({"train": 4001, "val": 997, "test": 1000}, rng, difficulty)
    return label_table(patients, rng, difficulty)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.parametrize("hard", [False, True])
def test_task_file_names_the_edema_rules_and_every_image(tmp_path, hard):
    path = write_phantom(tmp_path, train=7, held_out=2, hard=hard)
    task = yaml.safe_load(path.read_text())
    assert "synthetic" in path.stem and path.read_text().startswith("# Synthetic")
    assert Rules.from_names(task["findings"], task["classes"]) == EDEMA
    assert task.get("ordinal", False) == hard and read_cohort(path).rules.findings == EDEMA.findings
    rows = pd.read_csv(tmp_path / task["table"])
    assert list(rows) == ["image", "patient", "split", "view", "grade", *FINDINGS]
    for name in rows["image"]:
        with Image.open(tmp_path / name) as image:
            assert (image.mode, image.size) == ("L", (96, 96))


@pytest.mark.parametrize("hard", [False, True])
def test_the_seed_fixes_every_byte(tmp_path, hard):
    first, again, other = (
        contents(write_phantom(tmp_path / name, 2, 2, seed, hard=hard).parent)
        for name, seed in (("first", 0), ("again", 0), ("other", 1))
    )
    assert first == again != other


def test_patients_have_two_to_six_images_in_one_split(table):
    assert table["split"].value_counts().to_dict() == {"train": 4001, "val": 997, "test": 1000}
    assert set(table.groupby("patient").size()) == {2, 3, 4, 5, 6}
    assert table.groupby("patient")["split"].nunique().max() == 1


def test_most_training_labels_are_missing_and_no_others(table):
    known = table[["grade", *FINDINGS]] != ""
    assert known[table["split"] != "train"].all(axis=None)
    assert np.allclose(known[table["split"] == "train"].mean(), LABELLED_SHARE, atol=0.04)


def test_labels_obey_the_rules_and_are_correlated_within_a_patient(table):
    rows = table[table["split"] != "train"]
    grades = rows["grade"].map(EDEMA.classes.index).to_numpy()
    assert not EDEMA.broken_by(grades, rows[FINDINGS].to_numpy(int)).any()
    assert np.bincount(grades).min() > 0.1 * len(grades)
    same = np.flatnonzero(rows["patient"].to_numpy()[1:] == rows["patient"].to_numpy()[:-1])
    assert 0.05 < np.corrcoef(grades[same], grades[same + 1])[0, 1] < 0.8


@pytest.mark.parametrize("finding", range(len(FINDINGS)), ids=FINDINGS)
def test_each_finding_shows_at_half_size(finding, difficulty):
    def draw(strength):
        strengths = np.where(np.arange(len(FINDINGS)) == finding, strength, -9.0)[None]
        patient = Patients(np.zeros(1, int), np.array(["test"]), np.zeros(1, bool), np.zeros(1), strengths)
        image = next(radiographs(patient, np.random.default_rng(0), difficulty))
        return np.asarray(image.reduce(2), dtype=int)

    assert (draw(3.0) - draw(-9.0) > 10).sum() >= 20


def test_reports_grade_sicker_images_and_negate_findings_in_clearer_ones(difficulty):
    rng = np.random.default_rng(1)
    patients = sample_patients({"train": 20_000}, rng, difficulty)
    table = label_table(patients, rng, difficulty)
    graded = patients.severity[table["grade"] != ""]
    assert graded.mean() == pytest.approx(difficulty.graded_severity, abs=0.08)

    truth = label_table(replace(patients, split=np.full(len(table), "val")), rng, difficulty)
    negated, absent = (patients.severity[each["septal_lines"] == "0"] for each in (table, truth))
    assert negated.mean() - absent.mean() == pytest.approx(difficulty.negated_severity, abs=0.25)


@pytest.mark.parametrize(
    ("hard", "labels", "brightness"), [(False, "efab3a971e20", 123.5765), (True, "7f9687dc1cb5", 121.6965)]
)
def test_neither_phantom_changes_because_stored_studies_depend_on_it(tmp_path, hard, labels, brightness):
    write_phantom(tmp_path, train=30, held_out=2, hard=hard)
    assert hashlib.sha256((tmp_path / "labels.csv").read_bytes()).hexdigest()[:12] == labels
    pixels = [np.asarray(Image.open(path)) for path in tmp_path.glob("images/*")]
    assert np.mean(pixels) == pytest.approx(brightness, abs=0.002)  # Processors may round a few pixels apart.


def test_the_default_is_hard_and_the_easy_one_is_cached_beside_it(tmp_path, monkeypatch):
    monkeypatch.setenv("LAGRANGE_CONSISTENCY_CACHE", str(tmp_path / "cache"))
    small = partial(write_phantom, train=2, held_out=2)
    monkeypatch.setattr(phantom, "write_phantom", small)
    default, easy = phantom_task().parent, phantom_task(hard=False).parent
    assert contents(default) == contents(small(tmp_path / "hard", hard=True).parent)
    assert contents(easy) == contents(small(tmp_path / "easy").parent) != contents(default)


def test_bad_requests_are_refused(tmp_path):
    with pytest.raises(InputError, match="at least 2 images"):
        write_phantom(tmp_path, train=1)
    (tmp_path / "labels.csv").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        write_phantom(tmp_path)


def test_the_default_is_drawn_once_and_again_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.setenv("LAGRANGE_CONSISTENCY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(phantom, "write_phantom", partial(write_phantom, train=2, held_out=2))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: (phantom_task(), phantom_task().stat().st_mtime_ns), range(2))
    assert first == second

    task = first[0]
    whole = contents(task.parent)
    task.unlink()
    (task.parent / "images/00000.png").write_bytes(b"")
    assert contents(phantom_task().parent) == whole
