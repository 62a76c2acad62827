"""NaN and ±inf for the quantities that a replicate does not estimate."""

from collections.abc import Callable

import numpy as np

from genboot.arrays import Array
from genboot.solvers.interface import Solutions, Status

_UNMOVED = 1e-6  # of a quantity's scale, for a move of one standard error


def scale_of(function: Callable[[Array], Array], estimate: Array, probes: Array) -> Array:
    """How far a function of coefficients (B, p) moves when they move by a standard error."""
    with np.errstate(all="ignore"):
        values = function(np.vstack([estimate, estimate + 1e-2 * probes]))
        moves = np.nan_to_num(np.abs(values[1:] - values[0]), posinf=0.0)
    return 100 * moves.max(axis=0)


def reported(
    function: Callable[[Array, Array | slice], Array], solutions: Solutions, scale: Array
) -> Array:
    """Evaluate quantities (B·K, q) for every solve, marking the ones that it fails to estimate.

    Args:
        function: Maps coefficients (m, p), and the positions of their solves, to values (m, q).
        solutions: The solves, taken in row-major order.
        scale: (q,) or (B·K, q), from `scale_of`.
    """
    theta = solutions.coefficients.reshape(solutions.status.size, -1)
    status = solutions.status.ravel()
    with np.errstate(all="ignore"):
        values = function(theta, slice(None))
        if not status.any():
            return values
        values = np.array(values)
        values[status == Status.UNCONVERGED] = np.nan
        if len(partial := np.flatnonzero(status == Status.PARTIAL)):
            values[partial] = _limits(
                lambda move: function(theta[partial] + move, partial),
                values[partial],
                solutions.directions,
                _UNMOVED * np.broadcast_to(scale, values.shape)[partial],
            )
    return values


def reported_coefficients(solutions: Solutions, probes: Array) -> Array:
    """The coefficients (B, K, p), with NaN and ±inf in place."""
    values = reported(lambda theta, _: theta, solutions, np.abs(probes).max(axis=0))
    return values.reshape(solutions.coefficients.shape)


def _limits(
    moved: Callable[[Array], Array], here: Array, directions: Array, negligible: Array
) -> Array:
    """Follow each direction: a quantity stays put, wanders, levels off, or grows without bound."""

    def changes(direction: Array) -> Array:
        if not direction.any():
            return np.zeros(here.shape, bool)
        return ~(np.abs(moved(direction) - here) <= negligible + 1e-13 * np.abs(here))

    undetermined, drift, flat = directions.transpose(1, 0, 2)
    values, drifts = np.array(here), changes(drift)
    if drifts.any():
        far, farther = moved(1e3 * drift), moved(1e6 * drift)
        levels_off = np.abs(farther - far) < np.abs(far - here)
        limit = np.where(levels_off, farther, np.sign(far - here) * np.inf)
        values = np.where(drifts & np.isfinite(here), limit, values)
    wanders = changes(undetermined) | (changes(flat) & ~drifts)
    return np.where(wanders & np.isfinite(here), np.nan, values)
