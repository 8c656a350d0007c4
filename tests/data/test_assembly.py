"""Published tables are joined, filtered, merged and split by the task file, and no row goes in silence."""

import zipfile
from collections import Counter

import numpy as np
import pytest
import xlwt

from lagrange_consistency.data.cohort import read_cohort, read_task_images

PLAIN = "image,label\n" + "".join(f"{row}.png,{'ab'[row % 2]}\n" for row in range(6))


@pytest.fixture
def write(task, tmp_path):
    """Writes a task of two classes, and any further files."""

    def write(content=PLAIN, files=(), **keys):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        plain = {"label": "label", "group": None, "split": None, "findings": None, "classes": "{a: , b: }"}
        return task(content, **plain | keys)

    return write


@pytest.fixture
def read(write):
    return lambda *args, **keys: read_cohort(write(*args, **keys), ())


@pytest.fixture
def refused(write, refusal):
    return lambda *args, **keys: refusal(read_cohort, write(*args, **keys), ())


CASES = "image,case\n0.png,1\n1.png,2\n2.png,2\n3.png,3\n4.png,\n"
JOIN = {"join": "{table: u.csv, by: case}", "group": "none"}


def test_a_join_counts_the_rows_that_it_loses(read):
    files = {"u.csv": "Case;Label\n2.0;b\n01;a\n01;a\n9;a\n;b\n"}
    cohort = read(CASES, files, **JOIN)
    assert cohort.names == ["0.png", "1.png", "2.png"] and cohort.classes.tolist() == [0, 1, 1]
    assert cohort.steps[1] == ("Join u.csv: 2 rows without a match, 2 of its 4 rows unused", 3)
    assert cohort.notes[0].startswith("Left out 2 of the rows: they have no match in u.csv")
    cohort = read(CASES, files, **JOIN | {"join": "{table: u.csv, by: case, unmatched: keep}"})
    assert cohort.classes.tolist() == [0, 1, 1, -1, -1]


def test_a_join_that_multiplies_matches_nothing_or_clashes(read, refused):
    files = {"u.csv": "case,label\n1,a\n1,b\n1,b\n"}
    assert "u.csv row 3, column 'case': '1' is on an earlier row too" in refused(CASES, files, **JOIN)
    assert read(CASES, files, **JOIN, merge_rows="any").classes.tolist() == [1]
    assert "no row has a match" in refused(CASES, {"u.csv": "case,label\nP1,a\n"}, **JOIN)
    assert "joined with u.csv has no column 'label'" in refused(CASES, {"u.csv": "case,x\n1,a\n"}, **JOIN)
    files, join = {"u.csv": "hash,label\n0,b\n1,a\n"}, "{table: u.csv, by: {image: hash}}"
    assert "write 'u.label' for that table's column" in refused(PLAIN, files, join=join)
    assert read(PLAIN, files, join=join, label="u.label").classes.tolist() == [1, 0]


def test_a_join_past_the_limit_is_refused_before_it_is_made(refused):
    ours = "image,case\n" + "".join(f"{row}.png,1\n" for row in range(3000))
    files = {"u.csv": "case,label,n\n" + "".join(f"1,a,{row}\n" for row in range(3000))}
    assert "gives 9,000,000 rows" in refused(ours, files, **JOIN, merge_rows="any")


def test_keep_and_drop(read, refused):
    table = (
        "image,label,view,ok\n0.png,a,Frontal,1\n1.png,b,LATERAL,1\n2.png,b,frontal,FALSE\n3.png,b,,TRUE\n"
    )
    cohort = read(table, keep="{ok: 1}", drop="{View: [lateral]}")
    assert cohort.names == ["0.png", "3.png"] and [count for _, count in cohort.steps] == [4, 3, 2]
    assert "did you mean 'lateral'" in refused(table, drop="{view: [laterl]}")
    assert "no row is left" in refused(table, keep="{view: [oblique]}")


