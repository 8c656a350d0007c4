from pathlib import Path

import pytest
import torch

from examples import in_pytorch, own_dual
from examples.own_model import loader
from lagrange_consistency import EDEMA
from lagrange_consistency.logic.rates import incompatible, insufficient


@pytest.fixture
def loaders(small_phantom):
    torch.manual_seed(0)
    return loader("train", small_phantom), loader("val", small_phantom)


def check(model, validation):
    """Assert that a model is within the budget, and has not got there by giving one answer to all images."""
    images, grades, findings = validation.dataset.tensors
    class_logits, finding_logits = model(images)
    for broken in (incompatible, insufficient):
        assert broken(class_logits, finding_logits, EDEMA).float().mean() <= 0.05, "over budget"
    assert balanced_accuracy(grades, class_logits.argmax(dim=1)) > 0.45, "collapsed grades"
    each = [
        balanced_accuracy(true, logit > 0) for true, logit in zip(findings.T, finding_logits.T, strict=True)
    ]
    assert sum(each) / len(each) > 0.6, "collapsed findings"


def balanced_accuracy(labels, predicted):
    values = labels[labels >= 0].unique()
    return sum((predicted[labels == value] == value).float().mean() for value in values) / len(values)


def test_a_collapsed_model_is_consistent_and_fails_the_check(loaders):
    grades = loaders[1].dataset.tensors[1].clamp_min(0)
    healthy = torch.eye(4)[0 * grades], -torch.ones(len(grades), 7)
    with pytest.raises(AssertionError, match="collapsed grades"):
        check(lambda images: healthy, loaders[1])
    with pytest.raises(AssertionError, match="over budget"):
        check(lambda images: (torch.eye(4)[grades], healthy[1]), loaders[1])


@pytest.mark.parametrize("name", ["in_pytorch.py", "in_lightning.py"])
def test_a_budget_adds_ten_lines_or_fewer(name):
    lines = Path(in_pytorch.__file__).with_name(name).read_text().splitlines()
    assert 0 < sum(line.endswith("# budget") for line in lines) <= 10


def test_plain_pytorch(loaders):
    check(in_pytorch.train(*loaders).eval(), loaders[1])


def test_a_users_own_dual_scheme(loaders):
    assert len(Path(own_dual.__file__).read_text().splitlines()) <= 40
    check(in_pytorch.train(*loaders, dual=own_dual.AdamAscent()).eval(), loaders[1])


def test_lightning(loaders, tmp_path):
    import lightning

    from examples.in_lightning import Module

    module = Module()
    trainer = lightning.Trainer(
        max_epochs=40, accelerator="cpu", logger=False, enable_progress_bar=False, default_root_dir=tmp_path
    )
    trainer.fit(module, *loaders)
    check(module.model.eval(), loaders[1])
    restored = Module.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert restored.budget.multipliers == module.budget.multipliers
    assert max(module.budget.multipliers.values()) > 0
