"""What one kind of model gives the networks, the training and the audit, which all kinds share."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol

import numpy as np

from genboot.arrays import Array
from genboot.generator.audit import SMOOTH_LIMITS, Audit, Comparison, Limits, measure
from genboot.generator.domain import Domain
from genboot.solvers import ExactSolver
from genboot.weights import Grid, Plan, Point


class Task(Protocol):
    """A float32 JAX pytree. It works in coordinates δ (B, p), in standard errors or thereabouts."""

    def load(self, weights: Any, position: Any) -> Any:
        """Prepare for weights (B, m) of mean 1, at one position in the `Domain`."""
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


class TrainingProblem(ABC):
    """A model and a plan, made ready for a network. Making one is cheap; `task` does the work."""

    limits: ClassVar[Limits] = SMOOTH_LIMITS
    goal: ClassVar[float] = 0.15  # training stops at this share of the audit's limits
    learning_rate: ClassVar[float] = 1e-2
    batch: ClassVar[int] = 64
    n_validation: ClassVar[int] = 96
    n_audit: ClassVar[int] = 256
    takes_groups: ClassVar[bool] = False  # whether the task reads weights by subgroup or by row

    def __init__(self, exact: ExactSolver, plan: Plan) -> None:
        self.exact, self.plan, self.model = exact, plan, exact.model
        self.domain = Domain.of(plan.grid)

    @staticmethod
    @abstractmethod
    def supports(exact: ExactSolver, plan: Plan) -> bool:
        """Whether it serves this solver's model under this plan."""

    @property
    @abstractmethod
    def task(self) -> Task:
        """The task, with NumPy leaves. Subclasses cache it."""

    @abstractmethod
    def frame(self, point: Point) -> tuple[Array, Array]:
        """`centre` and `basis` in `θ = centre + basis @ δ`. A 1-d basis is a diagonal."""

    @abstractmethod
    def initial(self, rng: np.random.Generator) -> dict[str, Array]:
        """The anchored network's parameters before training."""

    @abstractmethod
    def draw_cost(self) -> float:
        """The cost of one draw at one point, in the exact solvers' unit."""

    @abstractmethod
    def training_cost(self) -> float:
        """The cost of compiling, training and the audit."""

    def cost(self, plan: Plan) -> float:
        """The cost of training and then serving a whole plan."""
        return self.training_cost() + plan.n_fits * len(plan.grid) * self.draw_cost()

    @property
    def n_inputs(self) -> int:
        return self.plan.sampler.units.count if self.takes_groups else len(self.model.rows)

    def inputs(self, plan: Plan, weights: Array) -> Array:
        """What the task reads, for weights drawn for a plan's units."""
        return weights if self.takes_groups else plan.sampler.units.expand(weights)

    def guesses(self, weights: Array) -> Array | None:
        """Starts (B, 1, p) for the exact solves that check a network. They owe nothing to it."""
        return None

    def check_grid(self, plan: Plan, thorough: bool) -> Grid:
        """The points at which to validate or, when `thorough`, to audit."""
        return Domain.of(plan.grid).spread(8 if thorough else 4)

    def measure(self, comparisons: list[Comparison]) -> Audit:
        """Judge a network's answers."""
        return measure(comparisons, self.limits, self.model.terms, self.coordinates)

    def coordinates(self, fits: Array, grid: Grid) -> Array:
        """What is audited beside the terms, for fits (B, K, p): the whitened coordinates."""
        frames = map(self.frame, grid)
        return np.hstack(
            [
                (fits[:, k] - centre) @ np.linalg.inv(basis).T
                for k, (centre, basis) in enumerate(frames)
            ]
        )
