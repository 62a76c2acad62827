"""The exact solver of a quantile model."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from genboot.arrays import Array
from genboot.design.design import Design
from genboot.families import Quantile
from genboot.model.model import Model
from genboot.solvers.exact import ExactSolver, Fit, generic_vectors
from genboot.solvers.interface import Solutions, Solver
from genboot.weights import Grid, Point, Sampler

if TYPE_CHECKING:  # a dataclass's field would resolve a lazy import
    from genboot.solvers.simplex import Expansion, SimplexSolver

_BESIDE_MEDIAN = 0.5 + np.array([-1e-8, 1e-8])


def simplex_cost(n: int, p: int) -> float:
    """One solve: fixed costs, a pass over all rows, passes over the band, and the pivots."""
    work = 2000 + 450 * p + n * (1.5 + 0.1 * p) + 3 * p * np.sqrt(n * p) + 1.3 * p**3
    return float(0.5e-9 * work)


class QuantileSolver(ExactSolver):
    """Every solve ends on an optimal vertex, so there is no tolerance to loosen."""

    least_training_cost = 3.0
    design: Design

    @staticmethod
    def supports(model: Model) -> bool:
        return getattr(type(model.family), "loss", None) is Quantile.loss and not model.penalty

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.response = model.response - self.design.offset
        self._expansions: dict[float, Expansion] = {}

    def expansion(self, tau: float) -> Expansion:
        """The full fit at one level."""
        if tau not in self._expansions:
            self._expansions[tau] = self._simplex.expansion(float(tau))
        return self._expansions[tau]

    def scores(self, tau: float, basis: Array) -> Array:
        """(n, q) how fast each row's weighted loss falls along each column of `basis`."""
        below = self.response < self.design.matrix @ self.expansion(tau).estimate
        return (self.model.weights * (tau - below))[:, None] * (self.design.matrix @ basis)

    def fit(self, point: Point) -> Fit:
        at, ones = self.expansion(point.eta), np.ones((1, len(self.response)))
        probes, estimate = generic_vectors(4, len(at.estimate)) @ at.spread.T, at.estimate
        if point.eta == 0.5 and self._saturated:
            estimate = self.solve(ones, Grid.of(*point)).coefficients[0, 0]
        return Fit(estimate, probes, lambda: self.scores(point.eta, at.root) @ at.root.T)

    def fit_cost(self, n_points: int) -> float:
        return n_points * simplex_cost(*self.design.matrix.shape)

    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        if midpoints := 0.5 in grid.eta and self._saturated:
            return _Levels(self._simplex.at_levels(np.append(grid.eta, _BESIDE_MEDIAN)), True)
        return _Levels(self._simplex.at_levels(grid.eta) if sampler else self._simplex, midpoints)

    @cached_property
    def _saturated(self) -> bool:
        """Whether each distinct row has a term of its own, so that fits are groups' quantiles."""
        design = self.design.matrix[self.model.weights > 0]
        p = design.shape[1]
        return all(len(np.unique(rows, axis=0)) <= p for rows in (design[: 4 * p], design))

    @cached_property
    def _simplex(self) -> SimplexSolver:
        from genboot.solvers.simplex import SimplexSolver

        return SimplexSolver(self.design.matrix, self.response, self.model.weights)


@dataclass(frozen=True)
class _Levels:
    """The `Solver`. With `midpoints`, a median is midway between the optima just beside 0.5."""

    simplex: SimplexSolver
    midpoints: bool

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        median = (grid.eta == 0.5) & self.midpoints
        fits = self.simplex.solve(weights, np.where(median, _BESIDE_MEDIAN[0], grid.eta))
        if median.any():
            above = self.simplex.solve(weights, _BESIDE_MEDIAN[1:]).coefficients
            fits.coefficients[:, median] = (fits.coefficients[:, median] + above) / 2
        return fits
