"""Safeguarded Newton in float64, for a stack of replicates. It also diagnoses those that fail."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from genboot.arrays import Array
from genboot.solvers.exact import generic_vectors
from genboot.solvers.interface import Solutions, Status
from genboot.solvers.matrices import exceeds, solve_shifted

# These assume whitened coordinates: a Hessian near the identity, and δ in standard errors.
_CONVERGED = 1e-14  # squared length of the step, in the Hessian's metric
_FLAT = 1e-10  # a diverging fit converges, in the sense above, with less curvature than this
_MAX_ITERATIONS = 400


class Differentiable(Protocol):
    """The part of `Derivatives` that Newton's method needs."""

    def evaluate(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]: ...

    def information(self, weights: Array) -> Array: ...


def newton_step(hessians: Array, damping: Array, gradients: Array, *_: Any) -> tuple[Array, ...]:
    """The steps `−(H + μI)⁻¹ g`, their squared lengths in that metric, and where it is definite."""
    steps, definite = solve_shifted(hessians, damping, -gradients)
    return steps, -np.sum(steps * gradients, axis=1), definite


def newton(
    derivatives: Differentiable,
    weights: Array,
    start: Array,
    can_diverge: bool,
    goal: float = _CONVERGED,
    step: Callable[..., tuple[Array, ...]] = newton_step,
    held: Array | float = 0.0,
) -> Solutions:
    """Minimise for weights (B, n) from δ (B, p). The result, in δ, has one grid point.

    A looser `goal` counts only where the loss has a fair curvature. Under a penalty that is
    not smooth, `step` is the proximal one, and `held` is the diagonal matrix that marks the
    penalised terms, which cannot be flat.
    """
    n, p = weights.shape[1], start.shape[1]
    size = max(1, 2**18 // max(n, p * p // 8))
    # The least damping. Following a fit to infinity needs next to none; but a minimum that is flat,
    # as Huber's can be, needs enough that rounding in the gradient makes no step.
    floor, parts = 1e-13 if can_diverge else 1e-7, []
    for first in range(0, len(weights), size):
        block, starts = weights[first : first + size], start[first : first + size]
        delta, hessians, converged = minimise(derivatives, step, block, starts, goal, floor)
        hessians += held
        status = np.where(converged, Status.SOLVED, Status.UNCONVERGED).astype(np.int8)
        flat = np.flatnonzero(converged & ~exceeds(hessians, _FLAT))
        directions = np.zeros((0, 3, p))
        if len(flat):
            information = derivatives.information(block[flat]) + held
            directions = _flat_directions(delta[flat], hessians[flat], information, can_diverge)
        partial = directions.any(axis=(1, 2))
        status[flat[partial]] = Status.PARTIAL
        parts.append(Solutions(delta[:, None], status[:, None], directions[partial]))
    return Solutions.stacked(parts)


def minimise(
    derivatives: Differentiable,
    propose: Callable[..., tuple[Array, ...]],
    weights: Array,
    start: Array,
    goal: float,
    floor: float,
) -> tuple[Array, Array, Array]:
    """Levenberg (1944): a rejected step adds damping, so it serves non-convex losses too."""
    delta = np.array(start, float)
    value, gradient, hessian = map(np.array, derivatives.evaluate(delta, weights))
    damping, least = np.full((2, len(delta)), floor)
    previous, converged = np.full(len(delta), np.inf), np.zeros(len(delta), bool)
    leap_below = np.full(len(delta), 0.1)
    active = np.flatnonzero(_finite(value, gradient, hessian))
    for _ in range(_MAX_ITERATIONS):
        if not len(active):
            break
        step, decrement, definite = propose(
            hessian[active], damping[active], gradient[active], delta[active], weights[active]
        )
        length = np.linalg.norm(step, axis=1)
        # Rounding in the gradient can keep the decrement from ever reaching its goal.
        stalled = (decrement < 1e-12) & (decrement > 0.9 * previous[active])
        near = (decrement < goal) & (length**2 < 3 * goal)
        small = definite & ((decrement < _CONVERGED) | stalled | near)
        done = small & (damping[active] <= least[active])
        converged[active[done]] = True
        polish = done & ((length < 1e-4) | near)  # other steps are noise along a flat direction
        delta[active[polish]] += step[polish]
        steady = np.abs(decrement / previous[active] - np.exp(-1)) < 0.08
        previous[active] = np.where(definite & (decrement > 0), decrement, np.inf)

        damping[active[small]] = least[active[small]]
        if len(indefinite := active[~definite]):
            least[indefinite] = np.minimum(10 * least[indefinite], _FLAT)
            lowest = np.linalg.eigvalsh(hessian[indefinite])[:, 0]
            damping[indefinite] = np.maximum(-2 * lowest, 10 * damping[indefinite])

        moving = definite & ~small
        if len(trying := active[moving]):
            # On the way to infinity each step cuts the decrement by e, so forty are taken at once.
            leaping = steady[moving] & (decrement[moving] < leap_below[trying])
            trial = delta[trying] + step[moving] * np.where(leaping, 40, 1)[:, None]
            found = derivatives.evaluate(trial, weights[trying])
            rounding = 1e-13 * (np.abs(value[trying]) + 1e3)
            better = _finite(*found) & (found[0] <= value[trying] + rounding)
            for kept, new in zip((delta, value, gradient, hessian), (trial, *found), strict=True):
                kept[trying[better]] = new[better]
            # Enough damping to quarter the step, and to bring a huge one back within reach.
            reach = 100 * (1 + np.linalg.norm(delta[trying], axis=1))
            harder = np.maximum(
                damping[trying] + 3 * decrement[moving] / length[moving] ** 2,
                np.linalg.norm(gradient[trying], axis=1) / reach,
            )
            softer = np.maximum(damping[trying] / 10, least[trying])
            damping[trying] = np.where(better | leaping, softer, harder)
            leap_below[trying[leaping]] = decrement[moving][leaping] / 20
        active = active[~done]
    return delta, hessian, converged


def _finite(value: Array, gradient: Array, hessian: Array) -> Array:
    return np.isfinite(value) & np.isfinite(gradient).all(1) & np.isfinite(hessian).all((1, 2))


def _flat_directions(delta: Array, hessians: Array, information: Array, can_diverge: bool) -> Array:
    """Split the directions without curvature, as `Solutions.directions` describes.

    Those that were flat at the full-data fit too are undetermined. The others became flat on the
    way, so the fit is running off along them.
    """
    flat = _null_basis(hessians)
    padding = np.eye(flat.shape[2]) - flat.mT @ flat
    undetermined = flat @ _null_basis(flat.mT @ information @ flat + padding)
    generic = np.broadcast_to(generic_vectors(1, delta.shape[1]), delta.shape)
    vectors = np.stack([generic, delta, generic], axis=1)
    directions = vectors @ undetermined @ undetermined.mT
    directions[:, 1:] = (vectors @ flat @ flat.mT - directions)[:, 1:]
    n_flat, n_undetermined = (np.sum(basis**2, axis=(1, 2)) for basis in (flat, undetermined))
    n_diverging = (n_flat - n_undetermined) * can_diverge
    exist = np.column_stack([n_undetermined, n_diverging, n_diverging]) > 0.5
    return directions * (exist / (np.linalg.norm(directions, axis=2) + 1e-300))[:, :, None]


def _null_basis(matrices: Array) -> Array:
    """(B, p, k) orthonormal null vectors, with zero columns where a matrix has fewer than k."""
    values, vectors = np.linalg.eigh(matrices)
    null = np.abs(values) < 2 * _FLAT
    return (vectors * null[:, None, :])[:, :, null.any(axis=0)]
