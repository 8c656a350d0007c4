"""Check and count the held-out logits that a user gives to `Budget.update`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from lagrange_consistency.budget.counting import MeasuredRates, RateCounter
from lagrange_consistency.budget.evaluation import Evaluation
from lagrange_consistency.budget.outputs import Outputs
from lagrange_consistency.errors import InputError, TrainingError, suggest

Share = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # broken, eligible and patients, of one rank


def count_held_out(counter: RateCounter, outputs: Outputs, groups: Any, across_ranks: bool) -> MeasuredRates:
    """Return the rates of `outputs`, or with `across_ranks` those of all ranks' outputs together."""
    own: Share | Exception
    try:
        own = _measure(counter, outputs, groups)
    except (InputError, TrainingError) as error:
        own = error  # every rank must raise it, or the others would wait for this one
    gathered: list[Any] = [own]
    if across_ranks and dist.is_initialized():
        gathered *= dist.get_world_size()
        dist.all_gather_object(gathered, own)
    for share in gathered:
        if isinstance(share, Exception):
            raise share
    if not (shares := [share for share in gathered if len(share[0])]):
        raise InputError("update was given no images, so no rate can be counted")
    broken, eligible, patients = zip(*shares, strict=True)
    if len({each is None for each in patients}) > 1:
        raise InputError("give groups= on every rank, or on none")
    everyone = None if patients[0] is None else np.concatenate(patients)
    reading = counter.count(np.concatenate(broken), np.concatenate(eligible), everyone)
    rates = dict(zip(counter.names, reading.rates, strict=True))
    for each in counter.constraints:
        if each.needs_images and np.isnan([rates[name] for name in each.names]).all():
            raise InputError(f"no held-out image counts towards {each.name!r}; add some, or drop that budget")
    return reading


def _measure(counter: RateCounter, outputs: Outputs, groups: Any) -> Share:
    _check_logits(outputs)
    patients = None if groups is None else np.asarray(groups.cpu() if isinstance(groups, Tensor) else groups)
    if patients is not None and patients.shape != (len(outputs.classes),):
        raise InputError(
            f"groups= has the shape {list(patients.shape)}; give a patient for each of the "
            f"{len(outputs.classes)} images"
        )
    context = _Keywords(outputs.context)
    outputs = outputs._replace(context=context)
    broken, eligible = counter.measure(outputs)
    for each in counter.constraints:
        if context.unread:  # a surrogate may be what reads it, and may also need what only `loss` is given
            with torch.no_grad(), suppress(InputError, KeyError):
                Evaluation([each], outputs).surrogates()
    if context.unread:
        name, known = min(context.unread), ["groups", *sorted(set(context) - context.unread)]
        raise InputError(f"no constraint of this budget reads the keyword {name}=; {suggest(name, known)}")
    if not np.isfinite(broken).all():
        raise TrainingError("a constraint's count is not finite on the held-out images")
    return broken, eligible, patients


def _check_logits(outputs: Outputs) -> None:
    classes, findings = outputs.classes, outputs.findings
    if classes.ndim != 2 or findings.ndim != 2 or len(classes) != len(findings):
        raise InputError(
            "give class logits [N, C] and finding logits [N, K] for the same N images, "
            f"not {list(classes.shape)} and {list(findings.shape)}"
        )
    if not outputs.finite():
        raise TrainingError("the held-out logits are not finite; try a lower learning rate")
    if _in_unit_interval(classes) and classes.frac().any() and ((classes.sum(dim=1) - 1).abs() < 0.01).all():
        raise InputError("the class logits are probabilities; give the values from before the softmax")
    # An untrained head's logits hardly vary, so those of a few findings can all be there by chance.
    if _in_unit_interval(findings) and (findings.shape[1] > 3 or findings.max() - findings.min() > 0.25):
        raise InputError(
            "the finding logits all lie from 0 to 1, as probabilities do; give those from before the sigmoid"
        )


def _in_unit_interval(values: Tensor) -> bool:
    return values.numel() > 3 and bool(values.min() >= 0 and 0 < values.max() <= 1)


class _Keywords(Mapping[str, Any]):
    """A context that remembers which of its keywords nothing has read."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given, self.unread = given, set(given)

    def __getitem__(self, keyword: str) -> Any:
        self.unread.discard(keyword)
        return self._given[keyword]

    def __iter__(self) -> Iterator[str]:
        return iter(self._given)

    def __len__(self) -> int:
        return len(self._given)
