"""A workspace holds the tensors that steps change. A worker can keep it, with its CUDA graphs, for reuse."""

import copy
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.errors import InputError
from lagrange_consistency.models.network import Network
from lagrange_consistency.models.traits import own_normalisation
from lagrange_consistency.training.defaults import Plan
from lagrange_consistency.training.step import Step
from lagrange_consistency.training.validation import Validator

KEPT_STEPS = 12  # each graph holds the memory of one step
_kept: list["Workspace"] = []  # the process's last one


class Workspace:
    """A workspace is a network, its optimisers and its steps. It serves one training at a time."""

    def __init__(self, dataset: Dataset, validator: Validator, plan: Plan, seed: int) -> None:
        self.dataset, self.validator, self.plan = dataset, validator, plan
        device = torch.device(plan.device)
        self.network = _initial_network(dataset, plan, seed).to(device)
        self.loss = torch.zeros((), device=device)  # a running mean
        groups = _parameter_groups(self.network, plan), [{"params": self.network.heads.parameters()}]
        self.optimizer, self.heads_optimizer = (
            torch.optim.AdamW(own, weight_decay=decay, fused=device.type in ("cpu", "cuda"))
            for own, decay in zip(groups, (plan.weight_decay, 0.0), strict=True)
        )
        self._steps: dict[Hashable, tuple[Step, dict[str, Tensor]]] = {}

    def reset(self, seed: int | None) -> None:
        """Prepare for another training. Without a seed, the weights are left for a checkpoint to replace."""
        if seed is not None:
            self.network.load_state_dict(_initial_network(self.dataset, self.plan, seed).state_dict())
        self.loss.zero_()
        for optimizer in (self.optimizer, self.heads_optimizer):
            for state in optimizer.state.values():
                for value in state.values():
                    value.zero_()

    def load_optimizer(self, saved: dict[str, Any]) -> None:
        """Load the network's optimiser, into the tensors that captured steps already refer to if any do."""
        if not self._steps or not self.optimizer.state:
            self.optimizer.load_state_dict(copy.deepcopy(saved))
            return
        for index, state in self.optimizer.state_dict()["state"].items():
            for name, value in state.items():
                value.copy_(saved["state"][index][name]) if index in saved["state"] else value.zero_()

    def step(self, key: Hashable, term: nn.Module | None, build: Callable[[], Step]) -> Step:
        """Return the kept step for `key`, or build one. Terms of one key must differ in their buffers alone.

        A kept step goes on reading its first term, so `term` moves its values into that one's buffers.
        """
        buffers = dict(term.named_buffers()) if term else {}
        step, kept = self._steps.pop(key) if key in self._steps else (build(), buffers)
        self._steps[key] = step, kept
        if len(self._steps) > KEPT_STEPS:
            del self._steps[next(iter(self._steps))]
        for name, value in buffers.items():
            assert term is not None
            owner, _, own = name.rpartition(".")
            setattr(term.get_submodule(owner), own, kept[name].copy_(value))
        return step


def kept_workspace(dataset: Dataset, validator: Validator, plan: Plan, seed: int, resumes: bool) -> Workspace:
    """Return the process's last workspace if it was for the same data and plan, or else a new one."""
    if _kept and _kept[0].validator is validator and _kept[0].plan == plan:
        _kept[0].reset(None if resumes else seed)
    else:
        _kept.clear()  # first, so that two networks never share the device's memory
        _kept.append(Workspace(dataset, validator, plan, seed))
    return _kept[0]


def _parameter_groups(network: Network, plan: Plan) -> list[dict[str, Any]]:
    """Return the optimiser's groups. A `Step` multiplies the learning rate by a group's `factor`."""
    if plan.head_learning_rate == plan.learning_rate:
        return [{"params": network.parameters()}]
    factor = plan.head_learning_rate / plan.learning_rate
    return [
        {"params": network.backbone.parameters()},
        {"params": network.heads.parameters(), "factor": factor},
    ]


def _initial_network(dataset: Dataset, plan: Plan, seed: int) -> Network:
    torch.default_generator.manual_seed(seed)
    network = plan.network(dataset).build(plan.pretrained, plan.backbone_weights)
    network.precision, network.compiled = plan.precision, _call_compiled if plan.compile else None
    if plan.normalisation == "backbone":
        network.mean[:, 0, 0], network.std[:, 0, 0] = own_normalisation(plan.backbone, len(network.mean))
        return network
    rows = dataset.cohort.rows("train")
    sample = torch.from_numpy(dataset.images[rows[:: max(1, len(rows) // 128)]]).float().flatten(0, 2)
    network.mean[:, 0, 0], network.std[:, 0, 0] = sample.mean(dim=0), sample.std(dim=0).clamp_min(1)
    return network


def _call_compiled(backbone: nn.Module, images: Tensor) -> Tensor:
    try:
        return _compiled()(backbone, images)
    except torch._dynamo.exc.TorchDynamoException as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot compile the backbone: {cause}; leave out --compile") from error


@cache
def _compiled() -> Callable[[nn.Module, Tensor], Tensor]:
    """Compile a function that calls a backbone. Compiling the module itself would rename its weights."""
    return torch.compile(lambda backbone, images: backbone(images), dynamic=False)
