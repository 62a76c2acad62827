"""What one kind of model gives the networks, the training and the audit, which all kinds share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.generator.audit import SMOOTH_LIMITS, Audit, Comparison, Limits, measure
from genboot.generator.demand import Demand
from genboot.solvers.exact import ExactSolver


class Task(Protocol):
    """A float32 JAX pytree. It works in coordinates δ (B, p), in standard errors or thereabouts."""

    def load(self, weights: Any, position: Any) -> Any:
        """Prepare for weights (B, m) of mean 1, at one `Span` position."""
        ...

    def objective(self, delta: Any, loaded: Any) -> Any:
        """(B,) the weighted loss, scaled so that its curvature in δ is about 1."""
        ...

    def first_order(self, loaded: Any) -> Any:
        """δ by the normal approximation."""
        ...

    def anchored(self, parameters: Any, loaded: Any) -> Any:
        """δ by the anchored network."""
        ...


@dataclass(frozen=True)
class Span:
    """A range of λ (on the log scale) or η, mapped to positions from −1 to 1."""

    low: float
    high: float
    logarithmic: bool

    @property
    def single(self) -> bool:
        return not self.low < self.high  # NaN, for no η, is single too

    def position(self, values: Array) -> Array:
        """The positions of grid values, refusing any outside the range."""
        slack = 1e-9 * max(abs(self.low), abs(self.high) * (not self.logarithmic))
        outside = (values < self.low - slack) | (values > self.high * (1 + 1e-9) + slack)
        if outside.any():
            name = "lam" if self.logarithmic else "eta"
            trained = f"{self.low:g}" + ("" if self.single else f" to {self.high:g}")
            raise GenbootError(
                f"{name} = {values[outside][0]:g} is outside the generator's trained range "
                f"({trained}). Train one for it, or use the exact solver."
            )
        if self.single:
            return np.zeros(len(values))
        ends, scale = np.array([self.low, self.high]), np.log if self.logarithmic else np.asarray
        return np.interp(scale(values), scale(ends), [-1, 1])

    def spread(self, count: int) -> Array:
        """Values at evenly spaced positions, the ends included."""
        if self.single:
            return np.array([self.low])
        return (np.geomspace if self.logarithmic else np.linspace)(self.low, self.high, count)


class Blueprint(ABC):
    """A model and a demand, made ready for a network. Making one is cheap; `task` does the work."""

    limits: ClassVar[Limits] = SMOOTH_LIMITS
    goal: ClassVar[float] = 0.15  # training stops at this share of the audit's limits
    learning_rate: ClassVar[float] = 1e-2
    batch: ClassVar[int] = 64
    n_validation: ClassVar[int] = 96
    n_audit: ClassVar[int] = 256
    takes_groups: ClassVar[bool] = False  # whether the task reads weights by subgroup or by row

    def __init__(self, exact: ExactSolver, demand: Demand) -> None:
        self.exact, self.demand, self.model = exact, demand, exact.model
        grid = demand.grid
        self.span = Span(float(grid.min()), float(grid.max()), self.model.penalty is not None)
        if self.span.logarithmic and self.span.low == 0 < self.span.high:
            raise GenbootError("A generator's range of lambdas must stay above 0.")

    @property
    @abstractmethod
    def task(self) -> Task:
        """The task, with NumPy leaves. Subclasses cache it."""

    @abstractmethod
    def frame(self, value: float) -> tuple[Array, Array]:
        """`centre` and `basis` in `θ = centre + basis @ δ`. A 1-d basis is a diagonal."""

    @abstractmethod
    def initial(self, rng: np.random.Generator) -> dict[str, Array]:
        """The anchored network's parameters before training."""

    @abstractmethod
    def seconds(self, n_replicates: int) -> float:
        """Rough time, from sizes alone, to train, audit and then draw over the demand's grid."""

    @property
    def n_inputs(self) -> int:
        return self.demand.sampler.units.count if self.takes_groups else len(self.model.rows)

    def inputs(self, demand: Demand, weights: Array) -> Array:
        """What the task reads, for weights drawn for a demand's units."""
        return weights if self.takes_groups else demand.sampler.units.expand(weights)

    def guesses(self, weights: Array) -> Array | None:
        """Starts (B, 1, p) for the exact solves that check a network. They owe nothing to it."""
        return None

    def check_grid(self, demand: Demand, thorough: bool) -> Array:
        """The grid values at which to validate or, when `thorough`, to audit."""
        span = Span(float(demand.grid.min()), float(demand.grid.max()), self.span.logarithmic)
        return span.spread(8 if thorough else 4)

    def measure(self, comparisons: list[Comparison]) -> Audit:
        """Judge a network's answers."""
        return measure(comparisons, self.limits, self.model.terms, self.coordinates)

    def coordinates(self, fits: Array, grid: Array) -> Array:
        """What is audited beside the terms, for fits (B, K, p): the whitened coordinates."""
        frames = map(self.frame, grid)
        return np.hstack(
            [
                (fits[:, k] - centre) @ np.linalg.inv(basis).T
                for k, (centre, basis) in enumerate(frames)
            ]
        )
