"""The heads are fitted to the labels by logistic regression, whose regularisation validation chooses."""

import copy
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models.network import Heads
from lagrange_consistency.training.losses import Logits, classification_loss

STRENGTHS = [10 ** (-half / 2) for half in range(3, 14)]  # from 0.03 down to 3e-7
USUAL_STRENGTH, STRENGTH_SPREAD = 1e-3, 1.5  # the prior's centre, and its standard deviation in decades
# The shares of an image's class target that may come from its findings' labels, with their log priors.
FINDINGS_SHARES = {0.0: -2.0, 0.6: 0.0}
LABEL_WORTH = 0.3  # the power of the validation likelihood, whose noise would otherwise decide
PATIENCE = 2  # strengths that are tried after the best one
ITERATIONS = 40


class Labelled(NamedTuple):
    """These are some images' projected features, with the `labels` and `weights` of a `Batch`."""

    inputs: Tensor
    labels: Tensor
    weights: Tensor


class Regularisation(NamedTuple):
    """These values keep heads with many features from memorising few labels.

    A class label is one noisy bit. Where findings are labelled, the class that they suggest is a steadier
    target, because it tells typical cases from borderline ones.
    """

    of_class: float  # the strength of the L2 penalty
    of_findings: float
    findings_share: float


class HeadsLoss:
    """This is the classification loss of heads on projected features, with its regularisation."""

    def __init__(self, rules: Rules, penalty: Tensor, teacher: Tensor) -> None:
        self.rules, self.penalty, self.teacher = rules, penalty, teacher

    def parts(self, logits: Logits, labels: Tensor, weights: Tensor, findings_share: float = 0.0) -> Tensor:
        """Return the class's and the findings' cross entropy, as [2]."""
        targets = one_hot(labels[:, 0].clamp_min(0), len(self.rules.classes)).float()
        if findings_share:
            targets = targets.lerp((_teacher_inputs(labels) @ self.teacher).softmax(dim=1), findings_share)
        of_class = -(targets * logits[0].log_softmax(dim=1)).sum(dim=1) @ weights[:, 0] / len(labels)
        without_class = torch.cat([torch.zeros_like(weights[:, :1]), weights[:, 1:]], dim=1)
        return torch.stack([of_class, classification_loss(logits, labels, without_class, self.rules)])

    def l2(self, heads: Heads, chosen: Regularisation) -> Tensor:
        squares = heads.linear.weight.square() @ self.penalty
        if heads.from_findings is None:
            of_class, of_findings = (part.sum() for part in squares.split(heads.sizes))
        else:
            layers = (each for each in heads.from_findings.parameters() if each.ndim == 2)
            of_class, of_findings = torch.stack([each.square().sum() for each in layers]).sum(), squares.sum()
        # The findings' cross entropy is a mean over them, so their penalty is too.
        return (
            chosen.of_class * of_class + chosen.of_findings * of_findings / max(len(self.rules.variables), 1)
        ) / 2


def fit_teacher(training: Labelled, rules: Rules) -> Tensor:
    """Fit the class to the findings' labels by logistic regression, and return its weights [1 + K, C]."""
    inputs, classes = _teacher_inputs(training.labels), training.labels[:, 0]
    teacher = torch.zeros(inputs.shape[1], len(rules.classes), requires_grad=True)
    weights, count = training.weights[:, 0] / len(inputs), (classes >= 0).sum().clamp_min(1)

    def loss() -> Tensor:
        errors = torch.nn.functional.cross_entropy(inputs @ teacher, classes.clamp_min(0), reduction="none")
        return errors @ weights + 8 * teacher[1:].square().sum() / count

    _minimise([teacher], loss)
    return teacher.detach()


def fit_heads(
    heads: Heads, loss: HeadsLoss, training: Labelled, validation: Labelled, strength: float
) -> Regularisation:
    """Fit `heads` with the regularisation that validation supports, and return that.

    It is a posterior mean over the candidates. A large validation split puts all weight on the best one,
    and a small one, whose best is mostly chance, averages many. The class and the findings each get their
    own strength. A `strength` above 0 is used for both.
    """

    def fit(own: Heads, chosen: Regularisation) -> None:
        def total() -> Tensor:
            parts = loss.parts(own(training.inputs), *training[1:], chosen.findings_share)
            return parts.sum() + loss.l2(own, chosen)

        _minimise(own.parameters(), total)

    candidates, log_posteriors = [], []
    for share in FINDINGS_SHARES if loss.rules.findings else [0.0]:
        own, path = copy.deepcopy(heads), []
        for each in [strength] if strength else STRENGTHS:
            if heads.from_findings is not None:  # a strong penalty leaves its hidden layer at zero for good
                own = copy.deepcopy(heads)
            candidates.append(Regularisation(each, each, share))
            fit(own, candidates[-1])
            path.append(_log_posterior(own, loss, validation, candidates[-1]))
            if len(path) - 1 - int(torch.stack(path).argmax(dim=0).max()) >= PATIENCE:
                break
        log_posteriors += path
    for_class, for_findings = torch.stack(log_posteriors).softmax(dim=0).T
    strengths, _, shares = torch.tensor(candidates, dtype=torch.float64).T
    of_class, of_findings = (
        strength or math.exp(weights @ strengths.log()) for weights in (for_class, for_findings)
    )
    chosen = Regularisation(of_class, of_findings, float(for_class @ shares))
    fit(heads, chosen)
    return chosen


@torch.no_grad()
def _log_posterior(heads: Heads, loss: HeadsLoss, validation: Labelled, tried: Regularisation) -> Tensor:
    """Return a regularisation's log posterior up to a constant, for the class and for the findings: [2]."""
    errors = loss.parts(heads(validation.inputs), *validation[1:]).nan_to_num().double()
    departure = math.log10(tried.of_class / USUAL_STRENGTH) / STRENGTH_SPREAD
    log_prior = FINDINGS_SHARES[tried.findings_share] - departure**2 / 2
    return log_prior - LABEL_WORTH * len(validation.labels) * errors


def _teacher_inputs(labels: Tensor) -> Tensor:
    """Return a constant, and then 1 for each finding that is present, -1 if absent and 0 if unknown."""
    findings = labels[:, 1:]
    return torch.cat([torch.ones(len(labels), 1), (2.0 * findings - 1) * (findings >= 0)], dim=1)


def _minimise(parameters: Iterable[Tensor], loss: Callable[[], Tensor]) -> None:
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=ITERATIONS, history_size=10, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value.detach()

    optimizer.step(closure)
