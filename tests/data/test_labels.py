"""Cells that are near a listed value must not become absent without a word."""

import pytest

from lagrange_consistency.data.cohort import read_cohort


@pytest.fixture
def cells(task):
    """Writes a task whose column `x` has these cells, and feeds the finding `f` or else the class."""

    def write(values, finding=None, **keys):
        table = "image,grade,x\n" + "".join(f'{row}.png,a,"{value}"\n' for row, value in enumerate(values))
        plain = {"group": None, "split": None, "classes": "{a: , b: }", "findings": None, "label": "x"}
        if finding:
            plain |= {"label": "grade", "findings": f"{{f: {{column: x, {finding}}}}}"}
        return task(table, **plain | keys)

    return write


@pytest.mark.parametrize(
    ("value", "cell", "cure"),
    [
        ("severe", "sever", "is near 'severe'"),
        ("severe", "sveere", "is near 'severe'"),
        ("moderate", "mod.", "is near 'moderate'"),
        ("ground glass", "Groundglass", "is near"),
        ("spiculated", "spikulatd", "is near"),
        ("severe", "Not assessed", "list it under `unknown:`"),
        ("SPIKY", "SMOOTH-SPIKY", "write `contains:`"),
        ("angular", "not circumscribed - angular&indistinct", "write `contains:`"),
        ("mass", "masses", "write `contains:`"),
        ("2", "1/2", "write `contains:`"),
    ],
)
def test_a_near_miss_is_refused_unless_others_are_absent(cells, refusal, value, cell, cure):
    message = refusal(read_cohort, cells([value, cell], f"values: [{value}]"), ())
    assert "row 3" in message and cure in message and "`others: absent`" in message
    cohort = read_cohort(cells([value, cell], f"values: [{value}], others: absent"), ())
    assert cohort.findings[:, 0].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        ("severe", "mild"),
        ("regular", "irregular"),
        ("typical", "atypical"),
        ("hypoechoic", "hyperechoic"),
        ("grade 1", "grade 2"),
        ("stage II", "stage III"),
        ("1", "10"),
        ("4a", "4b"),
        ("unsegmented-band", "unsegmented-round"),
    ],
)
def test_another_value_is_absent_and_is_listed(cells, value, cell):
    cohort = read_cohort(cells([value, cell, cell, "no"], f"values: [{value}]"), ())
    assert cohort.findings[:, 0].tolist() == [1, 0, 0, 0]
    assert cohort.notes == (f"Finding 'f' is taken as absent where column 'x' holds {cell!r} (2).",)


def test_a_finding_anywhere_in_a_cell(cells, refusal):
    values = ["SMOOTH-SPIKY", "smooth", "not smooth - spiky&blurred", ""]
    assert read_cohort(cells(values, "contains: spiky"), ()).findings[:, 0].tolist() == [1, 0, 1, -1]
    assert "seems to deny 'smooth'" in refusal(read_cohort, cells(values, "contains: smooth"), ())
    cohort = read_cohort(cells(values, "contains: smooth, others: absent"), ())
    assert cohort.findings[:, 0].tolist() == [1, 1, 0, -1]
    assert "is near 'spiky'" in refusal(read_cohort, cells(["blurred&spicky"], "contains: spiky"), ())
    cohort = read_cohort(cells(["spiky", "no", "illegible"], "contains: spiky, others: unknown"), ())
    assert cohort.findings[:, 0].tolist() == [1, 0, -1]


def test_a_class_from_a_list_of_tags(cells, refusal):
    tags = ["No Finding", "Edema|Hernia", "Mass", "Mass|Edema", "Hernia", "no edema"]
    classes = "{clear: {values: No Finding}, wet: {contains: Edema}, mass: {contains: Mass}, rest: }"
    assert "fits both 'wet' and 'mass'" in refusal(read_cohort, cells(tags, classes=classes), ())
    keys = {"classes": classes, "several_labels": "first"}
    assert "'Hernia' is not a class" in refusal(read_cohort, cells(tags, **keys), ())
    assert read_cohort(cells(tags, **keys, other_labels="rest"), ()).classes.tolist() == [0, 1, 2, 1, 3, 3]
    assert "is near 'edema'" in refusal(read_cohort, cells(["Edma"], **keys, other_labels="rest"), ())
    keys |= {"several_labels": "unknown", "other_labels": "leave_out"}
    assert read_cohort(cells(tags, **keys), ()).classes.tolist() == [0, 1, 2, -1]
