from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch

from experiments.planted import with_patch
from lagrange_consistency import Budget, Comparison, InputError, Limits, Recipe, compare, evaluate, load_model
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.data.schema import Augmentation
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.settings import ShortcutPenalty
from lagrange_consistency.shortcuts.penalties import PENALTIES
from lagrange_consistency.shortcuts.replacement import replace_region
from lagrange_consistency.training.augment import augment, draw_changes

pytestmark = pytest.mark.usefixtures("no_reporting")
QUICK = Recipe(steps=10, batch_size=16, device="cpu")


@pytest.fixture(scope="module")
def dataset(small_phantom):
    return load_dataset(read_cohort(small_phantom), 24)


@pytest.fixture(scope="module")
def marked_task(dataset, tmp_path_factory):
    return with_patch(tmp_path_factory.mktemp("marked"), dataset, dataset.cohort.classes >= 2)


def test_a_replaced_region_keeps_nothing_of_what_it_held():
    generator = torch.Generator().manual_seed(0)
    images, other = torch.rand(2, 3, 3, 21, 30, generator=generator)
    masks = torch.rand(3, 1, 21, 30, generator=generator) < torch.tensor([0, 0.6, 1])[:, None, None, None]
    replaced = replace_region(images, masks)
    assert torch.equal(replaced, replace_region(torch.where(masks, other, images), masks))
    assert torch.equal(replaced * ~masks, images * ~masks)
    assert torch.allclose(replace_region(torch.full_like(images, 7), masks)[:2], torch.tensor(7.0))
    assert replaced.isfinite().all()


def test_masks_follow_their_images_augmentation():
    images = torch.zeros(32, 40, 40, 1, dtype=torch.uint8)
    images[:, 8:14, 20:23] = 255
    amounts = Augmentation(True, True, 180, 0.1, 0.2, 0, 0)
    changes = torch.from_numpy(draw_changes(len(images), amounts, np.random.default_rng(0)))
    pixels, masks = augment(images, changes, images > 0)
    assert len(masks.unique(dim=0)) == 32
    assert torch.equal(pixels > 0, masks)


def test_the_rate_counts_marked_images_whose_class_changes():
    budget = Budget(eps=Limits.of(None, shortcut=0.1))
    classes, marked = torch.eye(2)[[0] * 10], torch.arange(10) < 4
    replaced = torch.eye(2)[[1, 0, 0, 0, 1, 1, 1, 1, 1, 1]]
    assert budget.update(classes, torch.zeros(10, 0), marked=marked, replaced=replaced).rates.tolist() == [
        0.25
    ]
    assert budget.loss(classes, torch.zeros(10, 0), marked=marked, explanation=~marked * 1.0) == 0


def test_a_shortcut_budget_alone_on_a_task_with_no_findings(dataset, tmp_path, quiet):
    """The class is the brightness of the whole image, which the patch gives away more plainly."""
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=800)
    images = rng.normal(150 + 8 * classes[:, None, None, None], 25, dataset.images.shape).clip(0, 255)
    rules = Rules.from_names([], {"dim": {}, "bright": {}})
    cohort = replace(dataset.cohort, rules=rules, classes=classes, findings=np.zeros((800, 0), np.int8))
    data = replace(dataset, cohort=cohort, images=images.astype(np.uint8))
    task = with_patch(tmp_path / "task", data, classes == 1)
    settings = Comparison(task, eps_shortcut=0.15, shortcut_weight=1, out=tmp_path / "out")
    results = compare(replace(settings, recipe=replace(QUICK, steps=300)), quiet)
    rows = results.rows.set_index("method")
    assert rows.index.tolist() == ["lagrangian", "penalty", "unconstrained"]
    assert rows["met"].tolist() == [True, True, False]
    assert rows.loc["lagrangian", "balanced_accuracy"] > 0.9
    assert results.budgets["images"].tolist() == [classes[600:].sum()] * 3
    summary = evaluate(
        load_model(results.folder / rows.loc["unconstrained", "model"]), task, console=quiet
    ).summary
    assert summary["shortcut"] == pytest.approx(rows.loc["unconstrained", "shortcut"])


@pytest.mark.parametrize("penalty", get_args(ShortcutPenalty))
def test_each_penalty_trains_with_a_weight_or_under_a_budget(marked_task, tmp_path, quiet, penalty):
    assert set(PENALTIES) == set(get_args(ShortcutPenalty))
    settings = Comparison(
        marked_task,
        eps=(0.3,),
        eps_shortcut=0.2,
        methods=("lagrangian", "penalty", "repair"),
        penalty_weights=(0, 0),
        shortcut_weight=3,
        out=tmp_path,
        recipe=replace(QUICK, shortcut_penalty=penalty),
    )
    results = compare(settings, quiet)
    assert results.budgets["name"].tolist() == ["incompatibility", "insufficiency", "shortcut"] * 3
    probabilities = [results.predictions(name)["p_class:none"].sum() for name in results.rows["predictions"]]
    assert len(set(probabilities)) == 3


def test_a_search_covers_the_shortcut_weight_too(marked_task, tmp_path, quiet):
    settings = Comparison(marked_task, (0.3,), eps_shortcut=0.2, methods=("semantic",), semantic_trials=2)
    results = compare(replace(settings, out=tmp_path, recipe=QUICK), quiet)
    assert [len(weights.split()) for weights in results.trials["weights"]] == [2, 2]


def test_bad_shortcut_settings_are_refused(small_phantom, marked_task, tmp_path, quiet):
    with pytest.raises(InputError, match="needs masks"):
        compare(Comparison(small_phantom, eps_shortcut=0.1, out=tmp_path, recipe=QUICK), quiet)
    with pytest.raises(InputError, match="or neither"):
        compare(Comparison(marked_task, (0.1,), eps_shortcut=0.1, shortcut_weight=1, out=tmp_path), quiet)
