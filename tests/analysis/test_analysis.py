import io
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from rich.console import Console

from analysis import compare as comparing
from analysis import thesis
from analysis.command import Options
from analysis.sweeps import Sweep
from lagrange_consistency import Comparison, Recipe, Results, compare
from lagrange_consistency.data.phantom import write_phantom
from lagrange_consistency.studies.tracking import Tracker
from lagrange_consistency.studies.tracking.store import library

FINDING = r"50% of $x$ | <b>"
FIXED = Recipe("thesis", "small", regularizer="max-soft", image_size=24, steps=4, warm_up=0, finish=False)


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """The rows of each study by name. Their folders are gone, so only MLflow has them."""
    root, found = tmp_path_factory.mktemp("analysis"), {}
    task = write_phantom(root / "phantom", 120, 60)
    for file in (task, task.with_name("labels.csv")):
        file.write_text(file.read_text().replace("septal_lines", f'"{FINDING}"'))
    other = write_phantom(root / "other", 120, 60, seed=1)
    other.write_text(other.read_text().replace("name: synthetic-edema-phantom", "name: other"))

    def run(name, method, seed=0, weights=None, data=task, **recipe):
        given = {"semantic_weight" if method == "semantic" else "penalty_weights": weights}
        out, recipe = root / "out" / name, replace(FIXED, **recipe)
        settings = Comparison(data, seeds=(seed,), out=out, recipe=recipe, methods=(method,), **given)
        found[name] = compare(settings, Console(file=io.StringIO())).rows.iloc[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_EXPERIMENT_NAME", "analysis")
        patch.setattr(
            "lagrange_consistency.report.page.write_report", lambda own: (own.folder / "report.html").touch()
        )
        patch.setattr("lagrange_consistency.studies.tracking.mirror.log_model", lambda *arguments: None)
        run("zero", "penalty", 0, (0, 0))
        run("zero, seed 1", "penalty", 1, (0, 0))
        run("both", "penalty", 0, (2, 2))
        run("semantic", "semantic", 0, 0.3)
        run("class", "unconstrained", architecture="class-only")
        run("ours", "lagrangian", finish=True)
        run("longer", "penalty", 2, (0, 0), steps=5)
        run("other", "penalty", 0, (0, 0), other)
        repeat = shutil.copytree(
            root / "out/zero", root / "out/repeat", ignore=shutil.ignore_patterns(".mlflow-*")
        )
        with Tracker(Results(repeat), False, pytest.fail):
            pass
        shutil.rmtree(root / "out")
        yield found


def parent(row):
    return library().MlflowClient().get_run(row["run_id"]).data.tags["mlflow.parentRunId"]


def refusal(capsys, command, *arguments):
    assert command.main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_seeds_are_pooled_once_and_recipes_and_weights_are_not(studies, tmp_path):
    assert comparing.main(["--task", "synthetic-edema-phantom", "--out", str(tmp_path)]) == 0
    rows = pd.read_csv(tmp_path / "rows.csv").groupby("method")
    seeds = sorted((name.split()[0], own["seed"].tolist()) for name, own in rows)
    assert seeds == [
        ("lagrangian", [0]),
        ("penalty", [0]),
        ("penalty", [0, 1]),
        ("penalty", [2]),
        ("semantic", [0]),
    ]
    assert "steps 5" in (tmp_path / "recipes.md").read_text()
    pooled = pd.Series([studies[name]["auc"] for name in ("zero", "zero, seed 1")])
    assert f"| {pooled.mean():.3f}<br>(" in (tmp_path / "comparison.md").read_text()
    assert (tmp_path / "frontier.pdf").read_bytes().startswith(b"%PDF")


def test_other_data_is_refused_with_how_to_pick(studies, capsys):
    line = refusal(capsys, comparing)
    assert "--task other" in line
    assert "--task synthetic-edema-phantom" in line
    assert "different data" in refusal(
        capsys, comparing, "--runs", parent(studies["class"]), parent(studies["other"])
    )


def test_runs_picks_studies_and_nothing_is_overwritten(studies, tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("mine")
    chosen = parent(studies["ours"])[:10]
    assert "already exists" in refusal(capsys, comparing, "--runs", chosen, "--out", str(tmp_path))
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("rows.csv", "mine")]
    assert comparing.build(Options(runs=(chosen,)))["rows"]["method"].tolist() == ["lagrangian"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--experiment", "analysi"], "did you mean 'analysis'"),
        (["--task", "othre"], "did you mean 'other'"),
        (["--runs", "nothing"], "not the parent run"),
        (["--where", "stepz=4"], "did you mean 'steps'"),
        (["--where", "steps=99"], "no finished study with steps=99"),
    ],
)
def test_bad_choices_get_one_line(studies, capsys, arguments, cause):
    assert cause in refusal(capsys, comparing, *arguments)


def test_a_missing_store_is_not_created(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    assert "there is no" in refusal(capsys, comparing)
    assert not list(tmp_path.iterdir())


def test_the_thesis_never_mixes_recipes(studies, capsys):
    assert "--where steps=5" in refusal(capsys, thesis, "--task", "synthetic-edema-phantom")


def test_the_thesis_tables_and_figures(studies):
    outputs = thesis.build(Options(task="synthetic-edema-phantom", where=("steps=4",)))
    figures, tables = ("4-1", "4-2", "4-4", "4-5"), ("A2", "A7", "A8", "equal-budget")
    assert list(outputs) == [*(f"figure-{name}" for name in figures), *(f"table-{name}" for name in tables)]
    table = outputs["table-A2"]
    lines = {label.text: [cell.text for cell in cells] for label, *cells in table.rows}
    zero = pd.DataFrame([studies["zero"], studies["zero, seed 1"]])
    assert [cell.text for cell in table.header] == ["w1, w2", "*", "0, 0", "2, 2"]
    assert lines["acc (y)"] == [
        f"{studies['class']['accuracy']:.3f}",
        f"{zero['accuracy'].mean():.3f} ± {2 * zero['accuracy'].std():.3f}",
        f"{studies['both']['accuracy']:.3f}",
    ]
    assert lines["R1, incompatibility"][0] == "-"
    assert all(lines[f"acc ({FINDING})"])
    assert lines["seeds"] == ["1", "2", "1"]
    assert [line[2] for line in outputs["table-A8"].rows] == [line[2] for line in table.rows]
    assert outputs["table-equal-budget"].rows[0][0].text.startswith("lagrangian (regularizer max-soft)")
    cells = outputs["figure-4-4"].figure.axes[0].texts
    assert [each.get_position() for each in cells] == [(0, 0), (1, 1)]
    assert cells[0].get_text() == f"{zero['incompatibility'].mean():.3f}"
    everything, *by_class = [bar.get_height() for bar in outputs["figure-4-1"].figure.axes[0].patches[:5]]
    assert sum(by_class) == pytest.approx(everything)


@pytest.mark.parametrize(
    ("cells", "diagonal"),
    [
        ([(0, 2), (4, 0), (2, 4), (4, 4)], [(0, 0), (2, 2), (4, 4)]),
        ([(1, 2), (2, 2)], [(0, 0), (2, 2)]),
        ([(3, 3), (10, 6), (30, 10)], [(0, 0), (3, 3), (10, 6), (30, 10)]),
    ],
)
def test_the_diagonal_of_any_grid(cells, diagonal):
    assert Sweep(dict.fromkeys(cells)).diagonal() == diagonal
