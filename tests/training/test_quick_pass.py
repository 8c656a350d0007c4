"""The quick pass of the small backbone gives what its layers give."""

import copy

import pytest
import torch

from lagrange_consistency.models.backbones import SmallBackbone
from lagrange_consistency.training.device import mixed_precision


def results(backbone, method, images, precision="fp32"):
    backbone = copy.deepcopy(backbone).to(images.dtype, memory_format=torch.channels_last)
    with mixed_precision(images.device, precision):
        features = getattr(backbone, method)(images.contiguous(memory_format=torch.channels_last))
    gradients = torch.autograd.grad((3 * features.double()).sin().sum(), list(backbone.parameters()))
    return [each.double() for each in (features, *gradients, *backbone.buffers())]


def example(channels, count, side):
    torch.manual_seed(side)
    backbone = SmallBackbone.build(channels)
    for each in (*backbone[1].parameters(), backbone[1].running_mean, backbone[1].running_var):
        torch.nn.init.uniform_(each, 0.2, 1.5)
    return backbone, torch.randn(count, channels, side, side, dtype=torch.float64).cumsum(2) / 3 + 0.5


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("channels", "count", "side"), [(1, 5, 24), (1, 2, 31), (3, 3, 17), (1, 30, 48)])
def test_features_gradients_and_running_statistics_are_the_same(channels, count, side, training):
    backbone, images = example(channels, count, side)
    both = (results(backbone.train(training), method, images) for method in ("quick_forward", "forward"))
    assert all(torch.allclose(*pair) for pair in zip(*both, strict=True))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_it_rounds_about_as_little_as_the_layers_do(precision):
    backbone, images = example(1, 16, 24)
    exact = results(backbone, "forward", images)
    quick, plain = (
        results(backbone, each, images.float(), precision) for each in ("quick_forward", "forward")
    )
    for true, one, other in zip(exact, quick, plain, strict=True):
        assert (one - true).norm() <= 3 * (other - true).norm() + 1e-5 * true.norm()
