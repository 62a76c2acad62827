"""What `gb.cross_validate` returns."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.limits import require_choice, require_share
from genboot.model.model import Model
from genboot.procedures.cross_validation.base import TuningResult
from genboot.procedures.cross_validation.held_out import held_out_predictions
from genboot.procedures.cross_validation.vector_scoring import VectorScorer
from genboot.procedures.prediction import LinearPredictor
from genboot.procedures.row_predictions import RowPredictor
from genboot.report.summary import Summary
from genboot.result import Packed
from genboot.solvers import ExactSolver, exact_solver, reported, reported_coefficients
from genboot.solvers.failures import scale_of
from genboot.weights import Folds, Grid, Point

RULES = ("min", "1se")


def chosen_position(mean: Array, se: Array, rule: str) -> int:
    """Where on a descending grid a rule puts λ. Ties go to the larger λ."""
    best = int(np.argmin(np.where(np.isnan(mean), np.inf, mean)))
    return best if rule == "min" else int(np.argmax(mean <= mean[best] + np.nan_to_num(se[best])))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossValidationResult(TuningResult):
    """The held-out error at each λ.

    Attributes:
        lambdas: (K,), descending. A model with no penalty has the single value 0.
        mean: (K,) the folds' errors, averaged by their total weights.
        se: (K,) its standard error, from the spread of the folds.
        path: (K, p) the full-data fits, in the order of `terms` and in their own units.
        fold_errors: (F, K) each fold's mean error.
        draws: (n_resamples, K) the curves of bootstrap resamples, as computed. They sit above
            `mean`, because each fit sees fewer distinct rows.
        measure: The name of the error.
        greater_is_better: Whether it is a score, such as the AUC, whose largest value is best.
    """

    kind = "cross-validation"

    lambdas: Array
    mean: Array
    se: Array
    path: Array
    fold_errors: Array
    draws: Array
    measure: str
    _spread: Array  # (p,) each penalised column's standard deviation; 0 for the others
    _notes: list[str]
    greater_is_better: bool = False
    _eta: float | None = None  # None in older files, which were at the model's own
    _folds: Folds | None = field(default=None, metadata={"saved": False})
    _saved_predictions: Array | None = None
    _saved_rows: Array | None = None
    _levels: list[str] = field(default_factory=list)  # of an ordinal or multinomial response

    @cached_property
    def held_out(self) -> Any:
        """Each row's prediction from the fit without its fold, at `lambda_min`, as a Series.

        For an ordinal or multinomial model it is a frame of each level's probability.
        """
        if self._saved_predictions is None or self._saved_rows is None:
            return self.held_out_at("min")
        return self._by_row(self._saved_predictions, self._saved_rows)

    def held_out_at(self, lam: float | str) -> Any:
        """The same at "min", "1se" or any λ: on the response's scale, and averaged over repeats."""
        if (folds := self._folds) is None:
            raise GenbootError("A saved file does not keep the folds. Cross-validate again.")
        exact, position = self._exact(), self._on_grid(lam)
        point = Point(
            float(exact.checked(lam)[0] if position is None else self.lambdas[position]), exact.eta
        )
        predictor = (
            VectorScorer.of(exact.model, "deviance")
            if self._levels
            else RowPredictor.of(exact, point, "held_out", "Use fold_errors.")
        )
        with np.errstate(over="ignore"):
            values = predictor.family.mean(held_out_predictions(exact, predictor, folds, point))
        # A row of counts, or one with a frequency, has its individuals in several folds.
        rows, places = np.unique(exact.model.rows[folds.rows], return_inverse=True)
        units, known = exact.model.units, ~np.isnan(values).any(axis=0)
        counts = folds.shares * units.expand(units.copies)[folds.rows] * known
        counts *= folds.multiplicity[folds.labels]
        with np.errstate(invalid="ignore"):
            sums = [np.bincount(places, own) for own in np.where(known, values, 0) * counts]
            return self._by_row((sums / np.bincount(places, counts)).T, rows)

    def packed(self) -> Packed:
        whole = self
        with suppress(GenbootError):  # some models predict no rows
            if self._model is not None and self._folds is not None:
                rows = np.unique(self._model.rows[self._folds.rows])
                whole = replace(self, _saved_predictions=self.held_out.to_numpy(), _saved_rows=rows)
        return TuningResult.packed(whole)

    @property
    def lambda_min(self) -> float:
        """The λ with the least error, or the best score."""
        return float(self.lambdas[self._position("min")])

    @property
    def lambda_1se(self) -> float:
        """The largest λ whose error is within one standard error of the least."""
        return float(self.lambdas[self._position("1se")])

    @property
    def lambda_draws(self) -> Array:
        """(n_resamples,) each resample's `lambda_min`: how unstable the choice is."""
        curves = np.where(np.isnan(self.draws), np.inf, self._sign * self.draws)
        found = np.isfinite(curves).any(axis=1)
        return np.where(found, self.lambdas[curves.argmin(axis=1)], np.nan)

    def coef(self, lam: float | str | None = None) -> pd.Series:
        """The full-data fit at "min" (the default), "1se" or any λ, which is solved exactly."""
        position = self._on_grid(lam)
        if position is not None:
            values = self.path[position].copy()
        else:
            solved, probes = self._solved(lam)
            values = reported_coefficients(solved, probes)[0, 0]
        return pd.Series(values, pd.Index(self.terms, name="term"), name="estimate")

    def predict(self, new_data: Any, lam: float | str | None = None, offset: Any = None) -> Array:
        """Predictions on the response's scale, from the fit that `coef` gives.

        For an ordinal or multinomial model they are probabilities (rows, levels).

        Args:
            new_data: A frame with the formula's columns, or a matrix for `Model.from_arrays`.
            lam: As for `coef`.
            offset: For the new rows, if the model's was given as an array.
        """
        model, position = self._live(), self._on_grid(lam)
        predictor = LinearPredictor.of(model, new_data, offset)
        if position is not None and np.isfinite(self.path[position]).all():
            links = predictor(self.path[position])
        else:
            solved, probes = self._solved(lam if position is None else self.lambdas[position])
            scale = scale_of(predictor, solved.coefficients[0, 0], probes)
            links = reported(lambda theta, _: predictor(theta), solved, scale)[0]
        shape = (len(predictor.design), -1) if model.family.predicted_levels else -1
        return model.family.mean(links).reshape(shape)

    def band(self, confidence_level: float = 0.95) -> pd.DataFrame:
        """Pointwise limits, `lower` and `upper`: the resampled curves' spread, around `mean`."""
        tail = (1 - require_share("confidence_level", confidence_level)) / 2
        if not len(self.draws):
            raise GenbootError("A band needs resamples: cross_validate(..., n_resamples=1000).")
        limits = np.full((len(self.lambdas), 2), np.nan)
        for k, column in enumerate(self.draws.T):
            if len(column := column[~np.isnan(column)]) and np.isfinite(np.median(column)):
                ends = np.quantile(column, [tail, 1 - tail], method="inverted_cdf")
                least = 0 if column.min() >= 0 else -np.inf
                most = 1 if self.greater_is_better and column.max() <= 1 else np.inf
                limits[k] = np.clip(self.mean[k] + ends - np.median(column), least, most)
        return pd.DataFrame(limits, pd.Index(self.lambdas, name="lambda"), ["lower", "upper"])

    def table(self, confidence_level: float = 0.95) -> pd.DataFrame:
        """By λ: the error, its standard error, any band, and the penalised terms in the fit."""
        table = pd.DataFrame({self._column: self.mean, "std_error": self.se})
        table.index = pd.Index(self.lambdas, name="lambda")
        if len(self.draws):
            table[["lower", "upper"]] = self.band(confidence_level)
        return table.assign(nonzero=self._nonzero) if self._spread.any() else table

    def summary(self, confidence_level: float = 0.95) -> Summary:
        """The two choices of λ, with their errors and coefficients."""
        facts, notes = dict(self._facts), list(self._notes)
        positions = {f"lambda_{rule}": self._position(rule) for rule in RULES}
        if len(self.lambdas) == 1:
            positions = {"estimate": 0}
        band = self.band(confidence_level).to_numpy() if len(self.draws) else None
        for name, k in positions.items():
            text = f"{self.measure} {self.mean[k]:.5g} (SE {self.se[k]:.4g}"
            if band is not None:
                text += f"; {100 * confidence_level:g}% band {band[k, 0]:.4g} to {band[k, 1]:.4g}"
            if name == "estimate":
                facts[f"Held-out {self._column}"] = f"{text})"
            else:
                facts[name] = f"{self.lambdas[k]:.6g}, with {text})"
        if band is not None and len(self.lambdas) > 1 and np.isfinite(self.lambda_draws).any():
            low, high = np.nanquantile(self.lambda_draws, [0.1, 0.9], method="inverted_cdf")
            notes.append(
                f"Over the resamples, lambda_min ran from {low:.3g} to {high:.3g} (the middle "
                "80%). That shows how unstable the choice is; it is not a confidence interval."
            )
        if len(self.lambdas) > 1:
            notes.append(
                f"The {self._column} at a chosen λ is optimistic, because the same folds chose it. "
                f"gb.nested_cross_validate gives the {self._column} of the tuned model."
            )
        table = pd.DataFrame({name: self.path[k] for name, k in positions.items()})
        table.index = pd.Index(self.terms, name="term")
        return Summary("Cross-validation", facts, table, tuple(notes))

    def plot(self, confidence_level: float = 0.95) -> Figure:
        """The curve with its standard errors and, after resampling, its band and choices of λ."""
        from genboot.report import tuning_plots

        if len(self.lambdas) == 1:
            return tuning_plots.plot_folds(self.fold_errors[:, 0], self.mean[0], self.measure)
        band = self.band(confidence_level) if len(self.draws) else None
        return tuning_plots.plot_curve(
            self.table(), band, confidence_level, self._marks, self.lambda_draws, self.measure
        )

    def plot_path(self) -> Figure:
        """The penalised coefficients against λ, each times its column's standard deviation."""
        from genboot.report.tuning_plots import plot_path

        if len(self.lambdas) == 1:
            raise GenbootError("A path needs a penalised model and several values of lambda.")
        shown = np.flatnonzero(self._spread)
        scaled = self.path[:, shown] * self._spread[shown]
        return plot_path(self.lambdas, scaled, [self.terms[j] for j in shown], self._marks)

    @property
    def _marks(self) -> dict[str, float]:
        return {"lambda_min": self.lambda_min, "lambda_1se": self.lambda_1se}

    @property
    def _nonzero(self) -> Array:
        return np.count_nonzero(self.path[:, self._spread > 0], axis=1)

    @property
    def _sign(self) -> int:
        return -1 if self.greater_is_better else 1

    @property
    def _column(self) -> str:
        return "score" if self.greater_is_better else "error"

    def _by_row(self, values: Array, rows: Array) -> Any:
        index = self._model.source.index if self._model else None
        labels = rows if index is None else index[rows]
        if self._levels:
            return pd.DataFrame(values, labels, self._levels)
        return pd.Series(values.ravel(), labels, name="held_out")

    def _position(self, rule: str) -> int:
        return chosen_position(self._sign * self.mean, self.se, rule)

    def _on_grid(self, lam: float | str | None) -> int | None:
        if lam is None or isinstance(lam, str):
            return self._position(require_choice("lam", lam or "min", RULES))
        if np.ndim(lam):
            raise GenbootError("lam must be one number. For a path, use gb.solve(model, lam=grid).")
        found = np.flatnonzero(self.lambdas == lam)
        return int(found[0]) if len(found) else None

    def _exact(self) -> ExactSolver:
        exact = exact_solver(self._live())
        if self._eta is not None:
            exact.eta = self._eta
        return exact

    def _solved(self, lam: Any) -> tuple[Any, Array]:
        exact = self._exact()
        grid = Grid.of(*exact.checked(lam))
        probes = exact.fit(grid[0]._replace(lam=max(grid.lam[0], self.lambdas[0]))).probes
        return exact.solve(np.ones((1, len(exact.model.rows))), grid), probes

    def _live(self) -> Model:
        if self._model is None:
            raise GenbootError("This needs the data. Open the file with gb.load(path, model).")
        return self._model
