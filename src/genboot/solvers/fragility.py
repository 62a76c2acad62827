"""Directions that rest on so few units that a resample can lose them.

A rare level is the usual case, but interactions, splines, few clusters and few rows do the same.
So nothing here reads the formula: it thins the units far harder than a resample would, and sees
which directions vanish.
"""

from collections.abc import Callable

import numpy as np

from genboot.arrays import Array
from genboot.design.products import Gram
from genboot.solvers.matrices import exceeds, flat_projections, inverse_root
from genboot.weights import Units

_TRIALS = 64


def fragile_directions(
    information: Callable[[Array], Array], rows: Array, units: Units, kept_share: float
) -> Array:
    """An orthonormal basis (p, d) for the directions that some thinned sample loses.

    A direction resting on k units escapes notice with probability
    `(1 − (1 − kept_share)^k)^64`.

    Args:
        information: Maps row weights (B, n) to matrices (B, p, p), near the identity for ones.
        rows: (n, p) what each row contributes, for a shortcut that settles most large data.
        units: What is thinned.
        kept_share: The share of units that each trial keeps.
    """
    p = rows.shape[1]
    if units.count < 4 / kept_share:
        return np.eye(p)
    if broadly_supported(rows, units, 4 / kept_share):
        return np.zeros((p, 0))
    return lost_directions(information, p, units, kept_share)


def lost_directions(
    information: Callable[[Array], Array], p: int, units: Units, kept_share: float
) -> Array:
    """As `fragile_directions`, with no shortcut."""
    rng, lost = np.random.default_rng(0), np.zeros((p, p))
    step = int(np.clip(2**22 // max(len(units.labels), p * p), 1, _TRIALS))
    for _ in range(0, _TRIALS, step):
        kept = np.zeros((step, units.count))
        for trial in kept:
            trial[rng.choice(units.count, int(np.ceil(kept_share * units.count)), False)] = 1
        lost += flat_projections(np.nan_to_num(information(units.expand(kept))), 1e-9)
    values, vectors = np.linalg.eigh(lost)
    return vectors[:, values > 1e-8]


def broadly_supported(rows: Array, units: Units, least: float) -> bool:
    """Whether every direction surely rests on `least` units.

    One that rests on k units gives some unit a leverage of 1/k or more. So it is enough that the
    rank survives peeling off the units whose leverage is above `1 / least`.
    """
    gram, kept = Gram(rows), np.ones(len(rows))
    for _ in range(6):
        matrix = gram(kept[None])[0]
        if not exceeds(matrix[None], 0.02)[0]:
            return False
        root = inverse_root(matrix)
        parts = (rows[first : first + 8192] @ root for first in range(0, len(rows), 8192))
        leverage = kept * np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts])
        heavy = units.collect(leverage[:, None])[:, 0] > 1 / least
        if not heavy.any():
            return True
        kept[units.expand(heavy)] = 0
    return False