@pytest.mark.parametrize("seed", range(5))
def test_merging_agrees_with_counting_by_hand_in_any_order(read, seed):
    rng = np.random.default_rng(seed)
    rows = [(rng.integers(8), rng.integers(3), rng.choice(["0", "1", ""])) for _ in range(50)]
    table = "image,label,rad_id,x\n" + "".join(f"{image}.png,a,R{reader},{x}\n" for image, reader, x in rows)
    by_any, by_majority = (read(table, findings="[x]", merge_rows=by) for by in ("any", "majority"))
    for row, name in enumerate(by_any.names):
        votes = {}
        for image, reader, x in rows:
            if f"{image}.png" == name and x:
                votes[reader] = max(votes.get(reader, 0), int(x))
        count = Counter(votes.values())
        assert by_any.findings[row, 0] == max(votes.values(), default=-1)
        assert by_majority.findings[row, 0] == (-1 if count[0] == count[1] else count[1] > count[0])


def test_merged_rows_must_agree_on_the_patient(read, refused):
    table = "image,label,patient,note\n0.png,a,1,x\n0.png,b,1,y\n1.png,b,2,z\n1.png,,2,z\n"
    assert "set `merge_rows:`" in refused(table)
    cohort = read(table, merge_rows="majority", group="patient")
    assert cohort.classes.tolist() == [-1, 1] and cohort.columns["note"].tolist() == ["", "z"]
    assert "1 images have no majority for the class" in cohort.notes[0]
    assert "gives another group" in refused(table.replace("b,1", "b,3"), merge_rows="any", group="patient")


def test_images_in_several_and_nested_folders(read, refused, tmp_path):
    places = ["p/0.png", "p/1.png", "q/x/2.png", "q/x/y/3.png"]
    cohort = read(PLAIN, dict.fromkeys([*places, "q/z/4.png"], ""), image_folder="[p, q]")
    found = [path.relative_to(tmp_path.resolve()).as_posix() for path in cohort.paths]
    assert found == [*places, "q/z/4.png", "p/5.png"]
    assert "'1.png' is found twice" in refused(PLAIN, {"q/x/1.png": ""}, image_folder="[p, q]")
    assert "'1.png' is found twice" in refused(PLAIN, image_folder=".")
    # A missing image is not replaced by a file of its name further down, such as its mask.
    assert read(PLAIN, {"p/masks/2.png": ""}, image_folder="p").paths[2].parent.name == "p"


@pytest.mark.parametrize(
    "listed",
    [
        "4.png\n1.png\n",
        "Image Index\r\n4.png\r\n\r\n1.png",
        "scans\\4\nscans\\1\n",
        "4\n1\n",
        "indexes\n4\n1\n",
        ",file\n0,4.png\n1,1.png\n",
    ],
)
def test_a_split_from_a_list(read, listed):
    cohort = read(PLAIN, {"t.txt": listed, "v.txt": "0.png"}, split="{test: t.txt, validation: v.txt}")
    assert (
        cohort.split.tolist() == ["val", "test", "train", "train", "test", "train"] and cohort.declared_split
    )


def test_row_numbers_count_the_rows_before_any_is_dropped(read):
    table = PLAIN.replace("\n", "\nimg").removesuffix("img")
    cohort = read(table, {"t.txt": "3\n5\n"}, split="{test: t.txt}", drop="{image: img0.png}")
    assert [cohort.names[row] for row in cohort.rows("test")] == ["img3.png", "img5.png"]


def test_bad_lists(read, refused):
    keys = {"split": "{test: t.txt}"}
    assert "t.txt row 1, column 1: '7.png' is not an image" in refused(
        PLAIN, {"t.txt": "7.png\n1.png"}, **keys
    )
    assert "'6' is not a row of the table" in refused(PLAIN, {"t.txt": "1\n6"}, **keys)
    assert "lists no image" in refused(PLAIN, {"t.txt": "\n"}, **keys)
    assert "lists no image" in refused(PLAIN, {"t.txt": "image\n"}, **keys)
    table = "image,label\nx/0.png,a\ny/0.png,b\n"
    assert "fits several images" in refused(table, {"t.txt": "0.png"}, **keys)
    files = {"t.txt": "1.png", "v.txt": "1.png", "r.txt": "0.png"}
    assert "lists of both val and test" in refused(PLAIN, files, split="{test: t.txt, val: v.txt}")
    assert "Left out 4 of the rows" in read(PLAIN, files, split="{test: t.txt, train: r.txt}").notes[0]


