import numpy as np
import pytest
import torch
from scipy.special import expit, logit, softmax

from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models.calibration import Calibration
from lagrange_consistency.models.scaling import fit_scaling

RULES = Rules.from_names(
    {"halo": None, "shape": {"categories": ["oval", "round", "irregular"]}},
    {"a": {"incompatible_with": ["halo"]}, "b": {}, "c": {}},
)
SHARES = np.array([0.7, 0.2, 0.1])


def draw(rng, count, shares, skill=1.5, confidence=1.0):
    """Labels, and the logits of a network trained on balanced data: at confidence 1, its likelihoods."""
    labels = rng.choice(len(shares), count, p=shares)
    signal = rng.normal(size=(count, len(shares))) + skill * np.eye(len(shares))[labels]
    return confidence * max(skill, 0.5) * signal, labels


def task(rng, count, **network):
    classes, halo, shape = (draw(rng, count, shares, **network) for shares in (SHARES, [0.9, 0.1], SHARES))
    logits = classes[0], np.column_stack([np.diff(halo[0]), shape[0]])
    findings = np.column_stack([halo[1], np.eye(3, dtype=int)[shape[1]]])
    return tuple(map(torch.from_numpy, logits)), (classes[1], findings)


@pytest.mark.parametrize("confidence", [0.2, 1, 20])
def test_the_true_posterior_is_recovered(confidence):
    rng = np.random.default_rng(0)
    fitted = Calibration.fit(RULES, *task(rng, 3000, confidence=confidence), task(rng, 3000)[1])
    logits, _ = task(rng, 1000, confidence=confidence)
    classes, findings = fitted.probabilities(*logits)
    of_classes, of_findings = (part.numpy() / confidence for part in logits)
    assert np.abs(classes - softmax(of_classes + np.log(SHARES), axis=1)).mean() < 0.015
    assert np.abs(findings[:, 0] - expit(of_findings[:, 0] + logit(0.1))).mean() < 0.015
    assert np.abs(findings[:, 1:] - softmax(of_findings[:, 1:] + np.log(SHARES), axis=1)).mean() < 0.015


def test_the_stored_thresholds_and_offsets_give_the_networks_decisions():
    rng = np.random.default_rng(1)
    logits, labels = task(rng, 300)
    fitted = Calibration.fit(RULES, logits, labels, labels)
    assert fitted == Calibration.fit(RULES, logits, labels, labels)
    assert fitted == Calibration.from_json(RULES, fitted.to_json())
    classes, findings = fitted.probabilities(*logits)
    assert np.array_equal((np.log(classes) - fitted.class_offsets).argmax(axis=1), logits[0].argmax(dim=1))
    assert np.array_equal(findings[:, 0] > fitted.thresholds["halo"], logits[1][:, 0] > 0)
    shapes = np.log(findings[:, 1:]) - fitted.finding_offsets[1:]
    assert np.array_equal(shapes.argmax(axis=1), logits[1][:, 1:].argmax(dim=1))


@pytest.mark.parametrize("known", [0, 1, 5, 20])
@pytest.mark.parametrize(("skill", "confidence"), [(1.5, 1), (1.5, 30), (0, 30), (-2, 1), (8, 1), (0, 0)])
def test_few_labels_leave_the_mean_near_the_prevalence(known, skill, confidence):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        logits, labels = draw(rng, 1500, [0.9, 0.1], skill, confidence)
        labels[known:] = -1
        slope, offsets = fit_scaling(logits[:500], labels[:500], draw(rng, 2000, [0.9, 0.1])[1])
        found = softmax(slope * logits[500:] + offsets, axis=1)[:, 1]
        assert slope > 0 and abs(found.mean() - 0.1) < 0.05
        assert found.min() > 1e-8 and found.max() < 1 - 1e-4


def test_a_useless_overconfident_network_gives_everyone_the_prevalence():
    logits, labels = draw(np.random.default_rng(0), 1000, SHARES, skill=0, confidence=50)
    slope, offsets = fit_scaling(logits, labels, labels)
    assert np.abs(softmax(slope * logits + offsets, axis=1) - SHARES).mean() < 0.03


def test_validation_wins_where_training_was_enriched():
    rng = np.random.default_rng(0)
    logits, labels = draw(rng, 600, [0.9, 0.1])
    slope, offsets = fit_scaling(logits, labels, np.arange(20_000) % 2)
    assert softmax(slope * logits + offsets, axis=1)[:, 1].mean() == pytest.approx(labels.mean(), abs=0.02)


def test_hundreds_of_classes_of_which_validation_lacks_many():
    rng, shares = np.random.default_rng(0), softmax(-np.log(np.arange(1, 201)))
    logits, labels = draw(rng, 1500, shares, skill=3)
    slope, offsets = fit_scaling(logits[:300], labels[:300], rng.choice(200, 5000, p=shares))
    losses = [
        -np.log(softmax(each[300:], axis=1)[np.arange(1200), labels[300:]]).mean()
        for each in (slope * logits + offsets, logits + np.log(shares), logits)
    ]
    assert losses[0] < min(losses[1] + 0.15, losses[2])


def test_no_images_no_labels_and_no_findings():
    logits, labels = task(np.random.default_rng(0), 0)
    training = task(np.random.default_rng(0), 5000)[1]
    fitted = Calibration.fit(RULES, logits, labels, training)
    assert fitted.thresholds["halo"] == pytest.approx(0.1, abs=0.02)
    assert Calibration.fit(RULES, logits, labels, labels).thresholds == {"halo": 0.5}
    rules, logits = Rules.from_names([], {"a": {}, "b": {}}), (torch.zeros(4, 2), torch.zeros(4, 0))
    labels = np.array([0, 0, 0, 1]), np.zeros((4, 0))
    classes, findings = Calibration.fit(rules, logits, labels, labels).probabilities(*logits)
    assert findings.shape == (4, 0) and classes[:, 0] == pytest.approx(0.72, abs=0.02)
