import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len

from lagrange_consistency.report.summary import summarise
from lagrange_consistency.report.terminal import print_score

FINE = {"met": True, "collapsed": "", "verdict": "met"}


def words(text: str) -> str:
    return " ".join(text.split())


def test_summary_has_means_spreads_counts_and_the_highest_bound():
    rows = pd.DataFrame({"eps": 0.1, "method": "a", "seed": [0, 1], "met": [True, False]})
    (row,) = summarise(rows.assign(insufficiency=[0.1, 0.3], insufficiency_upper=[0.2, 0.4])).to_dict(
        "records"
    )
    assert (row["seeds"], row["met"], row["insufficiency_upper"]) == (2, 1, 0.4)
    assert (row["insufficiency"], row["insufficiency_sd"]) == pytest.approx((0.2, 0.02**0.5))


def test_each_eps_has_a_table_and_a_verdict(study, printed):
    text = printed(study)
    assert text.count("Trainings\n") == 2
    assert "At eps 0.3, lagrangian" in text and "At eps 0.1, lagrangian" in text
    assert "approximate, as some patients have several images" in words(text)


def test_the_widest_table_fits_80_columns_unbroken(edited, printed):
    name = "lagrangian-augmented"

    def rename(table):
        return table.replace({"method": {"semantic": name}})

    results = edited(
        results=lambda rows: rename(rows).assign(budget_used=20.0, seconds=98765.0), budgets=rename
    )
    results.manifest["methods"][name] = results.manifest["methods"]["semantic"]
    text = printed(results)
    assert max(map(cell_len, text.splitlines())) <= 80 and "…" not in text
    assert text.count(f"\n{name} ") >= 3 and "98,765 s" in text


@pytest.mark.parametrize(
    ("columns", "sentence"),
    [
        ({"verdict": "slack"}, "slack for lagrangian"),
        ({"verdict": "out of reach", "met": False}, "out of reach for lagrangian and semantic"),
        ({"collapsed": "class [bold]\x1b is never predicted"}, r"class [bold]\x1b is never predicted"),
        ({"collapsed": "class a is never predicted"}, "met its budget in every seed, but by collapse"),
    ],
)
def test_verdicts_are_spelt_out(edited, printed, columns, sentence):
    query = "method in ('lagrangian', 'semantic')"
    assert sentence in words(printed(edited(query, results=lambda rows: rows.assign(**FINE | columns))))


def test_missed_subgroups_are_named(edited, printed):
    results = edited(
        results=lambda rows: rows.assign(met=False, verdict="missed"),
        budgets=lambda rows: rows.assign(met=rows["name"] != "insufficiency: site = [/red]north"),
    )
    assert "missed a subgroup budget in every seed" in words(printed(results))
    assert "lagrangian missed insufficiency: site = [/red]north" in words(printed(results))


@pytest.mark.parametrize(
    ("seeds", "perfect", "sentence"),
    [
        (2, True, "and it wins"),
        (2, False, "within the noise, so no winner"),
        (1, True, "With the same --out the study grows"),
    ],
)
def test_a_winner_is_named_only_beyond_the_noise(edited, printed, seeds, perfect, sentence):
    def lead(rows):
        return rows.assign(**FINE, balanced_accuracy=np.where(rows["method"] == "lagrangian", 0.9, 0.5))

    results = edited(f"seed < {seeds} and method in ('lagrangian', 'semantic')", results=lead)
    for row in results.rows.itertuples():
        right = results.truth["classes"] * (perfect and row.method == "lagrangian")
        table = results.predictions(row.predictions).assign(prediction=np.array(results.rules.classes)[right])
        table.to_csv(results.folder / row.predictions, index=False)
    text = words(printed(results))
    assert "lagrangian is the most accurate" in text and sentence in text
    assert ("On classes, lagrangian is ahead of semantic" in text) == (sentence == "and it wins")


def test_a_score_shows_rates_bounds_and_misses(study, printed):
    summary = study.rows.iloc[0].to_dict() | {"collapsed": "finding [bold] is never predicted", "auc": np.nan}
    summary["near_chance"] = False
    budget = {"name": "insufficiency", "budget": 0.05, "images": 48, "rate": 0.125, "upper": 0.25}
    budget |= {"met": False, "certified": False, "certifiable": True}
    text = words(printed(summary, [budget], function=print_score))
    for part in (
        "12.5% (25.0%)",
        "missed its budget for insufficiency",
        "not certified",
        "finding [bold] is",
    ):
        assert part in text
