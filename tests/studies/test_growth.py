"""A results folder grows, keeps what other code made, and mends what is damaged."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from lagrange_consistency import Comparison, InputError, Recipe, Results, compare, load_model
from lagrange_consistency.data.phantom import write_phantom
from lagrange_consistency.provenance import code_digest

pytestmark = pytest.mark.usefixtures("no_reporting")
STORED = Path(__file__).parents[1] / "stored"
OF_FORMAT_1 = Recipe(backbone="lenet", image_size=16, steps=60, device="cpu")


def files(results):
    rows = results.rows
    return {name: (results.folder / name).read_bytes() for name in [*rows["model"], *rows["predictions"]]}


@pytest.fixture(scope="module")
def stored_task(tmp_path_factory):
    """The phantom that the stored studies were trained on."""
    return write_phantom(tmp_path_factory.mktemp("stored"), train=160, held_out=40)


def test_a_study_grows_by_what_is_new_and_ends_as_one_that_was_asked_for_at_once(study, trained):
    study(methods=("lagrangian", "semantic"), semantic_trials=1)
    assert len(trained) == 3
    whole = {"methods": ("lagrangian", "semantic", "repair"), "semantic_trials": 2, "eps": (0.2, 0.1)}
    trained.clear()
    study(**whole)
    assert not {"None, seed 0", "lagrangian at eps 0.2, seed 0", "semantic 0.5, seed 0"} & set(trained)
    trained.clear()
    grown = study(**whole, seeds=(0, 1))
    assert trained and all(each.endswith("seed 1") for each in trained)
    at_once = study("at once", **whole, seeds=(0, 1))
    assert grown.rows.drop(columns="seconds").equals(at_once.rows.drop(columns="seconds"))
    assert files(grown) == files(at_once)
    trained.clear()
    assert len(study().rows) == 12 and not trained  # asking for less removes nothing
    assert Results(grown.folder).manifest["settings"]["seeds"] == [0, 1]


def test_a_model_does_not_depend_on_the_other_budgets(study):
    settings = {"methods": ("lagrangian", "semantic"), "semantic_trials": 2}
    settings["recipe"] = Recipe(steps=12, image_size=16, batch_size=16, device="cpu")
    one, three = (study(str(eps), eps=eps, **settings) for eps in (0.15, (0.3, 0.2, 0.15)))
    assert files(one).items() <= files(three).items()


def test_the_order_of_the_tables_rows_changes_no_model(study, small_phantom, tmp_path):
    header, *lines = (small_phantom.parent / "labels.csv").read_text().splitlines()
    (tmp_path / "labels.csv").write_text("\n".join([header, *lines[1::2], *lines[::2][::-1]]))
    (task := tmp_path / "task.yaml").write_text(
        f"{small_phantom.read_text()}image_folder: {small_phantom.parent}\n"
    )
    recipe = Recipe(steps=40, image_size=16, batch_size=16, device="cpu")
    one, other = (study(str(n), data=data, recipe=recipe) for n, data in enumerate((small_phantom, task)))
    tables = [
        each.predictions(each.rows["predictions"][0]).set_index("image").sort_index() for each in (one, other)
    ]
    assert tables[0].equals(tables[1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"penalty_weights": (1, 2)}, "other settings or code for the method penalty"),
        ({"eps_total": 0.3}, "other budgets at eps 0.2"),
        ({"confidence": 0.9}, "another --confidence"),
        ({"min_sensitivity": "mild=0.5"}, "another --min-sensitivity"),
    ],
)
def test_rows_that_could_not_stand_beside_the_others_are_refused(study, changes, message):
    before = files(study(methods="penalty", penalty_weights=1))
    with pytest.raises(InputError, match=message):
        study(**{"methods": "penalty", "penalty_weights": 1} | changes)
    assert files(study(methods="penalty", penalty_weights=1)) == before


def test_rows_of_other_code_are_kept_and_named(study, small_phantom, trained, quiet, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    old, settings = study(), Comparison(small_phantom, methods="repair", recipe=replace(OF_FORMAT_1, steps=2))
    before, default_folder = files(old), compare(settings, quiet).folder
    for module in ("manifest", "trainings", "study_folder"):
        monkeypatch.setattr(f"lagrange_consistency.studies.{module}.code_digest", lambda: "edited")
    trained.clear()
    grown = study(methods=("lagrangian", "repair"))
    assert grown.rows["code"].tolist() == [code_digest(), "edited"]
    assert trained == ["None, seed 0", "unconstrained, seed 0"]  # nothing of the old code goes into a new row
    assert before.items() <= files(grown).items()
    assert f"Other code ({code_digest()}) than this (edited) made 1 row" in quiet.file.getvalue()
    assert compare(settings, quiet).folder != default_folder


def test_any_file_that_is_cut_short_is_rebuilt_or_named(study):
    settings = {"methods": ("lagrangian", "semantic"), "semantic_trials": 1}
    results = study(**settings)
    expected = files(results), results.rows.drop(columns="seconds"), results.budgets
    patterns = "models/l* predictions/l* results.csv budgets.csv truth.npz rows/l* trainings/l*.json"
    for pattern in [*patterns.split(), "trainings/*.pt models/*", "optuna.db", "study.json"]:
        cut = {file: file.read_bytes() for each in pattern.split() for file in results.folder.glob(each)}
        for file, content in cut.items():
            file.write_bytes(content[: len(content) // 2])
        if pattern in ("optuna.db", "study.json"):
            with pytest.raises(InputError, match=pattern):
                study(**settings)
            file.write_bytes(content)
        again = study(**settings)
        assert files(again) == expected[0] and again.truth["classes"].shape == (200,)
        assert again.rows.drop(columns="seconds").equals(expected[1]) and again.budgets.equals(expected[2])


def test_a_finished_study_of_format_1_keeps_its_rows_and_grows(study, stored_task, tmp_path, trained):
    old = Results(shutil.copytree(STORED / "format-1", tmp_path / "out"))
    rows, budgets, before = old.rows, old.budgets, files(old)
    grown = study(data=stored_task, eps=0.3, seeds=(0, 1), recipe=OF_FORMAT_1)
    assert trained == ["None, seed 1", "lagrangian at eps 0.3, seed 1"]
    assert grown.rows[rows.columns][:1].equals(rows) and grown.budgets[budgets.columns][:2].equals(budgets)
    assert grown.rows["code"].tolist() == ["0.1.0", code_digest()] and before.items() <= files(grown).items()
    assert len({str(record["plan"]["augmentation"]) for record in grown.trainings().values()}) == 1
    assert len(study(data=stored_task, eps=0.3, recipe=OF_FORMAT_1).rows) == 2


def test_a_damaged_table_of_format_1_is_named_and_not_replaced(study, stored_task, tmp_path):
    table = shutil.copytree(STORED / "format-1", tmp_path / "out") / "results.csv"
    table.write_text(header := table.read_text().splitlines(keepends=True)[0])
    with pytest.raises(InputError, match=r"results\.csv is damaged"):
        study(data=stored_task, eps=0.3, recipe=OF_FORMAT_1)
    assert table.read_text() == header


def test_an_unfinished_study_of_format_1_keeps_its_finished_trainings(study, stored_task, tmp_path, trained):
    old = Results(shutil.copytree(STORED / "unfinished-format-1", tmp_path / "out"))
    decided = old.decisions("predictions/lagrangian-eps0.3-seed0.csv")
    results = study(data=stored_task, eps=0.3, recipe=replace(OF_FORMAT_1, finish=False))
    (row,) = results.rows.itertuples()
    assert not trained and row.code == load_model(results.folder / row.model).code == "0.1.0"
    assert all((a == b).all() for a, b in zip(decided, results.decisions(row.predictions), strict=True))
