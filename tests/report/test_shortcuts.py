"""Reports of tiny real studies on images with a planted patch."""

import shutil
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from rich.cells import cell_len
from rich.console import Console

from lagrange_consistency import Comparison, Recipe, Results, compare
from lagrange_consistency.report.attributions import share_inside
from lagrange_consistency.report.page import render
from lagrange_consistency.report.terminal import print_score
from lagrange_consistency.report.wording import percent, rate
from lagrange_consistency.studies import running

pytestmark = pytest.mark.filterwarnings("error::UserWarning:(lagrange_consistency|matplotlib)")
CLASSES = ["<b>benign</b>", "$x^$"]


def write_task(folder, findings):
    """The second class is a little brighter, and two thirds of the first have a white corner."""
    rng, rows, patch = np.random.default_rng(0), [], np.zeros((16, 16), np.uint8)
    patch[:5, :5] = 255
    Image.fromarray(patch).save(folder / "patch.png")
    for index in range(180):
        label, marked = index % 2, index % 6 in (0, 2)
        pixels = rng.integers(0, 120, (16, 16), dtype=np.uint8) + np.uint8(10 * label)
        Image.fromarray(pixels | patch * marked).save(folder / f"{index}.png")
        split = ("train", "val", "test")[index // 60]
        rows.append((f"{index}.png", CLASSES[label], "patch.png" * marked, split, label))
    pd.DataFrame(rows, columns=["image", "label", "mask", "split", "glow"]).to_csv(folder / "labels.csv")
    task = {
        "table": "labels.csv",
        "image": "image",
        "label": "label",
        "split": "split",
        "ignore_mask": "mask",
    }
    task |= {"findings": findings, "classes": {CLASSES[0]: None, CLASSES[1]: {"supported_by": findings}}}
    (folder / "task.yaml").write_text(yaml.safe_dump(task, sort_keys=False))
    return folder / "task.yaml"


def run(folder, findings, **settings):
    recipe = Recipe(steps=30, batch_size=16, finish=False, device="cpu")
    settings = Comparison(write_task(folder, findings), recipe=recipe, out=folder / "results", **settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "Tracker", MagicMock())
        return compare(settings, Console(quiet=True))


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return run(tmp_path_factory.mktemp("alone"), [], eps_shortcut=0.2, shortcut_weight=1.0, seeds=(0, 1))


@pytest.fixture(scope="module")
def beside(tmp_path_factory):
    budgets = {"eps": (0.3,), "eps_total": 0.4, "eps_shortcut": 0.2, "by_class": True}
    return run(
        tmp_path_factory.mktemp("beside"), ["glow"], methods=("lagrangian", "unconstrained"), **budgets
    )


def words(text):
    return " ".join(text.split())


def test_a_task_without_findings_is_told_nothing_of_rules(alone, printed):
    own, text = alone.rows.query("method == 'lagrangian'"), printed(alone)
    assert alone.manifest["task"] == f"{alone.folder.parent.name}/task"
    assert f"changes its class on {rate(own['shortcut'].mean())} of 20 marked test images" in words(text)
    scores = (percent(own[name].mean()) for name in ("auc_unmarked", "f1_unmarked", "auc", "f1"))
    assert f"lagrangian {' '.join(scores)}" in words(text).partition("the 20 marked images of 60")[2]
    for shown in (text, render(alone, images=False).partition("<body>")[2]):
        assert "shortcut within 20%" in shown and "certified" in shown
        assert not [word for word in ("finding", "incomp", "insuff", " rule") if word in shown.lower()]


def test_every_budget_together_fits_80_columns_unbroken(beside, printed):
    text = printed(beside)
    assert max(map(cell_len, text.splitlines())) <= 80
    assert "Incomp. Insuff. Any rule Shortcut" in words(text) and "Trainings\n" in text
    assert "its findings contradict" in words(text) and ", and replacing the marked region" in words(text)


@pytest.mark.parametrize("name", ["alone", "beside"])
def test_maps_are_only_in_the_copy_with_images(request, name):
    results = request.getfixturevalue(name)
    local, remote = (results.folder / "report.html").read_text(), render(results, images=False)
    assert local.count("data:image/png") == 18 and "Before: unconstrained" in local
    assert "data:image" not in remote and "attribution maps are in the report in" in remote
    assert "Marked test images whose class changes" in remote and "<b>benign" not in local


def test_the_share_inside_a_mask():
    mask = np.array([[True, False]])
    assert share_inside(np.array([[1.0, 3.0]]), mask) == 0.25 and share_inside(np.zeros((1, 2)), mask) is None


def test_a_missed_shortcut_budget_is_no_subgroup(alone, printed, tmp_path):
    copy = Results(shutil.copytree(alone.folder, tmp_path / "copy"))
    copy.rows.assign(shortcut=0.5, met=False, verdict="missed").to_csv(
        copy.folder / "results.csv", index=False
    )
    copy.budgets.assign(met=False, certified=False).to_csv(copy.folder / "budgets.csv", index=False)
    text = words(printed(copy))
    assert "missed its budget for shortcut in every seed" in text and "subgroup" not in text
    assert "It is not certified: the bound is over the budget for shortcut." in text


def test_a_score(alone, printed):
    summary, budget = alone.rows.iloc[0].to_dict(), alone.budgets.iloc[0].to_dict()
    text = words(printed(summary, [budget], function=print_score))
    assert f"Shortcut {rate(summary['shortcut'])} ({rate(summary['shortcut_upper'])})" in text
    assert "F1, unmarked images" in text and "findings" not in text and "Incompatibility" not in text
    unmarked = words(printed(summary, [budget | {"images": 0, "met": True}], function=print_score))
    assert "can be counted" in unmarked and "met its budget" not in unmarked
