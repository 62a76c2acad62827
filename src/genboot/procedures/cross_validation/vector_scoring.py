"""Held-out errors of a family with several predictors, or with terms of its own."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families.glm import log_odds
from genboot.model.model import Model
from genboot.procedures.prediction import linear_predictors, split_terms
from genboot.solvers import Solutions, Status, reported

_ENTRIES = 2**17


@dataclass(frozen=True)
class VectorScorer:
    """Scores each held-out row by its own predictions.

    For a response with levels, "brier" or "mse" is the squared error, summed over the levels. A
    function gets each row's level, counted from 0, and the probabilities (rows, levels).
    """

    family: Any
    design: Array
    response: Array
    offset: Array
    weights: Array
    measure: Any
    squared = pooled = False
    sign = 1

    @classmethod
    def of(cls, model: Model, measure: Any) -> VectorScorer:
        if measure in ("misclassification", "brier") and not model.family.predicted_levels:
            raise GenbootError(f"metric={measure!r} needs a response with levels. Use 'deviance'.")
        design = model.column_design
        offset = np.zeros(len(model.rows)) + design.offset
        return cls(model.family, design.matrix, model.response, offset, model.weights, measure)

    def __call__(
        self, fits: Solutions, weights: Array, rows: Array, shares: Array
    ) -> tuple[Array, Array, Array]:
        """As `RowScorer`."""
        held = weights[:, rows] * (self.weights[rows] * shares)
        sums, skipped = np.zeros(fits.status.shape), np.zeros(len(held))
        solved = (fits.status != Status.UNCONVERGED).any(axis=1, keepdims=True)
        step = max(16, _ENTRIES // sums.size // self.family.n_predictors)
        for first in range(0, len(rows), step):
            part, counted = rows[first : first + step], held[:, first : first + step]
            errors = reported(partial(self._errors, part), fits, np.ones(1))
            errors = errors.reshape(*sums.shape, -1)
            unknown = np.isnan(errors).all(axis=1) & solved
            skipped += np.count_nonzero(unknown * counted, axis=1)
            counted[unknown] = 0
            sums += (np.where(counted[:, None] > 0, errors, 0) @ counted[..., None])[..., 0]
        return sums, held.sum(axis=1), skipped

    def linear(self, fits: Solutions, rows: Array) -> Array:
        """As `RowPredictor.linear`, for the log odds (B·K, levels · rows) of each level."""

        def chances(theta: Array, _: Any) -> Array:
            return self.family.means(*self._predictors(theta, rows)).reshape(len(theta), -1)

        return log_odds(reported(chances, fits, np.ones(1)))

    def _predictors(self, theta: Array, rows: Array) -> tuple[Array, Array]:
        slopes, own = split_terms(self.family, theta, self.design.shape[1])
        return linear_predictors(slopes, self.design[rows]) + self.offset[rows], own

    def _errors(self, rows: Array, theta: Array, _: Any) -> Array:
        """(m, rows) for coefficients (m, p)."""
        family, measure, y = self.family, self.measure, self.response[rows]
        linear, own = self._predictors(theta, rows)
        if measure == "deviance":
            return family.deviances(linear, own, y)
        means = family.means(linear, own)
        if measure == "misclassification":
            return (means.argmax(axis=1) != y) + 0 * means[:, 0]
        if not callable(measure):
            observed = family.indicators(y) if family.predicted_levels else y
            return (np.abs(observed - means) ** (1 if measure == "mae" else 2)).sum(axis=1)
        flat = means.mT.reshape(-1, means.shape[1]) if family.predicted_levels else means.ravel()
        errors = np.asarray(measure(np.tile(y, len(theta)), flat), float)
        if errors.shape != (len(flat),):
            raise GenbootError("measure(y, prediction) must return an error for each row.")
        return errors.reshape(len(theta), -1)
