"""Writing rules: the syntax, its refusals and limits, and the rules as a value."""

import copy
import json
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from experiments import fuzz_formulas
from lagrange_consistency import EDEMA, InputError, Rules
from lagrange_consistency.logic import rates
from lagrange_consistency.logic.analysis import analyse
from lagrange_consistency.logic.findings import decided
from lagrange_consistency.logic.joint import check_semantic_loss
from lagrange_consistency.logic.marginals import marginals
from lagrange_consistency.logic.repair import as_logits, repair
from lagrange_consistency.logic.semantic import semantic_loss
from lagrange_consistency.logic.surrogates import surrogates

FINDINGS = dict.fromkeys(["a", "b", "c", "blue-whitish veil", "not c"])
FINDINGS["shape"] = {"categories": ["oval", "round", "no shape"]}
CLASSES = {"benign": None, "malignant": None}
SIGNS = {"if": "label == 'malignant'", "then": "2*a + b + (shape == 'round') >= 2", "eps": 0.02}


def rules_of(classes=CLASSES, **named):
    return Rules.from_names(FINDINGS, classes, rules=named)


def truth_table(formula):
    binary = np.arange(32)[:, None] >> np.arange(5) & 1
    labels = np.hstack([binary.repeat(6, axis=0), np.tile(np.eye(3, dtype=int), (64, 1))])
    return rules_of(r=formula).broken_by(np.arange(192) % 2, labels).tolist()


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("a or b and not a", "a or (b and (not a))"),
        ("not a + b >= 2", "not (a and b)"),
        ("a AND NOT b", "a and not b"),
        ("a + shape == oval >= 2", "a and (shape == 'oval')"),
        ("1 <= a + b < 2", "(a or b) and not (a and b)"),
        ("a == b", "(a and b) or (not a and not b)"),
        ("2*(a + b) - b*2 > 1", "a"),
        ("2 > a + b", "not a or not b"),
        ("blue-whitish veil-a >= 1", "`blue-whitish veil` and not 'a'"),
        ('shape not in (\u2018oval\u2019, "no shape",)', "shape == 'round'"),
        ("label != benign\n  and a == 0", "label in ['malignant'] and not a"),
    ],
)
def test_two_spellings_mean_the_same(written, meant):
    assert truth_table(written) == truth_table(meant)
    assert truth_table(written) != truth_table(f"not ({meant})")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("a and shpe == 'oval'", r"character 7 .*\[here\]shpe.*did you mean 'shape'"),
        ({"if": "shape == 'ovl'", "then": "a"}, r"in 'if', at character 10 .*did you mean 'oval'"),
        ("label == 'malign'", "did you mean 'malignant'"),
        ("shape = 'oval'", "write == to compare"),
        ("shape and a", "after 'shape'"),
        ("a + b", "a number and not a condition"),
        ("0.5*a + b >= 1", "whole numbers"),
        ("a * b >= 1", "cannot be multiplied"),
        ("a -> b", "'if' and 'then'"),
        ("(a or b", "to close the '\\(' at character 1"),
        ("shape == 'oval", "never closed"),
        ("__import__('os').getcwd()", "not Python"),
        ("a and not c", "both a finding and a formula"),
        ("(" * 31 + "a" + ")" * 31, "nested over 30"),
        ("a or " * 2000 + "a", "limit of 10,000"),
        ("(a + " * 20 + "b" + " == 1)" * 20, "over 5,000 tests"),
        ("1001*a + b >= 2", "at most 1,000"),
        (None, "needs a formula as text"),
        ({"if": "a"}, "under the key 'then'"),
        ({"if": "a", "than": "b"}, "did you mean 'then'"),
        ({"then": "a", "eps": 5}, "above 0 and below 1"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_faulty_rule_is_refused_in_one_line(value, message):
    with pytest.raises(InputError, match=f"^rule 'mine'.*{message}") as caught:
        rules_of(mine=value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "name", ["inconsistency", "Semantic", "shortcut", "auc", "a_upper", "a: b", "", "a\nb"]
)
def test_a_rule_cannot_take_a_name_that_the_results_could_misread(name):
    with pytest.raises(InputError, match="name"):
        rules_of(**{name: "a"})


@pytest.mark.parametrize(
    "value", [{"categories": ["x"]}, {"categories": [False, "x"]}, {"categories": "xy"}, 3]
)
def test_faulty_categories_are_refused(value):
    with pytest.raises(InputError, match="finding 'shape'"):
        Rules.from_names({"shape": value}, CLASSES)


def test_a_class_lists_a_category_and_not_its_finding():
    with pytest.raises(InputError, match="as in 'shape=oval'"):
        rules_of({"benign": {"supported_by": ["shape"]}, "malignant": None})


def test_random_text_is_accepted_or_cleanly_refused():
    rng = random.Random(0)
    assert {fuzz_formulas.outcome(fuzz_formulas.draw(rng)) for _ in range(1000)} == {"accepted", "refused"}


def test_the_thesis_rules_are_left_out_only_beside_named_rules_and_without_lists():
    assert rules_of().names == EDEMA.names == ("incompatibility", "insufficiency")
    assert rules_of(r="a").names == ("r",)
    assert rules_of(CLASSES | {"benign": {"supported_by": ["a"]}}, r="a").names == (*EDEMA.names, "r")


def test_rules_are_a_value_that_survives_json_copies_and_pickle():
    rules = rules_of(signs=SIGNS, plain="a or b", tight={"formula": "a or c", "eps": 0.01})
    logits = torch.randn(5, 2), torch.randn(5, 8)
    expected = rules.each[0].surrogate(*logits)
    through_json = Rules.from_names(**json.loads(json.dumps(rules.to_names())))
    for other in (through_json, copy.deepcopy(rules), pickle.loads(pickle.dumps(rules))):
        assert (other, hash(other)) == (rules, hash(rules))
        assert [rule.eps for rule in other.each] == [0.02, None, 0.01]
    assert torch.equal(pickle.loads(pickle.dumps(rules.each[0].surrogate))(*logits), expected)
    assert Rules.from_names({"a": None}, CLASSES).to_names() == {
        "findings": ["a"],
        "classes": {name: {"supported_by": [], "incompatible_with": []} for name in CLASSES},
    }


def test_a_rule_and_its_break_are_put_in_words():
    (rule,) = rules_of(signs=SIGNS).each
    assert rule.columns == (0, 1, 5, 6, 7)
    assert rule.explain(1, np.isin(range(8), [1, 5])) == (
        "Breaks signs: If the class is malignant, then the points add up to at least 2: 2 if a is present; "
        "1 if b is present; 1 if shape is round. "
        "Here the class is malignant; shape is oval; b is present; a is absent."
    )
    assert "mild is contradicted by septal_lines" in EDEMA.each[0].explain(1, np.isin(range(7), [0, 3]))


def test_the_analysis_names_only_the_rules_at_fault():
    with pytest.raises(InputError, match="rules 'one', 'two' and 'three' cannot hold together"):
        analyse(rules_of(one="a", other="b or c", two={"if": "a", "then": "b"}, three="not b"))
    assert analyse(
        rules_of(other="b or c", idle="a or not a", never="label == benign and shape != oval")
    ) == [
        "rule 'idle' always holds, so it constrains nothing",
        "class 'malignant' is impossible under rule 'never'",
        "category 'oval' of 'shape' is impossible under rule 'never'",
    ]


def test_reading_and_analysing_rules_imports_no_torch():
    code = (
        "import sys; from lagrange_consistency.logic.analysis import Rules, analyse;"
        "assert analyse(Rules.from_names('ab', {'x': {}, 'y': {}}, rules={'r': 'a or b'})) == [];"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_tie_decides_the_first_category_and_an_absent_finding():
    assert decided(torch.zeros(1, 8), rules_of()).nonzero()[:, 1].tolist() == [5]


def test_a_rule_that_compiles_too_large_is_refused():
    names = [f"f{k}" for k in range(400)]
    with pytest.raises(InputError, match="limit of 40,000 branches"):
        Rules.from_names(names, CLASSES, rules={"half": f"{' + '.join(names)} >= 200"})


def test_entangled_rules_are_repaired_and_taught_but_have_no_semantic_loss():
    rng, names = random.Random(0), [f"f{k}" for k in range(60)]
    named = {f"r{r}": f"{' + '.join(rng.sample(names, 12))} >= 5" for r in range(20)}
    rules = Rules.from_names(names, CLASSES, rules=named)
    logits = [torch.randn(3, size, generator=torch.manual_seed(0)) for size in (2, 60)]
    with pytest.raises(InputError, match="use 'semantic-split'"):
        check_semantic_loss(rules)
    assert analyse(rules) == []
    assert rates.inconsistent(*logits, rules).any()
    assert not rates.inconsistent(*as_logits(*repair(*logits, rules), rules), rules).any()
    assert (marginals(*logits, rules)[1] >= logits[1].sigmoid() - 1e-5).all()  # every rule asks for more
    assert all(part.is_meta for part in marginals(*(part.to("meta") for part in logits), rules))


@pytest.mark.parametrize("images", [0, 3])
def test_a_first_use_without_gradients_serves_training_in_half_precision(images):
    rules = rules_of({"benign": {"supported_by": ["shape=oval"]}, "malignant": None}, **{f"r{images}": SIGNS})

    def loss(*logits):
        each = [surrogates(*logits, rules, name).sum() for name in ("true-max", "exact")]
        return sum(each) + semantic_loss(*logits, rules).sum()

    with torch.inference_mode():
        logits = torch.randn(images, 2), torch.randn(images, 8)
        loss(*logits)
        assert repair(*logits, rules)[1].shape == marginals(*logits, rules)[1].shape == (images, 8)
    logits = [torch.randn(images, size, dtype=torch.bfloat16, requires_grad=True) for size in (2, 8)]
    with torch.autocast("cpu"):
        total = loss(*logits)
    assert all(part.isfinite().all() for part in torch.autograd.grad(total, logits))
