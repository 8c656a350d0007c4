import copy
import io
import pickle

import numpy as np
import pytest
import torch

from lagrange_consistency import EDEMA, Budget, Constraint, InputError, Limits, Parts
from lagrange_consistency.budget.counting import MeasuredRates
from lagrange_consistency.budget.schemes import Relative


def logits(size, incompatible=0):
    """Grade 0 throughout, with a finding on the first `incompatible` images."""
    findings = torch.full((size, 7), -3.0)
    findings[:incompatible, 0] = 3
    return torch.tensor([3.0, 0, 0, 0]).repeat(size, 1), findings


def test_multipliers_stay_between_zero_and_the_cap():
    budget = Budget(EDEMA, 0.05)
    for _ in range(100):
        budget.update(*logits(500, incompatible=500))
    assert budget.multipliers == {"incompatibility": Relative.cap, "insufficiency": 0}


@pytest.mark.parametrize("eps", [0.005, 0.05, 0.3])
@pytest.mark.parametrize("needed", [0.05, 1, 10])
def test_one_controller_finds_any_multiplier_at_any_eps(eps, needed):
    budget, target = Budget(EDEMA, eps), np.full(2, 0.7 * eps)
    budget.step(MeasuredRates(target, target))
    for _ in range(90):
        rates = target * (needed / budget.weights.numpy().clip(1e-3)) ** 0.6
        budget.step(MeasuredRates(rates, target))
    assert 0.5 <= (rates / target).min() <= (rates / target).max() <= 1


def test_the_loss_waits_for_an_update_and_changes_no_state():
    budget, batch = Budget(EDEMA, 0.05), logits(100, incompatible=50)
    assert budget.loss(*batch) == 0
    reading = budget.update(*batch)
    assert reading.rates.tolist() == [0.5, 0]
    before = budget.multipliers
    with torch.autocast("cpu", torch.bfloat16):
        loss = budget.loss(*(part.bfloat16() for part in batch))
    assert loss.dtype == torch.float32
    assert loss == budget.loss(*batch) > 0
    assert budget.multipliers == before


def test_a_budget_survives_saving_copying_and_pickling():
    budget, held_out = Budget(EDEMA, 0.05), logits(300, incompatible=30)
    for _ in range(5):
        budget.update(*held_out)
    file, restored = io.BytesIO(), Budget(EDEMA, 0.05)
    torch.save(budget.state_dict(), file)
    file.seek(0)
    restored.load_state_dict(torch.load(file, weights_only=True))
    others = [restored, copy.deepcopy(budget), pickle.loads(pickle.dumps(budget))]
    for each in (budget, *others):
        each.update(*held_out)
    assert [each.multipliers for each in others] == [budget.multipliers] * 3
    assert not list(budget.parameters())
    with pytest.raises(InputError, match="state is of a budget on"):
        Budget(EDEMA, Limits.of(None, insufficient=0.1, total=0.1)).load_state_dict(budget.state_dict())


def test_a_subgroup_that_the_average_hides_gets_its_own_multiplier():
    budget = Budget(EDEMA, 0.05, parts=[Parts.by_column("site", ["bad", "good", "empty"])])
    site = (torch.arange(2000) >= 200).long()
    for _ in range(70):
        budget.update(*logits(2000, incompatible=30), site=site)
    multipliers = budget.multipliers
    assert multipliers["incompatibility: site = bad"] == Relative.cap
    assert multipliers["incompatibility"] == multipliers["incompatibility: site = good"] == 0
    assert budget.loss(*logits(4, 4), site=[0] * 4) > 0 == budget.loss(*logits(4, 4), site=[1] * 4)


def test_one_unlucky_image_does_not_drive_a_tiny_subgroups_multiplier():
    budget = Budget(EDEMA, 0.05, parts=[Parts.by_column("site", ["tiny", "large"])])
    for _ in range(100):
        reading = budget.update(*logits(1000, incompatible=1), site=(torch.arange(1000) >= 6).long())
    assert reading.excess <= 0
    assert budget.multipliers["incompatibility: site = tiny"] == pytest.approx(Relative.start)


def test_budgets_by_predicted_class_count_that_class_alone():
    classes, findings = logits(100)
    classes[:20, 3] = 9
    budget = Budget(EDEMA, Limits.of(None, total=0.1), parts=[Parts.by_class(EDEMA)])
    assert budget.counter.names[1] == "inconsistency: predicted none"
    np.testing.assert_equal(budget.update(classes, findings).rates, [0.2, 0, np.nan, np.nan, 1])


def test_a_users_own_constraint_is_met():
    scores = torch.randn(2000, 1, generator=torch.Generator().manual_seed(0))
    bias = torch.zeros(1, requires_grad=True)
    rare = Constraint(
        "rare", 0.1, lambda out: out.findings[:, 0] > 0, lambda out: out.findings[:, 0].sigmoid()
    )
    budget, optimizer = Budget(constraints=[rare]), torch.optim.SGD([bias], lr=2)
    for _ in range(80):
        reading = budget.update(torch.zeros(2000, 2), scores + bias)
        for _ in range(5):
            optimizer.zero_grad()
            (0.1 * bias.square().sum() + budget.loss(torch.zeros(2000, 2), scores + bias)).backward()
            optimizer.step()
    assert reading.targets[0] / 2 < reading.rates[0] <= reading.targets[0] < 0.1


def test_bad_use_is_refused():
    with pytest.raises(InputError, match=r"for 5 % write 0\.05"):
        Budget(EDEMA, 5)
    summed = Constraint("mine", 0.1, lambda out: out.findings.sum(), lambda out: out.findings.sum())
    with pytest.raises(InputError, match="one value an image"):
        Budget(constraints=[summed]).loss(*logits(3))
