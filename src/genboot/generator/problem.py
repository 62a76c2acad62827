"""What one kind of model gives the networks, the training and the audit, which all kinds share."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol

import numpy as np

from genboot.arrays import Array
from genboot.generator.audit import SMOOTH_LIMITS, Audit, Comparison, Limits, measure
from genboot.generator.domain import Domain
from genboot.solvers import ExactSolver
from genboot.weights import Grid, Plan, Point, Units


class Task(Protocol):
    """A float32 JAX pytree. It works in coordinates δ (B, p), in standard errors or thereabouts."""

    def load(self, weights: Any, position: Any) -> Any:
        """Prepare for weights (B, m) of mean 1, at one position (2,) in the `Domain`."""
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
    """A model and a plan, made ready for a network. Making one is cheap; `task` does the work.

    Attributes:
        reads_data: Whether each draw passes over the rows.
        by_rows: Whether it is an expansion over subgroups of rows that each have their own loss.
        goal: Training stops at this share of the audit's limits.
        first_cycle: Steps in the anchored network's first cycle of training.
        units: Those whose weights the task reads, or None if it reads each row's.
    """

    limits: ClassVar[Limits] = SMOOTH_LIMITS
    reads_data: ClassVar[bool] = True
    goal: ClassVar[float] = 0.15
    learning_rate: ClassVar[float] = 1e-2
    first_cycle: ClassVar[int] = 50
    batch: ClassVar[int] = 64
    n_validation: ClassVar[int] = 96
    n_audit = 256
    by_rows = False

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
        """`centre` and `basis` in `θ = centre + basis @ δ`."""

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

    def step_cost(self) -> float:
        """The cost of one step of training."""
        return 4 * self.batch * self.draw_cost()

    @property
    def units(self) -> Units | None:
        return None

    @property
    def n_inputs(self) -> int:
        return self.units.count if self.units else len(self.model.rows)

    def reads(self, units: Units) -> bool:
        """Whether it takes these units' weights as they are drawn."""
        own = self.units
        return own is not None and (own is units or np.array_equal(own.labels, units.labels))

    def inputs(self, plan: Plan, weights: Array) -> Array:
        """What its solver takes, for weights drawn for a plan's units."""
        return weights if self.reads(plan.sampler.units) else plan.sampler.units.expand(weights)

    def stage(self, parameters: dict[str, Any]) -> str:
        """What a summary calls the anchored network that has these parameters."""
        return "steps on the data's score"

    def trainable(
        self,
        parameters: dict[str, Any],
        rng: np.random.Generator,
        width: int | None,
        depth: int | None,
    ) -> dict[str, Array]:
        """The anchored network's parameters, with any that only training needs."""
        return parameters

    def unit_factors(self) -> tuple[Array, Array] | None:
        """Each unit's score, and the leading factor of its Hessian, if they are known."""
        return None

    def derived(self, parameters: dict[str, Any]) -> dict[str, Array]:
        """The parts of parameters that come from each unit's data, which a file must not hold."""
        return {}

    def loss_gradients(self, delta: Array, weights: Array) -> tuple[Array, Array]:
        """The objective's values and gradients, for a task that does not read the data."""
        raise NotImplementedError

    def guesses(self, weights: Array) -> Array | None:
        """Starts (B, 1, p) for the exact solves that check a network. They owe nothing to it."""
        return None

    def check_grid(self, plan: Plan, thorough: bool) -> Grid:
        """The points at which to validate or, when `thorough`, to audit."""
        domain = Domain.of(plan.grid)
        both = not domain.lam.single and not domain.eta.single
        return domain.spread(3 + thorough if both else 4 + 4 * thorough)

    def measure(self, comparisons: list[Comparison]) -> Audit:
        """Judge a network's answers."""
        terms, floor = self.model.terms, self.least_spread()
        return measure(comparisons, self.limits, terms, self.coordinates, floor)

    def least_spread(self) -> Array | None:
        """(p,) a floor for sparse fits, in which a term that is nearly always 0 has no spread.

        At that spread, the audit's limit equals the tolerance of exact draws.
        """
        return None

    def coordinates(self, fits: Array, grid: Grid) -> Array:
        """What is audited beside the terms, for fits (B, K, p): the whitened coordinates."""
        frames = map(self.frame, grid)
        return np.hstack(
            [
                (fits[:, k] - centre) @ np.linalg.inv(basis).T
                for k, (centre, basis) in enumerate(frames)
            ]
        )
