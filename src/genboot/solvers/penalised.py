"""The exact solver of a Gaussian, binomial or Poisson model with a lasso, ridge or elastic net."""

from functools import cached_property
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.design.design import Design
from genboot.errors import GenbootError
from genboot.families import Binomial, Gaussian, Poisson
from genboot.limits import MAX_UNPENALISED_TERMS
from genboot.model.model import Model
from genboot.penalties import ElasticNet
from genboot.solvers.exact import ExactSolver, Fit, generic_vectors
from genboot.solvers.interface import Solutions, Solver
from genboot.weights import Grid, Point, Sampler
lazy from genboot.solvers.path import PathSolver


class PenalisedSolver(ExactSolver):
    """A `PathSolver` for a model, with the scales that procedures and generators need."""

    follows_path = True
    design: Design

    @staticmethod
    def supports(model: Model) -> bool:
        # The kernels have these losses written in, so a subclass would be solved as its parent.
        exact_family = type(model.family) in (Gaussian, Binomial, Poisson)
        return exact_family and type(model.penalty) is ElasticNet

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.family: Any = model.family
        self.net: Any = model.penalty

    @cached_property
    def path(self) -> PathSolver:
        from genboot.solvers.path import PathSolver

        model = self.model
        return PathSolver(self.design, model.response, self.family, self.net, model.factors)

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        if not grid.lam.all() and len(self.model.terms) > MAX_UNPENALISED_TERMS:
            raise GenbootError(
                f"lam = 0 is no penalty, and the limit without one is {MAX_UNPENALISED_TERMS:,} "
                "terms. Use a positive lam."
            )
        return self.path.solve(weights, grid)

    def for_resampling(self, sampler: Sampler, grid: Grid, tolerance: float) -> Solver:
        return self.path  # it standardises each replicate anew, so no row is extreme for it

    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        return self.path

    def fit(self, point: Point) -> Fit:
        solved = self.solve(np.ones((1, len(self.model.rows))), Grid.of(*point))
        self.require_estimate(solved, point.lam)
        estimate = solved.coefficients[0, 0]
        probes = generic_vectors(4, len(estimate)) * self.standard_error(estimate)
        smooth = self.net.smooth and len(estimate) <= MAX_UNPENALISED_TERMS
        influence = (lambda: self._influence(estimate, point.lam)) if smooth else None
        directions = next(iter(solved.directions), None)
        return Fit(estimate, self.design.unstandardised(probes), influence, directions)

    def fit_cost(self, n_points: int) -> float:
        n, p = self.design.matrix.shape
        if self.family.quadratic and p <= min(max(n, 64), 600):
            factorings = 1 if self.net.l1_ratio == 1 else n_points
            work = n * p * (p + 40) / 50 + factorings * p * p * (p + 100) / 40 + 5 * n_points * p
        else:
            passes = (3 + n_points * (3 if p < n else 1)) * (3 if self.net.smooth else 1)
            work = passes * n * (p + 20) / 5 + n * min(n, p) ** 2 / 40 + n * p
        return 0.5e-9 * (work + 5000)

    def largest_lambda(self) -> float:
        return 0.0 if self.net.smooth else self.path.largest_lambda() or 1.0

    def halving_lambdas(self) -> Array:
        return halving_lambdas(
            self.model, self.family.variance(self.design.shares @ self.model.response)
        )

    def curvatures(self, estimate: Array) -> Array:
        """(n,) each row's share of the loss's second derivative."""
        fitted = self.family.mean(self.design.linear(estimate))
        return self.design.shares * self.family.variance(fitted)

    def standard_error(self, estimate: Array) -> float:
        """The standard error of a standardised column's coefficient, were the others known."""
        model, fitted = self.model, self.family.mean(self.design.linear(estimate))
        noise = np.sqrt(self.design.shares @ (model.response - fitted) ** 2)
        noise = max(noise, 1e-6 * model.response.std())
        count = max(len(fitted), model.units.sizes.sum())
        return float(noise / np.sqrt(count) / self.curvatures(estimate).sum())

    def _influence(self, estimate: Array, lam: float) -> Array:
        """A ridge fit's derivative in each weight, which moves the columns' spreads as well."""
        model, design, standard = self.model, self.design, self.design.standardised()
        residuals = model.response - self.family.mean(design.linear(estimate))
        ridge = lam * model.factors / design.size**2
        variance = own = np.ones(len(ridge))
        if self.net.standardize:
            variance, own = design.spread**2, (design.matrix - design.mean) ** 2
        hessian = (standard.T * self.curvatures(estimate)) @ standard + np.diag(ridge * variance)
        scores = standard * residuals[:, None] - ridge * own * design.size * estimate
        if self.net.standardize:
            held = (design.spread == 0) & (model.factors > 0)
            hessian[held], hessian[:, held], scores[:, held] = 0, 0, 0
        moves = (design.shares[:, None] * scores) @ np.linalg.pinv(hessian, hermitian=True)
        return design.unstandardised(moves)


def halving_lambdas(model: Model, curvature: float) -> Array:
    """As `ExactSolver.halving_lambdas`, for an elastic net and a loss of this curvature."""
    design: Any = model.predictors
    net: Any = model.penalty
    penalty = model.factors * (design.spread**2 if net.standardize else 1)
    counted = (penalty > 0) & ((design.spread > 0) | (not model.intercept))
    with np.errstate(divide="ignore"):  # a lasso has no smooth part
        return curvature * design.size[counted] ** 2 / penalty[counted] / (1 - net.l1_ratio)
