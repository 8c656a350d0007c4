"""One tiny real study with awkward names, and copies of it that a test may edit."""

import io
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from rich.console import Console

from lagrange_consistency import Comparison, Recipe, Results, compare
from lagrange_consistency.report.terminal import print_results

CLASSES = ["<script>alert(1)</script>", "$x^$", "_a", "肺水肿"]
FINDINGS = ["[bold]", "<img src=gone.png>", "b&w {{ 1 }}"]


def write_task(folder: Path) -> Path:
    rng, rows = np.random.default_rng(0), []
    for index in range(144):
        grade, image = index // 2 % 4, f"scan-{index:03}.png"
        Image.fromarray(rng.integers(0, 120, (16, 16), dtype=np.uint8) + np.uint8(40 * grade)).save(
            folder / image
        )
        rows.append(
            {"image": image, "grade": CLASSES[grade], "patient": f"patient-{index // 2}"}
            | {
                "split": ("train", "val", "test")[index // 48],
                "site": ("[/red]north", "south")[index // 8 % 2],
            }
            | {name: int(rng.random() < (0.8 if grade == k + 1 else 0.3)) for k, name in enumerate(FINDINGS)}
        )
    pd.DataFrame(rows).to_csv(folder / "labels.csv", index=False)
    rules = {name: {"supported_by": FINDINGS[grade - 1 : grade]} for grade, name in enumerate(CLASSES)}
    task = {"table": "labels.csv", "image": "image", "label": "grade", "group": "patient", "split": "split"}
    task |= {"findings": FINDINGS, "classes": rules, "ordinal": True}
    (path := folder / "synthetic-ramps.yaml").write_text(yaml.safe_dump(task, sort_keys=False))
    return path


@pytest.fixture(scope="session")
def study(tmp_path_factory: pytest.TempPathFactory) -> Results:
    folder = tmp_path_factory.mktemp("report")
    settings = Comparison(
        data=write_task(folder),
        eps=(0.3, 0.1),
        seeds=(0, 1),
        by_column=("site",),
        methods=("lagrangian", "semantic", "unconstrained", "repair"),
        semantic_trials=2,
        recipe=Recipe(steps=20, image_size=16, batch_size=16, finish=False, device="cpu"),
        out=folder / "results",
        mlflow=False,
    )
    return compare(settings, Console(quiet=True))


@pytest.fixture
def edited(study: Results, tmp_path: Path) -> Callable[..., Results]:
    """A copy at its first eps. Keywords are functions of a table, or of the arrays of `truth`."""

    def edit(query: str = "seed >= 0", **changes: Callable) -> Results:
        copy = Results(shutil.copytree(study.folder, tmp_path / "copy"))
        copy.manifest["budgets"] = copy.manifest["budgets"][:1]
        for name in ("results", "budgets", "trials", "frontier"):
            table = study.table(name).query(f"eps == 0.3 and ({query})")
            changes.get(name, pd.DataFrame)(table).to_csv(copy.folder / f"{name}.csv", index=False)
        np.savez(copy.folder / "truth.npz", **changes.get("truth", dict)(study.truth))
        return copy

    return edit


@pytest.fixture
def printed() -> Callable[..., str]:
    """What a printing function writes to a terminal of 80 columns."""

    def capture(*arguments: object, function: Callable = print_results) -> str:
        function(*arguments, Console(file=(file := io.StringIO()), width=80))
        return file.getvalue()

    return capture
