"""Full data in which some terms run off to infinity, while the others keep finite values.

Those values are the fit of a limiting model (Geyer 2009, Electronic Journal of Statistics 3). The
rows that are predicted perfectly drop out of it. In a Cox model each risk set keeps only the rows
whose risk grows as fast as its event's, which is the same as stratifying by that rate.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.design.rank import centred_within, independent_columns, tempered_weights
from genboot.families.limiting import Limiting
from genboot.model.model import Model
from genboot.solvers.exact import Fit, generic_vectors
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.weights import Grid

_UNMOVED = 1e-6  # of the row that moves most
_FAR = 100.0  # log odds at which a chance no longer counts


@dataclass(frozen=True, eq=False)
class Limit:
    """The limiting model, and how its fits become the whole model's.

    Attributes:
        embedding: (p, q) places its terms among all the terms.
        drift: (p,) the direction in which the fit runs off.
        flat: (p, k) a basis of the directions that the limiting model leaves free.
        rows: The rows that move along those.
        moves: (len(rows), k) by how much.
    """

    model: Model
    embedding: Array
    drift: Array
    flat: Array
    rows: Array
    moves: Array

    @classmethod
    def of(cls, model: Model, direction: Array) -> Limit | None:
        """None where no term would be left, or the loss has no known limit."""
        if model.family.vector and model.penalty is None:
            return cls._of_vector(model, direction)
        baseline = model.family.has_baseline
        if model.predictors is None or (model.penalty is not None and not baseline):
            return None
        design, weights = model.design(), tempered_weights(model.design(), model.weights)
        rates = (
            design
            @ direction
            * np.sqrt((weights > 0) * 1.0 if baseline else weights / weights.max())
        )
        if baseline:
            strata = _strata_by_rate(model, rates)
            reduced, weights = model.altered(baselines=strata), weights * _at_risk(model, strata)
            columns = centred_within(design, strata, weights)
        else:
            left = np.abs(rates) <= _UNMOVED * np.abs(rates).max()
            reduced, weights = model.altered(weights=model.weights * left), weights * left
            columns = design
        free, kept = model.factors == 0, np.ones(len(direction), bool)
        kept[free] = independent_columns(columns[:, free], weights, raw=design[:, free])
        if kept.all() or not kept.any():
            return None
        flat = _null_basis(columns * np.sqrt(weights)[:, None], kept, free)
        flat /= np.abs(centred_within(design, None) @ flat if baseline else design @ flat).max(
            axis=0
        )
        drift = flat @ (direction[~kept] / np.diag(flat[~kept]))
        moves = (design @ flat) * (model.weights > 0)[:, None]
        drift /= np.ptp(design @ drift) or 1.0
        if baseline:  # the baseline takes up a move that all rows share
            moves = np.column_stack([moves - moves[0], model.weights > 0])
            flat = np.pad(flat, [(0, 0), (0, 1)])
        rows = np.flatnonzero(np.abs(moves).max(axis=1) > _UNMOVED)
        embedding = np.eye(len(kept))[:, kept]
        return cls(reduced.with_terms(kept), embedding, drift, flat, rows, moves[rows])

    @classmethod
    def _of_vector(cls, model: Model, direction: Array) -> Limit | None:
        """A row can reach its limit in one of its contrasts and still count in the others."""
        family: Any = model.family
        if isinstance(family, Limiting):
            return None
        contrasts, rows = family.contrasts(model.design(), model.response)
        contrasts, rows = contrasts[model.weights[rows] > 0], rows[model.weights[rows] > 0]
        weights = tempered_weights(contrasts, model.weights[rows])
        rates = contrasts @ direction * np.sqrt(weights / weights.max())
        left = np.abs(rates) <= _UNMOVED * np.abs(rates).max()
        kept = independent_columns(contrasts, weights * left) if left.any() else left[:1]
        if kept.all() or not kept[: len(kept) - family.n_bounded].any():
            return None
        flat = _null_basis(contrasts * np.sqrt(weights * left)[:, None], kept, kept | True)
        flat /= np.abs(contrasts @ flat).max(axis=0)
        drift = flat @ (direction[~kept] / np.diag(flat[~kept]))
        moves = contrasts[~left] @ drift
        if moves.min() <= 0:
            return None
        family = Limiting(family, kept, drift * _FAR / moves.min())
        reduced = model.altered(family=family, factors=model.factors[kept])
        moved = rows[~left], contrasts[~left] @ flat
        return cls(reduced, np.eye(len(kept))[:, kept], drift / moves.max(), flat, *moved)

    def fit(self, reduced: Fit) -> Fit:
        """The whole model's."""
        probes = reduced.probes @ self.embedding.T
        probes += generic_vectors(len(probes), self.flat.shape[1]) @ self.flat.T
        directions = np.array([0 * self.drift, self.drift, self.generic])
        if reduced.directions is not None:
            directions += reduced.directions @ self.embedding.T
        influence = reduced.influence
        return Fit(
            self.embedding @ reduced.estimate,
            probes,
            influence and (lambda: influence() @ self.embedding.T),
            directions,
        )

    @property
    def generic(self) -> Array:
        return self.flat @ generic_vectors(1, self.flat.shape[1])[0]


