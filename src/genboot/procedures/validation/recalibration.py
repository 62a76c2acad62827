"""Calibration slopes (Cox 1958): the model's own loss, minimised over a line in its predictor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.procedures.row_predictions import RowPredictor
from genboot.solvers.matrices import solve_shifted
from genboot.solvers.smooth.linear_derivatives import row_derivatives

Derivatives = tuple[Array, Array, Array]

_MOST_STEPS = 40


def recalibrated_rows(
    predictor: RowPredictor, linear: Array, at_fit: list[Array], weights: Array, precision: float
) -> tuple[Array, Array, Array]:
    """The intercepts, slopes and least total losses (B,), for linear predictors (B, n).

    An offset keeps its coefficient of 1. `at_fit` is `row_derivatives` at `linear`, and `weights`
    are (n,) or (B, n).
    """
    family, y = predictor.family, predictor.response
    x = linear - predictor.offset
    constant = x.max(axis=1) == x.min(axis=1)
    centre = x.mean(axis=1)
    x -= centre[:, None]
    floor = np.broadcast_to(weights @ predictor.least_losses, len(x))

    def evaluate(change: Array, active: Array) -> Derivatives:
        chosen = np.s_[:] if len(active) == len(x) else active
        own, w = x[chosen], weights if weights.ndim == 1 else weights[chosen]
        if len(active) == len(x) and not change.any():
            losses, slopes, curvatures = at_fit
        else:
            change = change.astype(x.dtype)
            moved = own * change[:, 1:]
            moved += change[:, :1]
            moved += linear[chosen]
            losses, slopes, curvatures = row_derivatives(family, predictor.eta, moved, y)
        weighted = own * w
        gradient = np.column_stack([np.vecdot(slopes, w), np.vecdot(slopes, weighted)])
        across, along = np.vecdot(curvatures, weighted), np.vecdot(curvatures * own, weighted)
        gradient[constant[active], 1], across[constant[active]], along[constant[active]] = 0, 0, 1
        hessian = np.column_stack([np.vecdot(curvatures, w), across, across, along])
        values = np.vecdot(losses, w) - floor[active]
        return values, gradient.astype(float), hessian.reshape(-1, 2, 2).astype(float)

    change, least = _minimum(evaluate, np.zeros((len(x), 2)), precision)
    change[constant] = np.nan
    return change[:, 0] - change[:, 1] * centre, 1 + change[:, 1], least + floor


def recalibrated_risks(
    derivatives: Any, theta: Array, weights: Array, precision: float
) -> tuple[Array, Array]:
    """The slopes and least total losses (B,) along θ (B, p), for a loss that is no sum of rows."""
    constant = np.count_nonzero(theta, axis=1) == 0

    def evaluate(change: Array, active: Array) -> Derivatives:
        way = theta[active]
        values, gradients, hessians = derivatives.evaluate(way * (1 + change), weights[active])
        along = np.einsum("bj,bjk,bk->b", way, hessians, way) + constant[active]
        return values, np.vecdot(gradients, way)[:, None], along[:, None, None]

    change, least = _minimum(evaluate, np.zeros((len(theta), 1)), precision)
    return np.where(constant, np.nan, 1 + change[:, 0]), least


def _minimum(
    evaluate: Callable[[Array, Array], Derivatives], point: Array, precision: float
) -> tuple[Array, Array]:
    """Newton's method with step halving. The last coordinate is NaN where it runs off.

    It stops after a step that lowers the loss by under `precision` of itself. Solvers' `newton`
    would need each replicate whitened, and keeps no value.
    """
    step, least = np.zeros_like(point), np.full(len(point), np.inf)
    active = np.arange(len(point))
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            value, gradient, hessian = evaluate(point[active] + step[active], active)
            proposed, definite = solve_shifted(hessian, 0.0, -gradient)
            rounding = 64 * np.finfo(value.dtype).eps * np.abs(value)
            better = definite & (value - rounding <= least[active])
            step[active[~better]] /= 2
            moved = active[better]
            point[moved] += step[moved]
            step[moved], least[moved] = proposed[better], value[better]
            # Under separation the gain shrinks, while the steps of the slope do not.
            gain = -np.vecdot(proposed, gradient) / 2
            done = better & (gain <= precision * np.abs(value)) & (np.abs(proposed[:, -1]) < 0.02)
            point[active[done]] += proposed[done]
            least[active[done]] -= gain[done]
            if not len(active := active[~done]):
                break
    point[active] = np.nan
    return point, np.where(np.isfinite(least), least, np.nan)
