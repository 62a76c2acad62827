"""The optimum over a band of rows, while the other rows' residuals keep their signs.

The simplex runs on the rows nearest the current fit, and the vertex it ends on is checked against
the data, not against the tableau. The set of rows doubles until the check holds.
"""

from typing import NamedTuple

import numpy as np

from genboot.arrays import Array
from genboot.solvers.simplex.passes import NEVER, add_scores, kernel, norm, subtract_fit, threshold
from genboot.solvers.simplex.pivots import PARALLEL, Vertex, descend, descent_rate, exchange, score

# Rounding allowed in a residual or a score, as a share of the numbers that went into it.
_ROUNDING = 1e-14
# Tableaus are padded to a multiple of this, so that vector loops have no slow tail.
LANES = 32
_MAX_ROUNDS = 30


class Band(NamedTuple):
    """The rows nearest a fit, nearest first. Rows have length 1, so residuals are distances."""

    columns: Array  # (p, m)
    residuals: Array
    inverse_hessian: Array  # (p, p), of the expected loss, per unit of weight in the band
    spacing: float  # the mean gap between the sorted absolute residuals
    radius: float  # no other row is nearer
    resolution: float  # residuals this small count as zero
    tau: float


class Scratch(NamedTuple):
    """Arrays over the band, which a block of replicates shares."""

    residuals: Array
    sides: Array
    scores: Array
    distances: Array
    keys: Array  # `distances` viewed as integers
    members: Array  # the band's row behind each row of the tableau
    basis: Array  # the band's row behind each edge, or -1 for an axis
    storage: Array
    small: Array  # (4, p)


