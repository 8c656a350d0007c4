"""A floor on the sensitivity (recall) of one class, as a constraint."""

from functools import partial

from torch import Tensor

from lagrange_consistency.budget.constraints import Constraint, Outputs
from lagrange_consistency.errors import InputError, suggest
from lagrange_consistency.logic.rules import Rules

SMOOTHING = 0.2  # the weight of the images of other classes in the surrogate


def min_sensitivity(rules: Rules, class_name: str, floor: float) -> Constraint:
    """Return the constraint that at least a share `floor` of a class's images be predicted as that class.

    Its name is "sensitivity CLASS" and its eps is `1 - floor`. It needs the keyword `labels=`.

    The surrogate is the cross entropy towards the class, averaged over that class's images in the batch,
    so that a rare class weighs as much as a common one. That vanishes once the network has memorised
    them, so the other labelled images are drawn slightly towards the class too. This one-sided label
    smoothing keeps a gradient, and moves the decision boundary for new images.
    """
    if class_name not in rules.classes:
        raise InputError(f"there is no class {class_name!r}; {suggest(class_name, rules.classes)}")
    if not 0 < floor < 1:
        hint = f"; for {floor:g} % write {floor / 100:g}" if 1 < floor < 100 else ""
        raise InputError(f"a sensitivity floor is a share above 0 and below 1, not {floor:g}{hint}")
    position = rules.classes.index(class_name)
    return Constraint(
        f"sensitivity {class_name}",
        eps=round(1 - floor, 12),
        broken=partial(_missed, position),
        surrogate=partial(_cross_entropy, position),
        where=partial(_labelled_as, position),
        mask_surrogate=False,
        needs_images=True,
    )


def _labelled_as(position: int, outputs: Outputs) -> Tensor:
    return outputs.labels == position


def _missed(position: int, outputs: Outputs) -> Tensor:
    return outputs.classes.argmax(dim=1) != position


def _cross_entropy(position: int, outputs: Outputs) -> Tensor:
    labels = outputs.labels
    own, labelled = labels == position, labels >= 0
    weights = own / own.sum().clamp_min(1) + SMOOTHING * (labelled & ~own) / labelled.sum().clamp_min(1)
    return -outputs.classes.log_softmax(dim=1)[:, position] * weights * len(labels)
