import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lagrange_consistency import Results, load_model
from lagrange_consistency.cli import main
from lagrange_consistency.report.page import render

ROOT = Path(__file__).parents[1]
STORED = sorted((ROOT / "tests" / "stored").glob("format-*"))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "experiments.budget", "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "--eps" in done.stdout
    assert not {"torch", "numpy", "pandas", "mlflow"} & set(done.stderr.split())


def test_init_then_check(small_phantom, tmp_path, capsys):
    command = ["init", str(small_phantom.parent / "labels.csv"), "--out", str(tmp_path / "task.yaml")]
    assert main(command) == 0
    assert main(command) == 2
    assert main(["check", str(tmp_path / "task.yaml")]) == 2
    assert "there is no rule to keep" in capsys.readouterr().err
    draft = (tmp_path / "task.yaml").read_text()
    (tmp_path / "task.yaml").write_text(
        draft.replace("incompatible_with: []", "incompatible_with: [septal_lines]", 1)
    )
    assert main(["check", str(tmp_path / "task.yaml")]) == 0
    assert "All 800 images can be read" in capsys.readouterr().out


def test_label(tmp_path):
    (tmp_path / "reports.csv").write_text("report\nKerley B lines are present.\n")
    assert main(["label", str(tmp_path / "reports.csv"), "--out", str(tmp_path / "labelled.csv")]) == 0
    assert ",moderate," in (tmp_path / "labelled.csv").read_text()


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_every_released_format_still_opens(folder, tmp_path):
    """Each folder is a study of the synthetic phantom, with its model's predictions for a grey ramp."""
    results = Results(folder)
    assert "lagrangian" in render(results, images=False)
    Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16)).save(tmp_path / "ramp.png")
    predicted = load_model(folder / results.rows["model"][0], "cpu").predict(tmp_path / "ramp.png")
    expected = results.predictions("ramp.csv")
    assert predicted.filter(like="p_").to_numpy() == pytest.approx(
        expected.filter(like="p_").to_numpy(), abs=1e-4
    )
