import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from markupsafe import escape

from lagrange_consistency import Rules
from lagrange_consistency.report.diagnostics import confusion, detection, rates_by_class
from lagrange_consistency.report.evidence import draw_cards
from lagrange_consistency.report.page import render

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
    results = edited(budgets=lambda rows: rows.assign(name=rows["name"].str.replace("south", "patient-7")))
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
    assert "lagrangian" not in page and "Paired differences" not in page and "Evidence" in page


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
        said.join(pd.DataFrame(rng.integers(2, size=(48, findings)))).to_csv(
            results.folder / file, index=False
        )
    started = time.process_time()
    page = render(results, images=True)
    assert time.process_time() - started < 10 and len(page) < 600_000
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
