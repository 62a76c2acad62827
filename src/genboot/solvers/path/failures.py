"""Which directions among the unpenalised terms a replicate leaves undetermined or diverging."""

import numpy as np

from genboot.arrays import Array
from genboot.design.design import Design

_RANK = 1e-12  # an eigenvalue this small beside the largest is zero
_ROUNDING = 1e-7


def lost_directions(
    design: Array, present: Array, pushed: Array, coefficients: Array, intercept: bool
) -> Array | None:
    """The three directions of `Solutions.directions`, or None if every term has an estimate.

    Args:
        design: (n, q), the unpenalised columns.
        present: (n,), whether each row has weight.
        pushed: (n,), +1 or −1 for a row whose fitted mean has almost reached its response at the
            upper or lower end of its range, otherwise 0.
        coefficients: (q,), where the solver stopped.
        intercept: Whether the first column is the intercept.

    Returns:
        (3, q), each of length 1/√n in standardised coordinates, or zero.
    """
    n, q = design.shape
    columns = Design(design, np.ones(n), intercept)
    mean, scale, standard = columns.origin, columns.size, columns.standardised()
    flat = _null_space(standard[present & (pushed == 0)])
    if not flat.size:
        return None

    undetermined = _null_space(standard[present])
    diverging = np.zeros(q)
    candidates = np.flatnonzero(present & (pushed != 0))
    if flat.shape[1] > undetermined.shape[1]:
        guess = coefficients * scale
        guess[0] += coefficients @ mean
        margins = pushed[candidates, None] * (standard[candidates] @ flat)
        direction, separated = _separate(margins, flat.T @ guess)
        diverging = flat @ direction
        diverging -= undetermined @ (undetermined.T @ diverging)
        remaining = present.copy()
        remaining[candidates[separated]] = False
        flat = _null_space(standard[remaining])
        if not flat.size:
            return None

    generic = np.random.default_rng(0).normal(size=q)
    found = np.stack([undetermined @ (generic @ undetermined), diverging, flat @ (generic @ flat)])
    found /= np.maximum(np.linalg.norm(found, axis=1, keepdims=True), 1e-300)
    found[np.abs(found) < _ROUNDING] = 0.0
    found /= scale
    size = np.abs(found) @ np.abs(mean)
    found[:, 0] -= found @ mean
    found[np.abs(found[:, 0]) < _ROUNDING * size, 0] = 0.0
    return found / np.sqrt(n)


def _null_space(rows: Array) -> Array:
    values, vectors = np.linalg.eigh(rows.T @ rows)
    return vectors[:, values <= _RANK * max(values[-1], 1.0)]


def _separate(margins: Array, guess: Array) -> tuple[Array, Array]:
    """A direction that makes as many margins positive as it can and none negative, and which."""
    movable = np.abs(margins).max(axis=1) > _ROUNDING
    if np.all(margins[movable] @ guess > _ROUNDING * np.linalg.norm(guess)):
        return guess, movable

    from scipy import optimize, sparse

    count, size = int(movable.sum()), len(guess)
    result = optimize.linprog(
        np.r_[np.zeros(size), -np.ones(count)],
        A_ub=sparse.hstack([sparse.csr_array(-margins[movable]), sparse.eye_array(count)]),
        b_ub=np.zeros(count),
        bounds=[(None, None)] * size + [(0, 1)] * count,
    )
    movable[movable] = result.x[size:] > 0.5
    return result.x[:size] * movable.any(), movable
