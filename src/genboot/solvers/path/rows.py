"""Paths computed from the rows themselves, for any family and any number of terms."""

import math

import numpy as np

from genboot.arrays import Array
from genboot.solvers.path.forecast import DEPTH, forecast, remember
from genboot.solvers.path.linalg import entry_point, integer, kernel
from genboot.solvers.path.newton import (
    BINOMIAL,
    GAUSSIAN,
    POISSON,
    Problem,
    State,
    minimise,
    residuals,
)

_LARGEST_FACTOR = 2000


@entry_point
def row_paths(
    data: Array,
    response: Array,
    offset: Array,
    weights: Array,
    family: int,
    intercept: bool,
    standardize: bool,
    l1_ratio: float,
    factors: Array,
    grid: Array,
    tolerance: float,
    most: int,
    out: Array,
    converged: Array,
) -> None:
    """Fill `out` (B, K, p) with each replicate's path along the descending `grid`.

    `data` is the transposed design. A path stops changing once `most` penalised terms have entered.
    """
    p, n = data.shape
    storage, rows = np.empty(p * n), np.empty(n, np.int64)
    mean, inverse = np.zeros(p), np.zeros(p)
    capacity = min(p, max(2 * n + 100, 500), _LARGEST_FACTOR)
    hessian, factor = np.empty((capacity, capacity)), np.empty((capacity, capacity))
    for b in range(len(weights)):
        m, total = 0, 0.0
        for i in range(n):
            rows[m] = i
            m += weights[b, i] > 0.0
            total += weights[b, i]
        w, y, predictor = np.empty(m), np.empty(m), np.empty(m)
        for i in range(m):
            w[i], y[i] = weights[b, rows[i]] / total, response[rows[i]]
            predictor[i] = offset[rows[i]]
        columns, l1, l2 = storage[: p * m].reshape(p, m), np.empty(p), np.empty(p)
        for j in range(p):
            is_intercept = intercept and j == 0
            mean[j], inverse[j], unit = _standardise(
                data[j], rows, w, intercept and j > 0, standardize and factors[j] > 0.0, columns[j]
            )
            l1[j] = 0.0 if is_intercept else l1_ratio * factors[j] * unit
            l2[j] = 0.0 if is_intercept else (1.0 - l1_ratio) * factors[j] * unit**2
        constant, scale = _start(family, intercept, y, w, predictor)
        problem = Problem(columns, y, w, l1, l2, family, tolerance * scale)
        state = State(
            np.zeros(p),
            predictor,
            np.empty(m),
            np.full(p, np.inf),
            np.empty(p, np.int64),
            np.zeros(p, np.int64),
            np.empty(m),
            hessian,
            np.empty(p),
            factor,
            np.empty(p, np.int64),
            np.zeros(4, np.int64),
        )
        residuals(problem, predictor, state.residual)
        _follow(problem, state, grid, factors, most, out[b], converged[b])
        for k in range(len(grid)):
            centre = 0.0
            for j in range(p):
                out[b, k, j] *= inverse[j]
                centre += out[b, k, j] * mean[j]
            if intercept:
                out[b, k, 0] += constant - centre


@kernel
def _standardise(
    values: Array, rows: Array, weights: Array, centre: bool, standardize: bool, column: Array
) -> tuple[float, float, float]:
    """Fill `column`; return what was subtracted, the multiplier, and the penalty's unit."""
    # Measuring from a value of the column makes the variance of a constant exactly zero.
    origin, mean, variance = values[rows[0]], 0.0, 0.0
    for i in range(len(column)):
        column[i] = values[np.uint64(rows[i])] - origin
    for i in range(len(column)):
        mean += weights[i] * column[i]
    for i in range(len(column)):
        variance += weights[i] * (column[i] - mean) ** 2
    norm = variance if centre else variance + (origin + mean) ** 2
    inverse = 0.0 if norm == 0.0 or (standardize and variance == 0.0) else 1.0 / math.sqrt(norm)
    subtracted = mean if centre else -origin
    for i in range(len(column)):
        column[i] = (column[i] - subtracted) * inverse
    return origin + subtracted, inverse, inverse * (math.sqrt(variance) if standardize else 1.0)


@kernel
def _start(
    family: int, intercept: bool, response: Array, weights: Array, predictor: Array
) -> tuple[float, float]:
    """Move a first guess at the intercept into the offset; return it and the response's scale."""
    mean = offset = variance = 0.0
    for i in range(len(response)):
        mean += weights[i] * response[i]
        offset += weights[i] * (math.exp(predictor[i]) if family == POISSON else predictor[i])
    for i in range(len(response)):
        variance += weights[i] * (response[i] - mean) ** 2
    if not intercept:
        constant = 0.0
    elif family == GAUSSIAN:
        constant, mean = mean, 1e-8 * mean
    elif family == BINOMIAL:
        constant = math.log(max(mean, 1e-12) / max(1.0 - mean, 1e-12)) - offset
    else:
        constant = math.log((mean if mean > 0.0 else 1e-12) / offset)
    for i in range(len(response)):
        if family == GAUSSIAN:
            response[i] -= constant
        else:
            predictor[i] += constant
    scale = math.sqrt(variance) + 1e-3 * abs(mean)
    return constant, scale if scale > 0.0 else 1.0


@kernel
def _follow(
    problem: Problem,
    state: State,
    grid: Array,
    factors: Array,
    most: int,
    path: Array,
    converged: Array,
) -> None:
    """Solve at each λ. If a step lets in too many terms, bisect it to find which came first."""
    p, coefficients = len(factors), state.coefficients
    entered = np.zeros(p, np.int64)
    stopped, solved = False, True
    fits, lambdas, run, no_guess = np.zeros((DEPTH, p)), np.zeros(DEPTH), integer(0), np.zeros(0)
    # On wide data a long jump in λ admits more terms than there are rows, so lower λ gradually.
    reached = 0.0
    if 2 * p > len(problem.response):
        minimise(problem, state, 1e150, no_guess)
        for j in range(p):
            if problem.l1[j] > 0.0:
                reached = max(reached, abs(state.score[j]) / problem.l1[j])
    for k in range(len(grid)):
        lam, low, high = grid[k], grid[k], grid[k - 1] if k > 0 else np.inf
        for j in range(p):
            path[k, j] = path[k - 1, j] if k > 0 else 0.0
        for attempt in range(0 if stopped else 40):
            while 0.0 < lam < 0.3 * reached:
                reached *= 0.5
                minimise(problem, state, reached, no_guess)
            reached = min(reached, lam)
            guess = forecast(fits, lambdas, run, lam)
            solved = minimise(problem, state, lam, guess) and (solved or attempt == 0)
            if problem.family != GAUSSIAN:  # least squares needs no warm start: one step is exact
                run = remember(problem, state, lam, fits, lambdas, run)
            count = 0
            for j in range(p):
                count += (factors[j] > 0.0) & ((entered[j] > 0) | (coefficients[j] != 0.0))
            stopped |= count >= most
            if count <= most:
                for j in range(p):
                    path[k, j] = coefficients[j]
                    entered[j] |= coefficients[j] != 0.0
                if attempt == 0 or count == most:
                    break
                high = lam
            else:
                low = lam
            lam = min(0.5 * (low + high), 2.0 * low) if low > 0.0 else 0.5 * high
        converged[k] = solved
