import pytest

from lagrange_consistency import Comparison, Recipe, compare
from lagrange_consistency.training.trainer import Trainer


@pytest.fixture
def study(small_phantom, tmp_path, quiet):
    """Run a tiny comparison into a named folder."""

    def run(out="out", **settings):
        recipe = Recipe(steps=12, image_size=16, batch_size=16, finish=False, device="cpu")
        defaults = {"data": small_phantom, "methods": "lagrangian", "recipe": recipe, "eps": 0.2}
        return compare(Comparison(out=tmp_path / out, **defaults | settings), quiet)

    return run


@pytest.fixture
def trained(monkeypatch):
    """The trainings that this process has started, as text. A warm-up is "None"."""
    started, init = [], Trainer.__init__

    def watched(self, dataset, validator, plan, seed, training=None, *more):
        started.append(f"{training}, seed {seed}")
        init(self, dataset, validator, plan, seed, training, *more)

    monkeypatch.setattr(Trainer, "__init__", watched)
    return started
