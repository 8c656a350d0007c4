"""Random rules with categories and weighted sums, held against the enumeration of every prediction."""

import itertools
import math
import operator
import random
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import torch

from lagrange_consistency import InputError, Rules
from lagrange_consistency.logic import analysis, marginals, rates, regularizers, repair, semantic
from lagrange_consistency.logic import findings as of_findings
from lagrange_consistency.logic.analysis import analyse
from lagrange_consistency.logic.surrogates import PAIRS, surrogates

SIGNS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt, "==": operator.eq}
SIGNS["!="] = operator.ne
seeds = pytest.mark.parametrize("seed", range(40))


def random_formula(rng, values, depth):
    """A formula's text, and its meaning as a function of {name: value}."""
    kind = rng.choice(["test", "not", "and", "or", "sum", "sum"]) if depth else "test"
    if kind == "test":
        name = rng.choice(list(values))
        if values[name] == (0, 1):
            return name, lambda world: world[name] == 1
        chosen = rng.sample(values[name], rng.randint(1, 2))
        inside = rng.random() < 0.6
        if len(chosen) == 1:
            text = f"{name} {'==' if inside else '!='} {chosen[0]!r}"
        else:
            text = f"{name} {'in' if inside else 'not in'} {chosen}"
        return text, lambda world: (world[name] in chosen) == inside
    texts, meanings = zip(
        *(random_formula(rng, values, depth - 1) for _ in range(rng.randint(2, 4))), strict=True
    )
    if kind == "not":
        return f"not ({texts[0]})", lambda world: not meanings[0](world)
    if kind != "sum":
        combine = all if kind == "and" else any
        return f" {kind} ".join(f"({text})" for text in texts), lambda world: combine(
            f(world) for f in meanings
        )
    weights, sign, bound = (
        rng.choices([1, 1, 2, 3, -1, -2], k=len(texts)),
        rng.choice(list(SIGNS)),
        rng.randint(0, 3),
    )
    text = " + ".join(f"{weight}*({text})" for weight, text in zip(weights, texts, strict=True))
    return f"{text} {sign} {bound}", lambda world: SIGNS[sign](
        sum(weight * f(world) for weight, f in zip(weights, meanings, strict=True)), bound
    )


class Case(NamedTuple):
    rules: Rules
    classes: np.ndarray  # [W]: every prediction's class
    present: np.ndarray  # [W, K]
    broken: np.ndarray  # [W, R]
    logits: tuple  # class and finding logits of a few images
    p: np.ndarray  # [B, W]

    @property
    def kept(self):
        return ~self.broken.any(axis=1)

    def index(self, classes, present):
        same = (classes.numpy()[:, None] == self.classes) & (present.numpy()[:, None] == self.present).all(
            axis=2
        )
        assert (same.sum(axis=1) == 1).all()
        return same.argmax(axis=1)


@cache
def case(seed):
    rng = random.Random(seed)
    values = {
        f"f {v}": rng.choice([(0, 1), (0, 1), ("a", "b"), ("a", "b", "c d")])
        for v in range(rng.randint(2, 5))
    }
    columns = [(name, v) for name, own in values.items() for v in (own[1:] if own == (0, 1) else own)]
    names = [name if v == 1 else f"{name}={v}" for name, v in columns]
    findings = {name: None if own == (0, 1) else {"categories": own} for name, own in values.items()}
    values["label"] = tuple("xyz"[: rng.randint(2, 3)])
    listable = [name for name in names if seed % 3 == 0 or (seed % 3 == 1 and "=" not in name)]
    lists = {}
    for name in values["label"]:
        roles = {column: rng.choice(["supported_by", "incompatible_with", "", ""]) for column in listable}
        lists[name] = {
            key: [c for c in roles if roles[c] == key] for key in ("supported_by", "incompatible_with")
        }
    named, meanings = {}, []
    for r in range(rng.randint(0 if listable else 1, 3)):
        (first, premise), (second, then) = (random_formula(rng, values, rng.randint(0, 2)) for _ in range(2))
        plain = rng.random() < 0.3
        named[f"r{r}"] = second if plain else {"if": first, "then": second}
        meanings.append(then if plain else lambda world, a=premise, b=then: b(world) or not a(world))
    rules = Rules.from_names(findings, lists, rules=named)

    logits = [torch.from_numpy(np.random.default_rng(seed + n).normal(0, 2, (6, n))) for n in (3, len(names))]
    logits[0] = logits[0][:, : len(lists)]
    worlds = [dict(zip(values, own, strict=True)) for own in itertools.product(*values.values())]
    classes = np.array([values["label"].index(world["label"]) for world in worlds])
    present = np.array([[world[name] == v for name, v in columns] for world in worlds])
    broken = []
    for world, row in zip(worlds, present, strict=True):
        on, (support, against) = set(itertools.compress(names, row)), map(set, lists[world["label"]].values())
        thesis = [bool(on & against), bool(support) and not on & support]
        broken.append(thesis * ("insufficiency" in rules.names) + [not holds(world) for holds in meanings])
    # For sigmoids and softmaxes alike, p is proportional to the exponential of the chosen logits' sum.
    p = (logits[0][:, classes] + logits[1] @ torch.from_numpy(present.T * 1.0)).softmax(dim=1).numpy()
    return Case(rules, classes, present, np.array(broken), tuple(logits), p)


