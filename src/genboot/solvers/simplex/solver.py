"""The quantile solver: whitening, the full fit at each level, and refits around it."""

import copy
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import qr, solve_triangular

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.solvers.interface import Solutions, Status
from genboot.solvers.simplex.band import Band
from genboot.solvers.simplex.block import confirm, refit_band

# Noise of this relative size breaks ties among residuals, so every pivot lowers the loss and the
# simplex cannot cycle. The final vertex is then solved without the noise.
_JITTER = 1e-12
# Noise in the weights breaks ties among optima, so the answer does not depend on the starting
# point. The loss can exceed its minimum by at most twice this share.
_WEIGHT_JITTER = 4e-10
# With a discrete response a coefficient is often exactly 0, and rounding must not give it a sign.
_ZERO = 1e-11  # of a standard error
_CACHED_ROWS = 2**25  # over all levels


@dataclass(frozen=True)
class _Rows:
    """Whitened rows, scaled to length 1. Since ρ(cr) = c ρ(r), the weight takes the length."""

    design: Array
    response: Array
    weights: Array
    noise: Array  # uniform on (-1, 1)

    def sample(self) -> _Rows:
        """About a quarter of the rows, at random."""
        kept = np.random.default_rng(len(self.noise)).random(len(self.noise)) < 0.25
        return _Rows(self.design[kept], self.response[kept], self.weights[kept], self.noise[kept])


@dataclass(frozen=True)
class _RankedFit:
    """A fit, with the rows ranked by their distance from it."""

    tau: float
    fit: Array
    residuals: Array  # jitter included
    jitter: Array
    order: Array
    scale: float  # the median absolute residual, ties left out
    band_size: int
    spacing: float
    inverse_hessian: Array


@dataclass(frozen=True)
class Expansion:
    """The full fit at one level, and the shape of the loss around it, in the terms' units.

    Attributes:
        estimate: (p,).
        root: (p, p). `root @ root.T` inverts a kernel estimate of the Hessian (Powell 1991).
        spread: (p, p). Its columns are about one standard error long, by the size of the residuals.
    """

    estimate: Array
    root: Array
    spread: Array


