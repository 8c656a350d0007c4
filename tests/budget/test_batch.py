import copy

import pytest
import torch

from lagrange_consistency import EDEMA, Budget, Limits, Parts
from lagrange_consistency.budget.batch import BatchBudget
from lagrange_consistency.budget.schemes import BatchAscent

SITE = Parts.by_column("site", ["a", "b"])


def logits(size, incompatible=0):
    findings = torch.full((size, 7), -3.0)
    findings[:incompatible, 0] = 3
    return torch.tensor([3.0, 0, 0, 0]).repeat(size, 1), findings


def started(**arguments):
    budget = BatchBudget(EDEMA, parts=[SITE], dual=BatchAscent(step_size=1), **arguments)
    budget.loss(*logits(8, 8), site=[0] * 8)  # the warm-up's batches count for nothing
    budget.after_step()
    budget.update(*logits(400, 400), site=torch.arange(400) % 2)
    return budget


def test_held_out_images_set_the_targets_and_move_nothing():
    held_out = *logits(400, 400), torch.arange(400) // 2
    budget = BatchBudget(EDEMA)
    assert budget.update(*held_out).targets.tolist() == Budget(EDEMA).update(*held_out).targets.tolist()
    budget.after_step()
    assert not budget.weights.any()


def test_micro_batches_are_counted_as_one_batch_and_absent_subgroups_are_skipped():
    budget = started()
    budget.loss(*logits(2, 2), site=[0, 1])
    budget.loss(*logits(8, 1), site=[0] * 8)
    with torch.no_grad():
        budget.loss(*logits(8, 8), site=[1] * 8)
    budget.after_step()
    assert budget.weights.tolist() == pytest.approx([0.3 - 0.03, 0, 2 / 9 - 0.02, 0.98, 0, 0])
    restored = BatchBudget(EDEMA, parts=[SITE], dual=budget.dual)
    restored.load_state_dict(budget.state_dict())
    for each in (restored, copy.deepcopy(budget), budget):
        each.loss(*logits(4), site=[0] * 4)
        each.after_step()
        assert each.weights.tolist() == pytest.approx([0.3 - 0.06, 0, 2 / 9 - 0.04, 0.98, 0, 0])


def test_counts_and_not_rates_are_summed_over_ranks(monkeypatch):
    budget, other = started(), started()
    budget.loss(*logits(2, 2), site=[0, 0])
    other.loss(*logits(8), site=[0] * 8)
    monkeypatch.setattr("torch.distributed.is_initialized", lambda: True)
    monkeypatch.setattr("torch.distributed.all_reduce", lambda counts: counts.add_(other._counts))
    budget.after_step()
    assert budget.multipliers["incompatibility"] == pytest.approx(0.2 - 0.03)


def test_a_rate_that_batches_cannot_count_comes_from_held_out_images():
    budget = BatchBudget(eps=Limits.of(None, shortcut=0.1), confidence=None, dual=BatchAscent(step_size=1))
    (classes, findings), marked = logits(10), torch.ones(10, dtype=torch.bool)
    budget.update(classes, findings, marked=marked, replaced=-classes)
    budget.loss(classes, findings, marked=marked, explanation=torch.ones(10))
    budget.after_step()
    assert budget.multipliers == {"shortcut": pytest.approx(0.9)}
