"""The quantile solver: whitening, the full fit at each level, and refits around it."""

import copy
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, solve_triangular

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.solvers.interface import Solutions, Status
from genboot.solvers.simplex.band import Band
from genboot.solvers.simplex.block import confirm, refit_band

# Ties among residuals are broken by noise of this relative size, so every pivot lowers the loss and
# the simplex cannot cycle. The vertex that it ends on is then solved without the noise.
_JITTER = 1e-12
# Ties among optima are broken likewise, through the weights, so that the answer does not depend on
# the route to it. The loss can exceed its minimum by at most twice this share.
_TILT = 4e-10
# With a discrete response a coefficient is often exactly 0, and rounding must not give it a sign.
_ZERO = 1e-11  # of a standard error
_CACHED_ROWS = 2**25  # over all levels


@dataclass(frozen=True)
class _Rows:
    """Whitened rows, scaled to length 1. The check loss lets the length move into the weight."""

    design: Array
    response: Array
    weights: Array
    noise: Array  # uniform on (-1, 1)

    def sample(self) -> "_Rows":
        """About a quarter of the rows, at random."""
        kept = np.random.default_rng(len(self.noise)).random(len(self.noise)) < 0.25
        return _Rows(self.design[kept], self.response[kept], self.weights[kept], self.noise[kept])


@dataclass(frozen=True)
class _Anchor:
    """A fit, with the rows ranked by their distance from it."""

    tau: float
    fit: Array
    residuals: Array  # jitter included
    jitter: Array
    order: Array
    typical: float  # the size of a residual
    band_size: int
    spacing: float
    inverse_curvature: Array


@dataclass(frozen=True)
class Expansion:
    """The full fit at one level, and the shape of the loss around it, in the terms' units.

    Attributes:
        estimate: (p,).
        root: (p, p). `root @ root.T` inverts a kernel estimate of the summed loss's curvature.
        spread: (p, p). Its columns are about one standard error long, by the size of the residuals.
    """

    estimate: Array
    root: Array
    spread: Array


class SimplexSolver:
    """Exact quantile regression, for many weight vectors and levels.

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
        noise, tilt = np.random.default_rng(0).uniform(-1, 1, (2, len(design)))
        weights = base_weights[self._counted] * lengths * (1 + _TILT * tilt)
        self._weight_unit = weights.max()
        self._rows = _Rows(
            whitened, response[self._counted] / lengths, weights / self._weight_unit, noise
        )
        self._term_scales = np.linalg.norm(self._in_terms(np.eye(p)), axis=0)
        self._anchors: dict[float, _Anchor] = {}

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
            anchor = self._anchor(float(tau))
            scales[k] = self._standard_error(anchor)
            steps, directions, solved[:, k] = _refit(self._rows, anchor, weights, anchor.jitter)
            if empty.any():
                directions[empty] = np.random.default_rng(0).normal(size=p) / np.sqrt(p)
            # The length differs by level, so that no contrast between levels seems determined.
            length = scales[k] * np.exp(tau - 0.5)
            fits[:, k], undetermined[:, k] = anchor.fit + steps, length * directions

        partial = solved & undetermined.any(axis=2)
        status = np.where(solved, Status.SOLVED, Status.UNCONVERGED).astype(np.int8)
        status[partial] = Status.PARTIAL
        directions = np.zeros((partial.sum(), 3, p))
        directions[:, 0] = self._in_terms(undetermined[partial])
        return Solutions(self._coefficients(fits, scales), status, directions)

    def at_levels(self, grid: Array) -> "SimplexSolver":
        """A copy that carries the full fits at just these levels, for sending to workers."""
        fixed = copy.copy(self)
        fixed._anchors = {tau: self._anchor(tau) for tau in grid.tolist()}
        return fixed

    def expansion(self, tau: float) -> Expansion:
        """The full fit at one level."""
        anchor = self._anchor(tau)
        steps, _, solved = _refit(self._rows, anchor, self._rows.weights[None], anchor.jitter)
        if not solved[0]:
            raise GenbootError(
                f"The fit at tau = {tau:g} did not converge. Look for nearly collinear columns."
            )
        # Tied residuals give the loss a corner, so they are taken as spread out.
        widening = max(1.0, 0.25 * anchor.typical / len(anchor.order) / anchor.spacing)
        # The symmetric root, unlike a triangular one, treats all directions alike.
        values, vectors = np.linalg.eigh(widening / self._weight_unit * anchor.inverse_curvature)
        scale = self._standard_error(anchor)
        return Expansion(
            self._coefficients(anchor.fit + steps[0], scale),
            self._in_terms(vectors * np.sqrt(values) @ vectors.T).T,
            self._in_terms(scale * np.eye(len(values))).T,
        )

    def _standard_error(self, anchor: _Anchor) -> float:
        """Roughly, of a whitened coordinate."""
        return anchor.typical * np.sqrt(len(anchor.fit) / len(anchor.order))

    def _coefficients(self, fits: Array, scales: Array | float) -> Array:
        values = self._in_terms(fits)
        return np.where(np.abs(values) < _ZERO * scales * self._term_scales, 0.0, values)

    def _in_terms(self, whitened: Array) -> Array:
        flat = whitened.reshape(-1, len(self._triangle))
        return solve_triangular(self._triangle, flat.T, check_finite=False).T.reshape(
            whitened.shape
        )

    def _anchor(self, tau: float) -> _Anchor:
        # An anchor depends on its level alone, so threads that race here only repeat some work.
        anchor = self._anchors.get(tau)
        if anchor is None:
            # The second fit starts at the optimum, where the jitter can be sized to the residuals.
            anchor = _improve(self._rows, _rank(self._rows, tau, _fit(self._rows, tau)))
            if len(self._anchors) * max(len(anchor.order), 2**14) < _CACHED_ROWS:
                self._anchors[tau] = anchor
        return anchor


def _fit(rows: _Rows, tau: float) -> Array:
    """Fit from nothing. The fit to a quarter of the rows is about as near as a replicate's."""
    n, p = rows.design.shape
    start = _fit(rows.sample(), tau) if n > 16 * p + 500 else np.zeros(p)
    return start + _step(rows, _rank(rows, tau, start))