@seeds
def test_breaks_match_enumeration(seed):
    own = case(seed)
    every = repair.as_logits(torch.from_numpy(own.classes), torch.from_numpy(own.present), own.rules)
    assert (rates.broken(*every, own.rules).numpy() == own.broken).all()
    assert (rates.inconsistent(*every, own.rules).numpy() == ~own.kept).all()
    assert (own.rules.broken_by(own.classes, own.present) == own.broken).all()
    assert (own.index(*repair.decide(*own.logits, own.rules)) == own.p.argmax(axis=1)).all()
    for rule, expected in zip(own.rules.each, own.broken[own.p.argmax(axis=1)].T, strict=True):
        assert (rule.broken(*own.logits).numpy() == expected).all()


@seeds
def test_partly_known_labels_break_a_rule_only_if_every_completion_does(seed):
    own, rng = case(seed), np.random.default_rng(seed)
    rows = rng.integers(len(own.classes), size=30)
    classes, labels = np.where(rng.random(30) < 0.3, -1, own.classes[rows]), own.present[rows].astype(np.int8)
    for variable in own.rules.variables:
        labels[np.ix_(rng.random(30) < 0.4, variable.columns)] = -1
    for c, row, found in zip(classes, labels, own.rules.broken_by(classes, labels), strict=True):
        fits = ((own.classes == c) | (c < 0)) & ((own.present == row) | (row < 0)).all(axis=1)
        expected = own.broken[fits].all(axis=0)
        if c < 0 and "insufficiency" in own.rules.names:  # the thesis's rules are judged on known classes
            expected[:2] = False
        assert found.tolist() == expected.tolist()


@seeds
def test_a_formulas_surrogate_is_small_exactly_when_it_is_kept(seed):
    own = case(seed)
    logits = [
        torch.randn(200, part.shape[1], generator=torch.manual_seed(part.shape[1])) for part in own.logits
    ]
    broken = own.broken[own.index(*repair.decide(*logits, own.rules))]
    losses = surrogates(*logits, own.rules, "true-max")
    for r, rule in enumerate(own.rules.each):
        assert torch.equal(rule.surrogate(*logits, "true-max"), losses[:, r])
        if rule.name.startswith("r"):
            assert ((losses[:, r] > math.log(2)).numpy() == broken[:, r]).all()


@seeds
def test_probabilities_and_their_gradients_match_enumeration(seed):
    own = case(seed)
    logits = [part.clone().requires_grad_() for part in own.logits]
    log_p = (logits[0][:, own.classes] + logits[1] @ torch.from_numpy(own.present.T * 1.0)).log_softmax(dim=1)
    pairs = [(rule.log_probability(*logits), ~own.broken[:, r]) for r, rule in enumerate(own.rules.each)]
    if own.kept.any():
        pairs.append((-semantic.semantic_loss(*logits, own.rules), own.kept))
    for found, holds in pairs:
        assert found.exp().tolist() == pytest.approx(own.p[:, holds].sum(axis=1), abs=1e-9)
        if holds.any():
            ours, expected = (
                torch.cat(
                    torch.autograd.grad(each.sum(), logits, retain_graph=True, materialize_grads=True), 1
                )
                for each in (found, log_p[:, holds].logsumexp(dim=1))
            )
            assert torch.allclose(ours, expected, atol=1e-7)
    assert np.allclose((-surrogates(*own.logits, own.rules, "exact")).exp(), own.p @ ~own.broken)
    assert np.allclose(of_findings.log_probabilities(own.logits[1], own.rules).exp(), own.p @ own.present)


@seeds
@pytest.mark.parametrize("by_solver", [False, True])
def test_repair_is_the_most_probable_prediction_that_keeps_all_rules(seed, by_solver, monkeypatch):
    own = case(seed)
    if by_solver:
        monkeypatch.setattr(repair, "joint_circuit", lambda *_: None)
    if not own.kept.any():
        with pytest.raises(InputError, match=r"never hold|cannot hold together"):
            repair.repair(*own.logits, own.rules)
        return
    assert (own.index(*repair.repair(*own.logits, own.rules)) == (own.p * own.kept).argmax(axis=1)).all()
    tied = [part.round().clamp(-1, 1) for part in own.logits]
    before, after = (own.index(*repair.decide(*tied, own.rules, repaired)) for repaired in (False, True))
    assert own.kept[after].all()
    assert (after == before)[own.kept[before]].all()


