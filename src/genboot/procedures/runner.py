"""The one runner: it streams a plan's blocks of weights through the chosen solver."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from genboot.arrays import Array
from genboot.generator.audit import Audit
from genboot.solvers.exact import OUTER_TOLERANCE, ExactSolver
from genboot.solvers.interface import Solutions, Solver
from genboot.solvers.parallel import block_size, run_blocks, split
from genboot.weights.grid import Grid
from genboot.weights.plan import Plan
from genboot.weights.sampler import Sampler
from genboot.weights.units import Units

if TYPE_CHECKING:
    from genboot.generator.generator import Generator

_EXTREMES = 32


@dataclass(frozen=True)
class UnitSolver:
    """A solver fixed to a grid, which takes weights as a sampler draws them."""

    solver: Solver
    grid: Grid
    units: Units | None  # None if the solver reads the units' weights as they are

    def __call__(self, weights: Array, start: Array | None = None) -> Solutions:
        rows = weights if self.units is None else self.units.expand(weights)
        return self.solver.solve(rows, self.grid, start)


@dataclass(frozen=True, eq=False)
class Runner:
    """A procedure's weights, and the solver chosen for them.

    Attributes:
        generator: Audited on `plan`, or None for the exact solver.
        fallback: Under "auto", the plan to solve exactly if the generator proves unsafe.
    """

    exact: ExactSolver
    plan: Plan
    generator: "Generator | None" = None
    fallback: Plan | None = None
    n_jobs: int | None = None
    progress: bool | None = None

    @property
    def method(self) -> str:
        return "exact" if self.generator is None else "generator"

    @property
    def audit(self) -> Audit | None:
        return self.generator.audit if self.generator else None

    @property
    def block(self) -> int:
        """Replicates to a block."""
        width = self.generator.problem.n_inputs if self.generator else len(self.exact.model.rows)
        room = max(1, 2**22 // (len(self.plan.grid) * len(self.exact.model.terms)))
        return min(block_size(width), room, max(1, int(0.5 / self.fit_cost)))

    @property
    def fit_cost(self) -> float:
        """The cost of one weight vector, over the whole grid."""
        if self.generator is None:
            return self.exact.fit_cost(len(self.plan.grid))
        return len(self.plan.grid) * self.generator.problem.draw_cost()

    def stream(
        self, job: Callable[[Any], Any], blocks: Sequence[Any], n_fits: float, label: str
    ) -> Iterator[Any]:
        """Yield `job(block)` in order. Each solves about `n_fits` weight vectors, and reduces."""
        return run_blocks(job, blocks, n_fits * self.fit_cost, self.n_jobs, self.progress, label)

    def solver(self, tolerance: float = OUTER_TOLERANCE) -> UnitSolver:
        """The chosen solver, light enough to send to workers."""
        sampler, grid = self.plan.sampler, self.plan.grid
        if self.generator is None:
            solver = self.exact.for_resampling(sampler, grid, tolerance)
            return UnitSolver(solver, grid, sampler.units)
        units = None if self.generator.problem.takes_groups else sampler.units
        return UnitSolver(self.generator.solver(grid), grid, units)

    def facts(self) -> dict[str, str]:
        """What a summary says about the solver."""
        solver = self.generator.facts() if self.generator else {"Solver": "exact"}
        return self.plan.facts() | solver | {"Seed": str(self.plan.sampler.seed)}

    def replicates(self, indices: range, may_change: bool = True) -> tuple["Runner", Solutions]:
        """Solve outer replicates. Returns the runner that did, which "auto" may have changed."""
        solutions = self._solve(indices)
        if self.generator is None or self.fallback is None:
            return self, solutions
        # A network is least sure far from its training weights, and hides any failure there.
        fits = solutions.coefficients.reshape(len(indices), -1)
        distance = np.abs(fits - fits.mean(axis=0)) / (fits.std(axis=0) + 1e-300)
        extremes = np.sort(np.argsort(distance.max(axis=1))[-_EXTREMES:])
        exact = replace(self, generator=None, progress=False)._solve(
            indices.start + extremes, solutions.coefficients[extremes]
        )
        if np.isfinite(fits).all() and not exact.status.any():
            solutions.coefficients[extremes] = exact.coefficients
            return self, solutions
        if not may_change:  # earlier draws fix the weights, so only the solver can give way
            return self, replace(self, generator=None)._solve(indices)
        runner = replace(self, plan=self.fallback, generator=None, fallback=None)
        return runner, runner._solve(indices)

    def _solve(self, indices: Any, starts: Array | None = None) -> Solutions:
        job = _OuterJob(self.plan.sampler, self.solver(), indices, starts)
        blocks = split(range(len(indices)), self.block)
        return Solutions.stacked(list(self.stream(job, blocks, self.block, "Resampling")))


@dataclass(frozen=True)
class _OuterJob:
    sampler: Sampler
    solver: UnitSolver
    indices: range | Array
    starts: Array | None

    def __call__(self, places: range) -> Solutions:
        block = np.s_[places.start : places.stop]
        starts = None if self.starts is None else self.starts[block]
        return self.solver(self.sampler.outer(self.indices[block]), starts)
