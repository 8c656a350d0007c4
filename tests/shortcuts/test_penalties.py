import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from lagrange_consistency.shortcuts.penalties import PENALTIES

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
CENTRED = [name for name in PENALTIES if name != "cdep-sigmoid"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def network():
    return nn.Sequential(nn.Conv2d(1, 8, 2, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(128, 4))


def toy(count, honest=True):
    """The lower half is faint evidence of the class. The marked corner gives it away, or lies."""
    labels = torch.randint(2, (count,))
    signs = (2.0 * labels - 1).view(-1, 1, 1, 1)
    images, masks = torch.randn(count, 1, 8, 8), torch.zeros(count, 1, 8, 8)
    images[..., 4:, :] += 0.35 * signs
    images[..., :2, :2] = 2 * signs if honest else -2 * signs
    masks[..., :2, :2] = 1
    return images, masks, labels


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("bf16", [False, True])
def test_one_fp32_value_an_image_and_none_for_an_empty_mask(name, bf16, device):
    model, (images, masks, _) = network().to(device), (tensor.to(device) for tensor in toy(6))
    masks[0], masks[1], images[2] = 0, 1, 0
    with torch.autocast(device, torch.bfloat16, bf16):
        outputs, values = PENALTIES[name](lambda x: model(x).split([3, 1], dim=1), images, masks.bool())
    assert [part.shape for part in outputs] == [(6, 3), (6, 1)]
    assert (values.shape, values.dtype) == ((6,), torch.float32)
    assert values[0] == 0 < values[1]
    values.sum().backward()
    assert all(each.grad.isfinite().all() for each in model.parameters() if each.grad is not None)


@pytest.mark.parametrize("name", [name for name in PENALTIES if name != "replacement"])
def test_outputs_and_running_statistics_are_a_plain_pass(name):
    model, (images, masks, _) = network(), toy(6)
    twin = copy.deepcopy(model)
    assert_close(PENALTIES[name](model, images, masks)[0], twin(images))
    assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cdep", 1.5),  # b = (3, 0)
        ("cdep-sigmoid", (torch.tensor(3.0).sigmoid().item() + torch.tensor(-3.0).sigmoid().item()) / 2),
        ("expected-gradients", 3.0),  # the centred slope is 1.5, and the step is 2
        ("input-gradients", 0.0),  # the two log-probabilities move against each other at a tie
    ],
)
def test_values_worked_out_by_hand(name, expected):
    model = nn.Sequential(nn.Flatten(), nn.Linear(2, 2, bias=False))
    model[1].weight.data = torch.tensor([[3.0, 0], [0, 1]])
    images = torch.tensor([[1.0, 3], [-1, 0]]).view(2, 1, 1, 2)
    masks = torch.tensor([1.0, 0]).expand(2, 1, 1, 2)
    assert PENALTIES[name](model, images, masks)[1][0].item() == pytest.approx(expected)


@pytest.mark.parametrize("name", CENTRED)
def test_a_shift_of_all_logits_changes_nothing(name):
    model, (images, masks, _) = network(), toy(6)
    model[-1].bias, values = None, []
    for _ in range(2):
        torch.manual_seed(1)
        values.append(PENALTIES[name](model, images, masks)[1])
        model[-1].weight.data += torch.randn(128) / 10
    assert_close(*values)


def accuracy_when_the_corner_lies(name, weight):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 8, 2, 2), nn.ReLU(), nn.Flatten(), nn.Linear(128, 2))
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(200):
        images, masks, labels = toy(32)
        logits, values = PENALTIES[name](model, images, masks)
        optimizer.zero_grad()
        (cross_entropy(logits, labels) + weight * values.mean()).backward()
        optimizer.step()
    images, _, labels = toy(500, honest=False)
    return (model(images).argmax(dim=1) == labels).float().mean().item()


def test_without_a_penalty_the_corner_decides():
    assert accuracy_when_the_corner_lies("cdep", 0) < 0.3


@pytest.mark.parametrize("name", CENTRED)
def test_a_penalty_removes_reliance_on_the_corner(name):
    assert accuracy_when_the_corner_lies(name, 1) > 0.85


def test_the_published_penalty_is_met_by_raising_every_logit():
    images, masks, _ = toy(6)
    images[..., :2, :2], model = 0, nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
    before, high = PENALTIES["cdep-sigmoid"](model, images, masks)
    model[1].bias.data += 20
    after, low = PENALTIES["cdep-sigmoid"](model, images, masks)
    assert_close(before.softmax(dim=1), after.softmax(dim=1))
    assert low.max() < 1e-6 * high.min()