def enumerated_marginals(own, strength):
    q = own.p * np.exp(-strength * own.broken.sum(axis=1))
    q /= q.sum(axis=1, keepdims=True)
    return np.hstack([q @ np.eye(len(own.rules.classes))[own.classes], q @ own.present])


@seeds
def test_marginals_match_enumeration(seed):
    own = case(seed)
    for strength in (0, 0.5, 5, 40):
        found = torch.cat(marginals.marginals(*own.logits, own.rules, strength), dim=1)
        assert np.allclose(found, enumerated_marginals(own, strength), atol=1e-8)


def test_belief_propagation_is_exact_for_one_rule_and_close_for_more(monkeypatch):
    monkeypatch.setattr(marginals, "joint_circuit", lambda *_: None)
    errors = []
    for own in map(case, range(40)):
        if any(diagram.nodes for rule in own.rules.each for diagram in rule.diagrams):
            found = torch.cat(marginals.marginals(*own.logits, own.rules, 5), dim=1).numpy()
            errors.append(np.abs(found - enumerated_marginals(own, 5)).mean())
            assert len(own.rules.each) > 1 or errors[-1] < 1e-3
    assert np.mean(errors) < 0.02


@seeds
def test_regularizers_match_their_equations_with_categories(seed):
    own = case(seed)
    for image, p in enumerate(own.p @ own.present):
        summed = [-np.log(1 - p[row]).sum() for row in own.rules.contradicts]
        largest = [-np.log(1 - p[row].max(initial=0)) for row in own.rules.contradicts]
        support = [-np.log(p[row].max()) if row.any() else 0 for row in own.rules.supports]
        found = [regularizers.incompatibility_sum, *PAIRS["true-max"]]
        weights = own.logits[0][image].softmax(dim=0).numpy()
        for function, per_class in zip(found, (summed, largest, support), strict=True):
            assert function(*own.logits, own.rules)[image].item() == pytest.approx(weights @ per_class)
            hard = function(*own.logits, own.rules, hard=True)[image].item()
            assert hard == pytest.approx(per_class[weights.argmax()])


@seeds
@pytest.mark.parametrize("by_solver", [False, True])
def test_the_analysis_matches_enumeration(seed, by_solver, monkeypatch):
    own = case(seed)
    analysis._analyse.cache_clear()
    monkeypatch.setattr(analysis, "_MOST_EXPLAINED", 100)
    if by_solver:
        monkeypatch.setattr(analysis, "joint", lambda *_: None)
    if not own.kept.any():
        with pytest.raises(InputError) as caught:
            analyse(own.rules)
        named = [r for r, name in enumerate(own.rules.names) if repr(name) in str(caught.value)]
        assert own.broken[:, named].any(axis=1).all()
        assert not any(own.broken[:, sorted(set(named) - {r})].any(axis=1).all() for r in named)
        return
    notes = analyse(own.rules)
    impossible = len(own.rules.classes) - len(set(own.classes[own.kept]))
    for variable in own.rules.variables:
        impossible += len(variable.values) - len(
            np.unique(own.present[own.kept][:, variable.columns], axis=0)
        )
    assert own.rules.closed_form or sum("impossible" in note for note in notes) == impossible
    for name, broken in zip(own.rules.names, own.broken.T, strict=True):
        if name.startswith("r"):
            assert any(note.startswith(f"rule {name!r} always") for note in notes) == (not broken.any())


def losses(logits, rules):
    found = [surrogates(*logits, rules, name).sum(dim=1) for name in PAIRS]
    return [*found, semantic.semantic_loss(*logits, rules)]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("scale", [0, 100, 1e4])
def test_values_and_gradients_are_finite_at_extreme_logits(seed, scale):
    own = case(seed)
    logits = [(scale * part.sign()).float().requires_grad_() for part in own.logits]
    for loss in losses(logits, own.rules) if own.kept.any() else []:
        gradients = torch.autograd.grad(loss.sum(), logits, materialize_grads=True)
        assert all(part.isfinite().all() for part in (loss, *gradients))
    assert all(((part >= 0) & (part <= 1)).all() for part in marginals.marginals(*logits, own.rules))


@pytest.mark.parametrize("seed", range(6))
def test_evaluation_reads_no_value_and_stays_on_its_device(seed):
    own = case(seed)
    logits = [part.to("meta", torch.float32).requires_grad_() for part in own.logits]
    results = [rates.broken(*logits, own.rules), *marginals.marginals(*logits, own.rules)]
    if own.kept.any():
        results += repair.repair(*logits, own.rules)
        results += torch.autograd.grad(sum(losses(logits, own.rules)).sum(), logits)
    assert all(each.is_meta and len(each) == 6 for each in results)
