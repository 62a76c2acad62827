"""The smooth solver as procedures use it: a quick path for most replicates, Newton for the rest."""

from itertools import pairwise, repeat
from typing import Any

import numpy as np

from genboot.arrays import Array, aligned_empty
from genboot.solvers.exact import generic_vectors
from genboot.solvers.interface import Solutions
from genboot.solvers.matrices import exceeds, flat_projections
from genboot.solvers.parallel import block_size, split
from genboot.solvers.smooth import glm_kernel
from genboot.solvers.smooth.derivatives import Screen
from genboot.solvers.smooth.full_fit import FullFit, derivatives_of
from genboot.solvers.smooth.lbfgs import batch_size, lbfgs
from genboot.solvers.smooth.newton import newton
from genboot.solvers.smooth.objective import Objective
from genboot.weights import Grid, Point, Units
from genboot.xla import Resident, cast, fetched, mapped, padded_size

# `fragility` finds the directions that a resample can lose, by keeping this share of the units. It
# misses one that rests on 20 units once in 4,000 data sets, and three inner resamples in a million
# then lose it.
_KEPT_SHARE = 0.1
_LEAST_CURVATURE = 0.02


class PointSolver:
    """Solves replicates at one λ and η, in the full fit's coordinates.

    `units` are what is drawn independently, or None if the weights may follow any pattern.
    """

    def __init__(self, fit: FullFit, units: Units | None, can_diverge: bool) -> None:
        self.derivatives, self.can_diverge = fit.derivatives, can_diverge
        self.least_error, self.inverse_basis = fit.least_error, np.linalg.inv(fit.objective.basis)
        # A resample holds 63% of the units, give or take 0.31/√count; its resamples, no more.
        self.present_share = 0.632 + 0.8 / np.sqrt(padded_size(units.count)) if units else 1
        self.many_terms = len(fit.covariance) > 0.01 * (units.count if units else 0)
        self.dtype = np.float32 if single_precision_suffices(fit) else np.float64
        self.compiled = self.dtype == np.float32 and glm_kernel.supports(fit.objective)
        self.iterate: Any = glm_kernel.by_lbfgs if self.compiled else lbfgs
        self.screen: Screen | None = None
        self._data: Any = (
            cast(fit.objective, self.dtype)
            if self.compiled
            else Resident(cast(fit.objective.padded(), self.dtype))
        )
        n, p = len(fit.objective.weights), len(fit.covariance)
        # Newton's passes are fewer, but each takes every pair of terms. Least squares needs one.
        steepness = glm_kernel.steepness(fit.objective) if self.compiled else None
        if steepness is not None and p <= (20 if not steepness else 12 if n < 4096 else 4):
            self.iterate = glm_kernel.by_newton
            return

        # L-BFGS sees no gradient along a direction that a replicate has lost, or has run far along,
        # and would call it solved. So where each ends, its curvature in such directions is checked.
        fragile = np.eye(len(fit.covariance))
        if units is not None:
            fragile = self.derivatives.fragile(units, _KEPT_SHARE)
            # If k units alone keep a direction finite, some unit has 1/2k of its variance.
            if (
                can_diverge
                and fragile.shape[1] < len(fragile)
                and not fit.largest_influence < 1 / 40
            ):
                spanned = fragile @ fragile.T + self._flattening(units)
                values, vectors = np.linalg.eigh(spanned)
                fragile = vectors[:, values > 1e-3]
        if steepness is not None and fragile.size and p <= 32 and n < 4096:
            self.iterate = glm_kernel.by_newton
        elif fragile.size:
            self.screen = self.derivatives.within(fragile)

    @property
    def objective(self) -> Objective:
        """As the quick path takes it."""
        return self._data if self.compiled else self._data.tree

    def solve(self, weights: Array, start: Array | None, tolerance: float) -> Solutions:
        """Solve for weights (B, n), from δ (B, p) if given, to `tolerance` standard errors."""
        count, p = len(weights), self.derivatives.objective.basis.shape[1]
        tolerance *= min(self.least_error, 1)
        if self.least_error < 0.01:  # some term hardly varies, so only Newton is precise enough
            delta, settled = np.zeros((count, p)), np.zeros(count, bool)
        elif self.iterate is glm_kernel.by_newton:
            delta, residual, settled = self.iterate(self.objective, weights, tolerance, start)
            delta = np.where((settled | (residual < 1))[:, None], delta, 0).astype(float)
        else:
            delta, settled = self._lbfgs(weights, start, tolerance)
        if settled.all():
            return Solutions.solved(delta[:, None])
        rest = newton(self.derivatives, weights[~settled], delta[~settled], self.can_diverge)
        return Solutions.solved(delta[:, None]).replaced(~settled, rest)

    def _flattening(self, units: Units) -> Array:
        """The sum of the projections on the directions that end up flat in some half-samples."""
        n, p = len(self.derivatives.objective.weights), len(self.inverse_basis)
        count = int(np.clip(2**32 // (n * p * (p + 100)), 16, 64))
        halves = np.random.default_rng(0).integers(2, size=(count, units.count), dtype=bool)
        total = np.zeros((p, p))
        for block in split(range(count), block_size(n, 2**16)):
            weights = units.expand(halves[block] * np.float32(2))
            delta, residual, _ = self.iterate(self.objective, weights, np.array(1e-3, self.dtype))
            delta = np.where(residual[:, None] < 1, delta, 0).astype(float)
            hessians = np.nan_to_num(
                self.derivatives.evaluate(delta, weights)[2], posinf=0, neginf=0
            )
            total += flat_projections(hessians, _LEAST_CURVATURE)
        return total

    def _lbfgs(self, weights: Array, start: Array | None, tolerance: float) -> tuple[Array, Array]:
        # With many terms the error is spread over them all, so a looser goal is enough.
        margin = 0.1 if self.screen else 0.4 if len(self.derivatives.objective.centre) < 10 else 1.5
        goal, singles = np.array(margin * tolerance, self.dtype), np.asarray(weights, np.float32)
        changes: Any = (
            [] if start is None else np.flatnonzero((start[1:] != start[:-1]).any(axis=1)) + 1
        )
        # A run of inner resamples is solved apart, unless it would leave XLA's batch mostly empty.
        shortest = 64 if self.compiled else max(64, batch_size(self.objective) // 2)
        if start is not None and len(start) >= shortest * (len(changes) + 1):
            runs = (start[k:end] for k, end in pairwise([0, *changes, len(start)]))
            parts = map(self._lbfgs_inner, np.split(singles, changes), runs, repeat(goal))
            delta, residual, settled = map(np.concatenate, zip(*parts, strict=True))
        else:
            found = self.iterate(self.objective, singles, goal, self._safe_starts(start))
            delta, residual, settled = found
        # Newton carries on from where L-BFGS stopped, unless it diverged.
        delta = np.where(residual[:, None] < 1, delta, 0).astype(float)
        if self.screen is not None:
            needed = np.maximum(residual / tolerance, _LEAST_CURVATURE)
            settled = settled & exceeds(self.screen(delta, weights), needed)
        return delta, settled

    def _safe_starts(self, starts: Array | None) -> Array | None:
        """Where there is little curvature, a small gradient would pass for convergence.

        Near the full fit, with many units to a term and no fragile direction, there is plenty.
        """
        if starts is None or self.many_terms or self.screen or not (np.abs(starts) < 8).all():
            return None
        return starts

    def _lbfgs_inner(
        self, weights: Array, starts: Array, goal: Array
    ) -> tuple[Array, Array, Array]:
        """The inner resamples of one outer replicate share its rows, its fit and its Hessian."""
        (count, n), p, start = weights.shape, starts.shape[1], starts[0]
        mean, objective = np.full(count, 1 / count, weights.dtype) @ weights, self.objective
        if not self.compiled:  # the kernel leaves out absent rows by itself
            objective = fetched(objective)
            # The rows are made up to a fixed number, so that one compilation serves.
            size = len(objective.weights)
            kept = 16 * round(self.present_share * size / 16)
            if objective.separable and np.count_nonzero(mean) <= kept <= min(n, 0.8 * size):
                rows = np.argsort(mean == 0, kind="stable")[:kept]
                taken = aligned_empty((count, kept), weights.dtype)
                objective = objective.taken(rows)
                weights = weights.take(rows, 1, taken, "wrap")  # "raise" would buffer

        # The Hessian is worth working out only where the terms are many for the rows.
        if self.many_terms and count >= 4 * p:
            hessian = self.derivatives.evaluate(start[None], mean[None])[2]
            if exceeds(hessian, 0.05)[0]:
                root = np.linalg.inv(np.linalg.cholesky(hessian[0]))
                objective = objective.moved(start.astype(self.dtype), root.T.astype(self.dtype))
                moves, residual, settled = self.iterate(objective, weights, goal)
                with np.errstate(all="ignore"):  # some may have gone wild
                    return start + moves @ root, residual, settled
        return self.iterate(objective, weights, goal, self._safe_starts(starts))


class Resampler:
    """A `Solver` over a fixed grid, in the terms' own units."""

    def __init__(self, point_solvers: dict[Point, PointSolver], tolerance: float) -> None:
        self.point_solvers, self.tolerance = point_solvers, tolerance

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        parts = []
        for k, point in enumerate(grid):
            point_solver = self.point_solvers[point]
            objective, delta = point_solver.derivatives.objective, None
            if start is not None:
                delta = (start[:, k] - objective.centre) @ point_solver.inverse_basis.T
            solved = point_solver.solve(weights, delta, self.tolerance)
            parts.append(solved.mapped(objective.centre, objective.basis))
        return Solutions.side_by_side(parts)


def single_precision_suffices(fit: FullFit) -> bool:
    """Whether rounding the inputs to float32 moves the gradient by far less than the tolerance."""
    n, p = len(fit.objective.weights), len(fit.covariance)
    if not 1e-25 < np.abs(fit.objective.weights).max() < 1e25:
        return False
    weights = np.random.default_rng(0).exponential(size=n)
    objective = fit.objective.moved(generic_vectors(1, p)[0])
    design = getattr(objective.losses, "design", None)  # large, and whitened so that it rounds well

    def rounded(leaf: Array) -> Array:
        return leaf if leaf is design else cast(cast(leaf, np.float32), np.float64)

    with np.errstate(all="ignore"):
        exact, coarse = (
            derivatives_of(version).gradient(weights)
            for version in (objective, mapped(rounded, objective))
        )
    return bool(np.linalg.norm(exact - coarse) < 5e-5 * min(fit.least_error, 1))
