"""Results that could mislead are refused, or say what they are."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lagrange_consistency import EDEMA, InputError, Recipe, evaluate, load_model

pytestmark = pytest.mark.usefixtures("no_reporting")
LEARNS = Recipe(steps=120, image_size=24, batch_size=32, device="cpu")
BREAST = Path(__file__).parents[3] / "shared" / "data" / "breast" / "task.yaml"
KEYS = "table: labels.csv\nimage: image\nlabel: grade\ngroup: patient\n"


@pytest.fixture
def table(small_phantom):
    table = pd.read_csv(small_phantom.parent / "labels.csv", dtype=str, keep_default_na=False)
    return table.assign(image=[str(small_phantom.parent / name) for name in table["image"]])


@pytest.fixture
def task_of(small_phantom, tmp_path):
    def write(table, text=None):
        table.to_csv(tmp_path / "labels.csv", index=False)
        (tmp_path / "task.yaml").write_text(text or small_phantom.read_text())
        return tmp_path / "task.yaml"

    return write


def test_probabilities_are_near_the_prevalence_and_decisions_stay_balanced(study, table):
    results, tested = study(recipe=LEARNS), table[table["split"] == "test"]
    predicted = results.predictions(results.rows["predictions"][0])
    prevalence = tested[list(EDEMA.findings)].astype(int).mean().to_numpy()
    assert np.abs(predicted.filter(like="p_finding").mean().to_numpy() - prevalence).max() < 0.08
    assert predicted[list(EDEMA.findings)].mean().mean() > prevalence.mean() + 0.03


def test_evaluate_leaves_out_known_patients_even_in_new_pictures(study, table, task_of, tmp_path, quiet):
    results = study()
    model, table = load_model(results.folder / results.rows["model"][0]), table[::10].copy()
    for row, path in table["image"].items():
        table.loc[row, "image"] = f"crop{row}.png"
        Image.open(path).crop((8, 8, 88, 88)).save(tmp_path / f"crop{row}.png")
    task = task_of(table.drop(columns="split"), KEYS + "classes: {none: , mild: , moderate: , severe: }")
    assert len(evaluate(model, task, console=quiet).predictions) == (table["split"] == "test").sum()
    assert "leaving out 60 of patients that the model has seen (by their ids" in quiet.file.getvalue()
    assert len(evaluate(model, task, console=quiet, new_patients=True).predictions) == 80


def test_all_folds_and_the_final_model_share_one_target(study, table, task_of, small_phantom):
    task = task_of(table, small_phantom.read_text().replace("split: split\n", ""))
    results = study(data=task, folds=3, eps=0.05)
    targets = {record["history"][-1]["target/incompatibility"] for record in results.trainings().values()}
    assert len(results.trainings()) == 4 and len(targets) == 1 and min(targets) > 0
    assert results.budgets["pooled"].all()
    assert all(each["pooled"] for each in load_model(results.folder / results.rows["model"][0]).bounds)


def test_findings_without_any_rule_are_refused_unless_another_constraint_is_kept(study, table, task_of):
    task = task_of(table, KEYS + "findings: [septal_lines]\nclasses: {none: , mild: , moderate: , severe: }")
    with pytest.raises(InputError, match="no rule to keep"):
        study(data=task)
    assert study(data=task, eps=(), min_sensitivity="mild=0.5").budgets["name"].tolist() == [
        "sensitivity mild"
    ]


def test_a_model_of_random_labels_did_not_learn(study, table, task_of):
    table["grade"] = np.random.default_rng(0).choice(EDEMA.classes, len(table))
    assert study(data=task_of(table), recipe=LEARNS, methods="repair").rows["verdict"][0] == "did not learn"


def test_a_class_that_a_split_lacks_is_recorded(study, table, task_of):
    table.loc[(table["split"] == "test") & (table["grade"] == "severe"), "grade"] = ""
    assert study(data=task_of(table)).manifest["absent_classes"] == {"val": [], "test": ["severe"]}


def test_a_transformer_sees_the_whole_image(study):
    recipe = Recipe(backbone="test_vit", pretrained=False, image_size=28, steps=2, batch_size=4, finish=False)
    assert study(recipe=replace(recipe, device="cpu")).manifest["preprocessing"]["size"] == 32


NAMED_RULES = """split: split
findings:
  septal_lines:
  parenchymal_opacity:
  side: {column: view, categories: [AP, PA]}
