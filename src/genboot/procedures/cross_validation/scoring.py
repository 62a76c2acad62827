"""The error of fits on the rows that they did not see."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.limits import require_choice
from genboot.procedures.cross_validation.vector_scoring import VectorScorer
from genboot.procedures.row_predictions import LEAST_CHANCE, RowPredictor
from genboot.solvers import ExactSolver, Solutions, Status, reported
from genboot.weights import Folds, Point

Measure = str | Callable[..., Any]

MEASURES = {
    "deviance": "deviance",
    "mse": "squared error",
    "mae": "absolute error",
    "misclassification": "misclassification rate",
    "brier": "Brier score",
}
_PREDICTIONS = 2**17  # at a time, to stay in cache


def scorer_for(exact: ExactSolver, measure: Measure, point: Point) -> Scorer:
    """The scorer of a model. It raises if the full data have no fit at this λ and η."""
    model, family = exact.model, exact.model.family
    if not callable(measure):
        require_choice("measure", measure, tuple(MEASURES))
    if family.vector:
        exact.fit(point)
        return VectorScorer.of(model, measure)
    if measure != "deviance" and family.has_baseline:
        raise GenbootError(
            f"A {family.name} model predicts no response. Use metric='deviance' or 'concordance'."
        )
    if measure != "deviance" or (family.linear and exact.design):
        predictor = RowPredictor.of(exact, point, "This error", "Use measure='deviance'.")
        if measure in ("misclassification", "brier") and not predictor.family.binary:
            raise GenbootError(
                f"The {MEASURES[str(measure)]} needs a binary response, as the binomial family "
                "has. Use 'deviance' or 'mse'."
            )
        return RowScorer(predictor, measure)
    exact.fit(point)
    from genboot.xla import padded_size

    # A partial likelihood shifts with the scale of the weights, so an individual's averages 1.
    individuals = max(len(model.rows), model.units.sizes.sum())
    weights = model.weights * (individuals / model.weights.sum())
    losses = family.losses(model).padded(padded_size(len(weights)))
    return TotalScorer(losses, weights, point.eta)


@dataclass(frozen=True)
class RowScorer:
    """Scores each held-out row by its own prediction."""

    predictor: RowPredictor
    measure: Measure
    sign = 1
    pooled = False

    @property
    def weights(self) -> Array:
        return self.predictor.weights

    @property
    def squared(self) -> bool:
        """Whether the error is the linear predictor's squared error."""
        return self.predictor.family.quadratic and self.measure in ("deviance", "mse")

    def __call__(
        self, fits: Solutions, weights: Array, rows: Array, shares: Array
    ) -> tuple[Array, Array, Array]:
        """Score one fold's fits (B, K, p), under the replicates' weights (B, n).

        Returns:
            The weighted sums of errors (B, K), their total weights (B,), and how many rows (B,)
            were left out because no fit determines their prediction.
        """
        held = weights[:, rows] * (self.weights[rows] * shares)
        count, n_values, p = fits.coefficients.shape
        skipped, failed = np.zeros(count), fits.status.any()
        if self.squared and not failed and 2 * p < min(len(rows) // 2, 3 * n_values):
            return self._from_moments(fits.coefficients, held, rows), held.sum(axis=1), skipped

        sums, step = np.zeros((count, n_values)), max(16, _PREDICTIONS // (count * n_values))
        for first in range(0, len(rows), step):
            part, part_weights = rows[first : first + step], held[:, first : first + step]
            if failed:
                errors = self._errors_of_limits(self.predictor.linear(fits, part), part)
                errors = errors.reshape(count, n_values, -1)
                unconverged = (fits.status == Status.UNCONVERGED)[..., None]
                unknown = np.isnan(errors).all(axis=1) & ~unconverged.all(axis=1)
                skipped += np.count_nonzero(unknown * part_weights, axis=1)
                part_weights[unknown] = 0
                errors = np.where(part_weights[:, None] > 0, errors, 0)
            else:
                linear = self.predictor.linear(fits, part)
                errors = self._errors(linear, self.predictor.response[part])
                errors = errors.reshape(count, n_values, -1)
                if not self.squared:  # an overflow on a row that the replicate lacks is no error
                    errors = np.where(part_weights[:, None] > 0, errors, 0)
            sums += (errors @ part_weights[..., None])[..., 0]
        return sums, held.sum(axis=1), skipped

    def together(self, linear: Array, weights: Array, folds: Folds) -> tuple[Array, Array, Array]:
        """The same for each of F folds of one row, from their linear predictors (B, K, F)."""
        errors = self._errors_of_limits(linear.reshape(-1, len(folds)), folds.rows)
        held = weights[:, folds.rows] * (self.weights[folds.rows] * folds.shares)
        unknown = np.isnan(linear).all(axis=1) & (held > 0)
        held = np.where(unknown, 0, held)[..., None]
        return np.where(held > 0, errors.reshape(linear.shape).mT, 0) * held, held[..., 0], unknown

    @cached_property
    def _linear_range(self) -> Array:
        return np.sort(self.predictor.family.link(np.array([LEAST_CHANCE, 1 - LEAST_CHANCE])))

    def _errors(self, linear: Array, y: Array) -> Array:
        """Each row's error. `linear` is overwritten."""
        family, measure = self.predictor.family, self.measure
        if self.squared:
            linear -= y
            return np.square(linear, out=linear)
        with np.errstate(over="ignore", invalid="ignore"):
            if measure == "deviance":
                if family.binary:
                    np.clip(linear, *self._linear_range, out=linear)
                return 2 * (family.loss(linear, y, self.predictor.eta) - family.least_loss(y))
            if measure == "misclassification":
                return np.where(family.mean(linear) > 0.5, 1 - y, y) + 0 * linear
            predicted = family.mean(linear)
            if measure == "brier":  # a proportion stands for its trials
                return (y - predicted) ** 2 + y * (1 - y)
            if not callable(measure):
                return np.abs(y - predicted) ** (2 if measure == "mse" else 1)
        errors = np.asarray(measure(np.tile(y, len(linear)), predicted.ravel()), float)
        if errors.shape != (linear.size,):
            raise GenbootError(
                "measure(y, prediction) must return an error for each row, not their mean: for "
                "example, lambda y, prediction: abs(y - prediction). Or pass it as metric=."
            )
        return errors.reshape(linear.shape) + 0 * linear

    def _errors_of_limits(self, linear: Array, rows: Array) -> Array:
        """The errors of linear predictors (m, rows) that may be infinite."""
        errors = self._errors(np.clip(linear, -1e300, 1e300), self.predictor.response[rows])
        return np.where(errors > 1e290, np.inf, errors)

    def _from_moments(self, coefficients: Array, held: Array, rows: Array) -> Array:
        """Squared errors as quadratic forms, whose cost does not grow with rows × λ."""
        # Uncentred columns and responses would cancel.
        own = self.predictor
        columns = np.ones((own.design.shape[1] + 2, len(rows)))
        design, y = columns[:-2], own.response[rows] - own.offset[rows]
        design[:] = own.design.take(rows, axis=0).T
        means, sums = design.mean(axis=1), np.empty(coefficients.shape[:2])
        design -= means[:, None]
        for b, (path, weights) in enumerate(zip(coefficients, held, strict=True)):
            columns[-1] = (y - path[-1] @ means) - path[-1] @ design
            scaled, moves = columns * np.sqrt(weights), path[-1] - path
            moves = np.column_stack([moves, moves @ means, np.ones(len(path))])
            sums[b] = np.sum(moves @ (scaled @ scaled.T) * moves, axis=1)
        return sums


@dataclass(frozen=True)
class TotalScorer:
    """Scores a fold by twice its part of the total loss: for Cox models and users' losses.

    A partial likelihood has no per-row loss, so a fold's part is the loss of all the rows less that
    of the training rows (Verweij and van Houwelingen 1993).
    """

    losses: Any
    weights: Array
    eta: float
    squared = pooled = False
    sign = 1

    def __call__(
        self, fits: Solutions, weights: Array, rows: Array, shares: Array
    ) -> tuple[Array, Array, Array]:
        """As `RowScorer`."""
        weights = weights * self.weights
        held = np.zeros(weights.shape)
        held[:, rows] = weights[:, rows] * shares
        count, n_values = fits.status.shape
        replicates = np.arange(count).repeat(n_values)

        def deviance(theta: Array, at: Array | slice) -> Array:
            if self.losses.separable:
                return 2 * self._totals(theta, held, replicates[at])
            whole = self._totals(theta, weights, replicates[at])
            return 2 * (whole - self._totals(theta, weights - held, replicates[at]))

        sums = reported(deviance, fits, np.ones(1)).reshape(count, n_values)
        return sums, held.sum(axis=1), np.zeros(count)

    def _totals(self, theta: Array, weights: Array, replicates: Array) -> Array:
        """(m, 1) the loss of each fit under its replicate's weights."""
        from genboot.families.losses import total_loss
        from genboot.xla import in_blocks, padded_size, widened

        n = padded_size(weights.shape[1])

        def total(block: Array, chosen: Array) -> Array:
            own = getattr(self.losses, "totals", partial(total_loss, self.losses))  # if not JAX's
            return own(block, widened(weights[chosen], n), self.eta)

        return in_blocks(total, min(32, max(1, 2**18 // n)), theta, replicates)[:, None]


Scorer = RowScorer | TotalScorer | VectorScorer
