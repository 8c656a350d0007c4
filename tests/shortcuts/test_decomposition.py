import copy

import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from lagrange_consistency.errors import InputError
from lagrange_consistency.shortcuts.decomposition import decompose

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def inputs(size=12, count=3):
    return torch.randn(count, 3, size, size), torch.rand(count, 1, size, size) < 0.4


def unsettle(model):
    """Fresh batch norm has no offset, and timm starts some of its scales at 0."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for vector in (layer.weight, layer.running_var):
                nn.init.uniform_(vector, 0.5, 1.5)
            for vector in (layer.bias, layer.running_mean):
                nn.init.normal_(vector, std=0.3)
    return model


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3, padding=1, bias=False)
        self.norm, self.last = nn.BatchNorm2d(4), nn.Linear(4, 5)
        unsettle(self)

    def forward(self, images):
        skip = functional.max_pool2d(self.first(images).relu(), 3, 2, 1)
        out = self.norm(self.second(skip))
        out += skip
        return self.last(functional.relu(out, inplace=True).mean((2, 3)))

    def both_parts(self, images, masks):
        """b and g, each carried by the published rules. Autograd holds the shares fixed."""

        def shared(b, g, bias):
            sizes = [part.detach().abs() + 1e-30 for part in (b, g)]
            return b + bias * sizes[0] / sum(sizes), g + bias * sizes[1] / sum(sizes)

        def relu(b, g):
            return b.relu(), (b + g).relu() - b.relu()

        parts = [functional.conv2d(images * keep, self.first.weight) for keep in (masks, ~masks)]
        parts = relu(*shared(*parts, self.first.bias[:, None, None]))
        windows = [functional.unfold(part, 3, 1, 1, 2).unflatten(1, (4, 9)) for part in parts]
        largest = sum(windows).argmax(dim=2, keepdim=True)
        skip = [window.gather(2, largest).view(-1, 4, 5, 5) for window in windows]
        parts, norm = [self.second(part) for part in skip], self.norm
        var, mean = norm.running_var, norm.running_mean
        if self.training:
            var, mean = torch.var_mean(sum(parts), (0, 2, 3), correction=0)
        scale = norm.weight / (var + norm.eps).sqrt()
        parts = shared(
            *(part * scale[:, None, None] for part in parts), (norm.bias - mean * scale)[:, None, None]
        )
        parts = relu(parts[0] + skip[0], parts[1] + skip[1])
        return shared(*(part.mean((2, 3)) @ self.last.weight.T for part in parts), self.last.bias)


def gradients(model, *values):
    torch.manual_seed(1)
    loss = sum((value * torch.randn(value.shape).to(value)).sum() for value in values)
    return torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("training", [False, True])
def test_values_and_gradients_match_carrying_both_parts(training, device):
    model = Residual().double().train(training).to(device)
    images, masks = (tensor.to(device) for tensor in inputs())
    b, g = model.both_parts(images.double(), masks)
    total, relevant = decompose(model, images.double(), masks)
    assert_close((total, relevant), (b + g, b))
    assert_close(gradients(model, total, relevant), gradients(model, b + g, b))


def narrow_vgg():
    features = torchvision.models.vgg.make_layers([8, "M", 16, 16, "M"], batch_norm=True)
    with torch.device("meta"):
        model = torchvision.models.VGG(features, init_weights=False)
    for index, sizes in ((0, (16 * 49, 32)), (3, (32, 32)), (6, (32, 5))):
        model.classifier[index] = nn.Linear(*sizes)
    return model


NETWORKS = {
    "torchvision vgg": narrow_vgg,
    "timm vgg": lambda: timm.models.VGG(
        [8, "M", 16, "M"], 5, mlp_ratio=0.01, norm_layer=nn.BatchNorm2d, drop_rate=0.3
    ),
    "torchvision resnet": lambda: torchvision.models.resnet18(num_classes=5),
    "timm resnet": lambda: timm.create_model("test_resnet", num_classes=5, drop_path_rate=0.3, drop_rate=0.2),
    "timm resnet18": lambda: timm.create_model("resnet18", num_classes=5, channels=(8, 8, 16, 16)),
}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("training", [False, True])
def test_outputs_and_running_statistics_are_a_plain_pass(name, training):
    model = unsettle(NETWORKS[name]()).train(training)
    twin, (images, masks) = copy.deepcopy(model), inputs(40)
    torch.manual_seed(1)
    total, relevant = decompose(model, images, masks)
    torch.manual_seed(1)
    assert_close(total, twin(images), atol=1e-4, rtol=1e-4)
    assert_close(dict(model.named_buffers()), dict(twin.named_buffers()))
    assert not torch.allclose(relevant, total)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("fill", [0, 1])
def test_gradients_are_finite_with_empty_and_full_masks(fill, bf16, device):
    model = unsettle(NETWORKS["timm resnet18"]()).to(device, memory_format=torch.channels_last)
    images = inputs(40)[0].to(device, memory_format=torch.channels_last)
    images[0] = 0
    with torch.autocast(device, torch.bfloat16, bf16):
        outputs = decompose(model, images, torch.full_like(images[:, :1], fill))
    assert all(gradient.abs().max() < 1e4 for gradient in gradients(model, *outputs))


def test_an_empty_mask_owns_nothing_and_a_full_one_everything():
    model, (images, masks) = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU()), inputs()
    assert not decompose(model, images, masks & False)[1].any()
    assert_close(*decompose(model, images, masks | True))


def test_a_bias_is_halved_where_both_parts_are_zero():
    layer = nn.Conv2d(3, 4, 1)
    relevant = decompose(layer, torch.zeros(1, 3, 1, 1), torch.ones(1, 1, 1, 1))[1]
    assert_close(relevant.flatten(), layer.bias / 2)


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_and_channels_last_stay_close_to_fp32(device):
    model, (images, masks) = Residual().to(device), (tensor.to(device) for tensor in inputs(count=16))
    exact = decompose(model, images, masks)
    with torch.autocast(device, torch.bfloat16):
        rough = decompose(model, images.contiguous(memory_format=torch.channels_last), masks)
    assert_close(rough, exact, atol=0.05, rtol=0.05, check_dtype=False)
    slopes = (torch.cat([each.flatten() for each in gradients(model, *pair)]) for pair in (exact, rough))
    assert functional.cosine_similarity(*slopes, dim=0) > 0.9


def test_nothing_is_read_from_the_device():
    model = Residual().to("meta")
    sum(decompose(model, *(tensor.to("meta") for tensor in inputs()))).sum().backward()


@pytest.mark.parametrize("inplace", [False, True])
def test_dropout_draws_once_for_both_parts(inplace):
    images, masks = inputs()
    total, relevant = decompose(nn.Dropout(0.5, inplace), images, masks)
    assert (total == 0).any()
    assert_close(relevant, total * masks)


def test_a_function_may_reshape_and_return_several_tensors():
    def model(images):
        images = images.contiguous(memory_format=torch.channels_last).float()
        images = torch.cat([torch.tensor(2.0) * images, functional.pad(images, (1, 0))[..., 1:] / 2], dim=1)
        return images.mean(3).flatten(1).view(len(images), -1).split([70, 2], dim=1)

    images, masks = inputs()
    assert_close(decompose(model, images, masks), (model(images), model(images * masks)))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (nn.GELU(), "gelu"),
        (nn.GroupNorm(1, 3), "group_norm"),
        (nn.AdaptiveMaxPool2d(1), "adaptive_max_pool2d"),
        (nn.ConstantPad2d(1, 3.0), "pad"),
        (lambda x: x.sigmoid(), "sigmoid"),
        (lambda x: x * x, "mul"),
        (lambda x: x + 1, "add"),
        (lambda x: 1 - x, "sub"),
        (lambda x: x > 0, "gt"),
        (lambda x: x.data, "data"),
        (lambda x: torch.cat([x, torch.ones(x.shape)]), "cat"),
    ],
)
def test_an_unsupported_operation_is_refused_by_name(model, name):
    with pytest.raises(InputError, match=f"'{name}'"):
        decompose(model, *inputs())


@pytest.mark.parametrize("middle", [nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2)])
def test_values_agree_with_acd(middle):
    """In evaluation mode, and with no 0 / 0 at batch norm, where acd gives g the whole offset."""
    acd = pytest.importorskip("acd")
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), middle, nn.Conv2d(8, 16, 3), nn.ReLU()]
    model = unsettle(nn.Sequential(*layers, nn.Flatten(), nn.Linear(144, 5))).eval()
    images, masks = inputs()
    with torch.no_grad():
        b, g = acd.cd(images, model, masks.float().numpy(), device="cpu")
        assert_close(decompose(model, images, masks), (b + g, b), atol=1e-4, rtol=1e-4)
