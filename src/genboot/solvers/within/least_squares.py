"""Least squares with absorbed effects, with instruments, or with both.

By the Frisch–Waugh–Lovell theorem, the slopes need only the products of the columns' residuals
from the effects. Without instruments, each term is its own.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.design.effect_kernels import eliminate_each
from genboot.model.model import Model
from genboot.solvers.exact import generic_vectors
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.matrices import exceeds, solve_shifted
from genboot.solvers.within.moments import REDUNDANT, Moments
from genboot.solvers.within.solver import WithinFit, WithinSolver, whitening
from genboot.weights import Grid, Sampler

_FLAT = 1e-10  # of the full data's curvature


class LeastSquaresSolver(WithinSolver):
    """Each replicate estimates the effects and both stages anew, in closed form."""

    @staticmethod
    def supports(model: Model) -> bool:
        projects = bool(model.absorbed) or model.instruments is not None
        return projects and model.family.linear is not None and model.family.linear.quadratic

    @property
    def full_fit(self) -> WithinFit:
        return self._fitted[0]

    def information(self, weights: Array) -> Array:
        return self._replicates.equations(weights)[0]

    def fit_cost(self, n_points: int) -> float:
        return self._fitted[1].cost + 2e-10 * len(self.model.terms) ** 3

    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        return self._replicates

    @cached_property
    def _replicates(self) -> _Replicates:
        fit, moments, n_exogenous = self._fitted
        n_endogenous = len(fit.estimate) - n_exogenous
        places = np.r_[:n_exogenous, -1 - n_endogenous : 0]
        n_instruments = len(moments.columns) - 1 - n_endogenous
        return _Replicates(moments, n_instruments, places, fit.estimate, fit.basis, self.error)

    @cached_property
    def _fitted(self) -> tuple[WithinFit, Moments, int]:
        """The full fit, the moments that refit it, and the number of exogenous terms."""
        model, weights = self.model, self.model.weights / self.model.weights.sum()
        response = model.response - (0 if model.offset is None else model.offset)
        terms, basis = self._orthonormal(model.design(), weights)
        residuals = self.effects.residuals(response[:, None], weights)[:, 0]
        instruments, fitted, n_exogenous = terms, terms, terms.shape[1]
        if model.instruments is not None and model.first_stage:
            n_exogenous -= len(model.first_stage.terms)
            instruments = self._orthonormal(model.instruments, weights)[0]
            transform = whitening((instruments.T * weights) @ terms, np.ones(instruments.shape[1]))
            terms, basis = terms @ transform, basis @ transform
            # Each whitening is triangular, so the exogenous columns differ only in their signs.
            instruments[:, :n_exogenous] = terms[:, :n_exogenous]
            fitted = instruments @ ((instruments.T * weights) @ terms)
        delta = np.zeros(len(basis))
        for _ in range(3):  # further passes mend rounding, for a response that dwarfs its errors
            step = (weights * residuals) @ fitted
            delta, residuals = delta + step, residuals - terms @ step
        scores = fitted * (weights * residuals)[:, None]
        if instruments is not terms:
            # A row also moves the first stage, which matters when there are instruments to spare.
            unexplained = instruments @ ((weights * residuals) @ instruments)
            scores += (terms - fitted) * (weights * unexplained)[:, None]
        leverages = weights * np.einsum("ij,ij->i", fitted, fitted)
        columns = np.column_stack([instruments, terms[:, n_exogenous:], residuals])
        moments = Moments(columns, weights, model.absorbed, model.units)
        return WithinFit(basis @ delta, basis, scores, leverages), moments, n_exogenous

    def _orthonormal(self, matrix: Array, weights: Array) -> tuple[Array, Array]:
        """Orthonormal columns from the matrix's residuals, and the transform that gives them."""
        columns, basis = self.effects.residuals(matrix, weights), np.eye(matrix.shape[1])
        if self.model.intercept:  # centring keeps the digits of a column far from zero
            basis[0, 1:] = -weights @ matrix[:, 1:]
            columns = columns + np.append(0, basis[0, 1:])
        for _ in range(2):  # a second pass restores orthogonality
            transform = whitening(columns, weights)
            columns, basis = columns @ transform, basis @ transform
        return columns, basis


@dataclass(frozen=True, eq=False)
class _Replicates:
    """The `Solver`.

    Attributes:
        moments: Of the instruments, the endogenous terms and the full fit's residuals.
        places: Of the terms and then the residuals, among those.
    """

    moments: Moments
    n_instruments: int
    places: Array
    estimate: Array
    basis: Array
    error: float

    def equations(self, weights: Array) -> tuple[Array, Array]:
        """`XᵀPX` (B, p, p) and `XᵀPe` (B, p), where P projects on the instruments."""
        moments = np.ascontiguousarray(self.moments(weights))
        eliminate_each(moments, np.full(self.n_instruments, REDUNDANT))
        projected = np.triu(moments[:, : self.n_instruments]).take(self.places, axis=2)
        products = projected.mT @ projected
        return products[:, :-1, :-1], products[:, :-1, -1]

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        hessians, gradients = self.equations(weights)
        finite = np.isfinite(gradients).all(axis=1)
        delta = solve_shifted(hessians, 0.0, gradients)[0]
        status = np.where(finite, Status.SOLVED, Status.UNCONVERGED).astype(np.int8)
        delta[~finite] = 0
        flat = finite & ~exceeds(hessians, _FLAT)
        directions = np.zeros((np.count_nonzero(flat), 3, len(self.estimate)))
        if flat.any():
            values, vectors = np.linalg.eigh(hessians[flat])
            free = values < 2 * _FLAT
            along = np.einsum("bij,bi->bj", vectors, gradients[flat])
            delta[flat] = np.einsum("bij,bj->bi", vectors, along / np.where(free, np.inf, values))
            generic = generic_vectors(1, len(self.estimate))[0] @ vectors * free
            generic *= self.error / np.linalg.norm(generic, axis=1, keepdims=True)
            directions[:, 0] = np.einsum("bij,bj->bi", vectors, generic)
            status[flat] = Status.PARTIAL
        solved = Solutions(delta[:, None], status[:, None], directions)
        return Solutions.side_by_side([solved.mapped(self.estimate, self.basis)] * len(grid))