def test_a_class_from_marked_columns(read, refused):
    table = "image,a,B\n0.png,X,\n1.png,0,1\n2.png,,\n"
    assert read(table, label="[a, b]").classes.tolist() == [0, 1, -1]
    assert "row 5, column 'a, b'" in refused(table + "3.png,x,x\n", label="[a, b]")
    assert read(table + "3.png,x,x\n", label="[a, b]", several_labels="first").classes[3] == 0
    assert "neither a mark" in refused(table + "3.png,2,\n", label="[a, b]")


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("2\nlabel hat\né.png  a -1\n1.png b  1\n", {}),
        ("image label\né.png a\n1.png b\n", {}),
        ("é.png a\n1.png b\n", {"columns": "[image, label]"}),
        ("2\né.png,a\n1.png,b\n", {"columns": "[image, label]"}),
        ("image,label\né.png,a\n1.png,b\n".encode("cp1252"), {"encoding": "cp1252"}),
        ("image\tlabel\r\né.png\ta\r\n1.png\tb\r\n".encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_other_text_tables(read, tmp_path, content, keys):
    (tmp_path / "t.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    cohort = read(table="t.txt", **keys)
    assert cohort.names == ["é.png", "1.png"] and cohort.classes.tolist() == [0, 1]


def test_refusals_name_the_key_for_a_text_table(refused):
    assert "`encoding`: cp1252" in refused("image,label\né.png,a\n".encode("cp1252"))
    assert "under `columns`" in refused("0.png,a\n1.png,b\n")
    assert "'ansi' is not an encoding" in refused(encoding="ansi")


def ods(path, rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    sheet = f'<office:spreadsheet><table:table table:name="S">{rows}</table:table></office:spreadsheet>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body>{sheet}</office:body></office:document-content>",
        )


def test_xls_and_ods(read, refused, tmp_path):
    rows = [line.split(",") for line in PLAIN.splitlines()]
    sheet = (book := xlwt.Workbook()).add_sheet("S")
    for (row, column), text in np.ndenumerate(rows):
        sheet.write(row, column, str(text))
    book.save(tmp_path / "t.xls")
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    xml = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in rows)
    ods(tmp_path / "t.ods", xml)
    for name in ("t.xls", "t.ods"):
        assert read(table=name).classes.tolist() == [0, 1] * 3
    merged = cell.format("a").replace(">", ' table:number-rows-spanned="2">', 1)
    covered = xml.replace(cell.format("a"), merged, 1).replace(
        cell.format("b"), "<table:covered-table-cell/>", 1
    )
    ods(tmp_path / "t.ods", covered)
    assert read(table="t.ods").classes.tolist() == [0, 0, 0, 1, 0, 1]
    ods(
        tmp_path / "t.ods",
        xml.replace("<table:table-row>", '<table:table-row table:number-rows-repeated="9000000">'),
    )
    assert "over the limit" in refused(table="t.ods")


def test_crops(read, refused, tmp_path):
    table = "image,label,m,l,t,r,b\n0.png,a,m1.png,1,2,30,40.5\n0.png,b,m0.png,5,5,9,9\n1.png,b,,,,,\n"
    cohort = read(table, crop="{box: [l, t, r, b], margin: 0.1}", grey_range="[-1000, 400]")
    assert np.array_equal(cohort.crop.boxes, [[1, 2, 30, 40.5], [5, 5, 9, 9], [np.nan] * 4], equal_nan=True)
    assert (cohort.crop.margin, cohort.grey_range, cohort.groups.tolist()) == (0.1, (-1000, 400), [0, 0, 1])
    cohort = read(table, crop="{mask: m}", mask_folder="masks")
    assert cohort.crop.mask_paths[1:] == [tmp_path.resolve() / "masks/m0.png", None]
    assert cohort.by_name.tolist() == [1, 0, 2]
    assert "a box is two corners" in refused(table, crop="{box: [r, t, l, b]}")
    assert "is not a number" in refused(table.replace("30", ""), crop="{box: [l, t, r, b]}")
    assert "black must be the lower" in refused(table, grey_range="[9, 0]")


def test_the_images_of_a_task_need_no_labels(write):
    keys = {
        "findings": "[x]",
        "group": "patient",
        "split": "set",
        "drop": "{view: side}",
        "crop": "{mask: m}",
    }
    images = read_task_images(
        write("image,view,m\n0.png,front,m.png\n0.png,front,m.png\n1.png,side,\n", **keys)
    )
    assert images.names == ["0.png"] and [path.name for path in images.crop.mask_paths] == ["m.png"]
