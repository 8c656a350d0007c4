from pathlib import Path

import numpy as np
import openpyxl
import pydicom
import pytest

from lagrange_consistency.commands.predict import predict
from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.inputs import read_inputs
from tests.data.image_files import dicom, predicted, save, scene

MODEL, SCENE = Preprocessing(32, 1, grey_rule=2), scene(0)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def test_finding_images(tmp_path, refusal):
    for name in ("in/b.PNG", "in/a/z.jpg", "in/._b.PNG", "in/.trash/c.png", "in/notes.txt", "none/a.doc"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    dicom(Path("in/IM0001"), SCENE, bits=8)
    Path("in/a/loop").symlink_to(tmp_path / "in")
    assert read_inputs("in", MODEL).names == ["in/IM0001", "in/a/z.jpg", "in/b.PNG"]
    Path("in/t.csv").write_text("id;scan\n1;a\\z.jpg\n")
    inputs = read_inputs(["in/t.csv", "in/b.PNG"], MODEL)
    assert inputs.names == ["a\\z.jpg", "in/b.PNG"] and inputs.paths[0] == Path("in/a/z.jpg").resolve()
    assert read_inputs("in/t.csv", MODEL, "ID").names == ["1"]
    assert "does not exist" in refusal(read_inputs, "gone", MODEL)
    assert "holds no PNG" in refusal(read_inputs, "none", MODEL)


def test_each_file_of_a_folder_is_read_or_counted():
    save("in/a.jfif", SCENE, quality=100)
    save("in/b.webp", SCENE, lossless=True)
    save("in/c", SCENE, format="PNG")
    for name, implicit in [("in/d", True), ("in/e", False)]:
        pydicom.Dataset(dict(pydicom.dcmread(dicom(name, SCENE, bits=8)).items())).save_as(
            name, implicit_vr=implicit
        )
    report = pydicom.Dataset()
    report.SOPClassUID, report.SOPInstanceUID = pydicom.uid.BasicTextSRStorage, "1.2.4"
    report.save_as("in/report.dcm", implicit_vr=True, enforce_file_format=True)
    Path("in/notes.txt").write_text("hello")
    images, skipped = predicted("in", MODEL), read_inputs("in", MODEL).skipped
    assert len(images) == 5 and np.abs(images[..., 0].astype(int) - SCENE).max() <= 2
    assert list(skipped) == ["in/notes.txt", "in/report.dcm"] and "Text SR" in skipped["in/report.dcm"]


def test_a_sheet_is_chosen():
    book = openpyxl.Workbook()
    for name in ("old", "new"):
        sheet = book.create_sheet(name)
        sheet.append(["image"])
        sheet.append([f"{name}.png"])
    book.save("t.xlsx")
    assert read_inputs("t.xlsx", MODEL, sheet="new").names == ["new.png"]


def test_the_command_takes_a_range_and_says_what_it_skipped(request, capsys):
    (model,) = request.config.rootpath.glob("tests/stored/format-1/models/*.safetensors")
    save("in/a.png", SCENE)
    save("in/b.png", SCENE.astype(np.uint16) + 1000)
    Path("in/notes.txt").touch()
    predict(model, [Path("in")], Path("out.csv"), grey_range=(1000, 1255))
    first, second = (line.partition(",")[2] for line in Path("out.csv").read_text().splitlines()[1:])
    assert first == second and "Skipped 1 of the files, such as 'in/notes.txt'" in capsys.readouterr().out
