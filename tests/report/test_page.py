import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from markupsafe import escape

from lagrange_consistency import Results, Rules
from lagrange_consistency.report.diagnostics import confusion, detection, rates_by_class
from lagrange_consistency.report.differences import estimates, with_intervals
from lagrange_consistency.report.evidence import draw_cards
from lagrange_consistency.report.figures import frontier
from lagrange_consistency.report.page import render
from lagrange_consistency.report.style import looks

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def test_the_report_opens_in_a_browser(study):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    address, requests, problems = (study.folder / "report.html").as_uri(), [], []
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        for event in ("requestfailed", "console", "pageerror"):
            page.on(event, lambda problem: problems.append(problem))
        page.goto(address)
        assert [url for url in requests if not url.startswith("data:")] == [address] and not problems
        widths = page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
        assert len(widths) == page.locator(".card").count() > 0 and all(widths)
        assert page.locator("script").count() == 0
        assert set(study.rules.classes) <= set(page.locator("svg text").all_text_contents())
        assert {*study.rules.classes, *study.rules.findings} <= set(page.locator("th").all_text_contents())
        assert "These images are synthetic" in page.inner_text("header")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_copy_without_images_names_no_file_or_patient(edited):
    results = edited(budgets=lambda rows: rows.replace("south", "patient-7", regex=True))
    results.manifest["notes"].append("scan-001.png of patient-0 is missing.")
    private = ("data:image", "scan-", "patient-")
    local, remote = render(results, images=True), render(results, images=False)
    assert all(part in local for part in private)
    assert not any(part in remote for part in (*private, str(results.folder.parent)))
    assert "incompatibility: site #2" in remote


@pytest.mark.parametrize(
    "query", ["method == 'repair' and seed == 0", "method in ('unconstrained', 'semantic')"]
)
def test_any_subset_of_methods(edited, query):
    page = render(edited(query), images=True)
    assert "lagrangian" not in page and "Evidence" in page
    assert ("semantic minus each method" in page) == ("semantic" in query)


def test_unlabelled_images_that_have_moved(edited):
    def forget(truth):
        unknown = {name: np.full_like(truth[name], -1) for name in ("classes", "findings")}
        return truth | unknown | {"paths": np.char.add(truth["paths"], ".old")}

    blank = dict.fromkeys(("balanced_accuracy", "finding_balanced_accuracy", "auc"), np.nan)
    page = render(edited(truth=forget, results=lambda rows: rows.assign(**blank)), images=True)
    assert "has been moved" in page and "accuracy is unknown" in page and "nan%" not in page


@pytest.mark.parametrize(
    ("folds", "kind"), [(None, "exact if the images are independent"), (3, "approximate")]
)
def test_bounds_are_exact_only_for_independent_images_and_one_model(edited, printed, folds, kind):
    results = edited(truth=lambda truth: truth | {"groups": np.arange(48)})
    results.manifest["settings"]["folds"] = folds
    text = " ".join(printed(results).split())
    assert f"They are {kind}" in text and ("out-of-fold" in text) == bool(folds)


@pytest.mark.parametrize("feasible", [True, False])
def test_a_tuning_study_shows_its_trials(edited, printed, feasible):
    kept = slice(None if feasible else 0)
    results = edited(
        "method == 'semantic' and seed == 0",
        results=lambda rows: rows[kept],
        budgets=lambda rows: rows[kept],
        trials=lambda rows: rows.assign(within_target=feasible),
    )
    results.manifest["kind"] = "tuning"
    for text in (render(results, images=True), printed(results)):
        assert "2 trials, on the validation images" in text
        assert ("None feasible" in text) != feasible


@pytest.mark.parametrize(("classes", "findings"), [(2, 0), (200, 312)])
def test_the_smallest_and_a_very_large_task(edited, classes, findings):
    rng, names = np.random.default_rng(0), [f"finding {k}" for k in range(findings)]
    labels = {"classes": rng.integers(classes, size=48), "findings": rng.integers(2, size=(48, findings))}
    results = edited(
        "seed == 0 and method in ('lagrangian', 'unconstrained')", truth=lambda truth: truth | labels
    )
    rules = {
        f"class {c}": {"supported_by": names[:40], "incompatible_with": names[40:]} for c in range(classes)
    }
    results.rules = Rules.from_names(names, rules)
    for file in results.rows["predictions"]:
        said = pd.DataFrame({"image": range(48), "prediction": rng.choice(list(rules), 48)})
        present = pd.DataFrame(rng.integers(2, size=(48, findings)))
        probabilities = pd.DataFrame(rng.random((48, classes + findings))).add_prefix("p")
        table = pd.concat([said, present, probabilities], axis=1).assign(broken_rule="")
        table.to_csv(results.folder / file, index=False)
    page = render(results, images=True)
    assert len(page) < 600_000
    assert ("no rule can be broken" in page) == (not findings)
    assert str(escape(results.rules.classes[-1])) in page


