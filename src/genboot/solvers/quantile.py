"""The exact solver of a quantile model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.model.model import Model
from genboot.solvers.exact import ExactSolver, Fit, generic_vectors
from genboot.solvers.interface import Solutions, Solver
from genboot.solvers.simplex import Expansion, SimplexSolver
from genboot.weights.sampler import Sampler

_PROBES = 4
_BESIDE_MEDIAN = 0.5 + np.array([-1e-8, 1e-8])


class QuantileSolver(ExactSolver):
    """Every solve ends on an optimal vertex, so there is no tolerance to loosen."""

    quickest_generator = 3.0

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.response = model.response - (0.0 if model.offset is None else model.offset)
        self._expansions: dict[float, Expansion] = {}

    def expansion(self, tau: float) -> Expansion:
        """The full fit at one level."""
        if tau not in self._expansions:
            self._expansions[tau] = self._simplex.expansion(float(tau))
        return self._expansions[tau]

    def scores(self, tau: float, basis: Array) -> Array:
        """(n, q) how fast each row's weighted loss falls along each column of `basis`."""
        design = self.model.design()
        below = self.response < design @ self.expansion(tau).estimate
        return (self.model.weights * (tau - below))[:, None] * (design @ basis)

    def fit(self, value: float) -> Fit:
        at = self.expansion(value)
        probes = generic_vectors(_PROBES, len(at.estimate)) @ at.spread.T
        estimate = at.estimate
        if value == 0.5 and self._saturated:
            estimate = self.solve(np.ones((1, len(self.response))), np.array([value])).coefficients[
                0, 0
            ]
        return Fit(estimate, probes, lambda: self.scores(value, at.root) @ at.root.T)

    def seconds(self, n_values: int) -> float:
        n, p = self.model.design().shape
        # Fixed costs, a pass over all rows, passes over the band, and the pivots.
        nanoseconds = 2000 + 450 * p + n * (1.5 + 0.1 * p) + 3 * p * np.sqrt(n * p) + 1.3 * p**3
        return float(n_values * nanoseconds / 2e9)

    def _solver(self, sampler: Sampler | None, grid: Array, tolerance: float) -> Solver:
        if 0.5 not in grid or not self._saturated:
            return self._simplex if sampler is None else self._simplex.at_levels(grid)
        return _Midpoints(self._simplex.at_levels(np.append(grid, _BESIDE_MEDIAN)))

    @cached_property
    def _saturated(self) -> bool:
        """Whether each distinct row has a term of its own, so that fits are groups' quantiles."""
        design = self.model.design()[self.model.weights > 0]
        p = design.shape[1]
        return all(len(np.unique(rows, axis=0)) <= p for rows in (design[: 4 * p], design))

    @cached_property
    def _simplex(self) -> SimplexSolver:
        return SimplexSolver(self.model.design(), self.response, self.model.weights)


@dataclass(frozen=True)
class _Midpoints:
    """Gives the usual median of an even count: midway between the optima just beside 0.5."""

    simplex: SimplexSolver

    def solve(self, weights: Array, grid: Array, start: Array | None = None) -> Solutions:
        median = grid == 0.5
        below = self.simplex.solve(weights, np.where(median, _BESIDE_MEDIAN[0], grid))
        above = self.simplex.solve(weights, _BESIDE_MEDIAN[1:])
        below.coefficients[:, median] = (below.coefficients[:, median] + above.coefficients) / 2
        return below
