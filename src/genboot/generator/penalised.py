"""The blueprint of a Gaussian, binomial or Poisson model with a lasso, ridge or elastic net."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families import LinearFamily
from genboot.generator.audit import Audit, Comparison, measure
from genboot.generator.blueprint import Blueprint
from genboot.generator.lasso import ANCHOR_STEP, LassoTask, anchor_at, initial_blocks
from genboot.solvers.exact import OUTER_TOLERANCE
from genboot.solvers.penalised import PenalisedSolver
from genboot.xla import cast

_ANCHORS = 65
_HESSIANS = 9


class PenalisedBlueprint(Blueprint):
    """One network over the weights and a range of λ."""

    exact: PenalisedSolver

    @cached_property
    def _path(self) -> Array:
        """Full-data fits over the span, from the smallest λ."""
        self.exact.fit(self.span.low)
        ones = np.ones((1, len(self.model.rows)))
        solved = self.exact.solve(ones, self.span.spread(_ANCHORS))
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
        mean, size, _ = self.exact.columns
        steps, terms = self._unit / size, np.arange(len(size))
        places = np.r_[terms, 0 * terms], np.r_[terms, terms]
        return sparse.csr_array((np.r_[steps, -mean * steps], places))

    def _standardised(self, fits: Array) -> Array:
        """Coefficients (..., p) in the coordinates of δ."""
        mean, size, _ = self.exact.columns
        values = fits * size
        values[..., 0] += fits @ mean
        return values / self._unit

    @cached_property
    def _anchors(self) -> Array:
        anchors = np.round(self._standardised(self._path) / ANCHOR_STEP) * ANCHOR_STEP
        return anchors.astype(np.float32)

    @cached_property
    def _spectra(self) -> tuple[Array, Array, float]:
        """Eigenvectors and eigenvalues of the loss's Hessian over the span, and their unit."""
        exact, family = self.exact, self.model.family
        count = 1 if family.name == "gaussian" else _HESSIANS
        fits = self._path[np.unique(np.linspace(0, len(self._path) - 1, count).astype(int))]
        curvatures = [
            exact.shares * exact.curvature(family.mean(exact.linear(fit))) for fit in fits
        ]
        unit, standard = float(curvatures[len(fits) // 2].sum()), self._standard()
        vectors, values = [], []
        for curvature in curvatures:
            # A row that the full fit is sure of may matter again in a replicate.
            curvature = 0.7 * curvature + 0.3 * curvature.sum() * exact.shares
            rows = standard * np.sqrt(curvature / unit)[:, None]
            if len(rows) >= rows.shape[1]:
                squares, directions = np.linalg.eigh(rows.T @ rows)
            else:
                directions, lengths, _ = np.linalg.svd(rows.T, full_matrices=False)
                squares = lengths**2
            vectors.append(directions)
            values.append(np.maximum(squares, 0))
        return np.array(vectors), np.array(values), unit

    def _standard(self) -> Array:
        mean, size, _ = self.exact.columns
        return (self.model.design() - mean) / size

    def _stiffness(self) -> Array:
        """ADMM does best with a penalty among the eigenvalues of the nonzero terms' Hessian."""
        vectors, values, _ = self._spectra
        found = []
        for k in np.linspace(0, 1, 1 if self.span.single else _HESSIANS):
            active = self._anchors[round(k * (len(self._anchors) - 1))] != 0
            knot = round(k * (len(values) - 1))
            lengths = np.linalg.svd(vectors[knot][active] * np.sqrt(values[knot]), compute_uv=False)
            squares = lengths[lengths > 1e-3] ** 2
            squares = squares if len(squares) else np.ones(1)
            found.append(np.sqrt(squares.min() * np.median(squares)) * 0.8)
        return np.array(found)

    @cached_property
    def task(self) -> LassoTask:
        exact, model, unit = self.exact, self.model, self._unit
        assert isinstance(model.family, LinearFamily)
        (_, size, spread), (vectors, values, curvature) = exact.columns, self._spectra
        scale, standardize = 1 / (curvature * unit**2), exact.net.standardize
        linear, response = (
            exact.linear(self._basis @ self._anchors[0].astype(float)),
            model.response,
        )
        if model.family.location:  # residuals keep digits that a large response would lose
            linear, response = 0 * linear, response - linear
        centred = None
        if standardize:
            centred = model.design() - exact.shares @ model.design()
            centred *= np.divide(1, spread, out=np.zeros(len(spread)), where=spread > 0)
        task = LassoTask(
            model.family,
            float(exact.net.l1_ratio),
            self._standard() * unit,
            linear,
            response,
            exact.shares * scale,
            centred,
            model.factors * scale,
            unit / size * (spread if standardize else 1),
            self._anchors,
            np.log(np.maximum([self.span.low, self.span.high], 1e-300)),
            vectors,
            values,
            self._stiffness(),
        )
        return cast(task, np.float32)

    def frame(self, value: float) -> tuple[Array, Array]:
        position = self.span.position(np.array([value])).astype(np.float32)[0]
        return self._basis @ anchor_at(self._anchors, position).astype(float), self._basis

    def coordinates(self, fits: Array, grid: Array) -> Array:
        """Along the Hessian's eigenvectors, leaving out those that the rows do not see."""
        vectors, values, _ = self._spectra
        vectors, values = vectors[len(values) // 2], values[len(values) // 2]
        seen = values > 1e-10 * values.max()
        whitened = self._standardised(fits) @ (vectors[:, seen] * np.sqrt(values[seen]))
        return whitened.reshape(len(fits), -1)

    def measure(self, comparisons: list[Comparison]) -> Audit:
        return measure(comparisons, self.limits, self.model.terms, self.coordinates, self._floor)

    @property
    def _floor(self) -> Array:
        # A term that is nearly always zero has next to no spread. Its floor is the spread at which
        # the audit's limit equals the tolerance of exact draws.
        return OUTER_TOLERANCE / self.limits.se * self._unit / self.exact.columns[1]

    @property
    def _crowding(self) -> float:
        """Terms per unit, up to 1: how far a replicate's Hessian strays from the full fit's."""
        return min(len(self.model.terms) / self.model.units.count, 1)

    @property
    def _n_blocks(self) -> int:
        return round((20 + 76 * self._crowding) / (1 if self.model.sparse else 2))

    def initial(self, rng: np.random.Generator) -> dict[str, Array]:
        return initial_blocks(rng, self._n_blocks, 0.8 - 0.25 * self._crowding)

    def seconds(self, n_replicates: int) -> float:
        n, p = len(self.model.rows), len(self.model.terms)
        draw = 1e-9 * (self._n_blocks + 2) * (n * (0.3 + 0.02 * p) + 0.04 * p * min(n, p) + 5 * p)
        checks = (self.n_validation + self.n_audit) * self.exact.seconds(8)
        training = 5 + 1000 * 6 * self.batch * draw
        return training + checks + n_replicates * len(self.demand.grid) * draw
