"""A bootstrap's solved replicates, from which the draws of any quantity follow."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.inference.inner import N_SUMS
from genboot.inference.sample import Inner, Sample, Widening
from genboot.inference.survey import SurveySample
from genboot.limits import MAX_INNER_REPLICATES, require_room
from genboot.model.model import Model
from genboot.procedures.bootstrap import correction
from genboot.procedures.bootstrap.jackknife import Jackknife, Moments
from genboot.procedures.bootstrap.nesting import Nesting
from genboot.procedures.quantity import Quantity
from genboot.procedures.runner import Runner
from genboot.solvers import ExactSolver, Fit, Solutions, generic_vectors
from genboot.weights import Grid, Sampler
from genboot.weights.replicates import Replicated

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
    """The outer fits.

    Attributes:
        n_inner: Inner resamples of every one of them.
        automatic: Whether each quantity instead gets the correction that it needs.
    """

    runner: Runner
    solutions: Solutions
    n_inner: int
    automatic: bool = False
    _jackknives: dict[bool, Jackknife] = field(default_factory=dict)
    _nesting: Nesting = field(default_factory=Nesting)

    @property
    def model(self) -> Model:
        return self.runner.exact.model

    @property
    def sampler(self) -> Sampler:
        return self.runner.plan.sampler

    @cached_property
    def fit(self) -> Fit:
        return joined_fit(self.runner.exact, self.runner.plan.grid)

    def at(self, k: int) -> Replicates:
        """The same replicates, at one grid point."""
        plan = replace(self.runner.plan, grid=self.runner.plan.grid.taken(k))
        runner = replace(self.runner, plan=plan, fallback=self.runner.fallback and plan)
        return Replicates(runner, self.solutions.at(k), self.n_inner, self.automatic)

    @cached_property
    def by_unit(self) -> Replicates:
        """With no subgroups. Those are balanced for the coefficients, and for nothing else."""
        runner = self.runner
        if runner.plan.subgroups is None:
            return self
        runner = replace(
            runner, plan=runner.plan.by_unit(self.model.units), generator=None, fallback=None
        )
        solved = runner.replicates(range(len(self.solutions.status)))
        return Replicates(*solved, self.n_inner, self.automatic)

    def row_weights(self, indices: range | Array) -> Array:
        """(len(indices), n), drawn again from the seed."""
        return self.sampler.units.expand(self.sampler.outer(indices)).astype(float)

    def sample(
        self, quantity: Quantity, earlier: Sample | None = None, like: Sample | None = None
    ) -> Sample:
        """The quantity's draws and inner reductions.

        It carries on from an `earlier` sample, and is corrected just where `like` was.
        """
        count, width = len(self.solutions.status), len(quantity.estimate)
        require_room_for_draws(count, self.n_inner, width)
        indices = range(len(earlier.draws) if earlier else 0, count)
        draws = self._draws(quantity, indices)
        draws = np.vstack([earlier.draws, draws]) if earlier else draws
        draws.flags.writeable = False
        withheld = np.any(without_interval(self.runner.exact, self.fit, quantity), axis=0)
        scheme, resolution = self.sampler.scheme, _RESOLUTION * quantity.scale
        sample = Sample(quantity.estimate, draws, resolution, scheme.skewness)
        sample = replace(sample, withheld=withheld) if withheld.any() else sample
        if isinstance(scheme, Replicated):
            student = Widening(np.full(width, scheme.df), np.ones(width), np.ones((2, width)))
            parts = vars(replace(sample, widening=student))
            return SurveySample(**parts, factors=np.array(scheme.factors), mse=scheme.mse)
        if self.automatic:
            return self._corrected(quantity, sample, like)
        if not self.n_inner:
            return sample
        inner = self._inner(quantity, sample, indices, self.n_inner)
        if earlier and earlier.inner:
            pairs = zip(vars(earlier.inner).values(), vars(inner).values(), strict=True)
            inner = Inner(*map(np.vstack, pairs))
        return replace(sample, inner=inner, n_inner=self.n_inner)

    def moments(self, quantity: Quantity, refined: bool = False) -> Moments | None:
        """The jackknife's, or None if the weights or the model have none."""
        exact, grid, weighted = self.runner.exact, self.runner.plan.grid, quantity.weighted
        if self.sampler.scheme.skewness is None or exact.fit(grid[0]).influence is None:
            return None
        if weighted not in self._jackknives:
            self._jackknives[weighted] = Jackknife(exact, grid, weighted)
        return self._jackknives[weighted].moments(quantity, refined, self.runner.n_jobs)

    def extended(self, more: int) -> Replicates:
        """With further replicates, from the same weights and solver."""
        count = len(self.solutions.status)
        runner, solutions = self.runner.replicates(range(count, count + more), may_change=False)
        return replace(
            self, runner=runner, solutions=Solutions.stacked([self.solutions, solutions])
        )

    def _corrected(self, quantity: Quantity, sample: Sample, like: Sample | None) -> Sample:
        if not correction.applies(self.runner) or (like and not like.widening):
            return sample
        if (moments := self._moments_if_room(quantity)) is None:
            return sample
        # A function of corrected coefficients is corrected too, so that the two agree.
        if not (like or _few(moments, sample.withheld) or (quantity.steps and self._few_df)):
            return replace(sample, acceleration=moments.acceleration)
        runner, count = self.runner, len(sample.draws)
        refined = self.moments(quantity, refined=True) or moments
        widening = correction.widening(runner, self.fit, quantity, sample, refined)
        sample = replace(sample, acceleration=refined.acceleration, widening=widening)
        if not (n_nested := correction.n_nested(runner, quantity, count)):
            return sample
        inner = self._inner(quantity, sample, range(n_nested), correction.N_INNER)
        return replace(sample, inner=inner, n_inner=correction.N_INNER)

    def _moments_if_room(self, quantity: Quantity) -> Moments | None:
        try:
            return self.moments(quantity)
        except GenbootError:  # its table would not fit in memory, which takes very many units
            return None

    @cached_property
    def _few_df(self) -> bool:
        terms = Quantity.coefficients([], self.fit, self.model.weights)
        withheld = np.any(without_interval(self.runner.exact, self.fit, terms), axis=0)
        return bool((moments := self._moments_if_room(terms)) and _few(moments, withheld))

    def _draws(self, quantity: Quantity, indices: range) -> Array:
        if not quantity.weighted:
            return np.array(quantity.draws(self.solutions.taken(np.s_[indices.start :]), None))

        def job(rows: range) -> Array:
            solutions = self.solutions.taken(np.s_[rows.start : rows.stop])
            return quantity.draws(solutions, self.sampler.units.expand(self.sampler.outer(rows)))

        return np.vstack(list(quantity.in_blocks(job, indices, self.runner.n_jobs)))

    def _inner(self, quantity: Quantity, sample: Sample, indices: range, n_inner: int) -> Inner:
        fits = self.solutions.coefficients
        return self._nesting.inner(self.runner, fits, quantity, sample, indices, n_inner)


def _few(moments: Moments, withheld: Array | None) -> bool:
    df = moments.df if withheld is None else moments.df[~withheld]
    return bool((df < correction.ENOUGH_DF).any())
