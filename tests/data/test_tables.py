"""Tables as people save them give the clean table's cohort, or a message."""

import gzip
import io

import openpyxl
import pandas as pd
import pytest

from lagrange_consistency.data.cohort import read_cohort


def assert_clean(path):
    cohort = read_cohort(path)
    assert cohort.paths == [path.parent.resolve() / "scans" / f"{name}.png" for name in "abcd"]
    assert cohort.classes.tolist() == [1, 0, 2, -1]
    assert cohort.findings.tolist() == [[1, 0], [0, -1], [1, 1], [0, 1]]
    assert cohort.groups.tolist() == [0, 0, 1, 2]
    assert cohort.split.tolist() == ["train", "train", "val", "test"]
    return cohort


def binary(one, zero):
    return lambda text: text.replace(",1", f",{one}").replace(",0", f",{zero}")


FORMS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "excel hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,,,,\n"),
    "title": lambda text: "Edema study; image, grade\n\n" + text,
    "spaces": lambda text: text.replace(",", " , ").replace("\n", "\N{NO-BREAK SPACE}\n"),
    "case": lambda text: (
        text.upper().replace("SCANS", "scans").translate(str.maketrans("ABCD", "abcd")).replace("PNG", "png")
    ),
    "patient case": lambda text: text.replace("p1", "P1", 1),
    "trailing delimiter": lambda text: text.replace("0\n", "0,\n"),
    "windows paths": lambda text: text.replace("scans/", ".\\scans\\"),
    "floats": binary("1.0", "0.0"),
    "decimal commas": lambda text: text.replace(",", ";").replace(";1", ";1,0").replace(";0", ";0,0"),
    "exponents": binary("1.00e+00", "0E+00"),
    "yes and no": binary("Yes", "no"),
    "true and false": binary("TRUE", "false"),
    "valid": lambda text: text.replace("val", "valid"),
    "validate": lambda text: text.replace("val", "validate"),
    "validation": lambda text: text.replace("val", "Validation"),
    "note on two lines": lambda text: text.replace("opacity", "opacity,note").replace("1,0", '1,0,"a\nb"'),
}


@pytest.mark.parametrize("form", FORMS)
def test_text_forms(task, clean, form):
    assert_clean(task(FORMS[form](clean)))


def test_gzip_and_parquet(task, clean, tmp_path):
    (tmp_path / "t.tsv.gz").write_bytes(gzip.compress(clean.replace(",", "\t").encode()))
    assert_clean(task(table="t.tsv.gz"))
    pd.read_csv(io.StringIO(clean)).astype({"lines": bool}).to_parquet(tmp_path / "t.parquet")
    assert_clean(task(table="t.parquet"))


def test_workbook(task, clean, tmp_path, refusal):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Labels")
    sheet["B2"] = "A title"
    for line in clean.splitlines():
        sheet.append([None, *(int(cell) if cell.isdigit() else cell or None for cell in line.split(","))])
    sheet.merge_cells("C4:C5")
    book.active["A1"] = "Read me"
    book.save(tmp_path / "t.xlsx")
    assert assert_clean(task(table="t.xlsx")).places[0] == "t.xlsx row 4"
    book.copy_worksheet(sheet).title = "Old"
    book.save(tmp_path / "t.xlsx")
    assert "could be meant ('Labels', 'Old')" in refusal(read_cohort, task(table="t.xlsx"))
    assert "did you mean 'Labels'" in refusal(read_cohort, task(table="t.xlsx", sheet="Lables"))
    assert_clean(task(table="t.xlsx", sheet="labels"))


def test_paths_from_another_machine(task, clean, refusal):
    table = clean.replace("scans/", "C:\\Users\\me\\scans\\")
    assert "is a Windows path; set `image_folder`" in refusal(read_cohort, task(table))
    assert_clean(task(table, image_folder="scans"))


def test_image_folder_and_suffix(task, clean):
    table = clean.replace("scans/", "").replace(".png", "")
    assert assert_clean(task(table, image_folder="scans", image_suffix=".png")).names == list("abcd")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("severe", "sever", "row 6, column 'grade': 'sever' is not a class; did you mean 'severe'?"),
        ("severe,1", "severe,2", "row 6, column 'lines': '2' is not 1/0"),
        ("severe,1", "severe,-1.0", "row 6, column 'lines': '-1.0' can mean absent or uncertain"),
        ("val", "holdout", "row 6, column 'split': 'holdout' is not a split"),
        ("val", "", "row 6, column 'split': the empty cell is not a split"),
        (
            "p2",
            "p1",
            "row 6, column 'patient': 'p1' is in two splits: val here and train on labels.csv row 4",
        ),
        ("p2", "", "row 6, column 'patient': the empty cell names no group"),
        ("p2", "1.23457E+11", "a spreadsheet has rounded"),
        ("scans/c.png", "", "row 6, column 'image': the empty cell names no image"),
        (
            "scans/c.png",
            "./scans/a.png",
            "row 6, column 'image': './scans/a.png' is also on labels.csv row 4",
        ),
        ("severe,1,1", "severe,1,1,0", "row 6 has more cells than the header"),
        ("severe", '"severe', "row 6 has a quote that is not closed"),
        ("lines", "line", "has no column 'lines'; did you mean 'line'?"),
        ("opacity", "opacity,lines", "has the column 'lines' twice: columns 5 and 7"),
        ("val", "test", "the val split has no rows"),
    ],
)
def test_messages_name_the_row_as_a_spreadsheet_shows_it(task, clean, refusal, old, new, message):
    assert message in refusal(read_cohort, task("Title\n\n" + clean.replace(old, new)))


def test_unreadable_tables(task, clean, refusal, tmp_path):
    for encoding in ("utf-16", "utf-16-le", "latin-1"):
        assert "not UTF-8" in refusal(read_cohort, task(clean.replace("p1", "é").encode(encoding)))
    assert "is empty" in refusal(read_cohort, task(""))
    assert "no rows under its header" in refusal(read_cohort, task(clean.splitlines()[0]))
    assert "gone.csv: No such file" in refusal(read_cohort, task(table="gone.csv"))
    for name in ("t.xlsx", "t.parquet", "t.csv.gz"):
        (tmp_path / name).write_text(clean)
        assert "cannot read the table" in refusal(read_cohort, task(table=name))
