"""Dual schemes: the rules by which Cooper moves the Lagrange multipliers."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple

import cooper
import numpy as np
import torch
from cooper.penalty_coefficients import MultiplicativePenaltyCoefficientUpdater, PenaltyCoefficientUpdater
from torch import Tensor

from lagrange_consistency.errors import InputError, suggest


class DualInputs(NamedTuple):
    """What a dual scheme knows at an update. Each array has one value for each rate."""

    rates: np.ndarray  # NaN where no image counts; that rate's multiplier then stays as it is
    targets: np.ndarray
    eps: np.ndarray
    multipliers: np.ndarray
    updates: int  # so far, this one included


@dataclass(frozen=True, kw_only=True)
class DualScheme:
    """The base class of dual schemes. A scheme is a frozen value whose fields are its settings.

    As it stands it is projected gradient ascent. A subclass overrides `optimizer`, `strict_violation`,
    `formulation` or several of them. It holds no state: the budget keeps and saves the optimiser's.

    Attributes:
        step_size: The learning rate of the dual optimiser.
        start: The multipliers' value before the first update.
        cap: The largest value that a multiplier can take.
        name: The name in logs and saved states. It is the class's name unless the class sets it.
        step_sizes: The range in which a search should try `step_size`, on a log scale.
        formulation: The Cooper formulation that turns surrogates and multipliers into the loss.
    """

    step_size: float = 10.0
    start: float = 0.0
    cap: float = 30.0

    name: ClassVar[str] = "DualScheme"
    step_sizes: ClassVar[tuple[float, float]] = (1.0, 300.0)
    formulation: ClassVar[type[cooper.formulations.Formulation]] = cooper.formulations.Lagrangian

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def __post_init__(self) -> None:
        self._require(0 < self.step_size < math.inf, "step_size above 0")
        self._require(0 <= self.start <= self.cap and self.cap > 0, "cap above 0, and start from 0 to cap")

    def settings(self) -> dict[str, Any]:
        """Return the scheme's name and its fields, for a log."""
        return {"name": self.name, **asdict(self)}

    def optimizer(self, multipliers: Iterable[Tensor]) -> torch.optim.Optimizer:
        """Build the optimiser of the multipliers. It must have `maximize=True`."""
        return torch.optim.SGD(multipliers, lr=self.step_size, maximize=True)

    def strict_violation(self, inputs: DualInputs) -> np.ndarray:
        """Return the gradient that the optimiser ascends: Cooper's `strict_violation`."""
        return inputs.rates - inputs.targets

    def initial_penalty(self) -> float:
        """Return the first penalty coefficient, for a formulation that has one."""
        return self.step_size

    def penalty_updater(self) -> PenaltyCoefficientUpdater | None:
        """Build what changes the penalty coefficients after each update, or return None to fix them."""
        return None

    def rescale(self, multipliers: Tensor, tightening: Tensor) -> Tensor:
        """Return the multipliers to go on from when each eps is divided by `tightening`."""
        return multipliers

    def loss(self, surrogates: Tensor, multipliers: Tensor, penalties: Tensor, violations: Tensor) -> Tensor:
        """Return the formulation's term of the primal Lagrangian. All arguments are [M].

        A quadratic formulation depends on the violation's value, and a surrogate is not a rate. So there
        Cooper's `violation` has the surrogate's gradient, and the value of the last strict `violations`.
        """
        formulation, factors = self.formulation(cooper.ConstraintType.INEQUALITY), {}
        factors["multiplier"] = _Factor(multipliers)
        if formulation.expects_penalty_coefficient:
            factors["penalty_coefficient"] = _Factor(penalties)
            surrogates = surrogates - surrogates.detach() + violations
        state = cooper.ConstraintState(violation=surrogates)
        term = formulation.compute_contribution_to_primal_lagrangian(state, **factors)
        assert term is not None  # only a state that is kept out of the primal update has none
        return term.lagrangian_contribution

    def _require(self, holds: bool, what: str) -> None:
        if not holds:
            raise InputError(f"a dual scheme needs {what}, not {self}")


