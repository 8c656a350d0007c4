import copy
import inspect
import re
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from torch import nn

from examples.own_backbone import build
from lagrange_consistency import EDEMA
from lagrange_consistency.errors import InputError
from lagrange_consistency.models.backbones import PRETRAINED_LAYERS, backbone_name, build_backbone
from lagrange_consistency.models.network import Network, NetworkSpec, embedding_batch_size
from lagrange_consistency.models.traits import family, pretrained_normalisation, size_multiple
from lagrange_consistency.shortcuts.decomposition import decompose

PIXELS = torch.rand(3, 1, 16, 16, generator=torch.Generator().manual_seed(0)) * 255


def network_of(backbone, channels=1):
    return NetworkSpec(backbone, 16, channels, EDEMA).build()


def same(one, other):
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


class Viewing(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.convolution = nn.Conv2d(channels, 256, 4, stride=4)

    def forward(self, images):
        return self.convolution(images).view(len(images), -1)


def test_a_seed_gives_the_backbone_and_then_the_heads():
    torch.manual_seed(3)
    expected = Network(build_backbone("small", 16, 1), 16, 1, EDEMA, False)
    torch.manual_seed(3)
    assert same(network_of("small"), expected)
    before = torch.get_rng_state()
    assert same(NetworkSpec("small", 16, 1, EDEMA).restore(expected.state_dict()), expected)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: lambda: module])
def test_training_changes_neither_the_users_module_nor_its_frozen_layers(wrap):
    frozen = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4)).requires_grad_(False)
    module = nn.Sequential(frozen, nn.Flatten(), nn.Linear(4 * 14 * 14, 5))
    before, network = copy.deepcopy(module), network_of(wrap(module)).train()
    network(PIXELS)[0].sum().backward()
    torch.optim.AdamW(network.parameters()).step()
    assert same(module, before) and module.training
    assert same(network.backbone.module[0], frozen) and not same(network.backbone.module[2], module[2])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "backbone",
    [
        build,
        build(),
        nn.Sequential(nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d(), nn.AdaptiveAvgPool2d(1)),
        lambda: nn.Sequential(nn.utils.weight_norm(nn.Conv2d(3, 4, 3)), nn.Flatten()),
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten()).double(),
        partial(Viewing, 3),
    ],
)
def test_modules_as_people_write_them_train_and_embed(backbone, channels):
    network, pixels = network_of(backbone, channels), PIXELS.expand(-1, channels, -1, -1)
    network(pixels)[1].sum().backward()
    assert all(each.grad is not None for each in network.backbone.parameters())
    images = pixels.permute(0, 2, 3, 1).byte().contiguous().numpy()
    assert network.embed(images, np.arange(3)).shape == (3, network.heads.linear.in_features)


def test_a_view_works_on_one_channel():
    images = PIXELS.permute(0, 2, 3, 1).byte().contiguous().numpy()
    assert network_of(Viewing(1)).embed(images, np.arange(3)).shape == (3, 4096)


def test_a_colour_network_gets_the_grey_channel_three_times():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten())
    network, images = network_of(module), PIXELS / 255
    network.precision = "fp32"
    assert torch.allclose(network.features(images), module(images.repeat(1, 3, 1, 1)), atol=1e-5)
    whole, _ = decompose(network.of_normalised, images, images > 0.5)
    assert torch.allclose(whole[0], network(images)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        (nn.Conv2d(3, 4, 3), r"returns the shape \[2, 4, 14, 14\]"),
        (nn.Flatten(0), r"returns the shape \[1536\]"),
        (nn.AdaptiveMaxPool2d(1, return_indices=True), "returns a tuple"),
        (nn.Conv2d(1, 4, 3), "cannot take colour images of 16 px"),
        (lambda width: nn.Flatten(), "missing a required argument: 'width'"),
        (lambda: None, "builds a NoneType"),
        (7, "a backbone is a name"),
        ("resnet18.a9", "unknown tag"),
        ("hf-hub:timm/resnet18", "unknown backbone"),
    ],
)
def test_a_wrong_backbone_is_refused_in_one_line(backbone, message):
    with pytest.raises(InputError, match=message) as refusal:
        network_of(backbone, channels=3)
    assert "\n" not in str(refusal.value)


