"""Scores of a whole fold, such as the AUC, which are not the mean of an error for each row."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.limits import require_choice, require_room
from genboot.procedures.cross_validation.scoring import MEASURES, RowScorer, TotalScorer, scorer_for
from genboot.procedures.cross_validation.vector_scoring import VectorScorer
from genboot.procedures.row_predictions import RowPredictor
from genboot.solvers import ExactSolver, Solutions, Status
from genboot.weights import Folds, Point

_RANKINGS = {"auc": "AUC", "concordance": "concordance"}
_FEWEST_TO_A_FOLD = 5


@dataclass(frozen=True)
class Metric:
    """What scores the folds: a name, or a function that `by_row` may oblige to score each row."""

    score: Any
    greater_is_better: bool | None = None
    by_row: bool = False

    @classmethod
    def of(cls, measure: Any, metric: Any, greater_is_better: bool | None) -> Metric:
        """From the public keywords."""
        if metric is not None and (callable(measure) or measure != "deviance"):
            raise GenbootError("metric takes the place of measure. Give only one of them.")
        if greater_is_better is not None and not callable(metric):
            raise GenbootError("greater_is_better is for a function as the metric. Leave it out.")
        if metric is None:
            return cls(measure, by_row=True)
        if not callable(metric):
            metric = metric.lower() if isinstance(metric, str) else metric
            require_choice("metric", metric, (*MEASURES, *_RANKINGS))
        return cls(metric, greater_is_better, not callable(metric) and metric in MEASURES)

    def scorer(self, exact: ExactSolver, point: Point, folds: Folds) -> Scorer:
        """It raises if the full data have no fit at this point."""
        if self.by_row:
            return scorer_for(exact, self.score, point)
        function = self.score if callable(self.score) else None
        predictor = RowPredictor.of(exact, point, "This metric", "Use metric='deviance'.")
        if self.score == "auc" and not predictor.family.binary:
            raise GenbootError("The AUC needs a binary response. Use metric='concordance'.")
        scorer = FoldScorer(predictor, function)
        if function is not None:
            scorer = scorer.oriented(self.greater_is_better, exact.model.penalty is not None)
        individuals = max(folds.n_rows, exact.model.units.sizes.sum())
        small = individuals * folds.repeats < _FEWEST_TO_A_FOLD * folds.multiplicity.sum()
        return replace(scorer, pooled=not scorer.by_row and (small or scorer.lacks_pairs(folds)))

    def name(self, scorer: Scorer) -> str:
        if callable(self.score):
            word = "error" if scorer.sign > 0 else "score"
            return getattr(self.score, "__name__", word).replace("<lambda>", word)
        squared = self.score == "deviance" and scorer.squared
        return (MEASURES | _RANKINGS)["mse" if squared else self.score]


@dataclass(frozen=True)
class FoldScorer:
    """Scores a fold's predictions together, by the user's function or else by their concordance.

    Attributes:
        sign: −1 if more is better. Scores are multiplied by it, so that the least is always best.
        by_row: Whether the function gives a value for each row, which are then averaged.
        pooled: Whether the folds are too small to score, so that all their predictions are.
    """

    predictor: RowPredictor
    function: Callable[..., Any] | None
    sign: int = -1
    by_row: bool = False
    pooled: bool = False
    squared = False

    @property
    def weights(self) -> Array:
        return self.predictor.weights

    def __call__(
        self, fits: Solutions, weights: Array, rows: Array, shares: Array
    ) -> tuple[Array, Array, Array]:
        """As `RowScorer`. A fold that has no score, as without events, gets no weight."""
        linear = self.predictor.linear(fits, rows).reshape(*fits.status.shape, -1)
        sums, totals, skipped = self._sums(linear, weights[:, rows] * shares, rows)
        sums[fits.status == Status.UNCONVERGED] = np.nan
        return sums, totals, skipped

    def together(self, linear: Array, weights: Array, folds: Folds) -> tuple[Array, Array, Array]:
        """Score the predictions (B, K, entries) of all the folds, and share that among them."""
        held = weights[:, folds.rows] * folds.shares * folds.multiplicity[folds.labels]
        share = np.full(len(folds), 1 / folds.multiplicity.sum())
        sums, totals, skipped = self._sums(linear, held, folds.rows)
        first = np.arange(len(folds)) == 0
        return sums[:, None] * share[:, None], np.outer(totals, share), np.outer(skipped, first)

    def lacks_pairs(self, folds: Folds) -> bool:
        """Whether most folds have no two rows whose outcomes can be compared."""
        if self.predictor.response.ndim == 1 and not self.predictor.family.binary:
            return False
        tried = [rows for rows, _ in map(folds.held, range(len(folds))[:: 1 + len(folds) // 100])]
        values = [self.predictor.concordance(r)(0.0 * r, self.weights[r]) for r in tried]
        return bool(np.isnan(values).mean() > 0.5)

    def oriented(self, greater_is_better: bool | None, needed: bool) -> FoldScorer:
        """Find which way is better, from nearly perfect predictions and from their reverse."""
        rows = np.flatnonzero(self.weights)
        y, weights = self.predictor.response[rows], self.weights[rows]
        good = 0.9 * y + 0.1 * y.mean() if y.ndim == 1 else 2 - y[:, 0] / y[:, 0].max()
        order, poor = np.argsort(good), np.empty(len(y))
        poor[order] = good[order[::-1]]
        scorer = replace(self, by_row=self._called(y, good).ndim > 0)
        if greater_is_better is None:
            high, low = (scorer._value(y, prediction, weights) for prediction in (good, poor))
            if needed and not abs(high - low) > 0:
                raise GenbootError(
                    "It is not clear whether more or less of this metric is better, and that "
                    "decides λ. Pass greater_is_better=True or False."
                )
            greater_is_better = high > low
        return replace(scorer, sign=-1 if greater_is_better else 1)

    def _sums(self, linear: Array, held: Array, rows: Array) -> tuple[Array, Array, Array]:
        held, unknown = held * self.weights[rows], np.isnan(linear).all(axis=1)
        skipped, held = np.count_nonzero(held * unknown, axis=1), held * ~unknown
        if self.function is None:
            concordance = self.predictor.concordance(rows)
            values = np.array([concordance(*pair) for pair in zip(linear, held, strict=True)])
        else:
            values = np.full(linear.shape[:2], np.nan)
            for b, k in np.ndindex(values.shape):
                present = held[b] > 0
                if present.any() and not np.isnan(own := linear[b, k, present]).any():
                    y = self.predictor.response[rows[present]]
                    values[b, k] = self._value(y, self.predictor.family.mean(own), held[b, present])
        totals = held.sum(axis=1) * ~np.isnan(values).all(axis=1)
        sums = np.where(totals[:, None] > 0, self.sign * values * totals[:, None], 0)
        return sums, totals, skipped

    def _value(self, y: Array, prediction: Array, weights: Array) -> float:
        if self.by_row:
            return float(np.average(self._called(y, prediction), weights=weights))
        if np.ptp(weights) == 0:
            return float(self._called(y, prediction))
        if keyword := _weight_keyword(self.function):
            return float(self._called(y, prediction, **{keyword: weights}))
        remedy = "Give it the argument sample_weight, as scikit-learn's metrics have."
        if not np.allclose(weights, counts := np.rint(weights), rtol=1e-6, atol=0):
            raise GenbootError(f"The rows have weights, which the metric cannot take. {remedy}")
        require_room("The repeated rows", counts.sum(), 8, remedy)
        repeated = np.arange(len(y)).repeat(counts.astype(int))
        return float(self._called(y[repeated], prediction[repeated]))

    def _called(self, y: Array, prediction: Array, **keywords: Array) -> Array:
        assert self.function is not None
        try:
            value = np.asarray(self.function(y.copy(), prediction.copy(), **keywords), float)
        except Exception as error:
            chance = "; a prediction is a probability, not a class" * self.predictor.family.binary
            raise GenbootError(
                f"The metric failed on {len(y):,} rows, with {type(error).__name__}: {error}. It "
                f"is called as metric(y, prediction){chance}. Have it return a number, or NaN for "
                "a fold that it cannot score."
            ) from error
        if value.shape not in ((), (len(y),)) or (self.by_row and not value.ndim):
            raise GenbootError(
                f"The metric returned shape {value.shape} for {len(y):,} rows. Return one number, "
                "or always one for each row."
            )
        return value


Scorer = RowScorer | TotalScorer | VectorScorer | FoldScorer


def _weight_keyword(function: Any) -> str | None:
    try:
        names = inspect.signature(function).parameters
    except TypeError, ValueError:  # some compiled functions have no signature
        return None
    return next((name for name in ("sample_weight", "weights") if name in names), None)
