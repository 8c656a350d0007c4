from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from torch import nn

from lagrange_consistency import (
    Comparison,
    InputError,
    Limits,
    Recipe,
    Tuning,
    compare,
    load_model,
    tune,
)
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.dataset import Masks
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.export import recipes
from lagrange_consistency.methods.lagrangian import Lagrangian
from lagrange_consistency.methods.method import Training
from lagrange_consistency.models.network import Heads
from lagrange_consistency.models.pooling import PooledBackbone, _extremes
from lagrange_consistency.report import tables
from lagrange_consistency.training import checkpoints, defaults
from lagrange_consistency.training.defaults import FROZEN_BACKBONE, frozen_by_default, make_plan
from lagrange_consistency.training.frozen import fitting
from lagrange_consistency.training.frozen.features import FeatureCache
from lagrange_consistency.training.frozen.projection import Projection
from lagrange_consistency.training.frozen.trainer import BLEND, FrozenTrainer, _blended
from lagrange_consistency.training.validation import Validator

QUICK = {"freeze": True, "steps": 30, "batch_size": 32, "device": "cpu"}


def pooled_pixels():
    return nn.Sequential(nn.AdaptiveAvgPool2d(6), nn.Flatten())


@pytest.fixture(scope="module")
def dataset(small_phantom):
    return load_dataset(read_cohort(small_phantom), 24)


@pytest.fixture(autouse=True)
def short_fits(monkeypatch):
    monkeypatch.setattr(fitting, "STRENGTHS", [1e-2, 1e-3])
    monkeypatch.setattr(fitting, "ITERATIONS", 10)
    monkeypatch.setattr("lagrange_consistency.training.frozen.trainer.FINISH_READINGS", 6)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    file = tmp_path_factory.mktemp("weights") / "model.safetensors"
    torch.manual_seed(0)
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), file)
    return file


def plan_of(dataset, **recipe):
    plan = make_plan(Recipe(**{"backbone": pooled_pixels} | QUICK | recipe), dataset)
    return replace(plan, frozen_digest=plan.frozen_backbone(dataset).identify("test"))


def trained(dataset, limits=None, **recipe):
    training = Training(Lagrangian(), limits or Limits.of(0.1))
    trainer = FrozenTrainer(dataset, Validator(dataset), plan_of(dataset, **recipe), 0, training)
    trainer.run(0)
    return trainer, trainer.finish()


def same_heads(one, other):
    pairs = zip(one.heads, other.heads, strict=True)
    return all(torch.equal(a[name], b[name]) for a, b in pairs for name in a)


@pytest.mark.usefixtures("no_reporting")
@pytest.mark.parametrize("own", [False, True])
def test_a_saved_model_predicts_what_was_scored(small_phantom, tmp_path, quiet, weights, own):
    backbone = (
        {"backbone": pooled_pixels} if own else {"backbone": "test_resnet", "backbone_weights": weights}
    )
    recipe = Recipe(image_size=24, **QUICK, **backbone)
    study = Comparison(small_phantom, 0.2, out=tmp_path, recipe=recipe, methods="lagrangian")
    results = compare(study, quiet)
    row = results.rows.iloc[0]
    model = load_model(tmp_path / row["model"], "cpu", backbone=pooled_pixels)
    predicted, scored = (
        model.predict(results.truth["paths"].tolist()),
        results.predictions(row["predictions"]),
    )
    assert (predicted["prediction"] == scored["prediction"]).all()
    numbers = scored.select_dtypes("float").columns
    assert len(numbers) and np.allclose(predicted[numbers], scored[numbers], atol=1e-3)
    assert checkpoints.load(tmp_path / "trainings" / f"{row['training']}.pt")["network"] == {}
    grown = compare(replace(study, methods="unconstrained"), quiet)
    assert list(grown.rows["method"]) == ["lagrangian", "unconstrained"]


@pytest.mark.usefixtures("no_reporting")
def test_tune_tries_a_pretrained_backbone_frozen_and_fine_tuned(small_phantom, tmp_path, quiet, weights):
    recipe = Recipe(backbone="test_resnet", backbone_weights=weights, image_size=24, steps=4, finish=False)
    results = tune(Tuning(small_phantom, 0.9, out=tmp_path, recipe=recipe, trials=2), quiet)
    tried = results.trials
    assert {(False, True), (True, False)} <= set(zip(tried["freeze"], tried["self_training"], strict=True))
    shown = {line[1].text for line in tables.trials(tried, results.rows, findings=True).rows}
    assert {"test_resnet, frozen", "test_resnet, self-trained"} <= shown
    for _, trial in tried.iterrows():
        described = recipes._recipe(results, results.rows.iloc[0].to_dict() | dict(trial), tried)
        assert described["freeze"] == recipes.as_text(bool(trial["freeze"]))


