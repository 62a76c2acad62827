"""The simplex of Barrodale and Roberts (1973), with steepest-edge pivots on a dense tableau.

A vertex is a fit through p rows, the basis. Edge k frees the k-th of them and keeps the others on
the plane. `tableau[k, i]` is how fast row i's fitted value moves along edge k.

The first p rows are the coordinate axes, with no weight. They are the starting basis, so any point
can start a solve. They also make `tableau[k, :p]` the edge's direction and `-residuals[:p]` the
current fit. An axis that no weighted row can replace is an undetermined direction.
"""

from typing import NamedTuple

import numpy as np

from genboot.arrays import Array
from genboot.solvers.simplex.passes import NEVER, kernel, threshold

# A row that moves less than this share of an edge's length is taken to be parallel to it.
PARALLEL = 1e-10
# Most steps cross a few rows, which are quicker to take one by one than to search for.
_SINGLE_CROSSINGS = 12


class Vertex(NamedTuple):
    """The simplex's state. Arrays over rows may be longer than the tableau is wide."""

    residuals: Array
    sides: Array  # a row's weight, with its residual's sign; 0 in the basis
    basis: Array  # the row that each edge frees
    basis_weights: Array  # that row's weight
    edge_scores: Array  # how fast the other rows' loss falls along each edge
    lengths: Array
    # Scratch for one step.
    edge: Array
    times: Array  # the step size at which each row's residual changes sign
    keys: Array  # `times` viewed as integers
    gains: Array  # how much the loss's slope rises there


@kernel
def descent_rate(edge_score: float, weight: float, tau: float) -> float:
    """How fast the loss falls along an edge, in its better direction."""
    return max(edge_score - weight * (1.0 - tau), -edge_score - weight * tau)


@kernel
def score(side: float, tau: float) -> float:
    """A row's weighted score, given its signed weight."""
    return side * (tau if side > 0.0 else 1.0 - tau)


@kernel
def exchange(tableau: Array, vertex: Vertex, k: int, row: int) -> None:
    """Move along edge k to `row` and put it in the basis. `edge_scores` must exclude that row."""
    residuals, _, basis, _, edge_scores, lengths, edge, _, _, _ = vertex
    p, width = tableau.shape
    scale, distance = 1.0 / tableau[k, row], residuals[row]
    for i in range(width):
        edge[i] = tableau[k, i] * scale
        residuals[i] -= distance * edge[i]
    edge_score = edge_scores[k] * scale
    for j in range(p):
        factor = tableau[j, row] - (j == k)
        squares = 0.0
        for i in range(width):
            entry = tableau[j, i] - factor * edge[i]
            tableau[j, i] = entry
            squares += entry * entry
        lengths[j] = np.sqrt(squares)
        edge_scores[j] -= factor * edge_score
    residuals[row] = 0.0
    basis[k] = row


@kernel
def descend(tableau: Array, vertex: Vertex, tau: float, tolerance: float) -> bool:
    """Pivot until no edge descends. Returns False if one descends past every row."""
    residuals, sides, basis, basis_weights, edge_scores, lengths, _, times, keys, gains = vertex
    p, width = tableau.shape
    # The loss falls at every step, so only rounding can reach this limit. The caller then restarts.
    for _ in range(50 * p + width):
        k, steepest = -1, tolerance
        for j in range(p):
            rate = descent_rate(edge_scores[j], basis_weights[j], tau) / lengths[j]
            if basis[j] < p:
                # Axes leave first, downhill or not. Undetermined ones are marked with -1.
                rate = 1e100 * (rate + 1.0) if basis[j] >= 0 else 0.0
            if rate > steepest:
                k, steepest = j, rate
        if k < 0:
            return True

        sign = 1.0 if edge_scores[k] > 0.0 else -1.0
        descent = descent_rate(edge_scores[k], basis_weights[k], tau) - 0.5 * tolerance * lengths[k]
        least = PARALLEL * lengths[k]
        for _ in range(2):
            total, ahead = 0.0, 0
            for i in range(width):
                speed = sign * tableau[k, i]
                gain = sides[i] * speed
                meets = (gain > 0.0) & (abs(speed) > least)
                time = abs(max(residuals[i] / speed, 0.0))
                times[i] = time if meets else np.inf
                gains[i] = gain if meets else 0.0
                total += gains[i]
                ahead += meets
            if ahead > 0 or descent > 0.0:
                break
            sign = -sign
        if total < descent:
            return False
        if ahead == 0:
            basis[k] = -1
            continue

        # Cross rows for as long as the loss keeps falling. The one that stops it enters the basis.
        crossed = 0
        while True:
            if crossed == _SINGLE_CROSSINGS:
                limit = threshold(keys, gains, width, descent, _SINGLE_CROSSINGS)
                for i in range(width):
                    if keys[i] <= limit and ahead > 1:
                        descent, ahead, keys[i] = descent - gains[i], ahead - 1, NEVER
                        for j in range(p):
                            edge_scores[j] -= sides[i] * tableau[j, i]
                        sides[i] = -sides[i]
            first, row = NEVER, 0
            for i in range(width):
                first = min(first, keys[i])
            for i in range(width):
                row = max(row, i if keys[i] == first else 0)
            stops = gains[row] >= descent or ahead == 1
            change = score(sides[row], tau) if stops else sides[row]
            for j in range(p):
                edge_scores[j] -= change * tableau[j, row]
            if stops:
                break
            descent, ahead, crossed = descent - gains[row], ahead - 1, crossed + 1
            keys[row] = NEVER
            sides[row] = -sides[row]

        sides[basis[k]] = -sign * basis_weights[k]
        edge_scores[k] += score(-sign * basis_weights[k], tau)
        basis_weights[k], sides[row] = abs(sides[row]), 0.0
        exchange(tableau, vertex, k, row)
    return True
