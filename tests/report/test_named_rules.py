"""A tiny real study has 50 named rules, categories, a floor, and a user's method and constraint."""

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from rich.cells import cell_len
from rich.console import Console

from lagrange_consistency import Comparison, Recipe, compare
from lagrange_consistency.budget.constraints import Constraint
from lagrange_consistency.methods.method import Method
from lagrange_consistency.report import budgets
from lagrange_consistency.report.description import rules_in_words
from lagrange_consistency.report.differences import estimates
from lagrange_consistency.report.evidence import draw_cards
from lagrange_consistency.report.headline import headline
from lagrange_consistency.report.outline import outline
from lagrange_consistency.report.page import render

SHAPES = ["oval", "round", "irregular"]
RULES = {"-halo <b>": {"if": "label == 'malignant'", "then": "halo"}} | {
    f"a_rather_long_name_for_rule_{number}": f"halo or shape != '{SHAPES[number % 3]}'"
    for number in range(49)
}


class Mine(Method):
    name, label, trains_on_rules = "my_method", "is <i>mine</i>", False


def never(outputs):
    return outputs.classes[:, 0] > 1e9


def nothing(outputs):
    return 0 * outputs.classes[:, 0]


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("named"), np.random.default_rng(0), []
    for index in range(120):
        label, split = index % 2, ("train", "val", "test")[index // 40]
        Image.fromarray(rng.integers(0, 120, (16, 16), np.uint8) + np.uint8(99 * label)).save(
            folder / f"{index}.png"
        )
        halo, site = int(index % 4 == 1), ("Oslo", "Lima")[index // 4 % 2]
        rows.append((f"{index}.png", ("benign", "malignant")[label], split, SHAPES[index % 3], halo, site))
    pd.DataFrame(rows, columns=["image", "label", "split", "shape", "halo", "site"]).to_csv(
        folder / "labels.csv"
    )
    task = {"table": "labels.csv", "image": "image", "label": "label", "split": "split", "group": "none"}
    task |= {"findings": {"shape": {"categories": SHAPES}, "halo": None}, "rules": RULES}
    task |= {"classes": {"benign": None, "malignant": None}}
    (folder / "task.yaml").write_text(yaml.safe_dump(task, sort_keys=False))
    settings = Comparison(
        folder / "task.yaml",
        eps=(0.3,),
        methods=("lagrangian", Mine(), "repair"),
        min_sensitivity=("malignant=0.7",),
        constraints=(Constraint("my limit", 0.2, never, nothing),),
        by_column=("site",),
        recipe=Recipe(steps=10, image_size=16, batch_size=16, finish=False, device="cpu"),
        out=folder / "results",
        mlflow=False,
    )
    return compare(settings, Console(quiet=True))


def test_every_overall_budget_has_its_line_in_80_columns(named, printed):
    text = printed(named)
    assert max(map(cell_len, text.splitlines())) <= 80 and "…" not in text
    assert all(f"\n{name} " in text for name in [*RULES, "my limit", "sensitivity malignant"])
    assert "Incomp." not in text and "Any rule" in text


def test_the_headline_has_the_rules_the_floor_and_the_user_s_constraint(named):
    lines = budgets.of_study(named).assign(rate=0.25, met=lambda own: own["name"] != "my limit")
    text = headline(named, named.rows.assign(verdict="missed", met=False), lines)
    assert "missed its budget for my limit: it breaks a rule on" in text and "most often -halo <b>" in text
    assert "my limit on 25.0% (budget 20%)" in text and "for malignant is 75.0% (floor 70%)" in text


def test_a_floor_is_shown_as_a_sensitivity(named):
    predicted, _ = named.decisions(named.rows["predictions"][0])
    sensitivity = predicted[named.truth["classes"] == 1].mean()
    (row,) = (
        row for row in outline(named).sections[0].budgets.rows if row[0].text == "sensitivity malignant"
    )
    assert row[0].below == "at least 70%, on 20 images"
    assert float(row[1].text.partition("%")[0]) == pytest.approx(100 * sensitivity)


def test_the_page_keeps_users_text_as_text_and_hides_subgroups(named):
    local, remote = (named.folder / "report.html").read_text(), render(named, images=False)
    assert "is &lt;i&gt;mine&lt;/i&gt;" in local and "halo <b>" not in local and "Before: my_method" in local
    assert "Oslo" in local and "Oslo" not in remote and "Lima" not in remote
    names = set(budgets.of_study(named, anonymous=True)["name"])
    assert {"sensitivity malignant: site #1", "my limit: site #2"} <= names


def test_rules_are_listed_with_the_labels_that_break_them(named):
    first, *others = rules_in_words(named.rules, named.truth["classes"], named.truth["findings"]).rows
    assert [cell.text for cell in first[1:]] == [
        "If the class is malignant, then halo is present.",
        "10 of 40 (25.0%)",
    ]
    assert len(others) == 49


def test_a_card_explains_a_few_broken_rules_and_counts_the_rest(named):
    oval = np.tile([1, 0, 0, 0], (40, 1))
    (pile,) = draw_cards(named, {"lagrangian": (np.ones(40, int), oval)})
    (opinion,) = pile.cards[0].opinions
    assert opinion.breaks[0].startswith("Breaks -halo <b>: If the class is malignant")
    assert len(opinion.breaks) == 4 and opinion.breaks[-1].startswith("It breaks 15 more rules")


def test_estimates_of_categorical_findings_are_those_of_the_results(named):
    for _, row in named.rows.groupby("method"):
        for name, found in estimates(named, row).items():
            assert found.value == pytest.approx(row[name].item(), abs=1e-3)
