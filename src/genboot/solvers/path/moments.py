"""Least-squares paths from the weighted cross products, whatever the number of rows.

`data` is (p + 2, n): a row of ones, the predictors and the response, each less its `shift`, a
typical value that keeps the products from cancelling when they are centred. It is in Fortran order,
so that a fold reads only its own rows from memory.
"""

import math

import numpy as np

from genboot.arrays import Array
from genboot.solvers.path.linalg import add_rows, cross_products, entry_point, integer, kernel
from genboot.solvers.path.quadratic import active_set, violation

_CONSTANT = 1e-13  # a variance this small beside the mean square is rounding error
_DEPENDENT = 1e-10  # the share of a column that the active ones must leave unexplained


def equivalent_rows(data: Array, shift: Array, weights: Array) -> Array:
    """Like `data` with no shift: a few rows that have the weighted means and covariances."""
    products = np.empty((len(data), len(data)))
    _all_products(products, data, weights)
    products /= products[0, 0]
    covariance = products - np.outer(products[0], products[0])
    varies = np.diag(covariance) > _CONSTANT * np.diag(products)
    spread = np.sqrt(np.where(varies, np.diag(covariance), 1))
    values, vectors = np.linalg.eigh(covariance * np.outer(varies / spread, varies / spread))
    root = (varies * spread)[:, None] * vectors * np.sqrt(len(values) * values.clip(0))
    return (shift + products[0])[:, None] + np.hstack([root, -root])


@entry_point
def _all_products(out: Array, data: Array, weights: Array) -> None:
    rows, count = np.empty(len(weights), np.int64), integer(0)
    for i in range(len(weights)):
        rows[count] = i
        count += weights[i] > 0.0
    cross_products(out, data, np.arange(len(data)), len(data), weights, rows, count)


@entry_point
def moment_paths(
    data: Array,
    shift: Array,
    weights: Array,
    order: Array,
    bounds: Array,
    intercept: bool,
    standardize: bool,
    l1_ratio: float,
    factors: Array,
    grid: Array,
    tolerance: float,
    out: Array,
    converged: Array,
) -> None:
    """Fill `out` (B, F, K, terms) with the path that leaves out each of F folds.

    Fold f is the rows `order[bounds[f]:bounds[f + 1]]`, and may be empty. `grid` descends.
    """
    width, n = data.shape
    every, rows = np.arange(width), np.empty(n, np.int64)
    total, training = np.empty((width, width)), np.empty((width, width))
    settings = (intercept, standardize, l1_ratio, factors, grid, tolerance)
    zero = integer(0)
    for b in range(len(weights)):
        count = _present(weights[b], order, zero, n, rows, zero)
        cross_products(total, data, every, width, weights[b], rows, count)
        for f in range(len(bounds) - 1):
            count = _present(weights[b], order, bounds[f], bounds[f + 1], rows, zero)
            cross_products(training, data, every, width, weights[b], rows, count)
            cancels = False
            for i in range(width):
                for j in range(width):
                    training[i, j] = total[i, j] - training[i, j]
                cancels |= training[i, i] < 0.01 * total[i, i]
            if cancels:  # the subtraction lost precision, so sum the training rows directly
                count = _present(weights[b], order, zero, bounds[f], rows, zero)
                count = _present(weights[b], order, bounds[f + 1], n, rows, count)
                cross_products(training, data, every, width, weights[b], rows, count)
            _path(training, shift, settings, out[b, f], converged[b, f])


@kernel
def _present(weights: Array, order: Array, first: int, last: int, rows: Array, count: int) -> int:
    """Append the rows of `order[first:last]` that have weight, and return the new count."""
    for k in range(first, last):
        rows[count] = order[k]
        count += weights[order[k]] > 0.0
    return count


@kernel
def _path(products: Array, shift: Array, settings: tuple, out: Array, converged: Array) -> None:
    """Standardise one training set's cross products, and fill `out` (K, terms) with its path."""
    intercept, standardize, l1_ratio, factors, grid, tolerance = settings
    p = len(products) - 2
    first = 1 if intercept else 0
    # Padding to whole vectors lets the inner loops run without a scalar remainder.
    padded = (p + 7) // 8 * 8
    gram, target = np.zeros((padded, padded)), np.zeros(padded)
    l1, l2 = np.zeros(padded), np.zeros(padded)
    offset, mean, inverse = np.empty(p + 1), np.empty(p + 1), np.zeros(p + 1)
    share = 1.0 / products[0, 0]
    for j in range(p + 1):
        offset[j] = products[0, j + 1] * share
        mean[j] = offset[j] + shift[j + 1]
        square = products[j + 1, j + 1] * share
        variance = square - offset[j] ** 2
        if variance <= _CONSTANT * square:
            variance = 0.0
        norm = variance if intercept else variance + mean[j] ** 2
        if norm > 0.0:
            inverse[j] = 1.0 / math.sqrt(norm)
        if j < p:
            unit = inverse[j] * (math.sqrt(variance) if standardize else 1.0)
            l1[j] = l1_ratio * factors[first + j] * unit
            l2[j] = (1.0 - l1_ratio) * factors[first + j] * unit**2
            if unit == 0.0 and factors[first + j] > 0.0:
                inverse[j] = 0.0
    uncentred = 1.0 - first
    for i in range(p):
        for j in range(p):
            moment = products[i + 1, j + 1] * share - offset[i] * offset[j]
            gram[i, j] = (moment + uncentred * mean[i] * mean[j]) * inverse[i] * inverse[j]
        moment = products[i + 1, p + 1] * share - offset[i] * offset[p]
        target[i] = (moment + uncentred * mean[i] * mean[p]) * inverse[i]
    if inverse[p] > 0.0:
        tolerance /= inverse[p]
    else:
        target.fill(0.0)

    path = np.zeros((len(grid), padded))
    reached = _homotopy(gram, target, l1, p, grid, path) if l1_ratio == 1.0 else 0
    _check_and_solve((gram, target, l1, l2, p), grid, tolerance, reached, path, converged)
    for k in range(len(grid)):
        constant = mean[p]
        row = out[k, first:]
        for j in range(p):
            row[j] = path[k, j] * inverse[j]
            constant -= row[j] * mean[j]
        if intercept:
            out[k, 0] = constant


