"""The weights that a weighted statistic is given, which already include the model's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from genboot.arrays import Array

_given: ContextVar[tuple[Array, Array] | None] = ContextVar("given weights", default=None)


@contextmanager
def handing_over(totals: Array, own: Array) -> Iterator[None]:
    """While a user's function holds `totals` (..., n), which are `own` times a replicate's."""
    token = _given.set((totals.reshape(-1, len(own)), own))
    try:
        yield
    finally:
        _given.reset(token)


def counted_once(weights: Array, own: Array) -> Array:
    """Take a model's own weights out of any that it handed over, even if rescaled or masked."""
    given = _given.get()
    if given is None or not np.array_equal(given[1], own) or not np.ptp(own):
        return weights
    totals, vectors = given[0], weights.reshape(-1, len(own)).copy()
    for k, vector in enumerate(vectors):
        rows = np.flatnonzero(vector * own)
        candidates = (totals[(k + step) % len(totals), rows] for step in range(len(totals)))
        if any(
            np.allclose(vector[rows] * c[0], c * vector[rows[0]], 1e-6, 0) and c[0]
            for c in candidates
        ):
            vector[rows] /= own[rows]
    return vectors.reshape(weights.shape)
