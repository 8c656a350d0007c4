import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.repair import decide
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models.calibration import Calibration
from lagrange_consistency.models.prediction_reader import decisions, probabilities, read_predictions
from lagrange_consistency.models.predictions import prediction_table
from lagrange_consistency.spreadsheets import write_csv

RULES = Rules.from_names(
    {"halo": None, "shape": {"categories": ["oval", "round"]}, "spike": None},
    {"benign": {"incompatible_with": ["halo"], "supported_by": ["spike"]}, "malignant": {}},
    rules={"smooth": "not (halo and shape == 'round')"},
)


def table_of(logits, rules):
    names = [f"{row:02}" for row in range(len(logits[0]))]
    return prediction_table(names, Calibration.identity(rules).probabilities(*logits), logits, rules)


def test_categories_and_broken_rules_are_named():
    classes = torch.tensor([[1.0, 0], [0, 1], [0, 1]])
    table = table_of((classes, torch.tensor([[1.0, -3, -2, -1], [1, 2, 3, 1], [1, 3, 2, 1]])), RULES)
    assert list(table.columns) == [
        *("image", "prediction", "halo", "shape", "spike", "p_class:benign", "p_class:malignant"),
        *(
            "p_finding:halo",
            "p_finding:shape=oval",
            "p_finding:shape=round",
            "p_finding:spike",
            "broken_rule",
        ),
    ]
    assert table["shape"].tolist() == ["round", "round", "oval"]
    assert table["broken_rule"].tolist() == ["incompatibility and insufficiency and smooth", "smooth", ""]
    assert table.filter(like="shape=").sum(axis=1).tolist() == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("names", [("NA", "None", "nan"), ("01", "1", "1.0"), ("=A1", "-x", 'a,"b"')])
def test_a_file_reads_back_whatever_the_names(tmp_path, names):
    findings = {"image": None, "@kind": {"categories": list(names)}, "prediction": None}
    rules = Rules.from_names(findings, {name: {} for name in names})
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(40, 3, generator=generator), torch.randn(40, 5, generator=generator)
    write_csv(tmp_path / "p.csv", table := table_of(logits, rules))
    for read in (table, read_predictions(tmp_path / "p.csv", rules)):
        assert read.iloc[0, 0] == "00"
        assert all(map(np.array_equal, decisions(read, rules), decide(*logits, rules)))
        expected = Calibration.identity(rules).probabilities(*logits)
        assert np.hstack(probabilities(read, rules)) == pytest.approx(np.hstack(expected), abs=1e-8)


def test_a_truncated_file_is_named(tmp_path):
    write_csv(path := tmp_path / "p.csv", table_of((torch.zeros(3, 2), torch.zeros(3, 4)), RULES))
    path.write_bytes(path.read_bytes()[:-25])
    with pytest.raises(InputError, match=r"p\.csv"):
        read_predictions(path, RULES)


def test_reading_imports_no_torch():
    code = "import sys, lagrange_consistency.models.prediction_reader; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0
