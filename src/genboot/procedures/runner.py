"""The one runner: it streams a plan's blocks of weights through the chosen solver."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from genboot.arrays import Array
from genboot.generator.audit import Audit
from genboot.solvers import (
    OUTER_TOLERANCE,
    ExactSolver,
    Solutions,
    Solver,
    block_size,
    run_blocks,
    split,
)
from genboot.weights import Plan
from genboot.xla import accelerated, device_batch

if TYPE_CHECKING:  # a dataclass's field would resolve a lazy import
    from genboot.generator.generator import Generator

_EXTREMES = 32


@dataclass(frozen=True, eq=False)
class Runner:
    """A procedure's weights, and the solver chosen for them.

    Attributes:
        generator: Audited on `plan`, or None for the exact solver.
        fallback: Under "auto", the plan to solve exactly if the generator proves unsafe.
    """

    exact: ExactSolver
    plan: Plan
    generator: Generator | None = None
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
        size = min(block_size(width), max(1, int(0.5 / self.fit_cost)))
        return min(device_batch(size, width) if self._on_device else size, room)

    @property
    def _on_device(self) -> bool:
        return bool(self.generator or self.exact.uses_jax) and accelerated()

    @property
    def fit_cost(self) -> float:
        """The cost of one weight vector, over the whole grid."""
        if self.generator is None:
            return self.exact.fit_cost(len(self.plan.grid))
        return len(self.plan.grid) * self.generator.problem.draw_cost()

    def stream(
        self, job: Callable[[Any], Any], blocks: Sequence[Any], n_fits: float, label: str
    ) -> Iterator[Any]:
        """Yield `job(block)` in order. Each solves about `n_fits` weight vectors, and reduces.

        A job is sent to workers with all that it refers to, which must not include the runner.
        """
        return run_blocks(job, blocks, n_fits * self.fit_cost, self.n_jobs, self.progress, label)

    def solver(self, tolerance: float = OUTER_TOLERANCE, alone: bool = False) -> Solver:
        """The chosen solver, light enough to send to workers. `alone` leaves out the exact one."""
        generator, grid = self.generator, self.plan.grid
        if generator and (alone or generator.problem.reads_data):
            return generator.solver(grid, None)
        exact = self.exact.for_resampling(self.plan.sampler, grid, tolerance)
        return generator.solver(grid, exact) if generator else exact

    def refit(
        self, tolerance: float = OUTER_TOLERANCE, alone: bool = False
    ) -> Callable[..., Solutions]:
        """Maps weights as the sampler draws them, and any starts, to the fits over the grid."""
        solver, grid, units = self.solver(tolerance, alone), self.plan.grid, self.plan.sampler.units
        if self.generator and self.generator.problem.reads(units):
            return lambda weights, starts: solver.solve(weights, grid, starts)
        if solve_units := getattr(solver, "solve_units", None):
            return lambda weights, starts: solve_units(weights, grid, starts)
        return lambda weights, starts: solver.solve(units.expand(weights), grid, starts)

    def facts(self) -> dict[str, str]:
        """What a summary says about the solver."""
        solver = self.generator.facts() if self.generator else {"Solver": "exact"}
        return self.plan.facts() | solver | {"Seed": str(self.plan.sampler.seed)}

    def replicates(self, indices: range, may_change: bool = True) -> tuple[Runner, Solutions]:
        """Solve outer replicates. Returns the runner that did, which "auto" may have changed."""
        exact, generator = replace(self, generator=None), self.generator
        if generator is None:
            return self, self._solve(indices)
        if self.plan.nested and generator.audit.reach and not self.plan.subgroups:
            # The outer replicates of a double bootstrap are few, and they decide its limits.
            solutions = exact._solve(indices)
        else:
            solutions = self._solve(indices)
            if (far := self._far(generator, solutions)).any():  # few, so they are solved together
                solved = replace(exact, progress=False)._solve(np.asarray(indices)[far])
                solutions = solutions.replaced(far, solved)
        if self.fallback is None or not solutions.status.any():
            return self, solutions
        if not may_change:  # earlier draws fix the weights, so only the solver can give way
            return self, exact._solve(indices)
        runner = replace(self, plan=self.fallback, generator=None, fallback=None)
        return runner, runner._solve(indices)

    def _far(self, generator: Generator, solutions: Solutions) -> Array:
        """Mark the draws beyond the audit's reach or, under "auto" with no reach, the farthest."""
        if generator.audit.reach is not None or self.fallback is None:
            return solutions.status[:, 0] != 0
        # A network is least sure far from its training weights, and hides any failure there.
        fits = solutions.coefficients.reshape(len(solutions.status), -1)
        scores = np.abs(fits - fits.mean(0)) / (fits.std(0) + 1e-300)
        distance = np.nan_to_num(scores, nan=np.inf).max(1)
        return distance >= np.sort(distance)[-_EXTREMES:][0]

    def _solve(self, indices: Any) -> Solutions:
        sampler, refit = self.plan.sampler, self.refit(alone=True)

        def job(places: range) -> Solutions:
            return refit(sampler.outer(indices[places.start : places.stop]), None)

        # A few costly replicates would make one block, and leave every other core idle.
        shared = max(-(-len(indices) // 2), int(0.01 / self.fit_cost))
        size = self.block if self._on_device else min(self.block, shared)
        blocks = split(range(len(indices)), size)
        return Solutions.stacked(list(self.stream(job, blocks, size, "Resampling")))
