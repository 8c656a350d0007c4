from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from lagrange_consistency import Limits, Recipe, Rules
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.data.schema import Augmentation
from lagrange_consistency.methods.lagrangian import Lagrangian
from lagrange_consistency.methods.method import Training
from lagrange_consistency.methods.unconstrained import Unconstrained
from lagrange_consistency.training.defaults import make_plan
from lagrange_consistency.training.self_training import draw_strong_changes, pseudo_label_loss, strong_view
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


def trainer(dataset, training=LAGRANGIAN, **recipe):
    recipe = {"steps": 12, "batch_size": 16, "device": "cpu", "self_training": True} | recipe
    return Trainer(dataset, Validator(dataset), make_plan(Recipe(**recipe), dataset), 0, training)


def weights(module):
    return torch.cat([each.detach().flatten() for each in module.parameters()])


def gradients(classes, findings, labels=UNKNOWN, knows_rules=False):
    second = torch.zeros(1, 2, requires_grad=True), torch.zeros(1, 4, requires_grad=True)
    first = torch.tensor([classes]), torch.tensor([findings])
    pseudo_label_loss(first, second, labels, RULES, knows_rules).backward()
    return [each.grad[0].sign().tolist() for each in second]


def test_only_confident_answers_without_a_label_are_learnt():
    assert gradients([5.0, 0], [-5.0, 0, 5, 0]) == [[-1, 1], [1, 1, -1, 1]]
    assert gradients([1.0, 0], [1.0, 0, 0, -9]) == [[0, 0], [0, 0, 0, 0]]
    assert gradients([5.0, 0], [-5.0, 0, 5, 0], torch.tensor([[1, -1, 1, 0, 0]])) == [[0, 0], [1, 0, 0, 0]]


def test_a_category_is_learnt_by_its_softmax():
    first = torch.zeros(1, 2), torch.tensor([[0.0, 0, 9, 0]])
    second = torch.zeros(1, 2), torch.tensor([[0.0, 1, -1, 2]])
    expected = cross_entropy(second[1][:, 1:], torch.tensor([1])) / 2
    assert pseudo_label_loss(first, second, UNKNOWN, RULES, False).item() == pytest.approx(expected.item())


def test_the_rules_settle_an_answer_that_the_network_is_unsure_of():
    assert gradients([0.0, 0], [9.0, 0, 0, 0])[0] == [0, 0]
    assert gradients([0.0, 0], [9.0, 0, 0, 0], knows_rules=True)[0] == [1, -1]


def test_only_methods_that_train_on_the_rules_get_their_teacher(dataset):
    run, free = trainer(dataset), Training(Unconstrained(), Limits.of(0.1))
    teachers = [objective_of(run.validator, run.plan, each).teacher for each in (None, free, LAGRANGIAN)]
    assert teachers == ["network", "network", "rules"]


def test_a_strong_view_keeps_what_the_task_holds_still_and_covers_one_square():
    images = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (16, 20, 20, 3), dtype=np.uint8))
    changes = draw_strong_changes(16, Augmentation(False, False, 0, 0, 0, 0, 0), np.random.default_rng(0))
    changed = (
        (strong_view(images, torch.from_numpy(changes)) - images.permute(0, 3, 1, 2)).abs() > 0.01
    ).any(1)
    assert torch.equal(changed, changed.any(1)[:, None] & changed.any(2)[:, :, None])
    assert changed.sum(dim=(1, 2)).min() >= 9 and changed.sum(dim=(1, 2)).max() == 36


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


def test_micro_batches_give_the_whole_batch_its_gradient(dataset, monkeypatch):
    monkeypatch.setattr("lagrange_consistency.training.self_training.CONFIDENT", 0.3)
    unlabelled = np.where(dataset.cohort.split[:, None] == "train", -1, dataset.cohort.findings)
    dataset = replace(dataset, cohort=replace(dataset.cohort, findings=unlabelled))
    found = []
    for pieces in (1, 4):
        run = trainer(dataset, backbone="lenet", precision="fp32", accumulate=pieces)
        run.run(1)
        found.append(run.network.heads.linear.weight.grad)
    assert found[0][4:].abs().max() > 1e-4  # the findings have no labels, so this is self-training's
    assert torch.allclose(*found, atol=1e-6)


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
