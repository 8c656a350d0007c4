import pickle

import pytest
import torch
from torch.nn.functional import cross_entropy

from lagrange_consistency import EDEMA, Budget, Constraint, InputError, Limits, Parts, Rules
from lagrange_consistency.budget.constraints import Outputs, with_parts
from lagrange_consistency.budget.counting import Rate
from lagrange_consistency.budget.sensitivity import min_sensitivity
from lagrange_consistency.budget.weights import LossTerm


def test_rates_carry_their_rule_and_subgroup():
    rates = Budget(EDEMA, parts=[Parts.by_column("a: b", ["c = d"]), Parts.by_class(EDEMA)]).counter.rates
    assert rates[0] == Rate("incompatibility", "incompatibility", None, None, 0.05, True)
    assert rates[3] == Rate("insufficiency: a: b = c = d", "insufficiency", "a: b", "c = d", 0.05, False)
    assert rates[5] == Rate("incompatibility: predicted mild", "incompatibility", None, "mild", 0.05, False)


def test_outputs_give_the_labels_and_columns_or_name_the_missing_keyword():
    logits = torch.zeros(2, 4), torch.zeros(2, 1)
    given = Outputs(*logits, {"labels": [3, -1], "finding_labels": [[1], [-1]], "columns": {"age": [7, 9]}})
    assert (given.labels.dtype, given.labels.tolist()) == (torch.int64, [3, -1])
    assert (given.finding_labels.tolist(), given.columns["age"]) == ([[1], [-1]], [7, 9])
    for keyword in given.context:
        with pytest.raises(InputError, match=f"needs the keyword {keyword}="):
            getattr(Outputs(*logits), keyword)


def test_a_users_loss_term_runs_in_fp32():
    class Gram(LossTerm):
        def forward(self, outputs):
            return (outputs.classes @ outputs.findings.T).mean() * outputs.context["scale"]

    with torch.autocast("cpu", torch.bfloat16):
        loss = Gram().loss(torch.ones(2, 3).bfloat16(), torch.ones(2, 3), scale=2)
    assert (loss.dtype, loss.item()) == (torch.float32, 6)


def test_a_surrogate_is_computed_once_however_many_subgroups_share_it():
    calls = []
    mine = Constraint("mine", 0.1, torch.any, lambda out: calls.append(1) or out.findings[:, 0])
    parts = [Parts.by_class(EDEMA), Parts.by_column("site", list(map(str, range(200))))]
    Budget(constraints=with_parts([mine], parts)).loss(torch.zeros(3, 4), torch.zeros(3, 7), site=[0, 5, 199])
    assert len(calls) == 1


def test_sensitivity_counts_the_missed_among_those_labelled_with_the_class():
    floor = min_sensitivity(EDEMA, "severe", 0.9)
    assert (floor.name, floor.eps) == ("sensitivity severe", 0.1)
    budget = Budget(constraints=with_parts([floor], [Parts.by_column("site", ["a", "b"])]))
    logits = 5 * torch.eye(4)[[3, 0, 3, 3, 0, 0]], torch.zeros(6, 7)
    site = [0, 0, 1, 1, 0, 1]
    assert budget.update(*logits, labels=[3, 3, 3, 3, -1, 1], site=site).rates.tolist() == [0.25, 0.5, 0]
    with pytest.raises(InputError, match="no held-out image counts towards 'sensitivity severe'"):
        budget.update(*logits, labels=[0] * 6, site=site)
    with pytest.raises(InputError, match="did you mean 'severe'"):
        min_sensitivity(EDEMA, "sever", 0.9)
    with pytest.raises(InputError, match=r"write 0\.9"):
        min_sensitivity(EDEMA, "severe", 90)


def test_the_sensitivity_surrogate_keeps_its_scale_for_a_rare_class_and_spares_unlabelled_images():
    pulls = []
    for positives in (1, 30):
        classes, labels = torch.zeros(64, 4, requires_grad=True), torch.full((64,), -1)
        labels[:positives] = 3
        outputs = Outputs(classes, torch.zeros(64, 7), {"labels": labels})
        min_sensitivity(EDEMA, "severe", 0.9).surrogate(outputs).mean().backward()
        assert not classes.grad[positives:].any()
        pulls.append(classes.grad[:, 3].sum().item())
    assert pulls == pytest.approx([-0.75, -0.75])


def test_a_floor_is_held_on_validation_by_a_network_that_has_memorised_its_training_set():
    torch.manual_seed(0)
    labels = (torch.rand(2200) < 0.08).long()
    inputs = torch.randn(2200, 40) + labels[:, None] * (torch.arange(40) < 4)
    network = torch.nn.Sequential(torch.nn.Linear(40, 64), torch.nn.ReLU(), torch.nn.Linear(64, 4))
    optimizer = torch.optim.Adam(network.parameters(), 5e-3)
    budget, recalls = Budget(constraints=[min_sensitivity(EDEMA, "mild", 0.6)]), []
    for step in range(450):
        logits = network(inputs[:200])
        fit = cross_entropy(logits, labels[:200])
        optimizer.zero_grad()
        (fit + budget.loss(logits, logits[:, :0], labels=labels[:200])).backward()
        optimizer.step()
        assert step != 149 or fit < 0.005
        if step >= 150 and step % 6 == 0:
            held_out = network(inputs[200:])
            recalls.append(1 - budget.update(held_out, held_out[:, :0], labels=labels[200:]).rates[0])
    assert recalls[0] < 0.4 < 0.6 <= recalls[-1]
    assert (held_out.argmax(dim=1) == labels[200:]).float().mean() > 0.65


def test_each_named_rule_has_its_own_budget_and_inconsistency_counts_them_all():
    named = {"not_both": "not (a and b)", "needs_c": {"if": "label == 'ill'", "then": "c", "eps": 0.02}}
    rules = Rules.from_names(["a", "b", "c"], {"well": {"incompatible_with": ["c"]}, "ill": {}}, rules=named)
    budget = Budget(rules, Limits.of(0.1, incompatible=0.03, total=0.2))
    classes = 3 * torch.eye(2)[[0, 1, 1, 0, 0]]
    findings = 6 * torch.tensor([[1.0, 1, 1], [1, 1, 1], [0, 0, 0], [1, 1, 0], [0, 0, 0]]) - 3
    rates = budget.update(classes, findings).rates
    found = {each.rule: (each.eps, rate) for each, rate in zip(budget.counter.rates, rates, strict=True)}
    assert found.pop("insufficiency", (0.1, 0)) == (0.1, 0)
    assert found == {
        "incompatibility": (0.03, 0.2),
        "not_both": (0.1, 0.6),
        "needs_c": (0.02, 0.2),
        "inconsistency": (0.2, 0.8),
    }
    each = {rule.name: rule.surrogate(classes, findings, "true-max").mean() for rule in rules.each}
    each["inconsistency"] = sum(each.values())
    expected = sum(multiplier * each[name] for name, multiplier in budget.multipliers.items())
    assert pickle.loads(pickle.dumps(budget)).loss(classes, findings) == pytest.approx(expected.item())
