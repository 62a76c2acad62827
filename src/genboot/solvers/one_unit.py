"""The directions that one unit decides: without it the design would not identify them.

Every resample that holds that unit fits it exactly, so the draws show none of its own variation.
"""

import numpy as np

from genboot.arrays import Array
from genboot.design.rank import centred_within, tempered_weights, triangular_factor
from genboot.weights import Units

_ALONE = 1 - 1e-8  # a unit's share of the information in a direction


def decided_directions(
    design: Array, weights: Array, units: Units, strata: Array | None = None
) -> Array:
    """(k, p) a basis of the directions that deleting some one unit leaves unidentified.

    Args:
        design: (n, p), of full rank.
        weights: (n,). Only whether they are 0 matters.
        units: What is deleted.
        strata: (n,) codes of groups that each have a free constant, as Cox's baselines do.
    """
    if (stride := len(design) // 2**13) > 1:  # what a sample of the rows supports, they all do
        thin = None if strata is None else strata[::stride]
        found = _directions(design[::stride], weights[::stride], units.thinned(stride), thin)
        if found is not None and not len(found):
            return found
    found = _directions(design, weights, units, strata)
    return np.zeros((0, design.shape[1])) if found is None else found


def _directions(design: Array, weights: Array, units: Units, strata: Array | None) -> Array | None:
    """None where the rows do not have full rank."""
    weights, p = tempered_weights(design, (weights > 0) * 1.0), design.shape[1]
    shift = np.eye(p)  # centring keeps the digits of a column far from zero
    if strata is not None:
        design = centred_within(design, strata, weights)
    elif (design[:, 0] == 1).all():
        shift[0, 1:] = -design[weights.argmax(), 1:]
        design = design + np.append(0, shift[0, 1:])
    factor = triangular_factor(design, weights)
    if (np.abs(np.diag(factor)) <= 1e-13 * np.linalg.norm(factor, axis=0)).any():
        return None
    basis = np.linalg.inv(factor)
    rows = design @ basis
    rows *= np.sqrt(weights)[:, None]
    leverages = units.collect(np.einsum("ij,ij->i", rows, rows)[:, None])[:, 0]
    found = [np.zeros((0, p))]
    # Leverages sum to p, so few units come near 1. A stratum's constant can supply up to half.
    for unit in np.flatnonzero((leverages > 0.49) & (units.copies == 1)):
        own = units.labels == unit
        held = rows[own]
        for stratum in () if strata is None else np.unique(strata[own]):
            # Deleting the unit moves the mean of the rest of its stratum too.
            inside = strata == stratum
            if (rest := weights[inside & ~own].sum()) > 0:
                total = np.sqrt(weights[inside & own]) @ rows[inside & own]
                held = np.vstack([held, total / np.sqrt(rest)])
        _, lengths, directions = np.linalg.svd(held, full_matrices=False)
        found.append(directions[lengths**2 > _ALONE])
    return np.vstack(found) @ (shift @ basis).T
