from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from lagrange_consistency import Limits, Recipe, Rules
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.data.schema import Augmentation
from lagrange_consistency.methods.lagrangian import Lagrangian
from lagrange_consistency.methods.method import Training
from lagrange_consistency.methods.unconstrained import Unconstrained
from lagrange_consistency.models.network import Network
from lagrange_consistency.training.augment import augment, draw_changes
from lagrange_consistency.training.defaults import make_plan
from lagrange_consistency.training.self_training import (
    draw_strong_changes,
    pseudo_label_loss,
    strong_view,
    teacher_probabilities,
)
from lagrange_consistency.training.trainer import Trainer, objective_of
from lagrange_consistency.training.validation import Validator

LAGRANGIAN = Training(Lagrangian(), Limits.of(0.1))
RULES = Rules.from_names(
    {"halo": None, "shape": {"categories": ["oval", "round", "irregular"]}},
    {"benign": {"incompatible_with": ["halo"]}, "malignant": None},
)
UNKNOWN = torch.full((1, 5), -1)


@pytest.fixture(scope="module")
def dataset(small_phantom):
    return load_dataset(read_cohort(small_phantom), 24)


@pytest.fixture(autouse=True)
def early_start(monkeypatch):
    monkeypatch.setattr("lagrange_consistency.training.self_training.FIRST_STEP", 2)


def trainer(dataset, training=LAGRANGIAN, **recipe):
    recipe = {"steps": 12, "batch_size": 16, "device": "cpu", "self_training": True} | recipe
    return Trainer(dataset, Validator(dataset), make_plan(Recipe(**recipe), dataset), 0, training)


def weights(module):
    return torch.cat([each.detach().flatten() for each in module.parameters()])


def gradients(logits, targets, labels=UNKNOWN):
    logits = [each.clone().requires_grad_() for each in logits]
    pseudo_label_loss(logits, targets, labels, RULES).backward()
    return [each.grad[0] for each in logits]


def network_that_says(classes, findings):
    network = Network(nn.Sequential(nn.BatchNorm2d(1), nn.Flatten()), 1, 1, RULES, False)
    nn.init.zeros_(network.heads.linear.weight)
    network.heads.linear.bias.data = torch.tensor(classes + findings)
    return network


def test_only_what_has_no_label_is_learnt():
    logits = torch.zeros(1, 2), torch.zeros(1, 4)
    targets = torch.tensor([[0.6, 0.4]]), torch.tensor([[0.3, 0.1, 0.8, 0.1]])
    for labels, expected in [
        (UNKNOWN, [[-1, 1], [1, 1, -1, 1]]),
        (torch.tensor([[1, -1, 1, 0, 0]]), [[0, 0], [1, 0, 0, 0]]),
    ]:
        assert [each.sign().tolist() for each in gradients(logits, targets, labels)] == expected


@pytest.mark.parametrize("seed", range(5))
def test_a_network_that_agrees_with_itself_gets_no_surer(seed):
    logits = (3 * torch.randn(1, 6, generator=torch.Generator().manual_seed(seed))).split([2, 4], dim=1)
    network = network_that_says(*(each[0].tolist() for each in logits))
    targets = teacher_probabilities(network, torch.ones(1, 1, 1, 1), RULES, knows_rules=False)
    assert torch.cat(gradients(logits, targets)).abs().max() < 1e-5


def test_a_category_is_learnt_by_its_softmax():
    logits = torch.zeros(1, 2), torch.tensor([[0.0, 1, -1, 2]])
    targets = torch.tensor([[0.5, 0.5]]), torch.tensor([[0.5, 0.2, 0.7, 0.1]])
    found = pseudo_label_loss(logits, targets, torch.tensor([[0, 0, -1, -1, -1]]), RULES)
    assert found.item() == pytest.approx(cross_entropy(logits[1][:, 1:], targets[1][:, 1:]).item())


def test_the_rules_settle_an_answer_that_the_network_is_unsure_of():
    network, pixels = network_that_says([0.0, 0], [9.0, 0, 0, 0]), torch.ones(2, 1, 1, 1)
    alone, with_rules = (teacher_probabilities(network, pixels, RULES, each)[0] for each in (False, True))
    assert alone[0, 1] == pytest.approx(0.5) and with_rules[0, 1] > 0.99
    assert network.training and not network.backbone[0].running_mean.any()


def test_only_methods_that_train_on_the_rules_get_their_teacher(dataset):
    run, free = trainer(dataset), Training(Unconstrained(), Limits.of(0.1))
    teachers = [objective_of(run.validator, run.plan, each).teacher for each in (None, free, LAGRANGIAN)]
    assert teachers == ["network", "network", "rules"]