@dataclass(frozen=True, kw_only=True)
class Relative(DualScheme):
    """Ascent whose error is relative to the target and whose step is relative to the multiplier.

    A rate falls roughly as a power of its multiplier, so one setting suits every eps and every scale of
    surrogate. Clipping the error keeps a model that has not learnt yet from winding its multipliers up.

    Attributes:
        step_size: The largest share by which one update changes a multiplier.
        offset: Added to a multiplier to scale its step, so that it can reach zero and leave it.
        aim: The share of the target to aim at, so that several noisy rates are often within theirs at once.
        patience: The number of updates until multipliers fall as fast as they rise. They fall slowly at
            first because the rules also supervise unlabelled images, even where the budget is loose.
        steepness: The multiplier that a budget needs grows about as this power of 1 / eps.
    """

    step_size: float = 0.2
    start: float = 0.7
    offset: float = 0.02
    aim: float = 0.9
    patience: int = 40
    steepness: float = 1.5

    name = "relative"
    step_sizes = (0.05, 0.8)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.offset > 0 and self.patience > 0, "offset and patience above 0")
        self._require(0 < self.aim <= 1, "aim above 0 and at most 1")

    def strict_violation(self, inputs: DualInputs) -> np.ndarray:
        rates, targets, eps, multipliers, updates = inputs
        error = (rates - self.aim * targets) / np.maximum(targets, eps / 4)
        fall = min(1, (updates / self.patience) ** 2)
        rise = np.where(rates > targets, 1, 0)  # only a rate over its target raises its multiplier
        return error.clip(-fall, rise).astype(np.float32) * (multipliers + self.offset)

    def rescale(self, multipliers: Tensor, tightening: Tensor) -> Tensor:
        return multipliers * tightening**self.steepness

    def loss(self, surrogates: Tensor, multipliers: Tensor, penalties: Tensor, violations: Tensor) -> Tensor:
        # Cooper's Lagrangian, rounded as `FixedWeights` rounds it. Cooper's own is a matrix product.
        return (surrogates * multipliers).sum()


@dataclass(frozen=True, kw_only=True)
class Ascent(DualScheme):
    """Projected gradient ascent: `multiplier += step_size * (rate - target)`."""

    name = "ascent"


@dataclass(frozen=True, kw_only=True)
class BatchAscent(DualScheme):
    """Projected gradient ascent with steps small enough for a `BatchBudget`, which takes one each batch."""

    step_size: float = 0.5

    name = "batch"
    step_sizes = (0.03, 10.0)


@dataclass(frozen=True, kw_only=True)
class NuPI(DualScheme):
    """Cooper's nuPI, a proportional-integral controller (Sohrabi et al., 2024).

    Attributes:
        step_size: The integral gain, which is the step size of plain ascent.
        proportional: The proportional gain, as a multiple of `step_size`.
        smoothing: The coefficient nu of the moving average of the error that the proportional term sees.
    """

    proportional: float = 2.0
    smoothing: float = 0.5

    name = "nupi"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.proportional >= 0, "proportional of 0 or more")
        self._require(0 <= self.smoothing < 1, "smoothing from 0 to below 1")

    def optimizer(self, multipliers: Iterable[Tensor]) -> torch.optim.Optimizer:
        return cooper.optim.nuPI(
            multipliers,
            lr=self.step_size,
            Kp=torch.tensor(float(self.proportional)),
            ema_nu=self.smoothing,
            init_type=cooper.optim.nuPIInitType.ZEROS,  # Cooper's default jumps on its second step
            maximize=True,
        )


@dataclass(frozen=True, kw_only=True)
class Augmented(DualScheme):
    """Cooper's augmented Lagrangian: ascent, and a quadratic penalty on the violation in the loss.

    Attributes:
        penalty: The first penalty coefficient, as a multiple of `step_size`. At 1 the first steps are
            those of the method of multipliers.
        growth: The factor by which a coefficient grows at each update that finds its rate over the
            target. It returns to its first value once the rate is within the target.
    """

    penalty: float = 1.0
    growth: float = 1.05

    name = "augmented"
    formulation = cooper.formulations.AugmentedLagrangian

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(
            0 < self.penalty < math.inf and self.growth >= 1, "penalty above 0, growth of 1 or more"
        )

    def initial_penalty(self) -> float:
        return self.penalty * self.step_size

    def penalty_updater(self) -> PenaltyCoefficientUpdater:
        return MultiplicativePenaltyCoefficientUpdater(growth_factor=self.growth)


SCHEMES: dict[str, type[DualScheme]] = {each.name: each for each in (Relative, Ascent, NuPI, Augmented)}


def dual_scheme(dual: "str | DualScheme") -> DualScheme:
    """Return the scheme that a name stands for, or an instance as it is. Anything else is refused."""
    if isinstance(dual, DualScheme):
        return dual
    if not isinstance(dual, str):
        raise InputError(f"dual takes a name, such as 'nupi', or an instance of DualScheme, not {dual!r}")
    if dual not in SCHEMES:
        raise InputError(f"unknown dual scheme {dual!r}; {suggest(dual, SCHEMES)}")
    return SCHEMES[dual]()


class _Factor(NamedTuple):
    """A tensor in the form in which a formulation reads a multiplier or a penalty coefficient.

    Cooper's own classes replace their storage and check their values, which a CUDA graph cannot replay.
    """

    value: Tensor
    expects_constraint_features: bool = False

    def __call__(self) -> Tensor:
        return self.value
