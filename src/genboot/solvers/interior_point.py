"""The check loss plus a ridge, by a primal–dual interior-point method.

It is the Frisch–Newton method (Portnoy and Koenker 1997) with Mehrotra's (1992) corrector, and with
the ridge on the diagonal of its normal equations. Each row's weighted residual is split into parts
above and below the fit, and each part is paired with the room that the row's score has on its side.
"""

import numpy as np

from genboot.arrays import Array

_GAP = 1e-14  # a row's mean share of the duality gap
_RESIDUAL = 1e-10
# The rows on the fit get ever larger weights, which without a cap would round the ridge away.
_LEAST_RATIO = 1e-10
_MAX_ITERATIONS = 200
_SIGNS = np.array([1.0, -1.0])[:, None, None]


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
        fit, parts, rooms = _stepped(design, weights, ridge, primal, dual, fit, parts, rooms)
    return fits, converged


def _stepped(
    design: Array,
    weights: Array,
    ridge: Array,
    primal: Array,
    dual: Array,
    fit: Array,
    parts: Array,
    rooms: Array,
) -> tuple[Array, Array, Array]:
    """A predictor and its corrector, given the residuals of the two sets of equations."""
    ratios = parts / rooms
    inverse = 1 / (ratios[0] + ratios[1] + _LEAST_RATIO)
    normal = (design.T * (weights**2 * inverse)[:, None]) @ design
    diagonal = np.einsum("bii->bi", normal)
    diagonal += ridge + 1e-14 * (diagonal + 1)  # a free term may have no row left

    def newton(aims: Array) -> tuple[Array, Array, Array, Array]:
        """The moves that change each product by `aims · rooms`, and how far they may be taken."""
        left = primal - aims[0] + aims[1]
        force = dual + (weights * inverse * left) @ design
        move = np.linalg.solve(normal, force[..., None])[..., 0]
        room_moves = _SIGNS * (inverse * (weights * (move @ design.T) - left))
        part_moves = aims - ratios * room_moves
        fastest = np.minimum(part_moves / parts, room_moves / rooms).min(axis=(0, 2))
        return move, part_moves, room_moves, 0.99 / np.maximum(-fastest, 0.99)[:, None]

    _, part_moves, room_moves, length = newton(-parts)
    gap = (parts * rooms).mean(axis=(0, 2))
    predicted = ((parts + length * part_moves) * (rooms + length * room_moves)).mean(axis=(0, 2))
    target = (predicted**3 / gap**2)[:, None]
    # After a short predictor the whole correction overshoots, and the method can then cycle.
    aims = (target - length * part_moves * room_moves) / rooms - parts
    move, part_moves, room_moves, length = newton(aims)
    return fit + length * move, parts + length * part_moves, rooms + length * room_moves