def views(amounts, channels):
    rng = np.random.default_rng(0)
    images = torch.from_numpy(rng.integers(0, 256, (32, 20, 20, channels), dtype=np.uint8))
    masks, ordinary = images[..., :1] > 127, draw_changes(32, amounts, rng)
    strong = torch.from_numpy(draw_strong_changes(ordinary, amounts, rng))
    return augment(images, torch.from_numpy(ordinary), masks), strong_view(images, strong, masks), strong


@pytest.mark.parametrize("channels", [1, 3])
def test_a_strong_view_only_blurs_what_the_task_holds_still(channels):
    (ordinary, _), (strong, _), changes = views(Augmentation(False, False, 0, 0, 0, 0, 0), channels)
    sharp = changes[:, 14] == 0
    assert 8 < sharp.sum() < 28 and torch.equal(strong[sharp], ordinary[sharp])
    assert (strong[~sharp].std(dim=(1, 2, 3)) < ordinary[~sharp].std(dim=(1, 2, 3))).all()


def test_the_labelled_share_keeps_its_ordinary_view_and_masks_follow_the_strong_one():
    (ordinary, _), (strong, masks), changes = views(Augmentation(True, True, 90, 0.1, 0.1, 0, 0), 1)
    assert (strong == ordinary).flatten(1).all(dim=1).tolist() == [True] * 8 + [False] * 24
    sharp = changes[:, 14] == 0
    assert torch.equal(masks[sharp], strong[sharp] > 127.5)


def test_a_training_resumes_from_the_shared_warm_up(dataset):
    whole, resumed, warm = (
        trainer(dataset, each, head_learning_rate=0.01) for each in (LAGRANGIAN, LAGRANGIAN, None)
    )
    plain = trainer(dataset, self_training=False, head_learning_rate=0.01)
    warm.run(6)
    resumed.load_state_dict(warm.state_dict())
    for run in (whole, resumed, plain):
        run.run(12)
    assert torch.equal(weights(whole.network), weights(resumed.network))
    assert not torch.equal(weights(whole.network), weights(plain.network))


def test_micro_batches_give_the_whole_batch_its_gradient(dataset):
    unlabelled = np.where(dataset.cohort.split[:, None] == "train", -1, dataset.cohort.findings)
    dataset = replace(dataset, cohort=replace(dataset.cohort, findings=unlabelled))
    found = []
    for pieces in (1, 4):
        run = trainer(dataset, backbone="lenet", precision="fp32", accumulate=pieces)
        run.step = 2
        run.run(3)
        found.append(run.network.heads.linear.weight.grad)
    assert found[0][4:].abs().max() > 1e-4  # the findings have no labels, so this is self-training's
    assert torch.allclose(*found, atol=1e-6)


def test_the_first_steps_are_those_without_self_training(dataset):
    runs = [trainer(dataset, self_training=each) for each in (True, False)]
    for until, same in ((2, True), (3, False)):
        for run in runs:
            run.run(until)
        assert torch.allclose(*(weights(run.network) for run in runs), atol=1e-6) == same


def test_a_task_with_every_label_needs_no_teacher(dataset):
    cohort = replace(
        dataset.cohort, classes=dataset.cohort.classes.clip(0), findings=dataset.cohort.findings.clip(0)
    )
    skipping, asking = (trainer(replace(dataset, cohort=cohort)) for _ in range(2))
    assert not skipping.validator.facts.lacks_labels
    asking.validator.facts.lacks_labels = True
    for run in (skipping, asking):
        run.run(3)
    assert torch.equal(weights(skipping.network), weights(asking.network))


def test_the_heads_have_their_own_learning_rate(dataset):
    run = trainer(dataset, learning_rate=1e-6, head_learning_rate=1e-2, weight_decay=0)
    parts = run.network.backbone, run.network.heads
    before = list(map(weights, parts))
    run.run(1)
    backbone, heads = ((weights(part) - start).abs().max() for part, start in zip(parts, before, strict=True))
    assert backbone < 1e-6 and heads > 1e-3


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ({}, (2e-3, 2e-3, False, "data")),
        ({"backbone": "resnet18"}, (1e-3, 1e-3, True, "data")),
        ({"backbone": "resnet18", "pretrained": False}, (1e-3, 1e-3, False, "data")),
        ({"backbone": "resnet18", "self_training": False}, (1e-3, 1e-3, False, "data")),
        ({"preset": "thesis"}, (2e-4, 2e-4, False, "data")),
        ({"backbone": "test_vit"}, (2e-5, 1e-3, True, "backbone")),
        ({"backbone": "test_convnext"}, (1e-4, 1e-3, True, "backbone")),
    ],
)
def test_defaults_suit_the_backbone(dataset, recipe, expected):
    plan = make_plan(Recipe(device="cpu", **recipe), dataset)
    assert (plan.learning_rate, plan.head_learning_rate, plan.self_training, plan.normalisation) == expected
