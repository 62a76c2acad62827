"""The smooth solver as procedures use it: sweeps for most replicates, Newton for the rest."""

import jax
import numpy as np

from genboot.arrays import Array
from genboot.solvers.exact import generic_vectors
from genboot.solvers.interface import Solutions, Status
from genboot.solvers.matrices import exceeds, inverse_root
from genboot.solvers.parallel import block_size
from genboot.solvers.smooth.anchor import Anchor
from genboot.solvers.smooth.calculus import calculus_of
from genboot.solvers.smooth.newton import newton
from genboot.solvers.smooth.normal_equations import NormalEquations
from genboot.solvers.smooth.surface import Surface
from genboot.solvers.smooth.sweeps import sweep
from genboot.solvers.xla import Resident, cast, in_blocks
from genboot.weights.units import Units

# A direction on 20 units escapes this thinning once in 4,000 data sets, and is then lost by three
# inner resamples in a million.
_KEPT_SHARE = 0.1
_LEAST_INFORMATION = 0.02


class Sweeper:
    """Solves replicates at one grid value, in the anchor's coordinates.

    `units` are what is drawn independently, or None if the weights may follow any pattern.
    """

    def __init__(self, anchor: Anchor, units: Units | None, can_diverge: bool) -> None:
        self.calculus, self.can_diverge = anchor.calculus, can_diverge
        self.narrowest = anchor.narrowest
        self.size = _sweep_size(len(anchor.surface.weights))
        self.crowded = len(anchor.covariance) > 0.01 * (units.count if units else 0)
        self.equations = NormalEquations.if_suited(self.calculus)
        if self.equations:
            return
        self.dtype = np.float32 if single_precision_suffices(anchor) else np.float64
        self.resident = Resident(cast(anchor.surface, self.dtype))

        # Sweeps see no gradient along a direction that a replicate has lost, and would call it
        # solved. So the directions that can be lost are checked in every replicate.
        fragile = np.eye(len(anchor.covariance))
        if units is not None:
            fragile = self.calculus.fragile(units, _KEPT_SHARE)
        self.screen = self.calculus.within(fragile) if fragile.size else None

    def solve(self, weights: Array, start: Array | None, tolerance: float) -> Solutions:
        """Solve for weights (B, n), from δ (p,) if given, to `tolerance` standard errors."""
        count, p = len(weights), self.calculus.surface.basis.shape[1]
        tolerance *= min(self.narrowest, 1)
        if self.narrowest < 0.01:  # some term hardly varies, so only Newton is precise enough
            delta, settled = np.zeros((count, p)), np.zeros(count, bool)
        elif self.equations:
            delta, settled = self.equations(weights, tolerance)
        else:
            delta, settled = self._sweep(weights, *self._setting_out(weights, start, p), tolerance)
        if settled.all():
            return Solutions.solved(delta[:, None])
        rest = newton(self.calculus, weights[~settled], delta[~settled], self.can_diverge)
        status = np.full((count, 1), Status.SOLVED, np.int8)
        delta[~settled], status[~settled] = rest.coefficients[:, 0], rest.status
        return Solutions(delta[:, None], status, rest.directions)

    def _sweep(
        self, weights: Array, start: Array, root: Array, tolerance: float
    ) -> tuple[Array, Array]:
        # With many terms, no one of them takes the whole length of an error.
        margin = 0.1 if self.screen else 0.4 if len(start) < 10 else 1.5
        settings = cast((start, root, margin * tolerance), self.dtype)
        delta, residual, settled = in_blocks(
            lambda block: sweep(self.resident.tree, block, *settings),
            self.size,
            weights.astype(np.float32, copy=False),
        )
        if self.screen is not None:
            information, rows = self.screen
            needed = np.maximum(residual / tolerance, _LEAST_INFORMATION)
            settled = settled & exceeds(information(weights[:, rows]), needed)
        # Newton carries on from where the sweeps got to, unless they went wild.
        return np.where(residual[:, None] < 1, delta, 0).astype(float), settled

    def _setting_out(self, weights: Array, start: Array | None, p: int) -> tuple[Array, Array]:
        """Where the sweeps start, and the inverse root of the Hessian that they assume.

        The inner resamples of one outer replicate share its fit and its Hessian, which is worth
        working out only where the terms are many for the rows. A start with little
        curvature is not used: its small gradients would pass for convergence.
        """
        if start is not None and self.crowded and len(weights) >= 4 * p:
            mean = weights[: 8 * p].mean(axis=0, keepdims=True)
            hessian = self.calculus.derivatives(start[None], mean)[2]
            if exceeds(hessian, 0.05)[0]:
                return start, inverse_root(hessian[0])
        return np.zeros(p), np.eye(p)


class Resampler:
    """A `Solver` over a fixed grid, in the terms' own units."""

    def __init__(self, sweepers: dict[str, Sweeper], tolerance: float) -> None:
        self.sweepers, self.tolerance = sweepers, tolerance

    def solve(self, weights: Array, grid: Array, start: Array | None = None) -> Solutions:
        parts = []
        for k, value in enumerate(grid):
            sweeper = self.sweepers[grid_key(value)]
            surface, delta = sweeper.calculus.surface, None
            if start is not None and (start[0] == start[-1]).all():
                delta = np.linalg.solve(surface.basis, start[0, k] - surface.centre)
            solved = sweeper.solve(weights, delta, self.tolerance)
            parts.append(solved.mapped(surface.centre, surface.basis))
        return Solutions.side_by_side(parts)


def compile_ahead(surface: Surface) -> None:
    """Compile the float32 sweeps for surfaces of this one's shape."""

    def outline(*shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, np.float32)

    n, p = len(surface.weights), len(surface.centre)
    outlined = jax.tree.map(lambda leaf: outline(*leaf.shape), surface)
    sweep.ahead(outlined, outline(_sweep_size(n), n), outline(p), outline(p, p), outline())


def _sweep_size(n_rows: int) -> int:
    return block_size(n_rows, 2**16)  # small enough to stay in cache


def grid_key(value: float) -> str:
    """A grid value as a dict key; NaN, which stands for no η, is not equal to itself."""
    return float(value).hex()


def single_precision_suffices(anchor: Anchor) -> bool:
    """Whether rounding the inputs to float32 moves the gradient by far less than the tolerance."""
    n, p = len(anchor.surface.weights), len(anchor.covariance)
    if not 1e-25 < np.abs(anchor.surface.weights).max() < 1e25:
        return False
    weights = np.random.default_rng(0).exponential(size=(1, n))
    surface = anchor.surface.moved(generic_vectors(1, p)[0])
    design = getattr(surface.rows, "design", None)  # large, and whitened so that it rounds well

    def rounded(leaf: Array) -> Array:
        return leaf if leaf is design else cast(cast(leaf, np.float32), np.float64)

    with np.errstate(all="ignore"):
        exact, coarse = (
            calculus_of(version).derivatives(np.zeros((1, p)), weights)[1]
            for version in (surface, jax.tree.map(rounded, surface))
        )
    return bool(np.linalg.norm(exact - coarse) < 5e-5 * min(anchor.narrowest, 1))
