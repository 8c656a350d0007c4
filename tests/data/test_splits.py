from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lagrange_consistency.commands.tasks import check
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.dataset import Dataset, Preprocessing
from lagrange_consistency.data.splits import check_splits, fold_splits, hash_split
from lagrange_consistency.data.subgroups import subgroups


def study(order=range(120), split=lambda patient: "train"):
    """60 patients with two images each, and three classes of 20 patients."""
    grades = ["none", "mild", "severe"]
    rows = [f"{row}.png,p{row // 2},{split(row // 2)},{grades[row // 2 % 3]},1,0\n" for row in order]
    return "image,patient,split,grade,lines,opacity\n" + "".join(rows)


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(st.text(max_size=4), min_size=1, max_size=20))
def test_a_group_has_its_split_whatever_the_other_rows(ids):
    alone = [hash_split(np.array([name], dtype=object))[0] for name in ids]
    assert hash_split(np.array(ids, dtype=object)).tolist() == alone


def test_hash_split_is_stable_and_follows_the_fractions():
    # SHA-256 of "a", "b" and "1" start at 0.79, 0.24 and 0.42 of the range.
    assert hash_split(np.array(["a", "b", "1"])).tolist() == ["val", "train", "train"]
    split = hash_split(np.arange(5000), (0.7, 0.3, 0))
    assert (split == "train").mean() == pytest.approx(0.7, abs=0.02) and "test" not in split


def test_fractions_in_the_task_file(task):
    cohort = read_cohort(task(study(), split=None, split_fractions="{train: 0.5, val: 0.5, test: 0}"), ())
    assert set(cohort.split) == {"train", "val"} and not cohort.declared_split
    assert (cohort.split[::2] == cohort.split[1::2]).all()
    table = study(split=lambda patient: "test" if patient < 10 else "train")
    cohort = read_cohort(task(table, split_fractions="{train: 0.6, val: 0.2, test: 0.2}"))
    assert sorted(cohort.rows("test")) == list(range(20)) and 10 < len(cohort.rows("val")) < 40


def test_folds_are_grouped_stratified_and_free_of_row_order(task):
    cohort = read_cohort(task(study(), split=None), ())
    *folds, final = splits = fold_splits(cohort, 5)
    assert (sum(fold == "test" for fold in folds) == 1).all()
    assert set(final) == {"train", "val"}
    for fold in folds:
        assert np.bincount(cohort.classes[fold == "test"]).tolist() == [8, 8, 8]
        assert np.bincount(cohort.classes[fold == "val"]).tolist() == [8, 8, 8]
    assert all((split[::2] == split[1::2]).all() for split in splits)
    order = np.random.default_rng(0).permutation(120)
    shuffled = fold_splits(read_cohort(task(study(order), split=None), ()), 5)
    assert np.array_equal(np.array(splits)[:, order], shuffled)


def test_folds_keep_a_declared_test_split_aside_and_twins_together(task):
    cohort = read_cohort(task(study(split=lambda patient: "test" if patient < 10 else "train")), ())
    hashes = np.arange(120, dtype=np.uint64)
    hashes[100:] = hashes[40:60]
    for split in fold_splits(Dataset(cohort, Preprocessing(16, 1), np.zeros(0), hashes), 3):
        assert set(split[:20]) == {""} and "" not in split[20:]
        assert (split[100:] == split[40:60]).all()


def test_folds_of_a_tiny_study(task, refusal):
    cohort = read_cohort(task(study(range(0, 10, 2)), split=None), ())
    assert [set(split) for split in fold_splits(cohort, 5)[:5]] == [{"train", "val", "test"}] * 5
    assert "6 folds need 6 groups or more, but there are 5" in refusal(fold_splits, cohort, 6)
    assert "2 or more" in refusal(fold_splits, cohort, 1)


def test_what_the_splits_lack(task, refusal):
    cohort = read_cohort(task())
    assert "class 'severe' has no labelled training image" in refusal(check_splits, cohort)
    cohort = replace(cohort, split=np.array(["train", "train", "train", "val"]))
    assert check_splits(cohort) == [
        "The val split has no image of class 'none', 'mild', 'severe'.",
        "The val split has no positive for finding 'lines'.",
        "The val split has no negative for finding 'opacity'.",
    ]
    cohort.findings[:3, 1] = -1
    assert check_splits(cohort)[0] == "The train split has no label for finding 'opacity'."


def test_the_order_of_the_rows_changes_nothing(task):
    def as_training_sees_it(order):
        cohort = read_cohort(task(study(order), split=None))
        values, indices = subgroups(cohort, ["grade"])
        rows = np.concatenate([cohort.rows(split) for split in ("train", "val", "test")])
        return (
            [cohort.names[row] for row in rows],
            cohort.groups[rows].tolist(),
            values,
            indices[rows].tolist(),
        )

    assert as_training_sees_it(np.random.default_rng(1).permutation(120)) == as_training_sees_it(range(120))


def test_findings_that_no_rule_uses_are_refused(task, refusal, capsys):
    bare = {"split": None, "classes": "{none: , mild: , severe: }"}
    assert "there is no rule to keep" in refusal(check, task(study(), **bare), 0.95, False)
    assert "Images by class" in capsys.readouterr().out
    assert check(task(study(), **bare, findings=None), images=False) == 0
    assert check(task(study(), **bare, ignore_mask="split"), images=False) == 0
