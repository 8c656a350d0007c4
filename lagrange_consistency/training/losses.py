"""A step minimises the classification loss plus the method's loss term."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from lagrange_consistency.budget.weights import LossTerm
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.findings import log_odds
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models.network import Heads, Network
from lagrange_consistency.shortcuts.penalties import PENALTIES
from lagrange_consistency.shortcuts.replacement import logit_change
from lagrange_consistency.training.augment import augment
from lagrange_consistency.training.batches import Batch
from lagrange_consistency.training.facts import Facts, FactTable
from lagrange_consistency.training.self_training import pseudo_label_loss, strong_view, teacher_probabilities

Logits = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Objective:
    """An objective gives a batch's whole loss, and the classification part of it.

    Attributes:
        facts: The table that the batches' facts come from.
        term: The method's loss term, if one counts in this phase.
        penalty: The name of the explanation penalty, if the term needs one.
        teacher: What gives the targets in self-training: the network alone, or with the rules.
    """

    facts: FactTable
    term: LossTerm | None = None
    penalty: str | None = None
    teacher: Literal["network", "rules"] | None = None

    def of_images(self, network: Network, batch: Batch) -> tuple[Tensor, Tensor]:
        pixels, masks = augment(batch.inputs, batch.changes, batch.masks)
        rules, targets, explanation = self.facts.cohort.rules, None, None
        if self.teacher:
            if self.facts.lacks_labels:
                targets = teacher_probabilities(network, pixels, rules, self.teacher == "rules")
            pixels, masks = strong_view(batch.inputs, batch.changes[:, 8:], batch.masks)
        images = network.normalise(pixels)
        if masks is not None and self.penalty is not None:
            model = partial(network.of_normalised, quick=self.penalty == "replacement")
            logits, explanation = PENALTIES[self.penalty](model, images, masks)
        else:
            logits = network.of_normalised(images, quick=True)
        total, classification = self._total(logits, explanation, batch)
        if targets is not None:
            teacher_weight = batch.changes[0, -1]  # a tensor, so that one captured step serves throughout
            total = total + teacher_weight * pseudo_label_loss(logits, targets, batch.labels, rules)
        return total, classification

    def of_features(self, heads: Heads, batch: Batch) -> tuple[Tensor, Tensor]:
        return self._total(*own_view(heads(batch.inputs)), batch)

    def with_term(self, loss: Tensor, logits: Logits, explanation: Tensor | None, facts: Facts) -> Tensor:
        """Add the method's loss term to a batch's loss."""
        if self.term is None:
            return loss
        added = self.term.loss(*logits, **self.facts.context(facts), explanation=explanation)
        if added.ndim:
            raise InputError(f"{type(self.term).__name__} must return a scalar, not {list(added.shape)}")
        return loss + added

    def _total(self, logits: Logits, explanation: Tensor | None, batch: Batch) -> tuple[Tensor, Tensor]:
        loss = classification_loss(logits, batch.labels, batch.weights, self.facts.cohort.rules)
        return self.with_term(loss, logits, explanation, batch.facts), loss


def own_view(logits: Logits) -> tuple[Logits, Tensor | None]:
    """Split the logits of `Network.features` into the image's own, and the change by replacing any mask."""
    classes, findings = logits
    if classes.ndim == 2:
        return logits, None
    return (classes[:, 0], findings[:, 0]), logit_change(*classes.unbind(dim=1))


def classification_loss(logits: Logits, labels: Tensor, weights: Tensor, rules: Rules) -> Tensor:
    """Return the weighted cross entropy over whichever labels each image has (3.20 of the thesis)."""
    (classes, findings), labels = logits, labels.clamp_min(0)
    of_class = cross_entropy(classes, labels[:, 0], reduction="none") @ weights[:, 0]
    # On a true category's log odds, the binary cross entropy is that of the finding's softmax.
    of_findings = binary_cross_entropy_with_logits(
        log_odds(findings, rules), labels[:, 1:].float(), weights[:, 1:], reduction="sum"
    )
    return (of_class + of_findings) / len(classes)