class SimplexSolver:
    """Exact quantile regression, for many weight vectors and levels.

    Minimises `Σ w ρ(y − xᵀβ)`, where `ρ(r) = r (τ − 1[r < 0])` (Koenker and Bassett 1978).

    Args:
        design: (n, p), of full column rank, in any units.
        response: (n,), less any offset.
        base_weights: (n,), the model's own non-negative weights.
    """

    def __init__(self, design: Array, response: Array, base_weights: Array) -> None:
        counted = (base_weights > 0) & design.any(axis=1)
        self._counted = slice(None) if counted.all() else np.flatnonzero(counted)
        design = design[self._counted]
        p = design.shape[1]
        self._triangle = qr(design, mode="raw", check_finite=False)[1][:p]
        whitened = np.ascontiguousarray(
            solve_triangular(self._triangle, design.T, trans="T", check_finite=False).T
        )
        lengths = np.sqrt(np.einsum("ij,ij->i", whitened, whitened))
        whitened /= lengths[:, None]
        noise, weight_noise = np.random.default_rng(0).uniform(-1, 1, (2, len(design)))
        weights = base_weights[self._counted] * lengths * (1 + _WEIGHT_JITTER * weight_noise)
        self._weight_unit = weights.max()
        self._rows = _Rows(
            whitened, response[self._counted] / lengths, weights / self._weight_unit, noise
        )
        self._term_scales = np.linalg.norm(self._in_terms(np.eye(p)), axis=0)
        self._full_fits: dict[float, _RankedFit] = {}

    def solve(self, weights: Array, grid: Array, start: Array | None = None) -> Solutions:
        """Refit for each row of `weights` at each level in `grid`. `start` is not needed."""
        weights = np.multiply(weights[:, self._counted], self._rows.weights, order="C")
        empty = ~weights.any(axis=1)
        weights[empty] = self._rows.weights  # any finite fit will do, since it is not reported
        shape = (len(weights), len(grid))
        p = len(self._triangle)
        fits, undetermined = np.empty((2, *shape, p))
        solved, scales = np.empty(shape, bool), np.empty((len(grid), 1))
        for k, tau in enumerate(grid):
            ranked = self._full_fit(float(tau))
            scales[k] = self._standard_error(ranked)
            steps, directions, solved[:, k] = _refit(self._rows, ranked, weights, ranked.jitter)
            if empty.any():
                directions[empty] = np.random.default_rng(0).normal(size=p) / np.sqrt(p)
            # Lengths differ by level, so an undetermined direction cannot cancel between levels.
            length = scales[k] * np.exp(tau - 0.5)
            fits[:, k], undetermined[:, k] = ranked.fit + steps, length * directions

        partial = solved & undetermined.any(axis=2)
        status = np.where(solved, Status.SOLVED, Status.UNCONVERGED).astype(np.int8)
        status[partial] = Status.PARTIAL
        directions = np.zeros((partial.sum(), 3, p))
        directions[:, 0] = self._in_terms(undetermined[partial])
        return Solutions(self._coefficients(fits, scales), status, directions)

    def at_levels(self, grid: Array) -> SimplexSolver:
        """A copy that carries the full fits at just these levels, for sending to workers."""
        fixed = copy.copy(self)
        fixed._full_fits = {tau: self._full_fit(tau) for tau in grid.tolist()}
        return fixed

    def reweighted(self, weights: Array) -> SimplexSolver:
        """A copy that shares the rows, with its own weights multiplied by these (n,)."""
        other = copy.copy(self)
        other._rows = replace(self._rows, weights=self._rows.weights * weights[self._counted])
        other._full_fits = {}
        return other

    def expansion(self, tau: float) -> Expansion:
        """The full fit at one level."""
        ranked = self._full_fit(tau)
        steps, _, solved = _refit(self._rows, ranked, self._rows.weights[None], ranked.jitter)
        if not solved[0]:
            raise GenbootError(
                f"The fit at tau = {tau:g} did not converge. Look for nearly collinear columns."
            )
        # Tied residuals would make the estimated Hessian nearly infinite, so widen the kernel.
        widening = max(1.0, 0.25 * ranked.scale / len(ranked.order) / ranked.spacing)
        # The symmetric root, unlike a triangular one, treats all directions alike.
        values, vectors = np.linalg.eigh(widening / self._weight_unit * ranked.inverse_hessian)
        error = self._standard_error(ranked)
        return Expansion(
            self._coefficients(ranked.fit + steps[0], error),
            self._in_terms(vectors * np.sqrt(values) @ vectors.T).T,
            self._in_terms(error * np.eye(len(values))).T,
        )

    def _standard_error(self, ranked: _RankedFit) -> float:
        """A rough standard error of a whitened coefficient."""
        return ranked.scale * np.sqrt(len(ranked.fit) / len(ranked.order))

    def _coefficients(self, fits: Array, scales: Array | float) -> Array:
        values = self._in_terms(fits)
        return np.where(np.abs(values) < _ZERO * scales * self._term_scales, 0.0, values)

    def _in_terms(self, whitened: Array) -> Array:
        flat = whitened.reshape(-1, len(self._triangle))
        return solve_triangular(self._triangle, flat.T, check_finite=False).T.reshape(
            whitened.shape
        )

    def _full_fit(self, tau: float) -> _RankedFit:
        # The fit depends on its level alone, so threads that race here only repeat some work.
        ranked = self._full_fits.get(tau)
        if ranked is None:
            # Fit twice, because the jitter must be scaled to the residuals at the optimum.
            first = _rank(self._rows, tau, _fit(self._rows, tau))
            ranked = _rank(self._rows, tau, _optimum(self._rows, first), first.jitter)
            if len(self._full_fits) * max(len(ranked.order), 2**14) < _CACHED_ROWS:
                self._full_fits[tau] = ranked
        return ranked


