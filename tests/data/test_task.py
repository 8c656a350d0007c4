"""The keys of a task file."""

from pathlib import Path

import numpy as np
import pytest

from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.schema import Augmentation

ROOT = Path(__file__).parents[2]
WBCATT = ROOT.parent / "shared/data/wbcatt/full.yaml"


def with_cells(clean, cells):
    """The clean table with one more column, `extra`."""
    return "".join(
        f"{line},{cell}\n" for line, cell in zip(clean.splitlines(), ["extra", *cells], strict=True)
    )


def test_class_names_stay_text(task, clean):
    table = with_cells(clean, ["None", "0.0", "No", "1"])
    cohort = read_cohort(task(table, label="extra", classes="{no: , 0: , None: , 1.0: , null: }"))
    assert cohort.rules.classes == ("no", "0", "None", "1.0", "null")
    assert cohort.classes.tolist() == [2, 1, 0, 3]


def test_exact_spelling_decides_between_near_classes(task, clean, refusal):
    keys = {"label": "extra", "classes": "{Ab: , aB: }"}
    cohort = read_cohort(task(with_cells(clean, ["aB", "Ab", "", ""]), **keys))
    assert cohort.classes.tolist() == [1, 0, -1, -1]
    assert "more than one class" in refusal(read_cohort, task(with_cells(clean, ["ab"] * 4), **keys))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"minus_one": "absent"}, [0, -1, -1, 1]),
        ({"minus_one": "unknown"}, [-1, -1, -1, 1]),
        ({"minus_one": "present", "empty_findings": "absent"}, [1, 0, -1, 1]),
    ],
)
def test_minus_one_and_words_for_unknown(task, clean, keys, expected):
    table = with_cells(clean, ["-1.0", "", "Not Read", "1"])
    cohort = read_cohort(task(table, findings="[extra, lines, opacity]", unknown="[not read]", **keys))
    assert cohort.findings[:, 0].tolist() == expected


def test_findings_from_values(task, clean, refusal):
    table = with_cells(clean, ["Mass| effusion", "No Finding", "", "Hernia"])
    findings = "[lines, opacity, wet: {column: extra, values: [Effusion, Nodul]%s}]"
    cohort = read_cohort(task(table, findings=findings % ", separator: '|'"))
    assert cohort.findings[:, 2].tolist() == [1, 0, -1, 0]
    assert cohort.notes[0] == "No cell of column 'extra' holds 'Nodul', a value of finding 'wet'."
    assert "seems to hold several values" in refusal(read_cohort, task(table, findings=findings % ""))
    table = with_cells(clean, ["Effusion", "N/A", "", ""])
    assert "looks like a missing value" in refusal(read_cohort, task(table, findings=findings % ""))


def test_classes_merge_and_leave(task):
    cohort = read_cohort(task(classes="{dry: , wet: {values: [mild, severe]}}", leave_out="none"))
    assert cohort.names == ["scans/a.png", "scans/c.png", "scans/d.png"]
    assert cohort.classes.tolist() == [1, 1, -1]
    assert cohort.columns["patient"].tolist() == ["p1", "p2", "p3"]
    assert cohort.notes == ("Left out 1 of the rows: their class is under `leave_out`.",)


def test_no_findings_and_other_options(task):
    path = task(findings=None, classes="{none: , mild: , severe: }", augmentation="{horizontal_flip: no}")
    cohort = read_cohort(path)
    assert cohort.findings.shape == (4, 0)
    assert cohort.augmentation == Augmentation(horizontal_flip=False)
    classes = "{none: , mild: {supported_by: lines}, severe: {supported_by: [opacity]}}"
    rules = read_cohort(task(classes=classes, ordinal="true")).rules
    assert rules.incompatible_with == (("lines", "opacity"), ("opacity",), ())


def test_a_table_for_each_split(task, tmp_path):
    for name, grade in (("a", "mild"), ("b", "severe")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "t.csv").write_text(f"Image,grade,lines,opacity,{name}\n1.png,{grade},1,0,x\n")
    path = task(table="{train: a/t.csv, validation: b\\t.csv}", split=None, group=None)
    cohort = read_cohort(path, require=())
    assert cohort.split.tolist() == ["train", "val"] and cohort.declared_split
    assert [file.parent.name for file in cohort.paths] == ["a", "b"]
    assert cohort.groups.tolist() == [0, 1]
    assert cohort.columns["a"].tolist() == ["x", ""]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"label": None, "lable": "x"}, "unknown key 'lable'; did you mean 'label'?"),
        ({"label": None}, "the key 'label' is missing"),
        (
            {"classes": "{a: {suported_by: []}, b: }"},
            "in 'classes.a', unknown key 'suported_by'; did you mean",
        ),
        ({"classes": "{a: , a: }"}, "line 7 repeats the key 'a'"),
        ({"classes": "{a: }"}, "at least two classes"),
        ({"classes": "{a: {supported_by: [line]}, b: }"}, "unknown finding 'line'; did you mean 'lines'?"),
        ({"classes": "{a: {supported_by: lines, incompatible_with: lines}, b: }"}, "both supports and"),
        ({"classes": "{a: , b: {values: [a]}}"}, "'a' belongs to both class 'a' and class 'b'"),
        ({"findings": "[lines, lines]"}, "'lines' is listed twice"),
        ({"findings": "[prediction]"}, "'prediction' is a column of the predictions file"),
        ({"augmentation": "{rotate: 3}"}, "did you mean 'rotation'?"),
        ({"augmentation": "{zoom: 10}"}, "zoom must be from 0 to 0.9"),
        ({"minus_one": "maybe"}, "not 'maybe'"),
        ({"split_fractions": "{train: 0.8}"}, "must add up to 1"),
        ({"split_fractions": "{train: 0.6}"}, "has no effect"),
        ({"table": "{train: labels.csv}"}, "not both"),
        ({"label": "[a"}, "is not valid YAML"),
    ],
)
def test_bad_task_files(task, refusal, keys, message):
    assert message in refusal(read_cohort, task(**keys))


def test_missing_task_file(tmp_path, refusal):
    assert "gone.yaml: cannot read the file" in refusal(read_cohort, tmp_path / "gone.yaml")


@pytest.mark.skipif(not WBCATT.exists(), reason="needs the WBCAtt data in ../shared")
def test_the_example_reads_the_published_tables():
    example, full = read_cohort(ROOT / "examples/wbcatt.yaml"), read_cohort(WBCATT)
    position = {path: row for row, path in enumerate(example.paths)}
    rows = [position[path] for path in full.paths]
    assert example.rules == full.rules
    assert len(example.paths) - len(rows) == 28 and example.leave_out_duplicates
    for field in ("classes", "findings", "split"):
        assert np.array_equal(getattr(example, field)[rows], getattr(full, field))
