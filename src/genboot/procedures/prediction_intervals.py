"""Limits for new observations: held-out residuals, plus a bootstrap's error in the prediction.

Residuals from cross-validation hold the noise, its skewness, any bias from a penalty, and as much
error of estimation as a typical row has (Barber, Candès, Ramdas and Tibshirani 2021). A new row
whose prediction is less certain gets the excess from the replicates.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.errors import GenbootError, warn
from genboot.inference.residuals import ResidualDistribution, spread_function
from genboot.inference.sample import finite_moments
from genboot.limits import require_share
from genboot.procedures.bootstrap.replicates import Replicates
from genboot.procedures.cross_validation.folds import weighted_copies
from genboot.procedures.cross_validation.held_out import held_out_predictions
from genboot.procedures.prediction import LinearPredictor, varying_column
from genboot.procedures.row_predictions import RowPredictor
from genboot.solvers import generic_vectors, reported, split
from genboot.weights import Folds, Stream, random_stream

_MOST_DRAWS = 2000
_SIMULATED = 8000  # new observations, for a row that needs more than the residuals' quantiles
_TYPICAL_ROWS = 1000


@one_blas_thread()
def prediction_intervals(
    replicates: Replicates, new_data: Any, confidence_level: float, offset: Any
) -> pd.DataFrame:
    """As `BootstrapResult.prediction_interval`."""
    tail = (1 - require_share("confidence_level", confidence_level)) / 2
    exact, model, fit = replicates.runner.exact, replicates.model, replicates.fit
    remedy = "predict(new_data).conf_int() gives limits for the prediction itself."
    own = RowPredictor.of(exact, replicates.runner.plan.grid[0], "A prediction interval", remedy)
    if own.family.binary or own.family.can_diverge:
        raise GenbootError(
            f"A prediction interval needs a continuous response, not that of a {model.family.name} "
            f"model. {remedy}"
        )
    residuals, spread = _residuals(replicates, own)
    new = LinearPredictor.of(model, new_data, offset)
    fits = replicates.solutions.taken(np.s_[:_MOST_DRAWS])

    def errors(design: Array) -> Array:
        """(B, m) the replicates' linear predictors, less their mean."""
        design = np.pad(design, [(0, 0), (0, len(model.terms) - design.shape[1])])
        scale = np.abs(fit.probes @ design.T).max(axis=0)
        draws = reported(lambda theta, _: theta @ design.T, fits, scale)
        return draws - finite_moments(draws)[0]

    rows = np.flatnonzero(own.weights)
    rows = rows[:: 1 + len(rows) // _TYPICAL_ROWS]
    fitted = own.linear(fit.solution, rows)[0]
    relative = np.nan_to_num(finite_moments(errors(own.design[rows]))[1] / spread(fitted)) ** 2
    typical = np.average(relative, weights=own.weights[rows])

    linear, tails = new(fit.estimate), np.array([tail, 1 - tail])
    scales = spread(linear)
    limits = residuals.quantile(tails)[:, None] * scales
    noise = residuals.quantile((np.arange(_SIMULATED) + 0.5) / _SIMULATED)
    noise = noise[np.argsort(generic_vectors(1, _SIMULATED)[0])]
    for block in split(range(len(linear)), 512):
        draws = errors(new.design[block.start : block.stop])
        with np.errstate(invalid="ignore", divide="ignore"):
            excess = 1 - typical * (scales[block] / finite_moments(draws)[1]) ** 2
        for j in np.flatnonzero(excess > 0):
            moves = np.resize(draws[np.isfinite(draws[:, j]), j], _SIMULATED) * np.sqrt(excess[j])
            scaled = noise * scales[block[j]]
            limits[:, block[j]] += np.quantile(scaled - moves, tails) - np.quantile(scaled, tails)
    if residuals.count + 1 < 1 / tail / 4:
        warn(
            f"{residuals.count:.0f} residuals say little about a tail of {100 * tail:g}%, so these "
            "limits rest on exponential tails. Use a lower confidence level."
        )
    low, high = np.sort(own.family.mean(linear + limits), axis=0)
    table = {"prediction": own.family.mean(linear), "lower": low, "upper": high}
    return pd.DataFrame(table, varying_column(model, new_data, len(linear))[0])


def _residuals(
    replicates: Replicates, own: RowPredictor
) -> tuple[ResidualDistribution, Callable[[Array], Array]]:
    """The held-out residuals over their spread, which is a function of the linear predictor."""
    exact, model = replicates.runner.exact, replicates.model
    copies = weighted_copies(model)
    count = min(int(copies.sum()), 100 if len(model.rows) <= 1000 else 10)
    rng = random_stream(replicates.sampler.seed, Stream.FOLDS)
    folds = Folds.random(model.units, copies, count, 1, rng)
    linear = held_out_predictions(exact, own, folds, replicates.runner.plan.grid[0])[0]
    values = own.family.link(own.response)[folds.rows] - linear
    weights = own.weights[folds.rows] * folds.shares
    kept = np.isfinite(values) & (weights > 0)
    if np.count_nonzero(kept) < 5:
        raise GenbootError(
            "Fewer than 5 rows can be predicted from the others, which is too few residuals for a "
            "prediction interval. Use more rows, or fewer terms."
        )
    individuals = model.units.expand(model.units.copies)[folds.rows] * folds.shares
    values, weights, linear = values[kept], weights[kept], linear[kept]
    effective = weights.sum() ** 2 / (weights**2 / individuals[kept]).sum()  # Kish's
    spread = spread_function(linear, values, weights, effective)
    return ResidualDistribution(values / spread(linear), weights, effective), spread
