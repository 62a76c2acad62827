"""A bootstrap's solved replicates, from which the draws of any quantity follow."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.inference.inner import N_SUMS, inner_sums, reduced
from genboot.inference.sample import Inner, Sample
from genboot.limits import MAX_INNER_REPLICATES, require_room
from genboot.model.model import Model
from genboot.procedures.bootstrap.jackknife import Jackknife
from genboot.procedures.quantity import Quantity
from genboot.procedures.runner import Runner
from genboot.solvers import (
    INNER_TOLERANCE,
    ExactSolver,
    Fit,
    Solutions,
    block_size,
    generic_vectors,
    split,
)
from genboot.weights import Grid, Sampler

_RESOLUTION = 1e-6  # of a quantity's scale


def require_room_for_draws(n_resamples: int, n_inner: int, width: int) -> None:
    """Refuse a result that would not fit in memory."""
    if n_resamples * n_inner > MAX_INNER_REPLICATES:
        raise GenbootError(
            f"n_resamples × n_inner is {n_resamples * n_inner:,}, and the limit is "
            f"{MAX_INNER_REPLICATES:,}. A thousand of each is usually enough."
        )
    columns = width * (N_SUMS if n_inner else 1)
    require_room("The draws", n_resamples, columns, "Ask for fewer resamples or fewer quantities.")


def joined_fit(exact: ExactSolver, grid: Grid) -> Fit:
    """The full fit, with the coefficients at all grid points side by side."""
    fits = [exact.fit(point) for point in grid]
    if len(fits) == 1:
        return fits[0]
    estimates, probes = np.hstack([f.estimate for f in fits]), np.hstack([f.probes for f in fits])
    return Fit(estimates, probes, None)


def without_interval(
    exact: ExactSolver, fit: Fit, quantity: Quantity
) -> tuple[Array, Array, Array]:
    """Mark the values that are undefined, that run off to infinity, and that one unit decides."""
    undefined = np.isnan(quantity.estimate)
    diverging, decided = np.zeros((2, len(undefined)), bool)
    if fit.directions is not None:
        undefined = quantity.moved_by(fit, 0 * fit.estimate)
        diverging = quantity.moved_by(fit, fit.directions[2]) & ~undefined
    if count := len(exact.one_unit_directions):
        # Each level of a quantile process has its own copy of the directions.
        shares = generic_vectors(len(fit.estimate) // exact.one_unit_directions.shape[1], count)
        decided = quantity.moved_by(fit, (shares @ exact.one_unit_directions).ravel())
    return undefined, diverging, decided & ~undefined & ~diverging


@dataclass(frozen=True, eq=False)
class Replicates:
    """The outer fits. Inner ones are not kept: they are drawn again from the seed when needed."""

    runner: Runner
    solutions: Solutions
    n_inner: int
    _jackknives: dict[bool, Jackknife] = field(default_factory=dict)

    @property
    def model(self) -> Model:
        return self.runner.exact.model

    @property
    def sampler(self) -> Sampler:
        return self.runner.plan.sampler

    @cached_property
    def fit(self) -> Fit:
        return joined_fit(self.runner.exact, self.runner.plan.grid)

    def at(self, k: int) -> "Replicates":
        """The same replicates, at one grid point."""
        plan = replace(self.runner.plan, grid=self.runner.plan.grid.taken(k))
        runner = replace(self.runner, plan=plan, fallback=self.runner.fallback and plan)
        return Replicates(runner, self.solutions.at(k), self.n_inner)

    @cached_property
    def by_unit(self) -> "Replicates":
        """With no subgroups. Those are balanced for the coefficients, and for nothing else."""
        runner = self.runner
        if runner.plan.subgroups is None:
            return self
        runner = replace(
            runner, plan=runner.plan.by_unit(self.model.units), generator=None, fallback=None
        )
        return Replicates(*runner.replicates(range(len(self.solutions.status))), self.n_inner)

    def row_weights(self, indices: range | Array) -> Array:
        """(len(indices), n), drawn again from the seed."""
        return self.sampler.units.expand(self.sampler.outer(indices)).astype(float)

    def sample(self, quantity: Quantity, earlier: Sample | None = None) -> Sample:
        """The quantity's draws and inner reductions, carrying on from `earlier` ones."""
        count, width = len(self.solutions.status), len(quantity.estimate)
        require_room_for_draws(count, self.n_inner, width)
        indices = range(len(earlier.draws) if earlier else 0, count)
        resolution = _RESOLUTION * quantity.scale
        draws = self._draws(quantity, indices)
        inner = self._inner(quantity, indices, draws, resolution) if self.n_inner else None
        if earlier:
            draws = np.vstack([earlier.draws, draws])
        if earlier and earlier.inner and inner:
            pairs = zip(vars(earlier.inner).values(), vars(inner).values(), strict=True)
            inner = Inner(*map(np.vstack, pairs))
        draws.flags.writeable = False
        skewness = self.sampler.scheme.skewness
        sample = Sample(quantity.estimate, draws, resolution, skewness, None, inner, self.n_inner)
        withheld = np.any(without_interval(self.runner.exact, self.fit, quantity), axis=0)
        return replace(sample, withheld=withheld) if withheld.any() else sample

    def acceleration(self, quantity: Quantity) -> Array | None:
        """BCa's acceleration, or None if the weights or the model have none."""
        exact, grid, weighted = self.runner.exact, self.runner.plan.grid, quantity.weighted
        if self.sampler.scheme.skewness is None or exact.fit(grid[0]).influence is None:
            return None
        if weighted not in self._jackknives:
            self._jackknives[weighted] = Jackknife(exact, grid, weighted)
        return self._jackknives[weighted].acceleration(quantity)

    def extended(self, more: int) -> "Replicates":
        """With further replicates, from the same weights and solver."""
        count = len(self.solutions.status)
        runner, solutions = self.runner.replicates(range(count, count + more), may_change=False)
        return Replicates(runner, Solutions.stacked([self.solutions, solutions]), self.n_inner)

    def _draws(self, quantity: Quantity, indices: range) -> Array:
        if not quantity.weighted:
            return np.array(quantity.draws(self.solutions.taken(np.s_[indices.start :]), None))
        parts = []
        for rows in split(indices, block_size(len(self.model.rows))):
            solutions = self.solutions.taken(np.s_[rows.start : rows.stop])
            parts.append(quantity.draws(solutions, self.row_weights(rows)))
        return np.vstack(parts)

    def _inner(self, quantity: Quantity, indices: range, draws: Array, resolution: Array) -> Inner:
        runner, n_inner = self.runner, self.n_inner
        size = min(runner.block, max(16, 2**20 // len(resolution)))
        if quantity.weighted:
            size = min(size, block_size(len(self.model.rows)))
        # A block is several outer replicates whole, or a part of one.
        blocks = [
            (outer, inner)
            for outer in split(indices, max(1, size // n_inner))
            for inner in split(range(n_inner), size)
        ]
        sampler, refit, fits = (
            self.sampler,
            runner.refit(INNER_TOLERANCE),
            self.solutions.coefficients,
        )

        def job(block: tuple[range, range]) -> Array:
            outer, inner = block
            pairs = zip(outer, sampler.outer(outer), strict=True)
            parts = [sampler.inner(b, weights, inner, n_inner) for b, weights in pairs]
            weights = parts[0] if len(parts) == 1 else np.vstack(parts)
            solutions = refit(weights, fits[np.repeat(outer, len(inner))])
            rows = sampler.units.expand(weights) if quantity.weighted else None
            values = quantity.draws(solutions, rows).reshape(len(outer), len(inner), -1)
            own = draws[np.subtract(outer, indices.start)]
            return inner_sums(values, own, quantity.estimate, resolution)

        n_fits = size * (1 + 1e-5 * bool(quantity.steps) / runner.fit_cost)  # functions cost too
        parts = runner.stream(job, blocks, n_fits, "Inner resamples")
        sums = np.zeros((indices.stop, N_SUMS, len(resolution)))
        for part, (outer, _) in zip(parts, blocks, strict=True):
            sums[outer] += part
        return reduced(sums[indices.start :], draws, n_inner)
