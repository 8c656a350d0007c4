"""A step minimises the classification loss plus the method's loss term."""

from dataclasses import dataclass
from functools import partial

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
from lagrange_consistency.training.facts import FactTable

Logits = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Objective:
    """An objective gives a batch's whole loss, and the classification part of it.

    Attributes:
        facts: The table that the batches' facts come from.
        term: The method's loss term, if one counts in this phase.
        penalty: The name of the explanation penalty, if the term needs one.
    """

    facts: FactTable
    term: LossTerm | None = None
    penalty: str | None = None

    def of_images(self, network: Network, batch: Batch) -> tuple[Tensor, Tensor]:
        pixels, masks = augment(batch.inputs, batch.changes, batch.masks)
        images = network.normalise(pixels)
        if masks is None or self.penalty is None:
            return self._total(network.of_normalised(images, quick=True), None, batch)
        model = partial(network.of_normalised, quick=self.penalty == "replacement")
        logits, explanation = PENALTIES[self.penalty](model, images, masks)
        return self._total(logits, explanation, batch)

    def of_features(self, heads: Heads, batch: Batch) -> tuple[Tensor, Tensor]:
        classes, findings = heads(batch.inputs)
        if batch.inputs.ndim == 2:
            return self._total((classes, findings), None, batch)
        return self._total((classes[:, 0], findings[:, 0]), logit_change(*classes.unbind(dim=1)), batch)

    def _total(self, logits: Logits, explanation: Tensor | None, batch: Batch) -> tuple[Tensor, Tensor]:
        loss = classification_loss(logits, batch.labels, batch.weights, self.facts.cohort.rules)
        if self.term is None:
            return loss, loss
        added = self.term.loss(*logits, **self.facts.context(batch.facts), explanation=explanation)
        if added.ndim:
            raise InputError(f"{type(self.term).__name__} must return a scalar, not {list(added.shape)}")
        return loss + added, loss


def classification_loss(logits: Logits, labels: Tensor, weights: Tensor, rules: Rules) -> Tensor:
    """Return the weighted cross entropy over whichever labels each image has (3.20 of the thesis)."""
    (classes, findings), labels = logits, labels.clamp_min(0)
    of_class = cross_entropy(classes, labels[:, 0], reduction="none") @ weights[:, 0]
    # On a true category's log odds, the binary cross entropy is that of the finding's softmax.
    of_findings = binary_cross_entropy_with_logits(
        log_odds(findings, rules), labels[:, 1:].float(), weights[:, 1:], reduction="sum"
    )
    return (of_class + of_findings) / len(classes)