@kernel
def _build_tableau(
    band: Band, weights: Array, step: Array, size: int, work: Scratch, vertex: Vertex
) -> Array:
    """Build the tableau of about `size` rows nearest the fit, and put the last basis back."""
    columns, members, basis = band.columns, work.members, work.basis
    residuals, sides, distances, keys = work.residuals, work.sides, work.distances, work.keys
    p, m = columns.shape
    present = work.scores
    for i in range(m):
        distances[i] = abs(residuals[i]) if sides[i] != 0.0 else np.inf
        present[i] = 1.0
    limit = threshold(keys, present, m, size + 0.5, size // 8) if size < m else NEVER - 1
    count = p
    for k in range(p):
        members[count] = basis[k]
        count += basis[k] >= 0
    returning = count
    for i in range(m):
        members[count] = i
        count += keys[i] <= limit

    width = -(-count // LANES) * LANES
    tableau = work.storage[: p * width].reshape(p, width)
    for k in range(p):
        for i in range(width):
            tableau[k, i] = 0.0
        tableau[k, k] = 1.0
        for i in range(p, count):
            tableau[k, i] = columns[k, np.uint64(members[i])]
        vertex.basis[k], vertex.basis_weights[k], vertex.lengths[k] = k, 0.0, norm(tableau[k])
    for i in range(width):
        inside = p <= i < count
        vertex.residuals[i] = residuals[members[i]] if inside else 0.0
        vertex.sides[i] = sides[members[i]] if inside else 0.0
    for k in range(p):
        vertex.residuals[k] = -step[k]

    for row in range(p, returning):
        k, largest = -1, 0.0
        for j in range(p):
            if vertex.basis[j] < p and abs(tableau[j, row]) >= largest:
                k, largest = j, abs(tableau[j, row])
        vertex.basis_weights[k] = weights[members[row]]
        exchange(tableau, vertex, k, row)
    return tableau


@kernel
def _is_optimal(
    band: Band, tableau: Array, vertex: Vertex, work: Scratch, total_score: Array, tolerance: float
) -> bool:
    """Check the subgradient condition: the basis rows' scores can cancel `total_score`."""
    p = len(total_score)
    remainder, dual = work.small[0], work.small[1]
    for k in range(p):
        remainder[k], dual[k] = total_score[k], 0.0
    # The second pass is iterative refinement, since the tableau accumulates rounding error.
    for _ in range(2):
        for k in range(p):
            for j in range(p):
                dual[k] += tableau[k, j] * remainder[j]
        for j in range(p):
            left = total_score[j]
            for k in range(p):
                if work.basis[k] >= 0:
                    left -= dual[k] * band.columns[j, work.basis[k]]
            remainder[j] = left
    size = norm(dual)
    if not norm(remainder) <= 8.0 * (tolerance + _ROUNDING * size):
        return False
    for k in range(p):
        limit = 2.0 * tolerance * vertex.lengths[k]
        if not descent_rate(dual[k], vertex.basis_weights[k], band.tau) <= limit:
            return False
    return True


@kernel
def _axes_are_undetermined(
    columns: Array, weights: Array, tableau: Array, direction: Array, work: Scratch
) -> bool:
    """Combine the axes still in the basis into `direction`; check that no row moves along it."""
    p, m = columns.shape
    for j in range(p):
        direction[j] = 0.0
    for k in range(p):
        if work.basis[k] < 0:
            # Shares with no simple ratio, so that the edges cannot cancel in any contrast.
            share = (1.0 + 0.5 * np.sin(k + 1.0)) / norm(tableau[k, :p])
            for j in range(p):
                direction[j] += share * tableau[k, j]
    least, parallel = 10.0 * PARALLEL * norm(direction), True
    if least > 0.0:
        for i in range(m):
            work.distances[i] = 0.0
        subtract_fit(columns, direction, work.distances, work.scores)
        for i in range(m):
            parallel &= (weights[i] == 0.0) | (abs(work.scores[i]) <= least)
    return parallel


@kernel
def optimise(
    band: Band,
    weights: Array,
    outside_score: Array,
    jitter: Array,
    step: Array,
    undetermined: Array,
    work: Scratch,
    vertex: Vertex,
) -> bool:
    """Take `step` to the optimum over the band. Returns False if it found none."""
    columns, tau = band.columns, band.tau
    residuals, sides, scores, basis = work.residuals, work.sides, work.scores, work.basis
    p, m = columns.shape
    total_score = work.small[2]
    for k in range(p):
        basis[k] = -1
    for i in range(m):
        sides[i] = weights[i]
    tableau = work.storage[:0].reshape(0, 0)
    size, settled = 6 * p + 16, False
    for attempt in range(_MAX_ROUNDS):
        subtract_fit(columns, step, band.residuals, residuals)
        # Only an ill-conditioned basis needs more than a few rounds, and it has more rounding.
        rounding = _ROUNDING * 2.0 ** min(attempt, 14)
        zero = band.resolution + rounding * norm(step) if attempt else 0.0
        wrong, squares = 0, 0.0
        for i in range(m):
            side = sides[i]
            crossed = (side * residuals[i] < 0.0) & (abs(residuals[i]) > zero)
            side = -side if crossed else side
            sides[i], scores[i] = side, score(side, tau)
            wrong += crossed
            squares += side * side
        add_scores(columns, scores, outside_score, total_score)
        tolerance = rounding * (np.sqrt(squares) + norm(total_score))

        if settled and wrong == 0:
            for k in range(p):
                settled &= basis[k] < 0 or abs(residuals[basis[k]]) <= zero
            settled &= _axes_are_undetermined(columns, weights, tableau, undetermined, work)
            if settled and _is_optimal(band, tableau, vertex, work, total_score, tolerance):
                for k in range(p):
                    if basis[k] >= 0:
                        gap = residuals[basis[k]] - jitter[basis[k]]
                        for j in range(p):
                            step[j] += gap * tableau[k, j]
                return True

        for k in range(p):
            vertex.edge_scores[k] = total_score[k]
        tableau = _build_tableau(band, weights, step, size, work, vertex)
        settled = descend(tableau, vertex, tau, tolerance)
        if not settled and size >= m and band.radius < np.inf:
            return False
        for k in range(p):
            step[k] = -vertex.residuals[k]
            basis[k] = work.members[vertex.basis[k]] if vertex.basis[k] >= p else -1
        for i in range(p, tableau.shape[1]):
            if vertex.sides[i] != 0.0:
                sides[work.members[i]] = vertex.sides[i]
        for k in range(p):
            if basis[k] >= 0:
                sides[basis[k]] = 0.0
        size = min(2 * size, m)
    return False