@dataclass(frozen=True)
class LimitSolver:
    """A `Solver` for the whole model, from one for the limiting model."""

    limit: Limit
    reduced: Solver

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        limit = self.limit
        own = self.reduced.solve(weights, grid, None if start is None else start @ limit.embedding)
        own = own.mapped(np.zeros(len(limit.drift)), limit.embedding)
        directions = np.zeros((*own.status.shape, 3, len(limit.drift)))
        directions[own.status == Status.PARTIAL] = own.directions
        directions[:, :, 0] += self._undetermined(weights)[:, None]
        directions[:, :, 1:] += [limit.drift, limit.generic]
        status = np.maximum(own.status, np.int8(Status.PARTIAL))
        return Solutions(own.coefficients, status, directions[status == Status.PARTIAL])

    def _undetermined(self, weights: Array) -> Array:
        """(B, p) a generic direction along which none of a replicate's rows moves."""
        moves, present = self.limit.moves, (weights[:, self.limit.rows] > 0) * 1.0
        grams = np.stack([present @ (moves * column[:, None]) for column in moves.T], axis=1)
        values, vectors = np.linalg.eigh(grams)
        null = vectors * (values < 1e-10)[:, None]
        return (null @ null.mT @ generic_vectors(1, moves.shape[1])[0]) @ self.limit.flat.T


def _null_basis(columns: Array, kept: Array, free: Array) -> Array:
    """(p, k) each dropped column less its fit by the kept ones, with exact zeros elsewhere."""
    sizes = np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    fits = np.linalg.lstsq((columns / sizes)[:, kept & free], (columns / sizes)[:, ~kept], 1e-14)[0]
    basis = np.eye(len(kept))[:, ~kept]
    basis[kept & free] = (
        -np.where(np.abs(fits) > 1e-6, fits, 0) * sizes[~kept] / sizes[kept & free, None]
    )
    return basis


def _strata_by_rate(model: Model, rates: Array) -> Array:
    order = np.argsort(rates)
    levels = np.empty(len(rates), int)
    levels[order] = np.cumsum(np.diff(rates[order], prepend=-np.inf) > _UNMOVED * np.ptp(rates))
    return np.unique(
        np.asarray(model.baselines) * (levels.max() + 1) + levels, return_inverse=True
    )[1]


def _at_risk(model: Model, strata: Array) -> Array:
    """Mark the rows that are in some event's risk set."""
    response, events = model.response, (model.response[:, 1] > 0) & (model.weights > 0)
    start = response[:, 2] if response.shape[1] > 2 else np.full(len(strata), -np.inf)
    distinct = np.unique(np.append(start, response[:, 0]))
    starts, stops = (
        strata * len(distinct) + distinct.searchsorted(t) for t in (start, response[:, 0])
    )
    times = np.sort(stops[events])
    return times.searchsorted(stops, "right") > times.searchsorted(starts, "right")
