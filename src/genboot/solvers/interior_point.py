"""The check loss plus a ridge, by a primal–dual interior-point method.

It is the Frisch–Newton method (Portnoy and Koenker 1997) with Mehrotra's (1992) corrector, and with
the ridge on the diagonal of its normal equations. Each row's weighted residual is split into parts
above and below the fit, and each part is paired with the room that the row's score has on its side.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from genboot.arrays import Array

_GAP = 1e-14  # a row's mean share of the duality gap
_RESIDUAL = 1e-10
# The rows on the fit get ever larger weights, which without a cap would round the ridge away.
_LEAST_RATIO = 1e-10
_MAX_ITERATIONS = 200
_SIGNS = np.array([1, -1], np.float32)[:, None, None]


def minimise(
    design: Array, response: Array, weights: Array, ridge: Array, tau: float
) -> tuple[Array, Array]:
    """Minimise `Σ w ρ(y − xᵀβ) + Σ ridge β² / 2`, for weights (B, n) and ridges (B, p).

    The columns, the response and the weights should all be about 1 in size.

    Returns:
        The fits (B, p), and whether each converged.
    """
    fits, converged = np.zeros(ridge.shape), np.zeros(len(ridge), bool)
    pending, fit = np.arange(len(ridge)), fits.copy()
    parts = np.maximum(_SIGNS * weights * response, 0) + 1
    rooms = np.full(parts.shape, 0.5)
    for _ in range(_MAX_ITERATIONS):
        primal = weights * (response - fit @ design.T) - parts[0] + parts[1]
        dual = (weights * (tau - rooms[0])) @ design - ridge * fit
        done = (parts * rooms).mean(axis=(0, 2)) < _GAP
        done &= (np.abs(primal) < _RESIDUAL * (1 + weights + parts.sum(axis=0))).all(axis=1)
        done &= np.abs(dual).max(axis=1) < _RESIDUAL * weights.sum(axis=1) + _GAP
        fits[pending], converged[pending] = fit, done
        if done.all():
            break
        if done.any():
            state = pending, fit, weights, ridge, primal, dual
            pending, fit, weights, ridge, primal, dual = (array[~done] for array in state)
            parts, rooms = parts[:, ~done], rooms[:, ~done]
        inverse = partial(_inverse, design, ridge)
        fit, parts, rooms = stepped(design, weights, primal, dual, (fit, parts, rooms), inverse)
    return fits, converged


def _inverse(design: Array, ridge: Array, curvatures: Array) -> Callable[[Array], Array]:
    normal = (design.T * curvatures[:, None]) @ design
    diagonal = np.einsum("bii->bi", normal)
    diagonal += ridge + 1e-14 * (diagonal + 1)  # a free term may have no row left
    return lambda force: np.linalg.solve(normal, force[..., None])[..., 0]


def stepped(
    design: Any,
    weights: Any,
    primal: Any,
    dual: Any,
    state: tuple[Any, Any, Any],
    inverse: Callable[[Any], Callable[[Any], Any]],
    aim: Callable[[Any], Any] = lambda usual: usual + _GAP / 10,
    reach: Any = 0.99,
) -> tuple[Any, Any, Any]:
    """A predictor and its corrector. Works on NumPy or JAX arrays.

    Args:
        design: (n, p).
        weights: (B, n).
        primal: (B, n) what the weighted residuals exceed their parts by.
        dual: (B, p) the objective's slope downhill, by the rows' scores.
        state: The fits (B, p), and the rows' parts and rooms (2, B, n).
        inverse: Maps the rows' curvatures (B, n) to a solver of the normal equations.
        aim: Maps Mehrotra's target for each part times its room to the one that is used.
        reach: The share of the way to the nearest bound that a step may go.
    """
    (fit, parts, rooms), xp = state, weights.__array_namespace__()
    ratios = parts / rooms
    stiffness = 1 / (ratios[0] + ratios[1] + _LEAST_RATIO)
    solve = inverse(weights**2 * stiffness)

    def newton(aims: Any) -> tuple[Any, Any, Any, Any]:
        """The moves that change each product by `aims · rooms`, and how far they may be taken."""
        left = primal - aims[0] + aims[1]
        move = solve(dual + (weights * stiffness * left) @ design)
        room_moves = _SIGNS * (stiffness * (weights * (move @ design.T) - left))
        part_moves = aims - ratios * room_moves
        fastest = xp.minimum(part_moves / parts, room_moves / rooms).min(axis=(0, 2))
        return move, part_moves, room_moves, reach / xp.maximum(-fastest[:, None], reach)

    _, part_moves, room_moves, length = newton(-parts)
    gap = (parts * rooms).mean(axis=(0, 2))
    predicted = ((parts + length * part_moves) * (rooms + length * room_moves)).mean(axis=(0, 2))
    target = aim((gap * (predicted / gap) ** 3)[:, None])
    # After a short predictor the whole correction would overshoot.
    aims = (target - length * part_moves * room_moves) / rooms - parts
    move, part_moves, room_moves, length = newton(aims)
    return fit + length * move, parts + length * part_moves, rooms + length * room_moves


def shift_to_middle(residuals: Any, weights: Any, tau: Any) -> Any:
    """(B,) how far intercepts are from the middle of their optimal ranges, for NumPy or JAX.

    There is a range where a share of just τ of the weight lies below a gap in the residuals (B, n).
    """
    xp = residuals.__array_namespace__()
    shift, rounding = xp.zeros_like(residuals[:, 0]), float(xp.finfo(residuals.dtype).eps) ** 0.75
    for edge in (-rounding, rounding):  # a row on the fit may be at either end
        below = residuals < edge
        excess = (weights * (below - tau)).sum(axis=1)
        low = xp.where(below & (weights > 0), residuals, -1e30).max(axis=1)
        high = xp.where(~below & (weights > 0), residuals, 1e30).min(axis=1)
        flat = abs(excess) < rounding * weights.sum(axis=1) * xp.minimum(tau, 1 - tau)
        shift = xp.where(flat, (low + high) / 2, shift)
    return shift
