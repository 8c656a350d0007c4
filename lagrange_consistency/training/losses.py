"""What a step minimises. Each function returns that loss, and its classification part."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from lagrange_consistency.budget.weights import Weighted
from lagrange_consistency.models.network import Heads, Network
from lagrange_consistency.shortcuts.penalties import PENALTIES
from lagrange_consistency.shortcuts.replacement import logit_change
from lagrange_consistency.training.augment import augment
from lagrange_consistency.training.batches import Batch


def of_images(
    network: Network, term: Weighted | None, penalty: str | None, batch: Batch
) -> tuple[Tensor, Tensor]:
    """`penalty` names the explanation penalty, where `term` needs one."""
    pixels, masks = augment(batch.inputs, batch.changes, batch.masks)
    if masks is None or penalty is None:
        return _total(network(pixels), None, term, batch)
    logits, explanation = PENALTIES[penalty](network.of_normalised, network.normalise(pixels), masks)
    return _total(logits, explanation, term, batch)


def of_features(heads: Heads, term: Weighted | None, batch: Batch) -> tuple[Tensor, Tensor]:
    classes, findings = heads(batch.inputs)
    if batch.inputs.ndim == 2:
        return _total((classes, findings), None, term, batch)
    return _total((classes[:, 0], findings[:, 0]), logit_change(*classes.unbind(dim=1)), term, batch)


def classification_loss(logits: tuple[Tensor, Tensor], labels: Tensor, weights: Tensor) -> Tensor:
    """3.20: class-weighted cross entropy over whichever labels each image has."""
    (classes, findings), present = logits, labels[:, 1:].float()
    of_class = cross_entropy(classes, labels[:, 0], reduction="none") @ weights[:, 0]
    of_findings = binary_cross_entropy_with_logits(findings, present, weights[:, 1:], reduction="sum")
    return (of_class + of_findings) / len(classes)


def _total(
    logits: tuple[Tensor, Tensor], explanation: Tensor | None, term: Weighted | None, batch: Batch
) -> tuple[Tensor, Tensor]:
    loss = classification_loss(logits, batch.labels, batch.weights)
    if term is None:
        return loss, loss
    added = term.loss(*logits, subgroups=batch.subgroups, marked=batch.marked, explanation=explanation)
    return loss + added, loss
