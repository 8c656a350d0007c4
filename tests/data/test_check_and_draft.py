import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rich.console import Console

from lagrange_consistency.commands.tasks import init
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.draft import draft_task
from lagrange_consistency.data.schema import Augmentation
from lagrange_consistency.data.spelling import MISSING_WORDS, loose
from lagrange_consistency.report.check import print_check
from lagrange_consistency.report.text import plain


def drafted(folder):
    out = folder / "tasks" / "draft.yaml"
    out.parent.mkdir(exist_ok=True)
    out.write_text(draft_task(folder / "labels.csv", out), encoding="utf-8")
    return out


def test_a_draft_reads_its_table(task, clean, tmp_path):
    expected = read_cohort(task("My study\n" + clean.replace("none,0,", "none,0,N/A"), unknown="n/a"))
    cohort = read_cohort(drafted(tmp_path))
    assert "table: ../labels.csv\n" in drafted(tmp_path).read_text()
    assert cohort.rules.classes == ("mild", "none", "severe") and cohort.classes.tolist() == [0, 1, 2, -1]
    assert cohort.paths == expected.paths
    for field in ("findings", "groups", "split"):
        assert getattr(cohort, field).tolist() == getattr(expected, field).tolist()


def test_a_draft_marks_what_it_guesses(task, clean, tmp_path):
    task(clean.replace("none,0", "NA,-1"))
    text = drafted(tmp_path).read_text()
    for line in (
        "unknown: [NA]  # guess",
        "minus_one: unknown  # guess",
        "label: grade  # guess; runners-up: ",
    ):
        assert f"\n{line}" in text
    assert read_cohort(drafted(tmp_path)).augmentation == Augmentation(False, False, 15)


@pytest.mark.parametrize("header", ["lesion_id", "MRN", "pid", "Patient #"])
def test_a_draft_names_the_group_unless_it_is_nearly_empty(task, tmp_path, header):
    for filled, groups in ((60, 30), (6, 60)):
        rows = [f"{row}.png,{'ab'[row % 2]},{f'k{row // 2}' * (row < filled)}\n" for row in range(60)]
        task(f"image,label,{header}\n" + "".join(rows))
        assert len(set(read_cohort(drafted(tmp_path), ()).groups)) == groups


def test_init_takes_its_columns_from_the_options(task, tmp_path, capsys, refusal):
    task("a.png,x,1,oval\nb.png,y,1,round\nc.png,y,2,oval\n")
    init(tmp_path / "labels.csv", image="column_1", label=("column_2",), group="column_3")
    cohort = read_cohort(tmp_path / "labels.yaml", ())
    assert cohort.classes.tolist() == [0, 1, 1] and cohort.group_ids == ["1", "1", "2"]
    assert cohort.rules.findings == ("column_4=oval", "column_4=round")
    assert "the table has no header" in capsys.readouterr().out
    message = refusal(lambda: init(tmp_path / "labels.csv", tmp_path / "other.yaml", label=("colum_2",)))
    assert "did you mean 'column_2'" in message


NAMES = st.sampled_from(["no", "~", "None", "1.50", "a: b", "#1", "[x]", "é😀", '"', "a\\b", "-"]) | st.text(
    st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=5
)


@settings(
    derandomize=True, max_examples=20, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.lists(
        NAMES.filter(lambda name: loose(name) not in MISSING_WORDS), min_size=2, max_size=4, unique_by=loose
    )
)
def test_any_class_name_survives_a_draft(tmp_path, names):
    with (tmp_path / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("image", "label"), *((f"{i}.png", name) for i, name in enumerate(names))]
        )
    cohort = read_cohort(drafted(tmp_path), ())
    assert [loose(cohort.rules.classes[index]) for index in cohort.classes] == list(map(loose, names))


def checked(path):
    console = Console(file=io.StringIO(), width=120)
    print_check(read_cohort(path), console, lambda groups: 0.123 / len(groups))
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()]


def test_check(task, clean):
    lines = checked(task(clean.replace("mild,1,0", "Mild,yes,1")))
    for line in (
        "mild 'Mild' (1)",
        "present '1' (1), 'yes' (1)",
        "unknown empty (1)",
        "(unknown) 0 0 1",
        "opacity 1 / 0 / 1 1 / 0 / 0 1 / 0 / 0",
        "(all) 1 (33.3%) 0 (0.0%) 1 (33.3%)",
        "For example: labels.csv row 2",
        "train 2 1",
        "test 1 1 0.1230",
    ):
        assert line in lines


def test_names_stay_text(task):
    classes = '{"[/bold]:smile:\\e[2J": {values: [none, mild]}, severe: }'
    assert "[/bold]:smile:\\x1b[2J 2 0 0" in checked(task(classes=classes, findings=None))
    assert plain("é\n\u202e").plain == "é\\n\\u202e"
