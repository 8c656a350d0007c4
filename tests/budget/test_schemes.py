import copy
import io
import json
import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from examples.own_dual import AdamAscent
from lagrange_consistency import EDEMA, Budget, Constraint, InputError, Parts
from lagrange_consistency.budget.batch import BatchBudget
from lagrange_consistency.budget.counting import MeasuredRates
from lagrange_consistency.budget.schemes import SCHEMES, Ascent, Augmented, DualScheme, NuPI, Relative

EVERY = [*SCHEMES, AdamAscent()]
FIRST = Constraint("first", 0.2, lambda out: out.findings[:, 0] > 0, lambda out: out.findings[:, 0])


def stepped(budget, *rates, target=0.04):
    """Take a step for each row of rates, and return the multipliers after each."""
    found = []
    for row in rates:
        row = np.broadcast_to(np.array(row, dtype=float), budget.weights.shape)
        budget.step(MeasuredRates(row, np.full(len(row), target)))
        found.append(budget.weights.tolist())
    return np.array(found)


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def test_relative_steps_worked_out_by_hand():
    constraints = [replace(FIRST, name=name, eps=0.05) for name in "abcd"]
    budget = Budget(constraints=constraints, dual=Relative(start=1, patience=1))
    unit = 0.2 * 1.02
    after = stepped(budget, [0.04 * 1.4, 1, 0, np.nan])[0]
    assert after == pytest.approx([1 + unit / 2, 1 + unit, 1 - unit * 0.9, 1])


def test_ascent_starts_at_zero_and_is_projected_and_capped():
    found = stepped(Budget(EDEMA, dual=Ascent(step_size=10, cap=5)), [0.14, 0], [0, 0.14], [1, 0.04])
    np.testing.assert_allclose(found, [[1, 0], [0.6, 1], [5, 1]], rtol=1e-6)


def test_nupi_does_not_jump_on_its_second_step():
    budget = Budget(EDEMA, dual=NuPI(step_size=10, proportional=10, smoothing=0))
    assert stepped(budget, 0.14, 0.14, 0.14)[:, 0] == pytest.approx([11, 12, 13])


def test_the_augmented_loss_weighs_the_surrogate_by_multiplier_plus_penalty_times_violation():
    budget = Budget(constraints=[FIRST], dual=Augmented(step_size=10, penalty=2, growth=1.5))

    def weight():
        findings = torch.full((4, 1), -7.0, requires_grad=True)  # the surrogate's offset must not matter
        budget.loss(torch.zeros(4, 2), findings).backward()
        return findings.grad.sum().item()

    assert weight() == 0
    stepped(budget, 0.14)
    assert weight() == pytest.approx(1 + 30 * 0.1)
    stepped(budget, 0.03)
    assert weight() == pytest.approx(0.9 - 20 * 0.01)
    stepped(budget, 0)
    assert weight() == 0 < budget.weights
    stepped(budget, *[1] * 250)
    assert budget.penalties == 2000


@pytest.mark.parametrize("dual", SCHEMES)
@pytest.mark.parametrize("needed", [0.3, 3])
def test_each_scheme_finds_the_multiplier_with_a_step_size_in_its_range(dual, needed):
    scheme, misses = SCHEMES[dual](), []
    assert scheme.step_sizes[0] < scheme.step_size < scheme.step_sizes[1]
    for step_size in np.geomspace(*scheme.step_sizes, 5)[1:-1]:
        budget = Budget(constraints=[FIRST], dual=replace(scheme, step_size=step_size))
        for _ in range(55):
            rate = min(0.3, 0.04 * (needed / max(budget.weights.item(), 1e-3)) ** 0.6)
            stepped(budget, rate)
        misses.append(abs(rate / 0.04 - 1))
    assert min(misses) < 0.12


@pytest.mark.parametrize("dual", EVERY, ids=str)
def test_a_rate_without_images_is_left_out_of_the_step(dual):
    if dual == "relative":
        dual = Relative(patience=1)
    with_gap = stepped(Budget(EDEMA, dual=dual), 0.2, 0.1, [0.1, np.nan], [0.1, np.nan], 0.06)[:, 1]
    assert with_gap[1] == with_gap[2] == with_gap[3] > 0
    if not isinstance(dual, AdamAscent):  # whose step count is shared
        assert with_gap[-1] == stepped(Budget(EDEMA, dual=dual), 0.2, 0.1, 0.06)[-1, 1]


