import numpy as np
import pytest
import torch

from lagrange_consistency import EDEMA, Budget, Constraint, InputError, Parts
from lagrange_consistency.errors import TrainingError

GENERATOR = torch.Generator().manual_seed(0)
CLASSES, FINDINGS = torch.randn(60, 4, generator=GENERATOR), torch.randn(60, 7, generator=GENERATOR)
SITE = torch.arange(60) % 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"class_logits": CLASSES.softmax(dim=1)}, "before the softmax"),
        ({"class_logits": CLASSES.softmax(dim=1).bfloat16()}, "before the softmax"),
        ({"finding_logits": FINDINGS.sigmoid()}, "before the sigmoid"),
        ({"finding_logits": (FINDINGS - 9).sigmoid()}, "before the sigmoid"),
        ({"finding_logits": FINDINGS > 0}, "before the sigmoid"),
        ({"class_logits": CLASSES[:0], "finding_logits": FINDINGS[:0], "site": SITE[:0]}, "no images"),
        ({"class_logits": CLASSES.argmax(dim=1)}, r"\[N, C\]"),
        ({"finding_logits": FINDINGS[:50]}, "same N images"),
        ({"group": SITE}, "did you mean 'groups'"),
        ({"labels": SITE}, "reads the keyword labels="),
        ({"groups": SITE[:50]}, "each of the 60 images"),
        ({"site": SITE[:1]}, "site= has the shape"),
        ({"site": SITE + 1}, "index 2; give 0 to 1"),
        ({"site": SITE - 2}, "index -2"),
        ({"site": SITE / 2}, "index 0.5"),
        ({"site": ["a"] * 60}, "such as indices"),
        ({"site": None}, "needs the keyword site="),
    ],
)
def test_input_that_would_be_miscounted_is_refused(change, message):
    budget = Budget(EDEMA, parts=[Parts.by_column("site", ["a", "b"])])
    with pytest.raises(InputError, match=message):
        budget.update(**{"class_logits": CLASSES, "finding_logits": FINDINGS, "site": SITE} | change)
    assert not budget.weights.any()


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_logits_that_are_not_finite_stop_the_training(value):
    with pytest.raises(TrainingError, match="not finite"):
        Budget(EDEMA).update(CLASSES, FINDINGS.index_fill(0, torch.tensor(3), value))


def test_good_input_is_accepted():
    scaled = Constraint(
        "mine", 0.1, lambda out: out.findings[:, 0] > 0, lambda out: out.findings[:, 0] * out.context["scale"]
    )
    budget = Budget(constraints=[scaled])
    untrained = 0.1 + FINDINGS[:, :1] / 100
    patients = [f"p{index // 2}" for index in range(60)]
    assert budget.update(CLASSES.log_softmax(dim=1), untrained, patients, scale=2.0).rates == 1
    assert budget.update(CLASSES, -untrained).rates == 0
    by_site = Budget(EDEMA, parts=[Parts.by_column("site", ["a", "b"])])
    assert np.isnan(by_site.update(CLASSES, FINDINGS, site=SITE.numpy() - 1).rates).sum() == 2


@pytest.mark.parametrize("size", [20, 59, 70, 92])
def test_multipliers_fall_on_a_small_split_without_breaks(size):
    budget, healthy = Budget(EDEMA), (torch.tensor([3.0, 0, 0, 0]).repeat(size, 1), -torch.ones(size, 7))
    for _ in range(55):
        budget.update(*healthy)
    assert budget.weights.max() < 0.05


def test_given_targets_replace_those_of_the_split():
    own = Budget(EDEMA).update(CLASSES, FINDINGS).targets
    given = Budget(EDEMA, targets={"insufficiency": 0.03}).update(CLASSES, FINDINGS).targets
    assert given.tolist() == [own[0], 0.03]
    for targets in ({"insufficiency": 0}, {"insufficient": 0.03}):
        with pytest.raises(InputError, match="'insufficiency'"):
            Budget(EDEMA, targets=targets)
