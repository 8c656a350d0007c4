from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from lagrange_consistency import InputError, Limits, Recipe
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.data.schema import Augmentation
from lagrange_consistency.methods.lagrangian import Lagrangian
from lagrange_consistency.methods.method import Training
from lagrange_consistency.models.backbones import build_backbone
from lagrange_consistency.training.augment import augment, draw_changes
from lagrange_consistency.training.batches import Sampler
from lagrange_consistency.training.defaults import image_sizes, make_plan
from lagrange_consistency.training.trainer import Trainer
from lagrange_consistency.training.validation import Validator

LAGRANGIAN = Training(Lagrangian(), Limits.of(0.1))
STILL = Augmentation(False, False, 0, 0, 0, 0, 0)


@pytest.fixture(scope="module")
def dataset(small_phantom):
    return load_dataset(read_cohort(small_phantom), 24)


def trainer(dataset, method=LAGRANGIAN, **recipe):
    plan = make_plan(Recipe(**{"steps": 40, "batch_size": 16, "device": "cpu"} | recipe), dataset)
    return Trainer(dataset, Validator(dataset), plan, 0, method)


def same_weights(one, other):
    pairs = zip(one.network.state_dict().values(), other.network.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


@pytest.mark.parametrize("stop", [7, 20, 33])
@pytest.mark.parametrize("preset", ["default", "thesis"])
def test_the_state_dict_holds_everything(dataset, stop, preset):
    whole, first, second = (trainer(dataset, preset=preset, backbone="small") for _ in range(3))
    whole.run(40)
    first.run(stop)
    second.load_state_dict(first.state_dict())
    second.run(40)
    whole.finish(), second.finish()
    assert same_weights(whole, second)
    assert whole.monitor.history == second.monitor.history


def test_a_shared_warm_up_changes_nothing(dataset):
    alone, shared, warm = trainer(dataset), trainer(dataset), trainer(dataset, None)
    warm.run(20)
    shared.load_state_dict(warm.state_dict())
    alone.run(40), shared.run(40), warm.run(40)
    assert same_weights(alone, shared)
    assert not same_weights(alone, warm)


@pytest.mark.parametrize("parts", [{}, {"by_column": ["view"]}, {"by_class": True}])
def test_targets_are_those_of_the_whole_split_even_if_a_sample_is_read(dataset, parts, monkeypatch):
    plan, targets = make_plan(Recipe(steps=40, batch_size=16, device="cpu"), dataset), []
    for most in (200, 50):
        monkeypatch.setattr("lagrange_consistency.training.monitor.FIRST_SAMPLE", most)
        run = Trainer(dataset, Validator(dataset, **parts), plan, 0, LAGRANGIAN)
        run.run(21)
        targets.append(run.monitor.targets)
    assert targets[0] == targets[1] != []


def test_validation_labels_enter_no_gradient(dataset):
    cohort = dataset.cohort
    findings = np.where(cohort.split[:, None] == "val", 1 - cohort.findings, cohort.findings)
    runs = [trainer(each) for each in (dataset, replace(dataset, cohort=replace(cohort, findings=findings)))]
    for run in runs:
        run.run(40), run.finish()
    assert same_weights(*runs)


@pytest.mark.parametrize("one_label", [False, True])
def test_every_value_of_a_label_weighs_the_same(dataset, one_label):
    sampler, rng = Sampler(dataset.cohort, 64, one_label), np.random.default_rng(0)
    rows, weights = map(np.concatenate, zip(*(sampler.draw(rng) for _ in range(4000)), strict=True))
    labels = np.column_stack([dataset.cohort.classes[rows], dataset.cohort.findings[rows]]).clip(0)
    scale = 2 if one_label else 1
    mass = [scale * np.bincount(*pair) / len(rows) for pair in zip(labels.T, weights.T, strict=True)]
    assert mass[0] == pytest.approx([1 / 4] * 4, rel=0.1)
    assert np.ravel(mass[1:]) == pytest.approx([1 / 14] * 14, rel=0.2)
    assert not weights[:, 1:][dataset.cohort.findings[rows] < 0].any()
    assert set(rows) <= set(dataset.cohort.rows("train"))
    assert one_label or len(set(rows)) == 400


def test_augmentation_differs_by_image_and_can_be_turned_off(dataset):
    images, rng = torch.from_numpy(dataset.images[[0] * 16]), np.random.default_rng(0)

    def changes(amounts):
        return torch.from_numpy(draw_changes(16, amounts, rng))

    upright = images.permute(0, 3, 1, 2).float()
    assert len(augment(images, changes(Augmentation()))[0].unique(dim=0)) == 16
    assert torch.allclose(augment(images, changes(STILL))[0], upright, atol=0.01)
    flipped = augment(images, changes(replace(STILL, horizontal_flip=True)))[0]
    mirrored, same = (((flipped - x).abs() < 0.01).flatten(1).all(1) for x in (upright.flip(3), upright))
    assert (mirrored ^ same).all() and mirrored.any() and same.any()


@pytest.mark.parametrize("seed", range(3))
def test_no_flip_or_large_turn_is_used_unless_the_task_asks(dataset, seed):
    """These images say nothing of their labels, so no test of them could forbid a flip."""
    noise = np.random.default_rng(seed).integers(0, 256, dataset.images.shape, dtype=np.uint8)
    used = make_plan(Recipe(device="cpu"), replace(dataset, images=noise)).augmentation
    assert (used.horizontal_flip, used.vertical_flip, used.rotation) == (False, False, 15)


def test_the_task_file_chooses_flips_and_turns(dataset):
    chosen = Augmentation(horizontal_flip=True, vertical_flip=True, rotation=3)
    asking = replace(dataset, cohort=replace(dataset.cohort, augmentation=chosen))
    assert make_plan(Recipe(device="cpu"), asking).augmentation == chosen


def test_the_thesis_preset(dataset):
    recipe = Recipe(preset="thesis")
    plan = make_plan(recipe, dataset)
    assert (plan.backbone, image_sizes(recipe, "cpu")[1], plan.batch_size) == ("resnet18", 224, 32)
    assert (plan.learning_rate, plan.weight_decay, plan.cosine) == (2e-4, 0, False)
    assert plan.one_label and plan.keep_most_accurate and plan.augmentation.horizontal_flip


def test_the_thesis_preset_keeps_the_most_accurate_checkpoint(dataset):
    run = trainer(dataset, None, preset="thesis", backbone="small", steps=80, warm_up=0, finish=False)
    run.run(80)
    assert run.best["accuracy"] == max(entry["accuracy"] for entry in run.monitor.history[1:])
    run.finish()
    assert torch.equal(run.network.heads.linear.weight, run.best["network"]["heads.linear.weight"])


def test_a_bottleneck_predicts_the_class_from_the_findings_alone(dataset):
    heads = trainer(dataset, architecture="bottleneck").network.heads
    classes, findings = heads(torch.randn(5, 128))
    assert findings.shape == (5, 7)
    assert torch.equal(classes, heads.from_findings(findings))


def test_backbone_weights_come_from_a_folder(tmp_path):
    source = timm.create_model("resnet10t")
    safetensors.torch.save_file(source.state_dict(), tmp_path / "model.safetensors")
    loaded = build_backbone("resnet10t", 32, 3, weights=tmp_path)
    assert torch.equal(loaded.layer4[0].conv1.weight, source.layer4[0].conv1.weight)
    with pytest.raises(InputError, match="cannot load backbone 'resnet18'"):
        build_backbone("resnet18", 32, 3, weights=tmp_path)
    with pytest.raises(InputError, match="did you mean 'resnet18'"):
        build_backbone("resnet-18", 32, 3)


def test_a_transformer_is_built_for_the_image_size():
    assert build_backbone("vit_tiny_patch16_224", 32, 1)(torch.zeros(2, 1, 32, 32)).shape == (2, 192)