def _step(rows: _Rows, anchor: _Anchor) -> Array:
    """The move from an anchor to the optimum of its jittered rows."""
    return _refit(rows, anchor, rows.weights[None], np.zeros(len(rows.weights)))[0][0]


def _improve(rows: _Rows, anchor: _Anchor) -> _Anchor:
    return _rank(rows, anchor.tau, anchor.fit + _step(rows, anchor), anchor.jitter)


def _rank(rows: _Rows, tau: float, fit: Array, jitter: Array | None = None) -> _Anchor:
    n, p = rows.design.shape
    residuals = rows.response - rows.design @ fit
    sizes = np.abs(residuals)
    untied = sizes[sizes > 100 * _JITTER * np.median(np.abs(rows.response))]
    typical = (
        float(np.median(untied)) if len(untied) else _JITTER * np.abs(rows.response).max() or 1.0
    )
    if jitter is None:
        jitter = _JITTER * (sizes + typical) * rows.noise
    residuals += jitter
    order = np.argsort(np.abs(residuals))

    # A replicate's plane moves across about sqrt(τ(1 − τ)np) rows per standard error, each way.
    band_size = min(n, 32 * int(np.sqrt(tau * (1 - tau) * n * p) / 4 + p / 8 + 2))
    near = order[: min(band_size // 2 + 1, int(min(tau, 1 - tau) * n) + 3 * p)]
    reach = abs(residuals[near[-1]]) + _JITTER * typical / n
    weighted = rows.design[near] * np.sqrt(rows.weights[near, None])
    gram = weighted.T @ weighted
    gram += np.trace(gram) / (p + 2 * len(near)) * np.eye(p)  # few rows give a noisy shape
    inverse = 2 * reach * np.linalg.inv(gram)
    return _Anchor(
        tau, fit, residuals, jitter, order, typical, band_size, reach / len(near), inverse
    )


def _refit(
    rows: _Rows, anchor: _Anchor, weights: Array, jitter: Array
) -> tuple[Array, Array, Array]:
    """Solve on a band around the anchor, and widen it for the replicates that leave it.

    Returns:
        The moves from the anchor's fit, a direction that each replicate leaves open (or zero), and
        whether each reached its optimum.
    """
    n, p = rows.design.shape
    steps, undetermined = np.zeros((2, len(weights), p))
    pending = np.arange(len(weights))
    size = anchor.band_size
    while True:
        near, far = anchor.order[:size], anchor.order[size:]
        band = Band(
            np.ascontiguousarray(rows.design[near].T),
            anchor.residuals[near],
            anchor.inverse_curvature * rows.weights[near].sum(),
            anchor.spacing,
            abs(anchor.residuals[far[0]]) if size < n else np.inf,
            1e-3 * _JITTER * anchor.typical,
            anchor.tau,
        )
        moves, directions, outside = np.zeros((3, len(pending), p))
        if size < n:
            scores = anchor.tau - (anchor.residuals <= 0)
            scores[near] = 0
            if len(weights) < p:
                outside = (weights * scores) @ rows.design
            else:
                outside = weights @ (scores[:, None] * rows.design)
        done = np.empty(len(pending), bool)
        refit_band(band, weights.take(near, axis=1), outside, jitter[near], moves, directions, done)
        if size < n:
            confirm(rows.design, anchor.residuals, far, weights, moves, directions, done)
        steps[pending[done]], undetermined[pending[done]] = moves[done], directions[done]
        pending = pending[~done]
        if size == n or not len(pending):
            solved = np.ones(len(steps), bool)
            solved[pending] = False
            return steps, undetermined, solved
        weights, size = weights[~done], min(n, 2 * size)