def test_every_backbone_has_a_name():
    backbones = ["resnet18", build, build(), Viewing, partial(Viewing, 1), lambda: None]
    names = ["resnet18", "own:build", "own:Sequential", "own:Viewing", "own:Viewing", "own:lambda"]
    assert list(map(backbone_name, backbones)) == names


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_convnext", "test_efficientnet"])
@pytest.mark.parametrize("classes", [0, 7])
def test_weights_load_with_any_classifier_and_onto_grey_images(tmp_path, name, classes):
    source = timm.create_model(name, num_classes=classes)
    safetensors.torch.save_file(source.state_dict(), tmp_path / "model.safetensors")
    loaded = build_backbone(name, 32, 1, weights=tmp_path)
    key = [key for key, value in loaded.state_dict().items() if value.ndim > 1][-1]
    assert torch.equal(loaded.state_dict()[key], source.state_dict()[key])
    assert not any(layer._load_state_dict_post_hooks for layer in loaded.modules())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {f"trunk.{key}": value for key, value in state.items()}, "start with 'trunk.'"),
        (lambda state: {key: value for key, value in state.items() if "layer3" not in key}, "lacks"),
        (lambda state: state | {"layer1.1.conv1.weight": torch.zeros(1)}, "too many"),
        (lambda state: timm.create_model("test_vit").state_dict(), "lacks"),
        (lambda state: state | {"bn1.bias": torch.zeros(1)}, "size mismatch"),
    ],
)
def test_weights_of_another_network_are_refused(tmp_path, caplog, change, message):
    state = change(timm.create_model("test_resnet").state_dict())
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=message):
        build_backbone("test_resnet", 32, 3, weights=tmp_path)
    assert not caplog.records


@pytest.mark.parametrize("backbone", ["small", build])
def test_weights_that_would_be_ignored_are_refused(tmp_path, backbone):
    with pytest.raises(InputError, match="is for timm models"):
        build_backbone(backbone, 32, 3, weights=tmp_path)


def test_every_timm_model_whose_layers_depend_on_pretrained_is_known():
    def branches(name):
        return re.search(r"\bif (not )?pretrained\b", inspect.getsource(timm.models.model_entrypoint(name)))

    assert set(filter(branches, timm.list_models())) <= set(PRETRAINED_LAYERS)


@pytest.mark.parametrize(
    ("backbone", "kind", "multiple"),
    [
        ("small", "convolutional", 1),
        ("resnet18", "convolutional", 1),
        ("vit_small_patch14_dinov2.lvd142m", "transformer", 14),
        ("swin_tiny_patch4_window7_224", "transformer", 32),
        ("convnext_tiny", "convnext", 32),
        (build, "convolutional", 1),
        (partial(timm.create_model, "test_vit"), "transformer", 16),
    ],
)
def test_traits(backbone, kind, multiple):
    before = torch.get_rng_state()
    assert (family(backbone), size_multiple(backbone)) == (kind, multiple)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_transformer_sees_the_last_pixel_at_a_rounded_size():
    size = -(-28 // size_multiple("test_vit")) * size_multiple("test_vit")
    images = torch.zeros(1, 1, size, size, requires_grad=True)
    build_backbone("test_vit", size, 1)(images)[0, 0].backward()
    assert images.grad[0, 0, -1, -1] != 0


def test_the_normalisation_of_pretrained_weights():
    mean, std = pretrained_normalisation("resnet18", 3)
    assert mean == pytest.approx([123.675, 116.28, 103.53]) and std == pytest.approx([58.395, 57.12, 57.375])
    assert np.ravel(pretrained_normalisation("resnet18", 1)) == pytest.approx([114.495, 57.63])
    assert pretrained_normalisation(timm.create_model("test_vit"), 1) == ([127.5], [127.5])
    assert pretrained_normalisation("small", 1) is pretrained_normalisation(build, 1) is None


def test_batches_on_a_gpu_are_sized_by_pixels_and_shrink_only_when_inexact():
    size = partial(embedding_batch_size, torch.device("cuda"))
    assert [size(side, 10**4, True) for side in (28, 224, 2048)] == [1024, 128, 8]
    assert [size(224, rows, True) for rows in (1, 20)] == [128, 128]
    assert [size(224, rows, False) for rows in (1, 20, 10**4)] == [2, 32, 128]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_an_embedding_depends_on_neither_its_neighbours_nor_autocast_and_keeps_cudnns_flags(device):
    images = np.random.default_rng(0).integers(256, size=(1100, 16, 16, 1), dtype=np.uint8)
    network, cudnn = network_of("small").to(device), torch.backends.cudnn
    with cudnn.flags(enabled=True, benchmark=True):
        together = network.embed(images, np.arange(len(images)))
        assert cudnn.benchmark and cudnn.allow_tf32 and not cudnn.deterministic
    with torch.autocast(device, torch.bfloat16):
        assert torch.equal(network.embed(images, np.array([1099, 5])), together[[1099, 5]])
