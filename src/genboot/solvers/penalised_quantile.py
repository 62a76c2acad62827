"""The exact solver of a quantile model with a lasso, ridge or elastic net.

Since `ρ(b) + ρ(−b) = |b|` at every level, a term's lasso is two more rows with a response of 0
(Li and Zhu 2008 study the estimator). The simplex solves that, and an interior-point method adds a
ridge.
"""

from functools import cached_property
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.design.design import Design, relative_spread
from genboot.families import Quantile
from genboot.limits import MAX_UNPENALISED_TERMS
from genboot.model.model import Model
from genboot.penalties import ElasticNet
from genboot.solvers import interior_point
from genboot.solvers.exact import ExactSolver, Fit, generic_vectors
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.parallel import split
from genboot.solvers.penalised import halving_lambdas
from genboot.solvers.quantile import simplex_cost
from genboot.solvers.walk import walked
from genboot.weights import Grid, Point, Sampler

# A lasso's b is zero below these: the simplex's rounding, and an interior point's distance from 0.
_ROUNDING, _DISTANCE = 1e-12, 1e-8
_CACHED_ROWS = 2**20  # over all values of λ
_BLOCK_ENTRIES = 2**18


class PenalisedQuantileSolver(ExactSolver):
    """Every solve is precise, so there is no tolerance to loosen."""

    follows_path = True
    least_training_cost = 40.0
    design: Design

    @staticmethod
    def supports(model: Model) -> bool:
        return (
            getattr(type(model.family), "loss", None) is Quantile.loss
            and type(model.penalty) is ElasticNet
            and len(model.terms) <= MAX_UNPENALISED_TERMS
        )

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._fits: dict[Point, Solutions] = {}

    @cached_property
    def rows(self) -> PenalisedRows:
        return PenalisedRows(self.model, self.design)

    def fit(self, point: Point) -> Fit:
        solved = self._full_fit(point)
        self.require_estimate(solved, point.lam)
        probes = generic_vectors(4, len(self.model.terms)) / np.sqrt(len(self.model.rows))
        return Fit(solved.coefficients[0, 0], probes @ self.rows.basis.T, None)

    def fit_cost(self, n_points: int) -> float:
        n, p = self.design.matrix.shape
        if self.rows.l1_ratio == 1:
            return n_points * 2 * simplex_cost(n + 2 * p, p)  # its rows make many short pivots
        return n_points * 0.5e-9 * ((n + p) * (1000 + 15 * p + p * p) + 200 * p * p + p**3)

    def largest_lambda(self) -> float:
        """By bisection, since the rows on the fit leave no formula for the score at zero."""
        rows = self.rows
        if not rows.l1_ratio or not rows.penalised.any():
            return 0.0
        high = float(np.max(rows.most[rows.penalised] / rows.lasso[rows.penalised])) or 1.0
        low = 1e-12 * high
        while high > 1.001 * low:
            middle = np.sqrt(low * high)
            entered = self._full_fit(Point(middle, self.eta)).coefficients[0, 0, rows.penalised]
            low, high = (middle, high) if entered.any() else (low, middle)
        return 1.001 * high

    def halving_lambdas(self) -> Array:
        # The expected loss's curvature is the response's density at the fit.
        return halving_lambdas(self.model, self.eta * (1 - self.eta) / self.rows.scale)

    def _full_fit(self, point: Point) -> Solutions:
        if point not in self._fits:
            self._fits[point] = self.rows.solve(np.ones((1, len(self.model.rows))), Grid.of(*point))
        return self._fits[point]

    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        return self.rows