classes: {none: {incompatible_with: [septal_lines]}, mild: , moderate: , severe: }
rules:
  one_sign: not (septal_lines and parenchymal_opacity)
  two_signs:
    if: label == 'severe'
    then: septal_lines + 2*parenchymal_opacity + (side == 'AP') >= 3
    eps: 0.1
"""


def test_each_named_rule_has_its_own_budget_which_the_predictions_bear_out(study, table, task_of):
    methods = ("lagrangian", "penalty", "semantic", "unconstrained", "repair")
    task = task_of(table, KEYS + NAMED_RULES)
    results = study(data=task, methods=methods, penalty_weights=1, semantic_weight=1, recipe=LEARNS)
    views = table.loc[table["split"] == "test", "view"].to_numpy()
    for row in results.rows.itertuples():
        said, own = results.predictions(row.predictions), results.budgets.query("method == @row.method")
        signs = said["septal_lines"] + 2 * said["parenchymal_opacity"] + (said["side"] == "AP")
        broken = {
            "incompatibility": (said["prediction"] == "none") & (said["septal_lines"] == 1),
            "insufficiency": signs < 0,
            "one_sign": (said["septal_lines"] == 1) & (said["parenchymal_opacity"] == 1),
            "two_signs": (said["prediction"] == "severe") & (signs < 3),
        }
        assert dict(zip(own["name"], own["rate"], strict=True)) == {
            n: each.mean() for n, each in broken.items()
        }
        assert own["budget"].tolist() == [0.2, 0.2, 0.2, 0.1]
        assert row.inconsistency == pytest.approx(np.any(list(broken.values()), axis=0).mean())
        recall = np.mean([(said["side"][views == view] == view).mean() for view in ("AP", "PA")])
        findings = results.findings.query("method == @row.method").set_index("finding")
        assert findings.loc["side", "balanced_accuracy"] == pytest.approx(recall)
    rows = results.rows.set_index("method")
    assert rows.loc["lagrangian", "within_target"] and not rows.loc["unconstrained", "within_target"]
    assert rows.loc["repair", "inconsistency"] == 0 < rows.loc["repair", "changed"]


@pytest.mark.skipif(not BREAST.exists(), reason="needs the BrEaST data in ../shared/data")
def test_the_rates_of_real_rules_over_folds_follow_from_the_predictions(study):
    recipe = Recipe(backbone="small", steps=20, image_size=16, batch_size=16, finish=False, device="cpu")
    results = study(data=BREAST, folds=2, eps=0.05, recipe=recipe)
    said = results.predictions(results.rows["predictions"][0])
    malignant, diffuse = said["prediction"] == "malignant", said["not_circumscribed"] == 1
    kind = said[["spiculated", "angular", "microlobulated", "indistinct"]].any(axis=1)
    signs = said[["not_circumscribed", "halo", "calcified"]].sum(axis=1)
    signs = signs + (said["shape"] == "irregular") + said["posterior"].isin(["shadowing", "combined"])
    broken = {
        "incompatibility": ~malignant & (said["spiculated"] == 1),
        "insufficiency": signs < 0,
        "margin_has_a_kind": diffuse & ~kind,
        "kind_implies_margin": kind & ~diffuse,
        "cysts_are_benign": (said["echo"] == "anechoic") & malignant,
        "two_signs": malignant & (signs < 2),
    }
    rates = results.budgets.set_index("name")["rate"].to_dict()
    assert rates == pytest.approx({name: each.mean() for name, each in broken.items()})
    assert max(rates.values()) > 0