@kernel
def _homotopy(gram: Array, target: Array, l1: Array, p: int, grid: Array, path: Array) -> int:
    """Follow the lasso's piecewise linear path, and return how many values of λ it reached.

    This is the homotopy of Osborne, Presnell and Turlach (2000) and Efron et al. (2004), with the
    sweep operator (Goodnight 1979) on the Gram matrix. Until a term enters or leaves,
    `level + λ · slope` is the coefficient of an active term and the score of any other.
    """
    padded = len(gram)
    swept, level, slope = gram.copy(), target.copy(), np.zeros(padded)
    sign, unexplained = np.zeros(padded), np.empty(padded)
    events, pivot_row = np.empty(padded), np.empty(padded)
    for j in range(padded):
        unexplained[j] = gram[j, j]
    k = 0
    for _ in range(20 * p + 20):
        for j in range(padded):
            closing = l1[j] - math.copysign(1.0, level[j]) * slope[j]
            enters = abs(level[j]) / closing if closing > 0.0 else np.inf
            enters = enters if unexplained[j] > _DEPENDENT else 0.0
            leaves = -level[j] / slope[j] if sign[j] * slope[j] * l1[j] > 0.0 else 0.0
            events[j] = enters if sign[j] == 0.0 else leaves
        lam, term = 0.0, 0
        for j in range(p):
            if events[j] > lam:
                lam, term = events[j], j
        while k < len(grid) and grid[k] >= lam * (1.0 - 1e-12):
            for j in range(padded):
                path[k, j] = level[j] + grid[k] * slope[j] if sign[j] != 0.0 else 0.0
            k += 1
        if k == len(grid):
            break

        entering = sign[term] == 0.0
        side = math.copysign(1.0, level[term]) if entering else sign[term]
        inverse = 1.0 / swept[term, term]
        new_level = level[term] * inverse
        new_slope = (slope[term] - (side * l1[term] if entering else 0.0)) * inverse
        for j in range(padded):
            pivot_row[j] = swept[term, j]
            level[j] -= pivot_row[j] * new_level
            slope[j] -= pivot_row[j] * new_slope
            unexplained[j] -= pivot_row[j] ** 2 * inverse
        for i in range(0, p, 4):
            s0, s1 = pivot_row[i] * inverse, pivot_row[i + 1] * inverse
            s2, s3 = pivot_row[i + 2] * inverse, pivot_row[i + 3] * inverse
            for j in range(padded):
                value = pivot_row[j]
                swept[i, j] -= s0 * value
                swept[i + 1, j] -= s1 * value
                swept[i + 2, j] -= s2 * value
                swept[i + 3, j] -= s3 * value
        for j in range(p):
            swept[term, j] = swept[j, term] = pivot_row[j] * abs(inverse)
        swept[term, term] = unexplained[term] = -inverse
        if entering:
            sign[term], level[term], slope[term] = side, new_level, new_slope
        else:
            sign[term], level[term], slope[term] = 0.0, -new_level, side * l1[term] - new_slope
    return k


@kernel
def _check_and_solve(
    problem: tuple, grid: Array, tolerance: float, reached: int, path: Array, converged: Array
) -> None:
    """Check the KKT conditions at each λ, and solve wherever the homotopy fell short."""
    gram, target, l1, l2, p = problem
    padded = len(gram)
    factor, active = np.empty((p, p)), np.empty(p, np.int64)
    nonzero, values = np.empty(p + 1, np.int64), np.empty(p + 1)
    score, l1_now, l2_now = np.empty(padded), np.empty(padded), np.empty(padded)
    for k in range(len(grid)):
        point, size = path[k], integer(0)
        if k >= max(reached, 1):
            for j in range(padded):
                point[j] = path[k - 1, j]
        for _ in range(20):
            count = integer(0)
            for j in range(p):
                nonzero[count], values[count] = j, -point[j]
                count += point[j] != 0.0
            for j in range(padded):
                l1_now[j], l2_now[j] = grid[k] * l1[j], grid[k] * l2[j]
                score[j] = target[j] - l2_now[j] * point[j]
            add_rows(score, values, gram, nonzero, count, padded)
            met = 0
            for j in range(padded):
                met += violation(score[j], point[j], l1_now[j]) <= tolerance
            converged[k] = met == padded
            if converged[k]:
                break
            size = active_set(
                gram, l2_now, l1_now, score, point, p, factor, active, size, 0.5 * tolerance
            )
