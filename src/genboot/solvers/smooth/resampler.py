"""The smooth solver as procedures use it: sweeps for most replicates, Newton for the rest."""

import jax
import numpy as np

from genboot.arrays import Array, aligned_empty
from genboot.solvers.exact import generic_vectors
from genboot.solvers.interface import Solutions, Status
from genboot.solvers.matrices import exceeds, flat_projections
from genboot.solvers.parallel import split
from genboot.solvers.smooth.anchor import Anchor, calculus_of
from genboot.solvers.smooth.newton import newton
from genboot.solvers.smooth.normal_equations import NormalEquations
from genboot.solvers.smooth.sweeps import sweep, sweep_size
from genboot.weights.units import Units
from genboot.xla import Resident, cast, fetched, padded_size

# A direction on 20 units escapes this thinning once in 4,000 data sets, and is then lost by three
# inner resamples in a million.
_KEPT_SHARE = 0.1
_LEAST_CURVATURE = 0.02


class Sweeper:
    """Solves replicates at one grid value, in the anchor's coordinates.

    `units` are what is drawn independently, or None if the weights may follow any pattern.
    """

    def __init__(self, anchor: Anchor, units: Units | None, can_diverge: bool) -> None:
        self.calculus, self.can_diverge = anchor.calculus, can_diverge
        self.narrowest, self.inverse_basis = anchor.narrowest, np.linalg.inv(anchor.surface.basis)
        # A resample holds 63% of the units, give or take 0.31/√count; its resamples, no more.
        self.present_share = 0.632 + 0.8 / np.sqrt(padded_size(units.count)) if units else 1
        self.crowded = len(anchor.covariance) > 0.01 * (units.count if units else 0)
        self.equations = NormalEquations.if_suited(self.calculus)
        if self.equations:
            return
        self.dtype = np.float32 if single_precision_suffices(anchor) else np.float64
        self.resident = Resident(cast(anchor.surface.padded(), self.dtype))

        # Sweeps see no gradient along a direction that a replicate has lost, or has run far along,
        # and would call it solved. So where each ends, its curvature in such directions is checked.
        fragile = np.eye(len(anchor.covariance))
        if units is not None:
            fragile = self.calculus.fragile(units, _KEPT_SHARE)
            # If k units alone keep a direction finite, some unit has 1/2k of its variance.
            if can_diverge and fragile.shape[1] < len(fragile) and not anchor.sway < 1 / 40:
                spanned = fragile @ fragile.T + self._flattening(units)
                values, vectors = np.linalg.eigh(spanned)
                fragile = vectors[:, values > 1e-3]
        self.screen = self.calculus.within(fragile) if fragile.size else None

    def solve(self, weights: Array, start: Array | None, tolerance: float) -> Solutions:
        """Solve for weights (B, n), from δ (B, p) if given, to `tolerance` standard errors."""
        count, p = len(weights), self.calculus.surface.basis.shape[1]
        tolerance *= min(self.narrowest, 1)
        if self.narrowest < 0.01:  # some term hardly varies, so only Newton is precise enough
            delta, settled = np.zeros((count, p)), np.zeros(count, bool)
        elif self.equations:
            delta, settled = self.equations(weights, tolerance)
        else:
            delta, settled = self._sweep(weights, start, tolerance)
        if settled.all():
            return Solutions.solved(delta[:, None])
        rest = newton(self.calculus, weights[~settled], delta[~settled], self.can_diverge)
        status = np.full((count, 1), Status.SOLVED, np.int8)
        delta[~settled], status[~settled] = rest.coefficients[:, 0], rest.status
        return Solutions(delta[:, None], status, rest.directions)

    def _flattening(self, units: Units) -> Array:
        """The sum of the projections on the directions that end up flat in some half-samples."""
        n, p = len(self.calculus.surface.weights), len(self.inverse_basis)
        count = int(np.clip(2**32 // (n * p * (p + 100)), 16, 64))
        halves = np.random.default_rng(0).integers(2, size=(count, units.count), dtype=bool)
        total = np.zeros((p, p))
        for block in split(range(count), sweep_size(n)):
            weights = units.expand(halves[block] * np.float32(2))
            delta, residual, _ = sweep(self.resident.tree, weights, np.array(1e-3, self.dtype))
            delta = np.where(residual[:, None] < 1, delta, 0).astype(float)
            hessians = np.nan_to_num(
                self.calculus.derivatives(delta, weights)[2], posinf=0, neginf=0
            )
            total += flat_projections(hessians, _LEAST_CURVATURE)
        return total

    def _sweep(self, weights: Array, start: Array | None, tolerance: float) -> tuple[Array, Array]:
        # With many terms, no one of them takes the whole length of an error.
        margin = 0.1 if self.screen else 0.4 if len(self.calculus.surface.centre) < 10 else 1.5
        goal, singles = np.array(margin * tolerance, self.dtype), cast(weights, np.float32)
        surface, own = self.resident.tree, self._safe_starts(start)
        if start is not None and len(start) >= 64 and np.allclose(start[0], start[-1]):
            delta, residual, settled = self._sweep_inner(singles, start[0], goal, own)
        else:
            delta, residual, settled = sweep(surface, singles, goal, own)
        # Newton carries on from where the sweeps got to, unless they went wild.
        delta = np.where(residual[:, None] < 1, delta, 0).astype(float)
        if self.screen is not None:
            needed = np.maximum(residual / tolerance, _LEAST_CURVATURE)
            settled = settled & exceeds(self.screen(delta, weights), needed)
        return delta, settled

    def _safe_starts(self, starts: Array | None) -> Array | None:
        """Where there is little curvature, a small gradient would pass for convergence.

        Near the full fit, with many units to a term and no fragile direction, there is plenty.
        """
        if starts is None or self.crowded or self.screen or not (np.abs(starts) < 8).all():
            return None
        return starts

    def _sweep_inner(
        self, weights: Array, start: Array, goal: Array, own: Array | None
    ) -> tuple[Array, Array, Array]:
        """The inner resamples of one outer replicate share its rows, its fit and its Hessian."""
        (count, n), p = weights.shape, len(start)
        mean, surface = np.full(count, 1 / count, weights.dtype) @ weights, self.resident.tree
        # The rows are made up to a fixed number, so that one compilation serves.
        size = len(surface.weights)
        kept = 16 * round(self.present_share * size / 16)
        if surface.separable and np.count_nonzero(mean) <= kept <= min(n, 0.8 * size):
            rows = np.argsort(mean == 0, kind="stable")[:kept]
            taken = aligned_empty((count, kept), weights.dtype)
            surface = fetched(surface).taken(rows)
            weights = weights.take(rows, 1, taken, "wrap")  # "raise" would buffer

        # The Hessian is worth working out only where the terms are many for the rows.
        if self.crowded and count >= 4 * p:
            hessian = self.calculus.derivatives(start[None], mean[None])[2]
            if exceeds(hessian, 0.05)[0]:
                root = np.linalg.inv(np.linalg.cholesky(hessian[0]))
                surface = fetched(surface).moved(*cast((start, root.T), self.dtype))
                moves, residual, settled = sweep(surface, weights, goal)
                with np.errstate(all="ignore"):  # some may have gone wild
                    return start + moves @ root, residual, settled
        return sweep(surface, weights, goal, own)


class Resampler:
    """A `Solver` over a fixed grid, in the terms' own units."""

    def __init__(self, sweepers: dict[str, Sweeper], tolerance: float) -> None:
        self.sweepers, self.tolerance = sweepers, tolerance

    def solve(self, weights: Array, grid: Array, start: Array | None = None) -> Solutions:
        parts = []
        for k, value in enumerate(grid):
            sweeper = self.sweepers[grid_key(value)]
            surface, delta = sweeper.calculus.surface, None
            if start is not None:
                delta = (start[:, k] - surface.centre) @ sweeper.inverse_basis.T
            solved = sweeper.solve(weights, delta, self.tolerance)
            parts.append(solved.mapped(surface.centre, surface.basis))
        return Solutions.side_by_side(parts)


def grid_key(value: float) -> str:
    """A grid value as a dict key; NaN, which stands for no η, is not equal to itself."""
    return float(value).hex()


def single_precision_suffices(anchor: Anchor) -> bool:
    """Whether rounding the inputs to float32 moves the gradient by far less than the tolerance."""
    n, p = len(anchor.surface.weights), len(anchor.covariance)
    if not 1e-25 < np.abs(anchor.surface.weights).max() < 1e25:
        return False
    weights = np.random.default_rng(0).exponential(size=n)
    surface = anchor.surface.moved(generic_vectors(1, p)[0])
    design = getattr(surface.rows, "design", None)  # large, and whitened so that it rounds well

    def rounded(leaf: Array) -> Array:
        return leaf if leaf is design else cast(cast(leaf, np.float32), np.float64)

    with np.errstate(all="ignore"):
        exact, coarse = (
            calculus_of(version).pull(weights)
            for version in (surface, jax.tree.map(rounded, surface))
        )
    return bool(np.linalg.norm(exact - coarse) < 5e-5 * min(anchor.narrowest, 1))
