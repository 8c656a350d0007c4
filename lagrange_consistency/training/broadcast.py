"""Under `torchrun` the first rank runs the study and writes. The others train what it broadcast."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from lagrange_consistency.data.dataset import Dataset
from lagrange_consistency.errors import InputError, TrainingError
from lagrange_consistency.training import ranks
from lagrange_consistency.training.defaults import Plan
from lagrange_consistency.training.methods import Method
from lagrange_consistency.training.trainer import Trainer
from lagrange_consistency.training.validation import Validator

Finish = tuple[list[dict[str, Tensor]], Tensor]
_ON_EVERY_RANK = InputError, TrainingError  # within an order, all ranks meet these at the same step


@dataclass(frozen=True)
class TrainingRequest:
    """Train from `state`, or from nothing, up to step `until`, or else to the end of the finish."""

    fold: int | None
    plan: Plan
    seed: int
    method: Method
    state: dict[str, Any] | None
    until: int | None

    def carry_out(
        self,
        dataset: Dataset,
        validator: Validator,
        on_step: Callable[[Trainer], None] = lambda trainer: None,
    ) -> tuple[Trainer, Finish | None]:
        trainer = Trainer(dataset, validator, self.plan, self.seed, self.method)
        if self.state:
            trainer.load_state_dict(self.state)
        trainer.run(self.plan.steps if self.until is None else self.until, on_step)
        return trainer, trainer.finish() if self.until is None else None


@contextmanager
def leading(identity: str) -> Iterator[None]:
    """For the first rank: the block in which it gives broadcast. The others end as it does."""
    ranks.close_at_exit(False)
    ranks.announce(identity)
    try:
        yield
    except _ON_EVERY_RANK as error:  # after any other they may be in mid-step, and not listen
        _end(error)
        raise
    _end(None)


def follow(identity: str, data_of: Callable[[TrainingRequest], tuple[Dataset, Validator]]) -> None:
    ranks.close_at_exit(False)
    if ranks.announce() != identity:
        raise InputError(f"rank {ranks.own()} has other images, labels or settings than rank 0")
    while isinstance(message := ranks.announce(), TrainingRequest):
        with suppress(*_ON_EVERY_RANK):  # the first rank decides what follows
            message.carry_out(*data_of(message))
    ranks.close_at_exit(True)
    if message is not None:
        raise message


def _end(error: Exception | None) -> None:
    ranks.announce(error)
    ranks.close_at_exit(True)
