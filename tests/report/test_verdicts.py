"""The verdict never makes a result look better than it is."""

import numpy as np
import pytest

from lagrange_consistency.report.outline import outline
from lagrange_consistency.report.terminal import print_score

FINE = {"met": True, "certified": True, "collapsed": "", "verdict": "met"}


def all_fine(edited, query="seed >= 0", pooled=False, **columns):
    return edited(
        query,
        results=lambda rows: rows.assign(**FINE | columns),
        budgets=lambda lines: lines.assign(met=True, certified=True, pooled=pooled),
    )


def said(results):
    (section,) = outline(results).sections
    return " ".join([section.headline, *section.remarks])


def test_a_model_that_did_not_learn_is_never_green_or_certified(edited):
    (section,) = outline(all_fine(edited, verdict="did not learn")).sections
    assert section.headline.startswith("At eps 0.3, lagrangian did not learn in every seed")
    assert "--steps" in section.headline and not section.sound
    cells = [cell for table in (section.comparison, section.budgets) for row in table.rows for cell in row]
    assert not any(cell.tone == "good" or "certified" in cell.below for cell in cells)
    assert not any("certified" in each or "asks little" in each for each in section.remarks)


def test_a_score_near_chance_is_not_certified(study, printed):
    summary = study.rows.iloc[0].to_dict() | {
        "near_chance": True,
        "auc": 0.5,
        "auc_low": 0.4,
        "auc_high": 0.6,
    }
    budget = study.budgets.iloc[0].to_dict() | {"met": True, "certified": True}
    text = printed(summary, [budget], function=print_score)
    assert "The model did not learn" in text and "certified" not in text and "met its" not in text
    assert "0.500 (0.400 to 0.600)" in text


def test_the_headline_names_a_class_that_a_split_lacks(edited):
    results = all_fine(edited)
    assert "--folds" not in said(results)
    results.manifest["absent_classes"] = {"val": ["$x^$"], "test": ["_a"]}
    headline = outline(results).sections[0].headline
    assert "test split has no image of _a, so this accuracy leaves it out" in headline
    assert "validation split has no image of $x^$" in headline and "Use --folds" in headline


def test_pooled_bounds_are_marked_wherever_they_are_called_certified(edited):
    results = all_fine(edited, pooled=True)
    results.manifest["settings"]["folds"] = 3
    _, (section,), closing, _ = outline(results)
    cells = [*section.comparison.header, *(cell for row in section.budgets.rows for cell in row)]
    texts = [*section.remarks, *(f"{cell.text} {cell.below}" for cell in cells), *closing.split(". ")]
    claims = [text for text in texts if "certified" in text.lower()]
    assert len(claims) > 3 and all("pooled" in text for text in claims)


def test_rows_of_other_code_are_named(edited, study):
    assert "Other code" not in " ".join(outline(study).sections[0].remarks)
    is_old = "method == 'semantic' and seed == 0"
    text = said(all_fine(edited, code=lambda rows: rows["code"].mask(rows.eval(is_old), "0.1.0")))
    assert "Other code (0.1.0)" in text and "the rows of semantic (1 of 2 seeds)" in text


def test_a_ragged_study_is_paired_on_its_common_seeds(edited):
    results = all_fine(edited, "method == 'repair' or seed == (method == 'semantic')")
    results.manifest["budgets"].append({"eps": 0.1})  # which has no rows
    (section,) = outline(results).sections
    assert [row[0].below for row in section.comparison.rows] == ["1 seed"] * 3 + ["2 seeds"]
    assert [row[0].text for row in section.differences.rows] == ["unconstrained", "repair"]
    assert "no winner is named" in " ".join(section.remarks)


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_costly_budget_points_to_the_method_that_also_changes_answers(edited, seeds):
    results = all_fine(edited, f"seed < {seeds}", changed=0.125)
    results.manifest["methods"]["semantic"]["changes_answers"] = True
    for row in results.rows.itertuples():
        given = results.truth["classes"] * (row.method != "lagrangian")
        table = results.predictions(row.predictions).assign(prediction=np.array(results.rules.classes)[given])
        table.to_csv(results.folder / row.predictions, index=False)
    text = said(results)
    assert "Against unconstrained, the budget costs lagrangian 75.0 points on classes" in text
    assert "See the row of semantic" in text and ("over patients only" in text) == (seeds == 1)
    assert "changed by semantic on 12.5% and repair on 12.5% of the images" in text


def test_a_tuning_study_lists_the_trials_of_each_method(edited):
    results = edited(
        "seed == 0 and method in ('lagrangian', 'semantic')",
        results=lambda rows: rows[rows["method"] == "semantic"],
    )
    results.manifest["kind"] = "tuning"
    names = [row[0].text for row in outline(results).trials.rows]
    assert names == ["lagrangian 1", "semantic 1", "semantic 2"]
    assert "No trial of lagrangian was within" in said(results)
