import itertools
import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lagrange_consistency import EDEMA, InputError, Rules
from lagrange_consistency.logic import rates, regularizers, semantic
from lagrange_consistency.logic.repair import repair
from lagrange_consistency.logic.surrogates import PAIRS

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)
LOSSES = [semantic.semantic_loss, *itertools.chain(*PAIRS.values())]


@st.composite
def cases(draw):
    """Random rules, empty ones included, with logits for three images."""
    classes, findings = draw(st.integers(2, 4)), [f"f{k}" for k in range(draw(st.integers(0, 5)))]
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    roles = rng.choice(["supported_by", "incompatible_with", ""], (classes, len(findings)))
    keys = ("supported_by", "incompatible_with")
    named = {
        f"c{c}": {key: [findings[k] for k in np.flatnonzero(row == key)] for key in keys}
        for c, row in enumerate(roles)
    }
    logits = (torch.from_numpy(rng.normal(0, 3, (3, size))) for size in (classes, len(findings)))
    return *logits, Rules.from_names(findings, named)


def breaks(rules, c, z):
    """Definition 1, by name: the number of incompatible findings, and whether support is lacking."""
    present = {name for name, on in zip(rules.findings, z, strict=True) if on}
    support = set(rules.supported_by[c])
    return len(present & set(rules.incompatible_with[c])), bool(support) and not present & support


def worlds(rules):
    return itertools.product(range(len(rules.classes)), itertools.product((0, 1), repeat=len(rules.findings)))


def probability(classes, findings, c, z):
    each = [p if on else 1 - p for p, on in zip(findings.sigmoid().tolist(), z, strict=True)]
    return classes.softmax(0)[c].item() * math.prod(each)


@seeded
@given(cases())
def test_rates_match_the_definition(case):
    classes, findings, rules = case
    counts, lacking = zip(*map(partial(breaks, rules), classes.argmax(1), findings > 0), strict=True)
    assert rates.incompatible_count(*case).tolist() == list(counts)
    assert rates.incompatible(*case).tolist() == [count > 0 for count in counts]
    assert rates.insufficient(*case).tolist() == list(lacking)
    of_labels = rules.broken_by(classes.argmax(1).numpy(), (findings > 0).long().numpy())
    assert rates.inconsistent(*case).tolist() == of_labels.any(axis=1).tolist()


@seeded
@given(cases())
def test_semantic_losses_match_enumeration(case):
    classes, findings, rules = case
    for loss, which in (
        (semantic.semantic_loss, slice(0, 2)),
        (semantic.semantic_incompatibility, slice(0, 1)),
        (semantic.semantic_insufficiency, slice(1, 2)),
    ):
        kept = [world for world in worlds(rules) if not any(breaks(rules, *world)[which])]
        expected = [
            -math.log(sum(probability(*image, *world) for world in kept))
            for image in zip(classes, findings, strict=True)
        ]
        assert loss(*case).tolist() == pytest.approx(expected, abs=1e-7)


@seeded
@given(cases())
def test_repair_is_the_most_probable_consistent_prediction(case):
    classes, findings, rules = case
    consistent = [world for world in worlds(rules) if not any(breaks(rules, *world))]
    for *image, c, z in zip(classes, findings, *repair(*case), strict=True):
        best = max(consistent, key=lambda world, image=image: probability(*image, *world))
        assert (c.item(), tuple(z.long().tolist())) == best


@seeded
@given(cases())
def test_regularizers_match_their_equations(case):
    classes, findings, rules = case
    for image, p in enumerate(findings.sigmoid().numpy()):
        summed = [-np.log(1 - p[row]).sum() for row in rules.contradicts]
        largest = [-np.log(1 - p[row].max(initial=0)) for row in rules.contradicts]
        support = [-np.log(p[row].max()) if row.any() else 0 for row in rules.supports]
        for function, per_class in (
            (regularizers.incompatibility_sum, summed),
            (partial(regularizers.incompatibility_max, exact_max=True), largest),
            (partial(regularizers.insufficiency_max, exact_max=True), support),
        ):
            soft, hard = classes[image].softmax(0).numpy() @ per_class, per_class[classes[image].argmax()]
            assert function(*case)[image].item() == pytest.approx(soft, abs=1e-7)
            assert function(*case, hard=True)[image].item() == pytest.approx(hard, abs=1e-7)


@seeded
@given(cases())
def test_the_soft_regularizers_bound_semantic_loss(case):
    """3.25 >= 3.26 >= 3.27."""
    classes, findings, rules = case
    upper = regularizers.incompatibility_sum(*case) + regularizers.insufficiency_max(*case, exact_max=True)
    sure = 1e3 * torch.eye(len(rules.classes), dtype=torch.float64)
    given_class = torch.stack([semantic.semantic_loss(row.expand(3, -1), findings, rules) for row in sure], 1)
    middle = (classes.softmax(1) * given_class).sum(1)
    assert (upper >= middle - 1e-9).all()
    assert (middle >= semantic.semantic_loss(*case) - 1e-9).all()


@seeded
@given(cases())
def test_values_and_gradients_are_finite_at_extreme_logits(case):
    for loss in LOSSES:
        logits = [(100 * part.sign()).float().requires_grad_() for part in case[:2]]
        values = loss(*logits, case[2])
        gradients = torch.autograd.grad(values.sum(), logits, materialize_grads=True)
        assert all(part.isfinite().all() for part in (values, *gradients))
        assert (values >= -1e-5).all()


def test_a_sure_break_still_has_a_gradient():
    findings = torch.full((1, 7), -100.0, requires_grad=True)
    loss = semantic.semantic_insufficiency(torch.tensor([[-100.0, -100, -100, 100]]), findings, EDEMA)
    assert loss.item() == pytest.approx(100 - math.log(2))
    assert torch.autograd.grad(loss, findings)[0][0, 5:].tolist() == pytest.approx([-0.5, -0.5], abs=1e-4)


def test_the_soft_maximum_is_of_logits():
    classes, findings = torch.tensor([[50.0, 0, 0, 0]]), torch.full((1, 7), 2.0)
    expected = math.log1p(7 * math.exp(2))
    assert regularizers.incompatibility_max(classes, findings, EDEMA).item() == pytest.approx(expected)


def test_table_a1_has_128_rows():
    grades, findings = map(torch.tensor, zip(*worlds(EDEMA), strict=True))
    consistent = ~rates.inconsistent(torch.eye(4)[grades], findings * 2.0 - 1, EDEMA)
    assert grades[consistent].bincount().tolist() == [1, 7, 24, 96]


def test_logits_of_the_wrong_shape_are_refused():
    with pytest.raises(InputError, match=r"finding logits of shape \[B, 7\]"):
        rates.incompatible(torch.zeros(2, 4), torch.zeros(2, 8), EDEMA)
    with pytest.raises(InputError, match=r"class logits of shape \[B, 4\]"):
        rates.incompatible(torch.zeros(2, 3), torch.zeros(2, 7), EDEMA)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"supported_by": ["line"]}, "did you mean 'lines'"),
        ({"supported_by": ["lines"], "incompatible_with": ["lines"]}, "both supports and contradicts"),
        ({"suported_by": []}, "did you mean 'supported_by'"),
    ],
)
def test_bad_rules_are_refused(rule, message):
    with pytest.raises(InputError, match=message):
        Rules.from_names(["lines"], {"a": {}, "b": rule})
