import io
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image
from rich.console import Console
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from lagrange_consistency import EDEMA, Comparison, InputError, Recipe, compare, evaluate, load_model
from lagrange_consistency.cli import main

pytestmark = pytest.mark.usefixtures("no_reporting")
QUICK = Recipe(steps=20, image_size=16, batch_size=16, device="cpu")
ALL_METHODS = ("lagrangian", "penalty", "semantic", "unconstrained", "repair", "semantic-split", "surrogate")


@pytest.fixture(scope="module")
def results(small_phantom, tmp_path_factory):
    settings = Comparison(
        data=small_phantom,
        eps=(0.2, 0.1),
        methods=("lagrangian", "penalty", "semantic", "unconstrained", "repair"),
        penalty_trials=3,
        semantic_trials=2,
        out=tmp_path_factory.mktemp("results"),
        recipe=replace(QUICK, steps=120, image_size=24),
    )
    return compare(settings, Console(file=io.StringIO()))


@pytest.fixture
def run(small_phantom, tmp_path, quiet):
    def run(out="out", **settings):
        defaults = {"data": small_phantom, "methods": ("lagrangian",), "recipe": QUICK, "eps": (0.2,)}
        return compare(Comparison(out=tmp_path / out, **defaults | settings), quiet)

    return run


@pytest.fixture
def own_task(small_phantom, tmp_path):
    """A copy of the task that a test may change, and its table."""
    folder = shutil.copytree(small_phantom.parent, tmp_path / "task")
    return folder / small_phantom.name, pd.read_csv(folder / "labels.csv", dtype=str, keep_default_na=False)


def test_results_follow_from_the_predictions_files(results, small_phantom):
    labels = pd.read_csv(small_phantom.parent / "labels.csv").query("split == 'test'")
    rules = EDEMA.to_names()["classes"]
    assert len(results.rows) == 10
    for row in pd.read_csv(results.folder / "results.csv").itertuples():
        table = pd.read_csv(results.folder / row.predictions)
        assert list(table.columns[:9]) == ["image", "prediction", *EDEMA.findings]
        assert table["image"].tolist() == labels["image"].tolist()
        incompatible, insufficient = [], []
        for image in table.to_dict("records"):
            support, against = rules[image["prediction"]].values()
            incompatible.append(any(image[name] for name in against))
            insufficient.append(bool(support) and not any(image[name] for name in support))
        assert row.incompatibility == pytest.approx(np.mean(incompatible))
        assert row.insufficiency == pytest.approx(np.mean(insufficient))
        assert row.met == (max(row.incompatibility, row.insufficiency) <= row.eps)
        assert ["insufficiency" in str(cell) for cell in table["broken_rule"]] == insufficient
        assert row.incompatibility < row.incompatibility_upper
        assert row.balanced_accuracy == pytest.approx(
            balanced_accuracy_score(labels["grade"], table["prediction"])
        )
        findings = [balanced_accuracy_score(labels[name], table[name]) for name in EDEMA.findings]
        assert row.finding_balanced_accuracy == pytest.approx(np.mean(findings))
        areas = [roc_auc_score(labels["grade"] == name, table[f"p_class:{name}"]) for name in EDEMA.classes]
        assert row.auc == pytest.approx(np.mean(areas), abs=1e-4)


def test_lagrangian_is_within_target_in_one_training_and_repair_breaks_nothing(results):
    rows = results.rows.set_index("method")
    assert rows.loc["lagrangian", "within_target"].all()
    assert rows.loc["lagrangian", "trainings"].tolist() == [1, 1]
    assert rows.loc["repair", "inconsistency"].tolist() == [0, 0]
    assert (rows.loc["unconstrained", "inconsistency"] > rows.loc["lagrangian", "inconsistency"].max()).all()


def test_trials_are_reused_and_charged_in_full(results):
    trials = results.trials.query("method == 'penalty'")
    assert len(trials) == 6 > trials["training"].nunique()
    for row in results.rows.query("method == 'penalty'").itertuples():
        own = trials[trials["eps"] == row.eps]
        assert (row.trainings, row.seconds) == (3, pytest.approx(own["seconds"].sum(), abs=0.01))
        within = own[own["within_target"]]
        assert row.within_target == bool(len(within))
        assert within.empty or row.validation_accuracy == within["validation_accuracy"].max()
    assert results.rows.query("method in ('repair', 'unconstrained')")["training"].nunique() == 1
    assert (results.budgets.groupby(["eps", "name"])["target"].nunique() == 1).all()


@pytest.mark.parametrize("method", ["lagrangian", "repair"])
def test_predictions_equal_the_evaluated_ones_whatever_the_batch(results, small_phantom, tmp_path, method):
    row = results.rows.query("method == @method").iloc[0]
    evaluated = results.predictions(row.predictions)
    paths = [str(small_phantom.parent / name) for name in evaluated["image"]]
    assert main(["predict", str(results.folder / row.model), *paths, "--out", str(tmp_path / "all.csv")]) == 0
    written = pd.read_csv(tmp_path / "all.csv", keep_default_na=False)
    assert written.drop(columns="image").equals(evaluated.drop(columns="image"))
    model = load_model(results.folder / row.model)
    for part in (slice(5, 6), slice(70, 137)):
        assert model.predict(paths[part]).to_numpy().tolist() == written[part].to_numpy().tolist()
    assert model.bounds[0]["upper"] == pytest.approx(row.incompatibility_upper)


