from pathlib import Path

import pytest
import torch

from examples import in_pytorch
from examples.own_model import loader
from lagrange_consistency import EDEMA
from lagrange_consistency.logic.rates import incompatible, insufficient


@pytest.fixture
def loaders(small_phantom):
    torch.manual_seed(0)
    return loader("train", small_phantom), loader("val", small_phantom)


def worst_rate(model, validation):
    logits = model.eval()(validation.dataset.tensors[0])
    return max(broken(*logits, EDEMA).float().mean() for broken in (incompatible, insufficient))


@pytest.mark.parametrize("name", ["in_pytorch.py", "in_lightning.py"])
def test_a_budget_adds_ten_lines_or_fewer(name):
    lines = Path(in_pytorch.__file__).with_name(name).read_text().splitlines()
    assert 0 < sum(line.endswith("# budget") for line in lines) <= 10


def test_plain_pytorch(loaders):
    assert worst_rate(in_pytorch.train(*loaders), loaders[1]) <= 0.05


def test_lightning(loaders, tmp_path):
    import lightning

    from examples.in_lightning import Module

    module = Module()
    trainer = lightning.Trainer(
        max_epochs=40, accelerator="cpu", logger=False, enable_progress_bar=False, default_root_dir=tmp_path
    )
    trainer.fit(module, *loaders)
    assert worst_rate(module.model, loaders[1]) <= 0.05
    restored = Module.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert restored.budget.multipliers == module.budget.multipliers
    assert max(module.budget.multipliers.values()) > 0
