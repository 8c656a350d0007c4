"""Each method's loss is the one that its name says, worked out here from the definitions."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn.functional import softplus

from lagrange_consistency import EDEMA, BatchBudget, Budget, Comparison, InputError, Limits, Outputs, Problem
from lagrange_consistency.budget.counting import MeasuredRates
from lagrange_consistency.methods.method import ValidationScore

PROBLEM = Problem(EDEMA, Limits.of(0.05), "true-max", Budget(EDEMA, 0.05).counter)
READING = MeasuredRates(np.array([0.2, 0.1]), np.array([0.04, 0.04]))
CLASSES, FINDINGS = (2 * torch.randn(32, 11, generator=torch.Generator().manual_seed(0))).split([4, 7], dim=1)


def method(name, **options):
    return Comparison(methods=name, **options).all_methods()[0]


def true_max():
    """The means of 3.17 and 3.19 with the true maximum."""
    totals = torch.zeros(2)
    for index, chance in enumerate(CLASSES.softmax(dim=1).T):
        for rule, (sign, members) in enumerate([(1, EDEMA.contradicts[index]), (-1, EDEMA.supports[index])]):
            if members.any():
                totals[rule] += (chance * softplus(sign * FINDINGS[:, members].amax(dim=1))).mean()
    return totals.numpy()


def semantic(rules):
    """The mean of -ln p(these rules hold), by enumeration."""
    holds = torch.zeros(len(CLASSES))
    for index, bits in itertools.product(range(4), itertools.product([0, 1], repeat=7)):
        if not EDEMA.broken_by(np.array([index]), np.array([bits]))[0, rules].any():
            of_findings = (FINDINGS * (2 * torch.tensor(bits) - 1)).sigmoid().prod(dim=1)
            holds += CLASSES.softmax(dim=1)[:, index] * of_findings
    return -holds.log().mean().item()


def loss_of(name, **options):
    (training,) = method(name, **options).trainings(PROBLEM)
    return training.method.loss_term(PROBLEM, training.parameters).loss(CLASSES, FINDINGS).item()


def test_fixed_weights_are_on_the_surrogates_that_their_method_names():
    assert loss_of("penalty", penalty_weights=(2, 3)) == pytest.approx(true_max() @ [2, 3], 1e-4)
    assert loss_of("penalty", penalty_weights=2) == pytest.approx(2 * true_max().sum(), 1e-4)
    assert loss_of("semantic", semantic_weight=2) == pytest.approx(2 * semantic([0, 1]), 1e-4)
    split = 2 * semantic([0]) + 3 * semantic([1])
    assert loss_of("semantic-split", penalty_weights=(2, 3)) == pytest.approx(split, 1e-4)
    with pytest.raises(InputError, match="one for each of incompatibility, insufficiency"):
        loss_of("penalty", penalty_weights=(1, 2, 3))


@pytest.mark.parametrize("name", ["unconstrained", "repair"])
def test_the_baselines_without_rules_share_a_training_with_no_loss_term(name):
    (training,) = method(name).trainings(PROBLEM)
    assert str(training) == "unconstrained" and training.method.loss_term(PROBLEM, {}) is None
    assert method(name).repairs == (name == "repair")


@pytest.mark.parametrize(
    ("name", "multipliers"),
    [
        ("lagrangian", [0.7 + 0.2 * 0.72] * 2),  # both errors are clipped at 1
        ("lagrangian-ascent", [5 * 0.16, 5 * 0.06]),
        ("lagrangian-nupi", [5 * 0.16 * 2, 5 * 0.06 * 2]),  # the integral term, and 2 x half of the error
    ],
)
def test_a_lagrangian_weighs_the_surrogates_by_its_schemes_multipliers(name, multipliers):
    term = method(name, dual_step_size=5).loss_term(PROBLEM, {})
    assert term.loss(CLASSES, FINDINGS) == 0
    term.step(READING)
    assert term.loss(CLASSES, FINDINGS).item() == pytest.approx(true_max() @ multipliers, 1e-4)


def test_the_augmented_lagrangian_pushes_harder_than_ascent_on_a_violated_rate():
    gradients = []
    for name in ("lagrangian-ascent", "lagrangian-augmented"):
        term, findings = (
            method(name, dual_step_size=5).loss_term(PROBLEM, {}),
            FINDINGS.clone().requires_grad_(),
        )
        term.step(READING)
        term.loss(CLASSES, findings).backward()
        gradients.append(findings.grad)
    assert torch.allclose(gradients[1], 2 * gradients[0], rtol=0.06, atol=1e-6)


def test_the_batch_scheme_follows_the_training_batch_and_not_validation():
    term = method("lagrangian-batch", dual_step_size=5).loss_term(PROBLEM, {})
    assert isinstance(term, BatchBudget)
    term.step(READING)
    term.loss(CLASSES, FINDINGS)
    term.after_step()
    rates = EDEMA.broken_by(CLASSES.argmax(dim=1).numpy(), (FINDINGS > 0).numpy().astype(int)).mean(axis=0)
    assert list(term.multipliers.values()) == pytest.approx(5 * (rates - 0.04), 1e-4)


def test_the_surrogate_method_counts_the_surrogates_own_values():
    term = method("surrogate").loss_term(PROBLEM, {})
    reading = term.counter.read(Outputs(CLASSES, FINDINGS))
    assert reading.rates == pytest.approx(true_max(), 1e-4)
    assert reading.targets.tolist() == [0.05, 0.05]


@pytest.mark.parametrize(("eps", "trained_at"), [(0.005, 0.05), (0.1, 0.1)])
def test_the_repaired_lagrangian_never_trains_under_a_tight_budget(eps, trained_at):
    problem = Problem(EDEMA, Limits.of(eps, shortcut=0.01), "true-max", PROBLEM.counter)
    with_rules, without = method("lagrangian-repaired").trainings(problem)
    assert with_rules.limits == Limits.of(trained_at, shortcut=0.01)
    assert (with_rules.method.name, without.method.name) == ("lagrangian", "unconstrained")


@pytest.mark.parametrize(
    ("lead", "rate_without", "chosen"), [(0.02, 0.0, 0), (0.004, 0.0, 1), (-0.02, 0.0, 1), (-0.02, 0.2, 0)]
)
def test_the_repaired_lagrangian_needs_a_lead_beyond_chance_or_a_budget_that_repair_misses(
    lead, rate_without, chosen
):
    def score(rate, accuracy):
        return ValidationScore(MeasuredRates(np.array([rate]), np.array([0.05])), accuracy, 0.0, 0.01)

    assert method("lagrangian-repaired").choose([score(0.0, 0.7 + lead), score(rate_without, 0.7)]) == chosen