class PenalisedRows:
    """The `Solver`. It works in coordinates b, with `θ = centre + basis @ b`.

    Attributes:
        design: The standardised columns, and below them the lasso's rows.
        response: Less its median if there is an intercept, and in units of `scale`.
        lasso: (p,) the weight of each `|b|` at λ = 1, on the full data.
        ridge: (p,) the same for `b² / 2`.
        most: (p,) a weight of `|b|` that no score can outweigh.
    """

    def __init__(self, model: Model, design: Design) -> None:
        net: Any = model.penalty
        self.l1_ratio, self.penalised, self.intercept = (
            net.l1_ratio,
            model.factors > 0,
            model.intercept,
        )
        self.weights, identity = design.shares * len(design.shares), np.eye(len(model.terms))
        response, counted = model.response - design.offset, self.weights > 0
        level = np.median(response[counted]) * model.intercept
        distances = np.abs(response - level)[counted]
        self.scale = float(np.median(distances[distances > 0])) if distances.any() else 1.0
        self.centre, self.basis = (
            level * identity[0],
            design.unstandardised(self.scale * identity).T,
        )

        standard, axes = design.standardised(), identity[self.penalised]
        self.design = np.vstack([standard, axes, -axes])
        self.response = np.append((response - level) / self.scale, np.zeros(2 * len(axes)))
        self.z_scores = design.z_scores() if net.standardize else None
        units = np.where(net.standardize & (design.spread > 0), design.spread, 1) / design.size
        self.lasso = model.factors * net.l1_ratio * units
        self.ridge = model.factors * (1 - net.l1_ratio) * units**2 * self.scale
        self.most = 2 * np.abs(standard[counted]).max(axis=0)
        self._simplices: dict[float, Any] = {}

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        return self.solve_until(weights, grid, None)

    def solve_until(self, weights: Array, grid: Grid, most: int | None) -> Solutions:
        """A path stands still once `most` penalised terms have entered."""
        weights = weights * self.weights
        weights /= np.maximum(weights.mean(axis=1, keepdims=True), 1e-300)
        spread, held = np.ones((len(weights), len(self.lasso))), np.array(False)
        if self.z_scores is not None:
            spread, constant = relative_spread(self.z_scores, weights)
            held = constant & self.penalised

        def solve_at(point: Point, _: Solutions | None) -> Solutions:
            lasso = np.where(held & (point.lam > 0), np.inf, point.lam * self.lasso * spread)
            if point.lam and self.ridge.any():
                ridge = point.lam * self.ridge * spread**2
                fits, zero = self._with_ridge(weights, lasso, ridge, point.eta), _DISTANCE
            else:
                simplex, own = self._simplex_at(point.lam)
                fits = simplex.solve(self._extended(weights, lasso) / own, np.array([point.eta]))
                zero = _ROUNDING
            fits.coefficients[(np.abs(fits.coefficients) < zero) & (lasso[:, None] > 0)] = 0
            if self.intercept:
                self._centre(fits.coefficients[:, 0], weights, point.eta)
            return fits

        return walked(solve_at, grid, self.penalised, most).mapped(self.centre, self.basis)

    def _centre(self, fits: Array, weights: Array, tau: float) -> None:
        """Put each intercept in the middle of its optimal range, as a sample's median is."""
        # A slope ties a simplex's intercept to two rows, so it seldom leaves a range.
        loose, n = ~fits[:, self.penalised].any(axis=1) | self.ridge.any(), len(self.weights)
        if not loose.any():
            return
        residuals = self.response[:n] - fits[loose] @ self.design[:n].T
        fits[loose, 0] += interior_point.shift_to_middle(residuals, weights[loose], tau)

    def _extended(self, weights: Array, lasso: Array) -> Array:
        """Weights of mean 1, and then those of the lasso's rows."""
        extra = len(self.weights) * np.minimum(lasso, self.most + 1)[..., self.penalised]
        return np.concatenate([weights, extra, extra], axis=-1)

    def _simplex_at(self, lam: float) -> tuple[Any, Array]:
        """A simplex whose full fits are at λ, and the weights that it takes to be ones."""
        if (found := self._simplices.get(lam)) is None:
            # With no penalty the full fit is only a start, which these rows keep determined.
            own = self._extended(self.weights, lam * self.lasso if lam else 1e-6 + 0 * self.lasso)
            found = self._simplex.reweighted(own), np.where(own > 0, own, 1)
            if len(self._simplices) * len(own) < _CACHED_ROWS:
                self._simplices[lam] = found
        return found

    @cached_property
    def _simplex(self) -> Any:
        from genboot.solvers.simplex import SimplexSolver

        counted = self._extended(self.weights, np.ones(len(self.lasso))) > 0
        return SimplexSolver(self.design, self.response, counted * 1.0)

    def _with_ridge(self, weights: Array, lasso: Array, ridge: Array, tau: float) -> Solutions:
        from genboot.solvers.path.failures import lost_directions

        (count, n), free = weights.shape, ~self.penalised
        extended = self._extended(weights, lasso) if lasso.any() else weights
        data = self.design[: extended.shape[1]], self.response[: extended.shape[1]]
        parts = [
            interior_point.minimise(*data, extended[block], n * ridge[block], tau)
            for block in split(range(count), max(1, _BLOCK_ENTRIES // self.design.size))
        ]
        fits, converged = map(np.concatenate, zip(*parts, strict=True))
        status = np.where(converged, Status.SOLVED, Status.UNCONVERGED).astype(np.int8)
        directions = np.zeros((count, 3, len(free)))
        if free.any():
            columns, pushed = self.design[:n, free], np.zeros(n)
            for b in np.flatnonzero(converged):
                lost = lost_directions(
                    columns, weights[b] > 0, pushed, fits[b, free], self.intercept
                )
                if lost is not None:
                    status[b], directions[b, 0, free] = Status.PARTIAL, lost[0]
        return Solutions(fits[:, None], status[:, None], directions[status == Status.PARTIAL])