def test_predict_takes_folders_and_tables_repairs_and_overwrites_nothing(results, small_phantom, tmp_path):
    path = results.folder / results.rows.query("method == 'unconstrained'")["model"].iloc[0]
    model = load_model(path)
    plain = model.predict(small_phantom.parent / "images")
    repaired = model.predict(small_phantom.parent / "labels.csv", repair=True)
    assert len(plain) == 800 and (repaired["broken_rule"] == "").all()
    changed = (plain.iloc[:, 1:9] != repaired.iloc[:, 1:9]).any(axis=1)
    assert changed.any() and changed.equals(plain["broken_rule"] != "")
    (tmp_path / "mine.csv").write_text("mine")
    assert main(["predict", str(path), plain["image"][0], "--out", str(tmp_path / "mine.csv")]) == 2
    assert (tmp_path / "mine.csv").read_text() == "mine"


def test_only_saved_models_of_a_known_format_load(tmp_path):
    torch.save({"weights": torch.zeros(1)}, tmp_path / "pickled.pt")
    with pytest.raises(InputError, match="is not a saved model"):
        load_model(tmp_path / "pickled.pt")
    safetensors.torch.save_file({}, tmp_path / "new.safetensors", {"lagrange_consistency": '{"format": 99}'})
    with pytest.raises(InputError, match="has format 99"):
        load_model(tmp_path / "new.safetensors")


def test_evaluate_matches_labels_by_name_and_leaves_out_seen_patients(results, own_task, quiet, tmp_path):
    row = results.rows.iloc[0]
    task, _ = own_task
    findings = ", ".join(reversed(EDEMA.findings))
    keys = "table: labels.csv\nimage: image\nlabel: grade\ngroup: patient\n"
    task.write_text(f"{keys}findings: [{findings}]\nclasses: {{severe: , none: , mild: , moderate: }}")
    summary = evaluate(load_model(results.folder / row.model), task, console=quiet).summary
    for name in ("incompatibility_upper", "balanced_accuracy", "finding_balanced_accuracy", "met"):
        assert summary[name] == pytest.approx(row[name])
    assert "leaving out 600" in quiet.file.getvalue()
    assert (
        main(["evaluate", str(results.folder / row.model), str(task), "--out", str(tmp_path / "scores")]) == 0
    )
    assert pd.read_csv(tmp_path / "scores" / "scores.csv")["auc"][0] == pytest.approx(row.auc)


def test_the_test_split_does_not_change_the_model(run, own_task):
    task, table = own_task
    settings = {"methods": ("lagrangian", "semantic"), "semantic_trials": 2, "by_column": ("view",)}
    settings |= {"data": task, "recipe": replace(QUICK, image_size=None)}
    before, rng, test = run("before", **settings), np.random.default_rng(0), table["split"] == "test"
    for name in table["image"][test]:
        Image.fromarray(rng.integers(0, 256, (30, 70), dtype=np.uint8)).save(task.parent / name)
    table.loc[test, ["grade", "view", *EDEMA.findings]] = ["severe", "A new view", *"1010101"]
    table.to_csv(task.parent / "labels.csv", index=False)
    after = run("after", **settings)
    assert before.rows["balanced_accuracy"][0] != after.rows["balanced_accuracy"][0]
    for name in before.rows["model"]:
        one, other = (safetensors.torch.load_file(each.folder / name) for each in (before, after))
        assert all(torch.equal(one[key], other[key]) for key in one)


def test_earlier_results_are_never_overwritten_or_mixed(run, own_task, tmp_path):
    task, table = own_task
    written = (run(data=task).folder / "results.csv").stat().st_mtime_ns
    assert (run(data=task).folder / "results.csv").stat().st_mtime_ns == written
    with pytest.raises(InputError, match="holds the results of another --steps"):
        run(data=task, recipe=replace(QUICK, steps=21))
    table.loc[0, "grade"] = "mild" if table["grade"][0] == "none" else "none"
    table.to_csv(task.parent / "labels.csv", index=False)
    with pytest.raises(InputError, match="other images, labels or rules"):
        run(data=task)
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "results.csv").write_text("mine")
    with pytest.raises(InputError, match=r"already holds results\.csv"):
        run("theirs")


