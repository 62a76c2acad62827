"""The general solvers, for families with several predictors or with terms of their own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.model.model import Model
from genboot.solvers.choose import exact_solver
from genboot.solvers.exact import ExactSolver, Fit, loses_directions
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.levels.solver import LevelsSolver
from genboot.solvers.one_unit import decided_directions
from genboot.solvers.proximal.solver import ProximalSolver
from genboot.solvers.smooth.solver import SmoothSolver
from genboot.weights import Grid, Point, Sampler


class _Vector(ExactSolver):
    """Judges failures from the design's columns, and keeps a bounded term at or above 0."""

    def fit(self, point: Point) -> Fit:
        fit = super().fit(point)  # type: ignore[safe-super]
        if not self.model.family.n_bounded or fit.estimate[-1] > 0:
            return fit
        bound = self._at_bound.fit(point)
        influence = bound.influence
        return Fit(
            _with_zero(bound.estimate),
            np.column_stack([bound.probes, fit.probes[:, -1]]),
            influence and (lambda: _with_zero(influence())),
            None if bound.directions is None else _with_zero(bound.directions),
        )

    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        solver = super()._solver(sampler, grid, tolerance)  # type: ignore[safe-super]
        model: Any = self.model
        if model.family.n_bounded:
            return _Bounded(solver, partial(self._at_bound._solver, sampler, grid, tolerance))
        if model.family.n_predictors > 1 and model.intercept:
            constants = model.family.constants(model.column_design)
            return _LostLevels(
                solver,
                model.family.indicators(model.response) * model.weights,
                np.vstack([constants.sum(axis=0), -constants]),
            )
        return solver

    @cached_property
    def _at_bound(self) -> ExactSolver:
        model: Any = self.model
        penalty = model.penalty and model.penalty.for_terms(model.terms[:-1])
        family, factors = model.family.at_bound, model.factors[:-1]
        return exact_solver(model.altered(family=family, factors=factors, penalty=penalty))

    @cached_property
    def one_unit_directions(self) -> Array:
        model: Any = self.model
        design, family = model.column_design, model.family
        width = design.matrix.shape[1]
        free = model.factors[:width] == 0
        columns, embedding = design.columns(free), np.eye(width)[free]
        moves = np.kron(np.eye(family.n_predictors), embedding)
        moves = np.pad(moves, [(0, 0), (0, len(family.own_terms))])
        if not family.has_intercept:
            columns = np.column_stack([np.ones(len(columns)), columns])
            moves = np.vstack([family.constants(design), moves])
        if not columns.size:
            return np.zeros((0, len(model.factors)))
        found = decided_directions(columns, model.weights, model.units)
        return np.kron(np.eye(family.n_predictors), found) @ moves

    def _loses_directions(self, sampler: Sampler, kept_share: float) -> bool:
        design = self.model.column_design
        columns = design.columns(self.model.factors[: design.matrix.shape[1]] == 0)
        return loses_directions(self.model, columns, sampler.units, kept_share)


class VectorSolver(_Vector, SmoothSolver):
    """With no penalty, or a smooth one."""

    @staticmethod
    def supports(model: Model) -> bool:
        return model.family.vector is not None and SmoothSolver.supports(model)


class LevelsVectorSolver(_Vector, LevelsSolver):
    """With no penalty, and a factor of many levels."""

    @staticmethod
    def supports(model: Model) -> bool:
        return model.family.vector is not None and LevelsSolver.supports(model)

    def _loses_directions(self, sampler: Sampler, kept_share: float) -> bool:
        lost = self._loses_levels(sampler, kept_share)
        return lost or super()._loses_directions(sampler, kept_share)


class ProximalVectorSolver(_Vector, ProximalSolver):
    """With a penalty that is not smooth."""

    @staticmethod
    def supports(model: Model) -> bool:
        return model.family.vector is not None and ProximalSolver.supports(model)

    def largest_lambda(self) -> float:
        top = super().largest_lambda()
        bound = self.model.family.n_bounded and not self.fit(Point(2 * top, self.eta)).estimate[-1]
        return self._at_bound.largest_lambda() if bound else top


@dataclass(frozen=True)
class _Bounded:
    """A `Solver` that refits with the last term at 0 wherever `free` makes it negative."""

    free: Any
    make_bound: Callable[[], Solver]

    @cached_property
    def _bound(self) -> Solver:
        return self.make_bound()

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        return self._corrected(self.free.solve(weights, grid, start), weights, grid)

    def solve_until(self, weights: Array, grid: Grid, most: int | None) -> Solutions:
        return self._corrected(self.free.solve_until(weights, grid, most), weights, grid)

    def _corrected(self, fits: Solutions, weights: Array, grid: Grid) -> Solutions:
        beyond = (fits.coefficients[..., -1] < 0) & (fits.status != Status.UNCONVERGED)
        if not (chosen := beyond.any(axis=1)).any():
            return fits
        bound = self._bound.solve(weights[chosen], grid)
        bound = Solutions(
            _with_zero(bound.coefficients), bound.status, _with_zero(bound.directions)
        )
        points = (
            fits.at(k).replaced(own, bound.at(k).taken(own[chosen]))
            for k, own in enumerate(beyond.T)
        )
        return Solutions.side_by_side(list(points))


@dataclass(frozen=True)
class _LostLevels:
    """A `Solver` under which only intercepts diverge when a level is lost, and slopes are NaN.

    Attributes:
        by_level: (levels, n) each row's own weight, under its level.
        drifts: (levels, p) the move of the intercepts that takes each level's chance to 0.
    """

    free: Any
    by_level: Array
    drifts: Array

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        return self._corrected(self.free.solve(weights, grid, start), weights)

    def solve_until(self, weights: Array, grid: Grid, most: int | None) -> Solutions:
        return self._corrected(self.free.solve_until(weights, grid, most), weights)

    def _corrected(self, fits: Solutions, weights: Array) -> Solutions:
        lost = weights[np.nonzero(fits.status == Status.PARTIAL)[0]] @ self.by_level.T == 0
        directions, some = fits.directions.copy(), lost.any(axis=1)
        directions[some, 1] = lost[some] @ self.drifts
        return replace(fits, directions=directions)


def _with_zero(values: Array) -> Array:
    return np.concatenate([values, np.zeros((*values.shape[:-1], 1))], axis=-1)