def _fit(rows: _Rows, tau: float) -> Array:
    """Fit all the rows, starting from the fit to a random quarter of them if they are many."""
    n, p = rows.design.shape
    start = _fit(rows.sample(), tau) if n > 16 * p + 500 else np.zeros(p)
    return _optimum(rows, _rank(rows, tau, start))


def _optimum(rows: _Rows, start: _RankedFit) -> Array:
    """The optimum of the jittered rows."""
    return start.fit + _refit(rows, start, rows.weights[None], np.zeros(len(rows.weights)))[0][0]


def _rank(rows: _Rows, tau: float, fit: Array, jitter: Array | None = None) -> _RankedFit:
    n, p = rows.design.shape
    residuals = rows.response - rows.design @ fit
    sizes = np.abs(residuals)
    untied = sizes[sizes > 100 * _JITTER * np.median(np.abs(rows.response))]
    scale = float(np.median(untied)) if len(untied) else _JITTER * np.abs(rows.response).max()
    scale = scale or 1.0
    if jitter is None:
        jitter = _JITTER * (sizes + scale) * rows.noise
    residuals += jitter
    order = np.argsort(np.abs(residuals))

    # A replicate's plane moves across about sqrt(τ(1 − τ)np) rows per standard error, each way.
    band_size = min(n, 32 * int(np.sqrt(tau * (1 - tau) * n * p) / 4 + p / 8 + 2))
    near = order[: min(band_size // 2 + 1, int(min(tau, 1 - tau) * n) + 3 * p)]
    bandwidth = abs(residuals[near[-1]]) + _JITTER * scale / n
    weighted = rows.design[near] * np.sqrt(rows.weights[near, None])
    gram = weighted.T @ weighted
    gram += np.trace(gram) / (p + 2 * len(near)) * np.eye(p)  # few rows give a noisy shape
    inverse = 2 * bandwidth * np.linalg.inv(gram)
    spacing = bandwidth / len(near)
    return _RankedFit(tau, fit, residuals, jitter, order, scale, band_size, spacing, inverse)


def _refit(
    rows: _Rows, ranked: _RankedFit, weights: Array, jitter: Array
) -> tuple[Array, Array, Array]:
    """Solve by the preprocessing of Portnoy and Koenker (1997).

    Only a band of rows near the given fit enters the simplex. The others are assumed to keep their
    residuals' signs, and enter as one summed score. Where that fails, the band is doubled.

    Returns:
        The steps from the given fit, a direction that each replicate leaves undetermined (or zero),
        and whether each reached its optimum.
    """
    n, p = rows.design.shape
    steps, undetermined = np.zeros((2, len(weights), p))
    pending = np.arange(len(weights))
    size = ranked.band_size
    while True:
        near, far = ranked.order[:size], ranked.order[size:]
        band = Band(
            np.ascontiguousarray(rows.design[near].T),
            ranked.residuals[near],
            ranked.inverse_hessian * rows.weights[near].sum(),
            ranked.spacing,
            abs(ranked.residuals[far[0]]) if size < n else np.inf,
            1e-3 * _JITTER * ranked.scale,
            ranked.tau,
        )
        moves, directions, outside = np.zeros((3, len(pending), p))
        if size < n:
            scores = ranked.tau - (ranked.residuals <= 0)
            scores[near] = 0
            if len(weights) < p:
                outside = (weights * scores) @ rows.design
            else:
                outside = weights @ (scores[:, None] * rows.design)
        done = np.empty(len(pending), bool)
        refit_band(band, weights.take(near, axis=1), outside, jitter[near], moves, directions, done)
        if size < n:
            confirm(rows.design, ranked.residuals, far, weights, moves, directions, done)
        steps[pending[done]], undetermined[pending[done]] = moves[done], directions[done]
        pending = pending[~done]
        if size == n or not len(pending):
            solved = np.ones(len(steps), bool)
            solved[pending] = False
            return steps, undetermined, solved
        weights, size = weights[~done], min(n, 2 * size)
