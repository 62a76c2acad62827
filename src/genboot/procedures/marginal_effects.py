"""Average marginal effects, as a function of the coefficients and the weights (Bartus 2005)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.families import Family
from genboot.model.absorbed import refuse_prediction
from genboot.model.changes import Change, Columns, design_changes
from genboot.model.model import Model
from genboot.procedures.prediction import linear_predictors, split_terms
from genboot.solvers import Fit

_ENTRIES = 2**17  # in a temporary. With fewer, threads mostly wait for Python.
_FAR = 1e3


@dataclass(frozen=True, eq=False)
class MarginalEffects:
    """Maps coefficients (B, p) and weights (B, n) to the effects, level by level of the response.

    Attributes:
        drift: (p,) the direction in which the full fit runs off to infinity, or zeros.
    """

    family: Family
    design: Array
    offset: Array
    changes: list[Change]
    drift: Array

    @classmethod
    def of(cls, model: Model, fit: Fit, variables: Sequence[str] | str | None) -> MarginalEffects:
        if not (model.family.linear and model.family.linear.quadratic):
            refuse_prediction(model.table)  # under a link, absorbed effects scale every slope
        changes, design = design_changes(model, variables), model.column_design
        drift = 0 * fit.estimate if fit.directions is None else fit.directions[1]
        offset = np.zeros(len(model.rows)) + design.offset
        return cls(model.family, np.asfortranarray(design.matrix), offset, changes, drift)

    @property
    def names(self) -> list[str]:
        prefixes = [f"{level}:" for level in self.family.predicted_levels] or [""]
        return [prefix + name for prefix in prefixes for c in self.changes for name in c.effects]

    def __call__(self, theta: Array, weights: Array) -> Array:
        n, n_levels = len(self.design), len(self.family.predicted_levels) or 1
        room = _ENTRIES // (n_levels * self.family.n_predictors)
        together = max(1, min(len(theta), room // min(n, 512)))
        step = max(64, room // together)
        sums = np.zeros((len(theta), n_levels, sum(len(c.effects) for c in self.changes)))
        with np.errstate(all="ignore"):
            for first in range(0, len(theta), together):
                block = np.s_[first : first + together]
                for start in range(0, n, step):
                    rows = np.s_[start : start + step]
                    sums[block] += self._sums(theta[block], weights[block, rows], rows)
            return sums.reshape(len(theta), -1) / weights.sum(axis=1, keepdims=True)

    def _sums(self, theta: Array, weights: Array, rows: slice) -> Array:
        """(B, levels, effects) weighted sums over some of the rows."""
        # Rows that separation takes to their limit stay there, whatever else changes.
        at_limit = self._predictors(theta + _FAR * self.drift, rows)
        found, slopes = [], iter(self._slopes(*at_limit, weights, rows))
        for change in self.changes:
            if change.reference is None:
                found.append(next(slopes))
                continue
            places = change.reference.places[change.reference.places < self.design.shape[1]]
            separates = split_terms(self.family, self.drift, self.design.shape[1])[0][
                :, places
            ].any()
            coefficients, own, linear = self._predictors(theta, rows) if separates else at_limit
            rest = linear - linear_predictors(coefficients[..., places], self.design[rows, places])
            means = [
                _weighted(
                    self.family.means(rest + _product(coefficients, level, rows), own), weights
                )
                for level in (change.reference.nonzero(), *change.effects.values())
            ]
            found += [mean - means[0] for mean in means[1:]]
        return np.stack(found, axis=-1)

    def _predictors(self, theta: Array, rows: slice) -> tuple[Array, Array, Array]:
        """Coefficients (B, k, columns + 1) with the offset's 1, the other terms, and (B, k, n)."""
        coefficients, own = split_terms(self.family, theta, self.design.shape[1])
        linear = linear_predictors(coefficients, self.design[rows])
        linear += self.offset[rows]
        return np.concatenate([coefficients, np.ones((*linear.shape[:2], 1))], -1), own, linear

    def _slopes(
        self, coefficients: Array, own: Array, linear: Array, weights: Array, rows: slice
    ) -> Array:
        """(slopes, B, levels) `Σ_i w_i m′(linear_i) dx_i θ`, for all the slopes in one product."""
        if not self._derivatives:
            return np.zeros(0)
        matrix, sources, places, spread = self._derivatives
        steepness = self.family.mean_slopes(linear, own) * weights[:, None, None]
        sums = linear_predictors(steepness, matrix[rows].T)
        if not np.isfinite(sums).all():  # an absent row may overflow, and must not count
            steepness = np.where(weights[:, None, None] > 0, steepness, 0)
            sums = linear_predictors(steepness, matrix[rows].T)
        return np.moveaxis(
            (sums[..., sources] * coefficients[:, None, :, places]).sum(2) @ spread, 2, 0
        )

    @cached_property
    def _derivatives(self) -> tuple[Array, Array, Array, Array] | None:
        """The slopes' columns side by side, where all the constant ones share a column of ones.

        For each of a slope's columns there follow its place in that matrix, its place in the
        design, and its multiple (columns, slopes) in each slope.
        """
        slopes = [e for c in self.changes if c.reference is None for e in c.effects.values()]
        if not slopes:
            return None
        varying, sources, multiples = [np.ones(len(self.design))], [], []
        for j, slope in enumerate(slopes):
            for column in slope.values.T:
                constant = not np.ptp(column)
                sources.append(0 if constant else len(varying))
                varying += [] if constant else [column]
                multiples.append(np.eye(1, len(slopes), j)[0] * (column[0] if constant else 1))
        places = np.concatenate([slope.places for slope in slopes])
        spread = np.reshape(multiples, (-1, len(slopes)))
        return np.column_stack(varying), np.array(sources, int), places, spread


def _product(coefficients: Array, columns: Columns, rows: slice) -> Array:
    values = columns.values[rows] if len(columns.values) > 1 else columns.values
    return linear_predictors(coefficients[..., columns.places], values)


def _weighted(values: Array, weights: Array) -> Array:
    """(B, levels) sums of values (B, levels, n), in which an absent row may have overflowed."""
    sums = (values @ weights[:, :, None])[..., 0]
    if np.isfinite(sums).all():
        return sums
    return (np.where(weights[:, None] > 0, values, 0) @ weights[:, :, None])[..., 0]
