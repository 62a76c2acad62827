"""The training problem of a Gaussian, binomial or Poisson model with an elastic net."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.generator.lasso import ANCHOR_STEP, LassoTask, anchor_at, initial_blocks
from genboot.generator.problem import TrainingProblem
from genboot.solvers import OUTER_TOLERANCE, ExactSolver
from genboot.solvers.penalised import PenalisedSolver
from genboot.weights import Grid, Plan, Point
from genboot.xla import cast

_ANCHORS = 65
_HESSIANS = 9


class PenalisedProblem(TrainingProblem):
    """One network over the weights and a range of λ."""

    exact: PenalisedSolver

    @staticmethod
    def supports(exact: ExactSolver, plan: Plan) -> bool:
        return isinstance(exact, PenalisedSolver)

    @cached_property
    def _path(self) -> Array:
        """Full-data fits over the span, from the smallest λ."""
        self.exact.fit(min(self.plan.grid))
        ones = np.ones((1, len(self.model.rows)))
        solved = self.exact.solve(ones, self.domain.spread(_ANCHORS))
        if solved.status.any():
            raise GenbootError("The fit fails at some λ in this range. Train on larger lambdas.")
        return solved.coefficients[0]

    @cached_property
    def _unit(self) -> float:
        """One standard error. The smallest λ may fit every row, so the middle one sets it."""
        return self.exact.standard_error(self._path[len(self._path) // 2])

    @cached_property
    def _basis(self) -> Any:
        """Sparse (p, p): a scale for each term, and their means' effect on the intercept."""
        mean, size = self.exact.design.origin, self.exact.design.size
        steps, terms = self._unit / size, np.arange(len(size))
        places = np.r_[terms, 0 * terms], np.r_[terms, terms]
        return sparse.csr_array((np.r_[steps, -mean * steps], places))

    def _standardised(self, fits: Array) -> Array:
        """Coefficients (..., p) in the coordinates of δ."""
        values = fits * self.exact.design.size
        values[..., 0] += fits @ self.exact.design.origin
        return values / self._unit

    @cached_property
    def _anchors(self) -> Array:
        anchors = np.round(self._standardised(self._path) / ANCHOR_STEP) * ANCHOR_STEP
        return anchors.astype(np.float32)

    @cached_property
    def _spectra(self) -> tuple[Array, Array, float]:
        """Eigenvectors and eigenvalues of the loss's Hessian over the span, and their unit."""
        exact = self.exact
        count = 1 if exact.family.quadratic else _HESSIANS
        fits = self._path[np.unique(np.linspace(0, len(self._path) - 1, count).astype(int))]
        curvatures = [exact.curvatures(fit) for fit in fits]
        unit, standard = float(curvatures[len(fits) // 2].sum()), exact.design.standardised()
        vectors, values = [], []
        for curvature in curvatures:
            # A row that the full fit is sure of may matter again in a replicate.
            curvature = 0.7 * curvature + 0.3 * curvature.sum() * exact.design.shares
            rows = standard * np.sqrt(curvature / unit)[:, None]
            if len(rows) >= rows.shape[1]:
                squares, directions = np.linalg.eigh(rows.T @ rows)
            else:
                directions, lengths, _ = np.linalg.svd(rows.T, full_matrices=False)
                squares = lengths**2
            vectors.append(directions)
            values.append(np.maximum(squares, 0))
        return np.array(vectors), np.array(values), unit

    def _rho(self) -> Array:
        """ADMM does best with a penalty among the eigenvalues of the nonzero terms' Hessian."""
        vectors, values, _ = self._spectra
        found = []
        for k in np.linspace(0, 1, 1 if self.domain.lam.single else _HESSIANS):
            active = self._anchors[round(k * (len(self._anchors) - 1))] != 0
            knot = round(k * (len(values) - 1))
            lengths = np.linalg.svd(vectors[knot][active] * np.sqrt(values[knot]), compute_uv=False)
            squares = lengths[lengths > 1e-3] ** 2
            squares = squares if len(squares) else np.ones(1)
            found.append(np.sqrt(squares.min() * np.median(squares)) * 0.8)
        return np.array(found)

    @cached_property
    def task(self) -> LassoTask:
        exact, model, unit, design = self.exact, self.model, self._unit, self.exact.design
        vectors, values, curvature = self._spectra
        scale, standardize = 1 / (curvature * unit**2), exact.net.standardize
        linear, response = (
            design.linear(self._basis @ self._anchors[0].astype(float)),
            model.response,
        )
        if exact.family.location:  # residuals keep digits that a large response would lose
            linear, response = 0 * linear, response - linear
        task = LassoTask(
            exact.family,
            float(exact.net.l1_ratio),
            design.standardised() * unit,
            linear,
            response,
            design.shares * scale,
            design.z_scores() if standardize else None,
            model.factors * scale,
            unit / design.size * (design.spread if standardize else 1),
            self._anchors,
            np.log(np.maximum([self.domain.lam.low, self.domain.lam.high], 1e-300)),
            vectors,
            values,
            self._rho(),
        )
        return cast(task, np.float32)

    def frame(self, point: Point) -> tuple[Array, Array]:
        position = self.domain.positions(Grid.of(*point)).astype(np.float32)[0, 0]
        return self._basis @ anchor_at(self._anchors, position).astype(float), self._basis

    def coordinates(self, fits: Array, grid: Grid) -> Array:
        """Along the Hessian's eigenvectors, leaving out those that the rows do not see."""
        vectors, values, _ = self._spectra
        vectors, values = vectors[len(values) // 2], values[len(values) // 2]
        seen = values > 1e-10 * values.max()
        whitened = self._standardised(fits) @ (vectors[:, seen] * np.sqrt(values[seen]))
        return whitened.reshape(len(fits), -1)

    def least_spread(self) -> Array:
        return OUTER_TOLERANCE / self.limits.se * self._unit / self.exact.design.size

    @property
    def _terms_per_unit(self) -> float:
        """Terms per unit, up to 1: how far a replicate's Hessian strays from the full fit's."""
        return min(len(self.model.terms) / self.model.units.count, 1)

    @property
    def _n_blocks(self) -> int:
        return round((20 + 76 * self._terms_per_unit) / (1 if self.model.selects_terms else 2))

    def initial(self, rng: np.random.Generator) -> dict[str, Array]:
        return initial_blocks(rng, self._n_blocks, 0.8 - 0.25 * self._terms_per_unit)

    def draw_cost(self) -> float:
        n, p = self.exact.design.matrix.shape
        return 1e-9 * (self._n_blocks + 2) * (n * (0.3 + 0.02 * p) + 0.04 * p * min(n, p) + 5 * p)

    def training_cost(self) -> float:
        checks = (self.n_validation + self.n_audit) * self.exact.fit_cost(8)
        return 5 + 1000 * 6 * self.batch * self.draw_cost() + checks