def test_a_stopped_embedding_resumes_and_a_damaged_one_starts_again(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("LAGRANGE_CONSISTENCY_CACHE", str(tmp_path))
    cache, rows, totals = FeatureCache(dataset, plan_of(dataset)), np.arange(200), []

    def stop(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.fill(rows, 2, stop)
    cache.fill(rows, 2, lambda done, total: totals.append(total))
    resumed = cache.get(rows, 2)
    assert set(totals) == {200 - 64}
    with (cache.folder / "features.npy").open("r+b") as file:
        file.truncate(1000)
    assert torch.equal(cache.get(rows[::-1], 2).flip(0), resumed)
    assert not torch.allclose(cache.get(rows, 0), resumed, atol=0.01)


def test_other_weights_get_other_features(dataset):
    layers = [nn.Sequential(pooled_pixels(), nn.Linear(36, 4)) for _ in range(2)]
    one, other = (FeatureCache(dataset, plan_of(dataset, backbone=each)).get(np.arange(4)) for each in layers)
    assert not torch.allclose(one, other)


def test_test_images_and_labels_influence_nothing(dataset):
    cohort, is_test = dataset.cohort, dataset.cohort.split == "test"
    changed = replace(
        dataset,
        cohort=replace(cohort, classes=np.where(is_test, 0, cohort.classes)),
        images=np.where(is_test[:, None, None, None], 255 - dataset.images, dataset.images),
        hashes=dataset.hashes + is_test,
    )
    assert same_heads(trained(dataset)[1], trained(changed)[1])


def test_a_validation_split_without_labels_leaves_the_strength_to_the_prior(dataset, monkeypatch):
    monkeypatch.setattr(fitting, "STRENGTHS", [1e-2, 1e-3, 1e-4])
    cohort, hidden = dataset.cohort, dataset.cohort.split == "val"
    classes, findings = np.where(hidden, -1, cohort.classes), np.where(hidden[:, None], -1, cohort.findings)
    trainer, _ = trained(replace(dataset, cohort=replace(cohort, classes=classes, findings=findings)))
    assert trainer.fitted["regularisation"][:2] == pytest.approx((fitting.USUAL_STRENGTH,) * 2)


def test_few_validation_labels_move_the_strength_little_and_many_decide(dataset, monkeypatch):
    """Of the two strengths, the prior prefers neither, and the stronger leaves the heads near zero."""
    monkeypatch.setattr(fitting, "STRENGTHS", [10.0, 1e-3])
    monkeypatch.setattr(fitting, "USUAL_STRENGTH", 0.1)
    rules, generator = dataset.cohort.rules, torch.Generator().manual_seed(0)

    def labelled(count):
        inputs = torch.randn(count, len(rules.classes), generator=generator)
        labels, weights = (
            torch.full((count, 1 + len(rules.findings)), -1),
            torch.zeros(1 + len(rules.findings)),
        )
        labels[:, 0], weights[0] = inputs.argmax(dim=1), 1
        return fitting.Labelled(inputs, labels, weights.expand(count, -1))

    training, width = labelled(200), len(rules.classes)
    loss = fitting.HeadsLoss(rules, torch.ones(width), fitting.fit_teacher(training, rules))
    few, many = (
        fitting.fit_heads(Heads(width, rules, False), loss, training, labelled(count), 0)
        for count in (2, 400)
    )
    assert 0.02 < few.of_class < 0.1 and many.of_class == pytest.approx(1e-3)
    assert few.findings_share > 0.45 and many.findings_share < 0.01  # no finding has a label to teach by


def test_many_images_get_one_view_each(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("LAGRANGE_CONSISTENCY_CACHE", str(tmp_path))
    monkeypatch.setattr("lagrange_consistency.training.frozen.features.FEW_IMAGES", 100)
    embedded = trained(dataset)[0].features.fill(np.arange(0), 0).any(axis=2)
    assert embedded.sum(axis=1).tolist() == [600, 0, 0]


def test_a_shared_warm_up_changes_nothing(dataset):
    trainer, alone = trained(dataset)
    given = dataset, trainer.validator, trainer.plan, 0
    warm, shared = FrozenTrainer(*given), FrozenTrainer(*given, Training(Lagrangian(), Limits.of(0.1)))
    warm.run(0)
    shared.load_state_dict(checkpoints.loads(checkpoints.dumps(warm.state_dict())))
    assert same_heads(shared.finish(), alone)


@pytest.mark.parametrize("architecture", ["joint", "bottleneck"])
def test_heads_learn_and_the_rules_lower_the_rates(dataset, architecture):
    history = trained(dataset, Limits.of(0.02), architecture=architecture, steps=120)[0].monitor.history
    assert history[0]["accuracy"] > 0.45  # guessing gives 0.375
    assert history[-1]["rate/inconsistency"] < history[0]["rate/inconsistency"] / 2


def test_a_shortcut_budget_holds_on_cached_features(dataset):
    """A corner of the marked images tells their class."""
    images, corner = np.array(dataset.images), np.zeros((1, 24, 24, 1), np.uint8)
    marked = dataset.cohort.classes == 3
    corner[:, :4, :4], images[marked, :4, :4] = 1, 255
    masks = Masks(corner, np.ones(1, np.uint64), np.where(marked, 0, -1))
    planted = replace(dataset, images=images, hashes=dataset.hashes + marked, masks=masks)
    history = trained(planted, Limits.of(None, shortcut=0.1), steps=240)[0].monitor.history
    assert history[0]["rate/shortcut"] > 0.3 and history[-1]["rate/shortcut"] < 0.15


@pytest.mark.parametrize("shape", [(20, 50), (200, 10)])
def test_folded_heads_give_the_logits_of_the_projected_ones(dataset, shape):
    features = 5 + torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.arange(shape[1])
    projection, rules = Projection.fit(features), dataset.cohort.rules
    heads, folded = Heads(len(projection.penalty), rules, False), Heads(shape[1], rules, False)
    folded.load_state_dict(projection.folded_into(heads))
    assert torch.allclose(folded(features)[1], heads(projection(features))[1], atol=1e-3)


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_resnet"])
def test_inner_layers_are_pooled_over_the_window(name):
    model, images = timm.create_model(name, num_classes=0), torch.randn(1, 3, 160, 160)
    pooled = PooledBackbone(model, 0.5, images)
    assert (
        pooled(images).shape[1] > PooledBackbone(model, 0, images)(images).shape[1] > model(images).shape[1]
    )
    maps = torch.full((1, 1, 8, 8), 9.0)
    maps[..., 2:6, 2:6] = 1
    assert pooled._mean(maps).item() == pytest.approx(1)


def test_a_small_lesion_gives_the_same_extremes_anywhere():
    maps = torch.zeros(3, 1, 15, 15)
    maps[0, :, :3, :3], maps[1, :, 9:12, 5:8], maps[2, :, 7, 7] = 1, 1, -9
    assert _extremes(maps).tolist() == [[1, 0], [1, 0], [0, -1]]


def test_only_a_crop_has_a_centre_to_pool_over(dataset):
    cropped = replace(dataset, preprocessing=replace(dataset.preprocessing, crop=True, margin=0.5))
    plan = make_plan(Recipe(freeze=True, device="cpu"), dataset)
    assert [plan.network(each).window for each in (dataset, cropped)] == [0, 0.25]


@pytest.mark.parametrize(
    ("side", "recipe", "device", "frozen"),
    [
        (400, {}, "cpu", True),
        (96, {}, "cpu", False),
        (400, {}, "cuda", False),
        (400, {"backbone": "small"}, "cpu", False),
        (400, {"pretrained": False}, "cpu", False),
        (400, {"freeze": False}, "cpu", False),
        (400, {"image_size": 48}, "cpu", False),
        (400, {"preset": "thesis"}, "cpu", False),
        (400, {"shortcut_penalty": "cdep"}, "cpu", False),
    ],
)
def test_a_cpu_freezes_a_backbone_for_large_images(dataset, monkeypatch, side, recipe, device, frozen):
    monkeypatch.setattr(defaults, "typical_side", lambda cohort: side)
    assert frozen_by_default(Recipe(**recipe), dataset.cohort, device) == frozen


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"backbone": "small"}, "needs pretrained weights"),
        ({"pretrained": False}, "needs pretrained weights"),
        ({"self_training": True}, "--self-training"),
        ({"shortcut_penalty": "cdep"}, "--shortcut-penalty replacement"),
    ],
)
def test_what_cannot_be_frozen_is_refused(dataset, recipe, message):
    with pytest.raises(InputError, match=message):
        make_plan(Recipe(freeze=True, device="cpu", **recipe), dataset)


def test_without_the_hub_one_line_says_what_to_do(dataset, monkeypatch):
    plan = make_plan(Recipe(freeze=True, device="cpu"), dataset)

    def offline(*arguments, **options):
        raise OSError("no connection")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(InputError, match=f"{FROZEN_BACKBONE}.*--freeze --backbone-weights.*--backbone small"):
        plan.frozen_backbone(dataset).identify("")


@pytest.mark.parametrize("shape", [(9, 5), (9, 2, 5)])
def test_blended_outputs_are_those_of_blended_features(shape):
    torch.manual_seed(0)
    linear, features = nn.Linear(5, 3), torch.randn(shape)
    torch.manual_seed(1)
    blended = _blended(linear(features), linear.bias)

    torch.manual_seed(1)
    others, amounts = torch.randperm(9), torch.randn(9)
    for own, other, amount, found in zip(features, features[others], amounts, blended, strict=True):
        mixed = BLEND * (own + amount * other.reshape(-1, 5)[0])
        torch.testing.assert_close(found, linear(mixed))