def test_every_image_is_in_one_pile_and_breaks_are_shown(study):
    classes, silent = study.truth["classes"], np.zeros((48, 3), np.int8)
    sound = np.eye(4, dtype=np.int8)[classes, 1:]
    after = np.where((classes == 1)[:, None], silent, sound)
    after[classes == 0, 0] = 1
    piles = draw_cards(study, {"unconstrained": (classes, silent), "lagrangian": (classes, after)})
    assert [pile.size for pile in piles] == [24, 12, 12]
    fixed, still, new = (pile.cards[0].opinions[-1].breaks for pile in piles)
    assert (fixed, still) == ([], ["Insufficient: $x^$ needs [bold]."])
    assert new == [f"Incompatible: {study.rules.classes[0]} is contradicted by [bold]."]


def test_counts_by_class_agree_with_the_results(study):
    row = study.rows.query("method == 'unconstrained'").iloc[0]
    rates = rates_by_class(study.rules, *study.decisions(row["predictions"]))
    for rule in ("incompatibility", "insufficiency"):
        assert np.average(rates[rule], weights=rates["images"]) == pytest.approx(row[rule])


def test_sensitivity_specificity_and_confusion_skip_unknown_labels():
    said, labels, groups = np.array([1, 1, 1, 0, 0, 1, 1]), np.array([1, 1, 1, 1, 0, 0, -1]), np.arange(7)
    (row,) = detection("Finding", ["a"], said[:, None], labels[:, None], groups, 0.95).rows
    assert [cell.text for cell in row] == ["a", "4 / 2", "75%", "50%"]
    matrix = confusion(["no", "yes"], said, labels, groups, 0.95).rows
    assert [cell.text for cell in matrix[1]] == ["yes", "1 · 25%", "3 · 75%"]


def test_the_report_needs_no_torch_mlflow_or_pyplot(pytestconfig):
    code = (
        "import sys, lagrange_consistency.report.page, lagrange_consistency.report.terminal;"
        "assert not {'torch', 'mlflow', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=pytestconfig.rootpath)


def test_the_page_states_the_recipe_and_has_the_figures_of_a_paper(edited):
    results = edited("method in ('lagrangian', 'unconstrained')")
    results.manifest |= {
        "ordinal": True,
        "plan": results.manifest["plan"] | {"freeze": True, "self_training": True},
    }
    top, _, page = render(results, images=False).partition("</header>")
    assert all(part in top for part in ("frozen)", "images of 16 px", "self-training", "Augmentation: turns"))
    for part in ("Weighted kappa", "ROC curves", "Predicted probability", "were calibrated on validation"):
        assert part in page
    assert "No finding is present that is incompatible with the class." in page


def test_a_folder_of_format_1_renders_without_what_it_lacks(pytestconfig, printed):
    results = Results(pytestconfig.rootpath / "tests/stored/format-1")
    page = render(results, images=True)
    assert "did not calibrate" in page and "equal measured inconsistency" not in page
    assert "AUC, with 95% intervals" in printed(results) and "Other code" not in page


def test_methods_are_compared_at_equal_inconsistency_without_extrapolation(edited):
    def lines(points):
        ends = {"lagrangian": (0.01, 0.02), "semantic": (0.02, 0.05), "unconstrained": (0.3, 0.4)}
        return pd.DataFrame(
            points.iloc[0].to_dict()
            | {"method": method, "validation_inconsistency": rate, "validation_accuracy": rate}
            | {"inconsistency": rate, "balanced_accuracy": 0.7 + rate}
            for method, rates in ends.items()
            for rate in rates
        )

    page = render(edited("seed == 0", frontier=lines), images=False)
    part = page.partition("equal measured inconsistency")[2].partition("<h2>")[0]
    table = part.partition("<table")[2].partition("</table>")[0]
    assert table.count("<td") == table.count(">72.0%<") == 2 and "unconstrained" not in table
    assert all(each in part for each in ("chosen on validation", "Nothing is extrapolated", "several --eps"))


def test_error_bars_are_the_intervals_of_the_mean_over_seeds(study):
    rows = with_intervals(study).query("eps == 0.3 and method == 'lagrangian'")
    found = estimates(study, rows)["balanced_accuracy"]
    (bar,) = frontier(rows, True).axes[0].collections[0].get_segments()
    assert bar[:, 1] == pytest.approx(found[1:]) and found.value == pytest.approx(
        rows["balanced_accuracy"].mean()
    )


def test_many_methods_look_different_and_keep_their_looks_as_a_study_grows():
    names = [f"method {number}" for number in range(40)]
    assert len({(each["color"], each["marker"]) for each in looks(names).values()}) == 40
    assert looks(names[:3]).items() <= looks(names).items()


def test_a_card_shows_the_crop(edited):
    results = edited(truth=lambda truth: truth | {"boxes": np.tile([0, 0, 8, 8], (48, 1))})
    models = {"lagrangian": results.decisions(results.rows["predictions"][0])}
    cropped = draw_cards(results, models)[0].cards[0]
    del results.truth["boxes"]
    whole = draw_cards(results, models)[0].cards[0]
    assert cropped.file == whole.file and cropped.image and cropped.image != whole.image
