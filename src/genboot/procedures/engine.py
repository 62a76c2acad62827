"""The choice of solver, which every procedure shares, and the outer replicates that it gives."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError, warn
from genboot.generator import choose
from genboot.generator.audit import Audit
from genboot.generator.demand import Demand
from genboot.limits import require_choice
from genboot.solvers.exact import OUTER_TOLERANCE, ExactSolver
from genboot.solvers.interface import Solutions, Solver
from genboot.solvers.parallel import block_size, run_blocks, split
from genboot.weights.sampler import Sampler
from genboot.weights.units import Units

if TYPE_CHECKING:
    from genboot.generator.generator import Generator

_EXTREMES = 32


@dataclass(frozen=True)
class UnitSolver:
    """A solver fixed to a grid, which takes weights as a sampler draws them."""

    solver: Solver
    grid: Array
    units: Units | None  # None if the solver reads the units' weights as they are

    def __call__(self, weights: Array, start: Array | None = None) -> Solutions:
        rows = weights if self.units is None else self.units.expand(weights)
        return self.solver.solve(rows, self.grid, start)


@dataclass(frozen=True, eq=False)
class Engine:
    """A procedure's weights, and the solver chosen for them.

    Attributes:
        generator: Audited on `demand`, or None for the exact solver.
        fallback: Under "auto", the demand to solve exactly if the generator proves unsafe.
    """

    exact: ExactSolver
    demand: Demand
    generator: "Generator | None" = None
    fallback: Demand | None = None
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
        width = self.generator.blueprint.n_inputs if self.generator else len(self.exact.model.rows)
        room = max(1, 2**22 // (len(self.demand.grid) * len(self.exact.model.terms)))
        return min(block_size(width), room, max(1, int(0.5 / self.seconds)))

    @property
    def seconds(self) -> float:
        """Rough time for one replicate."""
        if self.generator is None:
            return self.exact.seconds(len(self.demand.grid))
        return self.generator.blueprint.seconds(1) - self.generator.blueprint.seconds(0)

    def solver(self, tolerance: float = OUTER_TOLERANCE) -> UnitSolver:
        """The chosen solver, light enough to send to workers."""
        sampler, grid = self.demand.sampler, self.demand.grid
        if self.generator is None:
            solver = self.exact.for_resampling(sampler, grid, tolerance)
            return UnitSolver(solver, grid, sampler.units)
        units = None if self.generator.blueprint.takes_groups else sampler.units
        return UnitSolver(self.generator.solver(grid), grid, units)

    def facts(self) -> dict[str, str]:
        """What a summary says about the solver."""
        solver = self.generator.facts() if self.generator else {"Solver": "exact"}
        return self.demand.facts() | solver | {"Seed": str(self.demand.sampler.seed)}

    def replicates(self, indices: range, may_change: bool = True) -> tuple["Engine", Solutions]:
        """Solve outer replicates. Returns the engine that did, which "auto" may have changed."""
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
        engine = replace(self, demand=self.fallback, generator=None, fallback=None)
        return engine, engine._solve(indices)

    def _solve(self, indices: Any, starts: Array | None = None) -> Solutions:
        job = _OuterJob(self.demand.sampler, self.solver(), indices, starts)
        blocks, seconds = split(range(len(indices)), self.block), self.block * self.seconds
        parts = run_blocks(job, blocks, seconds, self.n_jobs, self.progress, "Resampling")
        return Solutions.stacked(list(parts))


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


def choose_engine(
    exact: ExactSolver,
    demand: Demand,
    n_outer: int,
    n_inner: int = 0,
    *,
    method: Any = "auto",
    n_subgroups: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Engine:
    """Settle a procedure's `method` and `n_subgroups`, from sizes and audits, never a clock."""
    if not isinstance(method, str):
        demand, generator = _supplied(exact, demand, method, n_subgroups)
    else:
        require_choice("method", method, ("auto", "exact", "generator"))
        demand = choose.requested_groups(exact, demand, n_subgroups)
        engine = Engine(exact, demand, None, None, n_jobs, progress)
        if method == "exact":
            return engine
        if method == "auto":
            return _quicker(engine, n_outer, n_inner, n_subgroups == "auto")
        if n_subgroups == "auto":
            demand = choose.automatic_groups(exact, demand)
        generator = _trained(exact, demand, progress)
    if not generator.audit.passed:
        warn(f"The generator's audit {generator.audit}. Use method='auto' or 'exact'.")
    elif exact.failure_likely(demand.sampler, n_outer, n_inner):
        warn(
            "Some resamples may lose a level, or all of its events, and the generator returns "
            "finite values for those too. Use method='auto' or 'exact' to have them counted."
        )
    return Engine(exact, demand, generator, None, n_jobs, progress)


def _quicker(engine: Engine, n_outer: int, n_inner: int, may_group: bool) -> Engine:
    """The generator, if it is quicker and safe. Otherwise the exact engine that was given."""
    exact, demand = engine.exact, engine.demand
    total = n_outer * (1 + n_inner)
    exact_seconds = total * engine.seconds
    if exact_seconds < exact.quickest_generator or demand.sampler.matrix is not None:
        return engine
    if exact.fit(demand.grid.max()).directions is not None:
        return engine
    from genboot.generator.checking import NoExactSolves
    from genboot.generator.grouped import grouped_seconds

    count = choose.automatic_count(exact, demand) if may_group else None
    if count is None:
        seconds = choose.blueprint_for(exact, demand).seconds(total)
    else:
        seconds = grouped_seconds(exact, count, total)
    if seconds > exact_seconds or exact.failure_likely(demand.sampler, n_outer, n_inner):
        return engine
    grouped = demand if count is None else choose.automatic_groups(exact, demand)
    if choose.blueprint_for(exact, grouped).seconds(total) > exact_seconds:
        return engine
    try:
        generator = _trained(exact, grouped, engine.progress)
    except NoExactSolves:
        return engine
    if not generator.audit.passed:
        return engine
    return replace(engine, demand=grouped, generator=generator, fallback=demand)


def _trained(exact: ExactSolver, demand: Demand, progress: bool | None) -> "Generator":
    from genboot.generator.generator import Generator
    from genboot.generator.training import Schedule

    schedule = Schedule(always=False, progress=progress)
    return Generator.trained(choose.blueprint_for(exact, demand), "anchored", schedule)


def _supplied(
    exact: ExactSolver, demand: Demand, generator: Any, n_subgroups: Any
) -> tuple[Demand, "Generator"]:
    from genboot.generator.generator import Generator

    if not isinstance(generator, Generator):
        raise GenbootError(
            f"method must be 'auto', 'exact', 'generator' or a trained generator, not "
            f"{type(generator).__name__}."
        )
    model = exact.model
    if generator.model is not model and generator.model.fingerprint() != model.fingerprint():
        raise GenbootError(
            "This generator was trained on other data or another model. Use its own, which is "
            "generator.model, or train one for this model."
        )
    groups = generator.blueprint.demand.subgroups
    if groups is None:
        demand = choose.requested_groups(exact, demand, n_subgroups)
    elif n_subgroups in ("auto", groups.units.count) and demand.sampler.scheme.exchangeable:
        demand = demand.grouped(groups)
    else:
        raise GenbootError(
            f"This generator serves only weights drawn for its own {groups.units.count} subgroups. "
            "Train one with n_subgroups=None for row weights."
        )
    return demand, generator.audited_on(demand)
