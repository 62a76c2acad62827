"""What the solvers for absorbed effects and for instruments share."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

from genboot.arrays import Array
from genboot.design.effects import Effects
from genboot.design.rank import triangular_factor
from genboot.solvers.exact import ExactSolver, Fit, generic_vectors
from genboot.solvers.fragility import lost_directions
from genboot.solvers.parallel import block_size, split
from genboot.weights import Grid, Point, Sampler, Units

_LEAST_LEVERAGE = 1e-3  # of a unit that may decide a direction


@dataclass(frozen=True, eq=False)
class WithinFit:
    """The full fit, with coordinates δ in which its Hessian is the identity.

    Attributes:
        estimate: (p,).
        basis: (p, p) takes δ to the terms' own units.
        scores: (n, p) the change in δ per unit of each row's resampling weight.
        leverages: (n,) each row's part of the Hessian's trace.
    """

    estimate: Array
    basis: Array
    scores: Array
    leverages: Array

    def error(self, units: Units) -> float:
        """The typical standard error of δ. The floors keep a perfect fit's above 0."""
        scores, p = self.scores, len(self.estimate)
        by_row = np.vdot(scores, scores) / units.copies.max()
        by_unit = np.trace(units.covariance(units.centred(scores.copy())))
        size = np.sum(np.linalg.solve(self.basis, self.estimate) ** 2)
        return np.sqrt(max(by_unit / p, 1e-4 * by_row / p, 1e-16 * size / len(scores), 1e-200))


class WithinSolver(ExactSolver):
    """The design alone does not show what these models identify, so that is asked of refits."""

    least_training_cost = inf  # no generator serves them
    overhead = 0.0

    @property
    @abstractmethod
    def full_fit(self) -> WithinFit:
        """Subclasses cache it."""

    @abstractmethod
    def information(self, weights: Array) -> Array:
        """Matrices (B, p, p), the identity for ones, singular where the rows leave δ free."""

    @cached_property
    def effects(self) -> Effects:
        return Effects(self.model.absorbed, len(self.model.rows))

    @cached_property
    def error(self) -> float:
        return self.full_fit.error(self.model.units)

    def fit(self, point: Point) -> Fit:
        fit = self.full_fit
        probes = self.error * generic_vectors(4, len(fit.estimate)) @ fit.basis.T
        return Fit(fit.estimate, probes, lambda: fit.scores @ fit.basis.T)

    @cached_property
    def _unit_leverages(self) -> Array:
        return self.model.units.collect(self.full_fit.leverages[:, None])[:, 0]

    @cached_property
    def one_unit_directions(self) -> Array:
        """Found by deleting the units of most leverage, which on small data are all of them."""
        units, (n, p) = self.model.units, self.full_fit.scores.shape
        leverages = self._unit_leverages * (units.copies == 1)
        suspects = np.argsort(-leverages, kind="stable")[: max(4 * p + 8, 2**18 // n)]
        suspects = suspects[leverages[suspects] > _LEAST_LEVERAGE]
        found = [np.zeros((0, p))]
        for block in split(range(len(suspects)), block_size(n)):
            weights = (units.labels != suspects[block][:, None]).astype(np.float32)
            found.append(self.solve(weights, Grid.of(0, self.eta)).directions[:, 0])
        directions = np.vstack(found)
        return directions[directions.any(axis=1)]

    def _loses_directions(self, sampler: Sampler, kept_share: float) -> bool:
        model, p = self.model, len(self.model.terms)
        outcomes = model.family.outcomes(model.response)
        # A direction that rests on few units gives one of them much leverage, or much variance.
        shares = np.sum(model.units.collect(self.full_fit.scores) ** 2, axis=1) / self.error**2
        if max(self._unit_leverages.max(), shares.max() * bool(outcomes)) < kept_share / 8:
            return False
        return any(
            lost_directions(
                lambda weights, rows=rows: self.information(weights * rows),  # type: ignore[misc]
                p,
                sampler.units,
                min(kept_share, 1),
            ).size
            for rows in outcomes or [np.array(True)]
        )


def whitening(columns: Array, weights: Array) -> Array:
    """The upper triangular matrix that makes columns (n, p) orthonormal under these weights."""
    return np.linalg.inv(triangular_factor(columns, weights))


def relative(weights: Array) -> Array:
    """Weights (B, n) in float64, with mean 1 unless they are all 0."""
    means = weights.mean(axis=1, keepdims=True, dtype=float)
    return weights * (1 / np.where(means > 0, means, 1))
