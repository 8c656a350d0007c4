"""Categorical findings and named rules in a task file."""

import pytest

from lagrange_consistency.commands.tasks import check
from lagrange_consistency.data.cohort import read_cohort

TABLE = "image,grade,shape,halo\n0.png,a,Oval,1\n1.png,b,lobed,0\n2.png,b,,1\n3.png,a,round,0\n"
KEYS = {
    "group": None,
    "split": None,
    "split_fractions": "{train: 1, val: 0, test: 0}",
    "findings": "{shape: {categories: {oval: , round: , irregular: [lobed, spiky]}}, halo: }",
    "classes": "{a: , b: }",
}


def test_a_category_has_a_column_of_its_own(task, refusal):
    cohort = read_cohort(task(TABLE, **KEYS, empty_findings="absent"), ())
    assert cohort.rules.findings == ("shape=oval", "shape=round", "shape=irregular", "halo")
    assert cohort.findings.tolist() == [[1, 0, 0, 1], [0, 0, 1, 0], [-1, -1, -1, 1], [0, 1, 0, 0]]
    message = refusal(read_cohort, task(TABLE.replace("round", "rund"), **KEYS), ())
    assert "row 5, column 'shape': 'rund' is not a category of 'shape'; did you mean 'round'?" in message
    keys = KEYS | {"findings": "{shape: {categories: [oval, round], others: unknown}}"}
    cohort = read_cohort(task(TABLE, **keys), ())
    assert cohort.findings[1].tolist() == [-1, -1] and "holds 'lobed'" in cohort.notes[0]


@pytest.mark.parametrize("name", ["shape=oval", "shape == 'oval'", "shape: oval", "oval"])
def test_a_class_can_list_a_category(task, name):
    cohort = read_cohort(task(TABLE, **KEYS | {"classes": f"{{a: {{supported_by: [{name}]}}, b: }}"}), ())
    assert cohort.rules.supported_by == (("shape=oval",), ())


def test_check_gives_the_rules_in_words_and_their_faults(task, capsys, refusal, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    rules = (
        "{ring: {if: halo, then: label == 'b', eps: 0.02}, idle: halo or not halo, flat: shape != 'round'}"
    )
    assert check(task(TABLE, **KEYS, rules=rules), images=False) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert (
        "ring (eps 0.02) If halo is present, then the class is b. First broken on labels.csv row 2. 1 (25.0%)"
        in text
    )
    assert "Rule 'idle' always holds" in text and "Category 'round' of 'shape' is impossible" in text
    path = task(TABLE, **KEYS, rules="{one: halo, two: not halo}")
    assert "cannot hold together" in refusal(check, path, 0.95, False)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"findings": "{shape: {categories: [oval]}}"}, "two or more categories"),
        ({"findings": "{shape: {categories: [oval, Oval]}}"}, "'oval' is listed twice"),
        ({"findings": "{shape: {categories: [a, b], values: a}}"}, "goes with no `values`"),
        ({"classes": "{a: {supported_by: shape}, b: }"}, "name one of its categories"),
        ({"rules": "{r: {then: halo, eps: lots}}"}, "has the eps 'lots'"),
        ({"rules": "{r: hallo}"}, "did you mean 'halo'"),
        ({"rules": "[halo]"}, "expected `name:` lines"),
    ],
)
def test_mistakes(task, refusal, keys, message):
    assert message in refusal(read_cohort, task(TABLE, **KEYS | keys), ())