def test_budgets_for_either_rule_each_class_and_each_subgroup(run, quiet):
    results = run(eps=(), eps_total=0.02, by_class=True, by_column=("View",))
    parts = [*(f"predicted {name}" for name in EDEMA.classes), "View = AP", "View = PA"]
    assert set(results.budgets["name"]) == {"inconsistency", *(f"inconsistency: {part}" for part in parts)}
    assert results.budgets["images"].sum() == 3 * 200
    assert results.rows["met"][0] == results.budgets["met"].all()
    assert not results.rows["certified"][0]
    assert "too small to show eps 0.02: it has 200 images and needs" in quiet.file.getvalue()
    assert "the labels themselves show incompatibility on 0" in quiet.file.getvalue()


def test_collapse_and_unreachable_budgets_are_named(run):
    weights = {"penalty_weights": (1000, 0), "recipe": replace(QUICK, steps=240, image_size=24)}
    row = run(methods=("penalty",), eps=(), eps_incompatible=0.05, **weights).rows.iloc[0]
    assert row.verdict == "met by collapse"
    assert "is hardly ever predicted" in row.collapsed
    helpless = replace(QUICK, learning_rate=1e-9, finish=False)
    assert run("untrained", eps=(0.9,), recipe=helpless).rows["verdict"][0] == "did not learn"
    too_late = replace(QUICK, steps=200, image_size=24, warm_up=0.99, finish=False)
    assert run("hard", eps=(0.001,), recipe=too_late).rows["verdict"][0] == "out of reach"


def test_a_loose_budget_is_slack(run):
    assert run(eps=(0.95,), recipe=replace(QUICK, steps=500)).rows["verdict"][0] == "slack"


def test_folds_pool_every_image_once_and_train_a_final_model(run, own_task):
    task, table = own_task
    task.write_text(task.read_text().replace("split: split\n", ""))
    results = run(data=task, folds=3)
    row = results.rows.iloc[0]
    assert results.predictions(row.predictions)["image"].tolist() == table["image"].tolist()
    assert (row.trainings, len(load_model(results.folder / row.model).seen)) == (4, 800)


@pytest.mark.parametrize("architecture", ["joint", "bottleneck"])
def test_every_method_works_with_each_model(run, architecture):
    recipe = replace(QUICK, architecture=architecture, finish=False)
    rows = run(methods=ALL_METHODS, penalty_weights=(1, 2), semantic_weight=1, recipe=recipe).rows
    assert rows["method"].tolist() == list(ALL_METHODS)
    assert rows["auc"].nunique() == len(ALL_METHODS) - 1  # repair keeps the probabilities


@pytest.mark.parametrize("architecture", ["joint", "bottleneck"])
def test_every_regularizer_pair_works_with_each_model(run, architecture):
    areas = []
    for pair in ("sum-hard", "sum-soft", "max-hard", "max-soft", "exact", "true-max"):
        recipe = replace(QUICK, architecture=architecture, regularizer=pair, finish=False)
        areas += (
            run(pair, methods=("lagrangian", "penalty"), penalty_weights=(1, 1), recipe=recipe)
            .rows["auc"]
            .tolist()
        )
    assert np.isfinite(areas).all() and len(set(areas)) == 12


def test_a_class_only_model_has_no_findings(run):
    results = run(methods=("unconstrained",), recipe=replace(QUICK, architecture="class-only"))
    table = results.predictions(results.rows["predictions"][0])
    assert list(table.columns[:3]) == ["image", "prediction", "p_class:none"]


def test_names_stay_text_in_a_spreadsheet(run, own_task):
    task, table = own_task
    task.write_text(task.read_text().replace("septal_lines", '"=1+1"'))
    table.rename(columns={"septal_lines": "=1+1"}).to_csv(task.parent / "labels.csv", index=False)
    results = run(data=task)
    assert "'=1+1" in results.predictions(results.rows["predictions"][0])
    assert "'=1+1" in results.findings["finding"].tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--eps", "5"], "for 5 % write 0.05"),
        (["--eps", "nan"], "not nan"),
        (["--data", "nowhere.yaml"], "nowhere.yaml"),
        (["--confidence", "95"], "such as 0.95"),
        (["--steps", "0"], "--steps must be 1 or more"),
        (["--seeds", "-1"], "--seeds must be 0 or more"),
        (["--by-column", "veiw"], "did you mean 'view'"),
        (["--backbone", "resnet-18", "--image-size", "16"], "unknown backbone"),
        (["--device", "tpu"], "no device 'tpu'"),
    ],
)
def test_bad_input_gets_one_line_before_training(small_phantom, tmp_path, capsys, arguments, message):
    assert main(["budget", "--data", str(small_phantom), "--out", str(tmp_path / "out"), *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_the_exit_status_says_whether_lagrangian_met_its_budget(small_phantom, tmp_path):
    command = ["budget", "--data", str(small_phantom), "--methods", "lagrangian", "--image-size", "16"]
    assert main([*command, "--steps", "20", "--eps", "0.5", "--out", str(tmp_path / "a")]) == 0
    untrained = ["--steps", "1", "--learning-rate", "1e-9", "--no-finish"]
    assert main([*command, *untrained, "--eps", "0.001", "--out", str(tmp_path / "b")]) == 3
