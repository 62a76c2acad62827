"""Each unit's score and Hessian at the full fit, and the pooled third derivative."""

from itertools import permutations
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.solvers.smooth.derivatives import Derivatives, RowDerivatives
from genboot.solvers.smooth.full_fit import derivatives_of
from genboot.weights import Units
from genboot.xla import in_blocks

POOLED_ROWS = 8192
_STEP = 3.0  # standard errors: about as far as replicates go, and enough to smooth Huber's corners


def unit_scores(derivatives: Derivatives, units: Units, delta: Array) -> Array:
    """(U, p) each unit's gradient at δ, less its share of the whole gradient."""
    scores = units.collect(derivatives_of(derivatives.objective.moved(delta)).scores())
    return scores - np.outer(_shares(derivatives, units), scores.sum(axis=0))


def by_differences(derivatives: Derivatives, units: Units) -> tuple[Array, Array, Array]:
    """Scores (U, p), Hessians (U, p, p) and the third derivative (p, p, p), for any objective."""
    p, n = len(derivatives.objective.centre), len(derivatives.objective.weights)
    steps = np.vstack([np.zeros(p), np.eye(p), -np.eye(p)])
    whole = derivatives.evaluate(steps, np.ones((len(steps), n)))[2]
    hessians = np.empty((units.count, p, p))
    for j, step in enumerate(np.eye(p)):
        hessians[:, j] = unit_scores(derivatives, units, step) - unit_scores(
            derivatives, units, -step
        )
    hessians = (hessians + hessians.mT) / 4 + _shares(derivatives, units)[:, None, None] * whole[0]
    third = _symmetric(whole[1 : p + 1] - whole[p + 1 :]) / 2
    return unit_scores(derivatives, units, steps[0]), np.nan_to_num(hessians), third


def by_rows(derivatives: Any, units: Units) -> tuple[Array, Array, Array]:
    """The same in one pass, for subgroups of rows that each have their own loss."""
    scores = derivatives.scores()
    width = min(-(-len(scores) // units.count), 1024)
    third = _symmetric(_third_derivative(derivatives, scores, width))
    scores = units.collect(scores)
    return scores, _group_hessians(derivatives, units, width), third


def _shares(derivatives: Derivatives, units: Units) -> Array:
    weights = derivatives.objective.weights
    return np.bincount(units.labels, weights) / weights.sum()


def _symmetric(cube: Array) -> Array:
    return np.nan_to_num(sum(cube.transpose(order) for order in permutations(range(3))) / 6)


def _group_hessians(derivatives: RowDerivatives, units: Units, width: int) -> Array:
    """(S, p, p). Groups are cut into runs of one length, so that one compilation serves all."""
    assert units.of_row is not None
    sizes = np.bincount(units.of_row)
    runs = -(-sizes // width)
    firsts, order = np.cumsum(runs) - runs, np.argsort(units.of_row, kind="stable")
    places = np.arange(len(order)) + np.repeat(firsts * width - (np.cumsum(sizes) - sizes), sizes)
    rows, weights = np.zeros((runs.sum(), width), np.int64), np.zeros((runs.sum(), width))
    rows.flat[places], weights.flat[places] = order, derivatives.objective.weights[order]
    origin = np.zeros((len(rows), len(derivatives.objective.centre)))
    return np.add.reduceat(_hessians(derivatives, rows, weights, origin), firsts)


def _third_derivative(derivatives: RowDerivatives, scores: Array, width: int) -> Array:
    """(p, p, p), by differences of the Hessian of a sample that favours influential rows."""
    n, p = scores.shape
    influence = np.einsum("ij,ij->i", scores, scores)
    expected = np.cumsum(1 / n + influence / influence.sum())
    count = -(-POOLED_ROWS // width)
    marks = (np.arange(count * width) + 0.5) * expected[-1] / (count * width)
    rows = np.searchsorted(expected, marks).reshape(count, width)
    weights = (
        derivatives.objective.weights[rows]
        * expected[-1]
        / (rows.size * np.diff(expected, prepend=0)[rows])
    )
    slopes = []
    for step in _STEP * np.eye(p):
        ahead, behind = (
            _hessians(derivatives, rows, weights, np.tile(end, (count, 1))) for end in (step, -step)
        )
        slopes.append((ahead - behind).sum(axis=0) / (2 * _STEP))
    return np.nan_to_num(slopes)


def _hessians(derivatives: RowDerivatives, rows: Array, weights: Array, deltas: Array) -> Array:
    return in_blocks(
        derivatives.run_hessians, -(-POOLED_ROWS // rows.shape[1]), rows, weights, deltas
    )