@pytest.mark.parametrize("dual", EVERY, ids=str)
def test_a_resumed_copied_or_pickled_budget_goes_on_alike(dual):
    rates = np.random.default_rng(0).uniform(0, 0.2, (12, 2))
    budget, restored = Budget(EDEMA, dual=dual), Budget(EDEMA, dual=dual)
    with torch.inference_mode():
        stepped(budget, *rates[:6])
    state, others = budget.state_dict(), [copy.deepcopy(budget), pickle.loads(pickle.dumps(budget))]
    batch = torch.randn(8, 4), torch.randn(8, 7)
    loss, expected = budget.loss(*batch), stepped(budget, *rates[6:])
    restored.load_state_dict(through_a_file(state))
    for each in (restored, *others):
        assert each.loss(*batch) == loss
        np.testing.assert_array_equal(stepped(each, *rates[6:]), expected)
    assert json.loads(json.dumps(budget.dual.settings()))["step_size"] == budget.dual.step_size


@pytest.mark.parametrize(
    "make", [*(lambda dual=dual, **kw: Budget(dual=dual, **kw) for dual in SCHEMES), BatchBudget]
)
def test_the_loss_can_be_captured(make):
    budget = make(rules=EDEMA, parts=[Parts.by_class(EDEMA)])
    addresses = [buffer.data_ptr() for buffer in budget.buffers()]
    stepped(budget, 0.2)
    budget.after_step()
    budget.load_state_dict(budget.state_dict())
    assert addresses == [buffer.data_ptr() for buffer in budget.buffers()]
    classes = torch.zeros(8, 4, device="meta", requires_grad=True)  # reading a value from it raises
    budget.to("meta").loss(classes, torch.zeros(8, 7, device="meta")).backward()
    assert classes.grad.is_meta


@pytest.mark.parametrize("dual", SCHEMES)
def test_an_update_between_loss_and_backward_leaves_the_gradient_alone(dual):
    gradients = []
    for between in ([], [0.3]):
        budget, findings = Budget(EDEMA, dual=dual), torch.ones(4, 7, requires_grad=True)
        stepped(budget, 0.2)
        with torch.autocast("cpu", torch.bfloat16):
            loss = budget.loss(torch.zeros(4, 4).bfloat16(), findings)
            stepped(budget, *between)
        loss.backward()
        assert loss.dtype == torch.float32
        gradients.append(findings.grad)
    assert gradients[0].any()
    assert torch.equal(*gradients)


def test_a_state_of_format_1_is_migrated():
    # Written by the first release after five updates; `after` is what its sixth gave.
    multipliers, after = [1.7715903520584106, 0.6950615048408508], [2.129908323287964, 0.6918437480926514]
    names, budget = ["incompatibility", "insufficiency"], Budget(EDEMA)
    extra = {"format": 1, "names": names, "multipliers": multipliers, "updates": 5}
    budget.load_state_dict({"weights": torch.tensor(multipliers), "_extra_state": extra})
    assert budget.weights.tolist() == multipliers
    assert stepped(budget, [0.1, 0], target=8 / 300)[0].tolist() == after
    assert budget.state_dict()["_extra_state"]["format"] == 2


@pytest.mark.parametrize(("change", "message"), [({"format": 99}, "format 99"), ({"dual": "nupi"}, "'nupi'")])
def test_another_format_or_scheme_is_refused_and_changes_nothing(change, message):
    saved, budget = Budget(EDEMA), Budget(EDEMA)
    stepped(saved, 0.2)
    state = saved.state_dict()
    state["_extra_state"] |= change
    with pytest.raises(InputError, match=message):
        budget.load_state_dict(state)
    assert not budget.weights.any()


@pytest.mark.parametrize("dual", ["nuPi", None, 0.1, Ascent, torch.optim.SGD])
def test_only_a_name_or_an_instance_is_a_scheme(dual):
    with pytest.raises(InputError, match="dual"):
        Budget(EDEMA, dual=dual)


def test_faulty_schemes_are_refused():
    @dataclass(frozen=True)
    class Descent(DualScheme):
        def optimizer(self, multipliers):
            return torch.optim.SGD(multipliers, 1)

    class Summed(DualScheme):
        def strict_violation(self, inputs):
            return inputs.rates.sum()

    with pytest.raises(InputError, match="'Descent' needs maximize"):
        Budget(EDEMA, dual=Descent())
    with pytest.raises(InputError, match="one violation for each rate"):
        stepped(Budget(EDEMA, dual=Summed()), 0.1)
    with pytest.raises(InputError, match="step_size above 0"):
        NuPI(step_size=0)
