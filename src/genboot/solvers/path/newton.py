"""The fit at one λ, by proximal Newton steps (Lee, Sun and Saunders 2014) on a working set.

The objective is `Σ w ℓ + λ Σ (l1 |b| + l2 b² / 2)`. The working set's Hessian is reused across
steps and values of λ, until the extra steps have cost as much as recomputing it. Terms outside the
set keep an upper bound on their score, so most steps need not compute it.
"""

import math
from typing import NamedTuple

import numpy as np

from genboot.arrays import Array
from genboot.solvers.path.linalg import add_rows, cross_products, dot_rows, integer, kernel
from genboot.solvers.path.quadratic import active_set, matrix_free, violation

GAUSSIAN, BINOMIAL, POISSON = 0, 1, 2
# `State.counts` holds the size of the working set, how many of its terms the Hessian and its
# Cholesky factor cover, and the work that the Hessian has wasted by being out of date.
MEMBERS, IN_HESSIAN, IN_FACTOR, WASTED = range(4)
_MOST_STEPS = 500


class Problem(NamedTuple):
    """One replicate's rows, with columns of unit norm and weights that sum to one."""

    columns: Array
    response: Array
    weights: Array
    l1: Array
    l2: Array
    family: int
    tolerance: float


class State(NamedTuple):
    """What one λ passes to the next. Position a of the working set is term `members[a]`."""

    coefficients: Array
    predictor: Array
    residual: Array  # weighted
    score: Array  # the negative gradient; outside the working set, perhaps a bound on its size
    members: Array
    is_member: Array
    curvature: Array  # by row, as it was when the Hessian was computed
    hessian: Array
    ridge: Array  # by position, as it was when the Hessian was factored
    factor: Array
    active: Array
    counts: Array


@kernel
def _exp(x: float) -> float:
    """exp(x) to about 1e-13, in operations that vectorise, unlike a call to the maths library."""
    u = min(max(x, -200.0), 200.0) / 512.0
    series = 1 / 40320 + u * (1 / 362880 + u * (1 / 3628800 + u / 39916800))
    series = 1 / 24 + u * (1 / 120 + u * (1 / 720 + u * (1 / 5040 + u * series)))
    value = 1.0 + u * (1.0 + u * (1 / 2 + u * (1 / 6 + u * series)))
    for _ in range(9):
        value *= value
    return value


@kernel
def residuals(problem: Problem, predictor: Array, out: Array) -> None:
    y, w = problem.response, problem.weights
    if problem.family == GAUSSIAN:
        for i in range(len(y)):
            out[i] = w[i] * (y[i] - predictor[i])
    elif problem.family == BINOMIAL:
        for i in range(len(y)):
            odds = _exp(predictor[i])
            out[i] = w[i] * (y[i] - (1.0 - y[i]) * odds) / (1.0 + odds)
    else:
        for i in range(len(y)):
            out[i] = w[i] * (y[i] - _exp(predictor[i]))


@kernel
def _curvatures(problem: Problem, predictor: Array, out: Array) -> None:
    for i in range(len(out)):
        value = _exp(predictor[i])
        if problem.family == BINOMIAL:
            value /= (1.0 + value) ** 2
        out[i] = problem.weights[i] * (1.0 if problem.family == GAUSSIAN else value + 1e-14)


@kernel
def minimise(problem: Problem, state: State, lam: float, guess: Array) -> bool:
    """Move `state` to the minimum at `lam`, and say whether the KKT conditions were met.

    `guess` holds coefficients that may be better than the first step's, or is empty.
    """
    p, m = problem.columns.shape
    counts, members, tolerance = state.counts, state.members, 0.5 * problem.tolerance
    l1, l2, score, point = np.empty(p), np.empty(p), np.empty(p), np.empty(p)
    previous, step_size, since_refresh = np.inf, 1.0, 0
    for step in range(_MOST_STEPS + 1):
        before = counts[MEMBERS]
        worst = _screen(problem, state, lam, step > 0)
        if worst <= problem.tolerance:
            return True
        if worst == np.inf or step == _MOST_STEPS:
            break
        slow = step > 1 and worst > 0.5 * previous and counts[MEMBERS] == before
        size = counts[IN_FACTOR]
        if since_refresh > 2:
            counts[WASTED] += 2 * (m + size) * size + 20 * m
        product_cost = 0 if problem.family == GAUSSIAN else m * size * (size + 24) // 6
        stale = slow or step_size < 1.0 or counts[WASTED] > size**3 // 3 + product_cost
        if stale or counts[IN_HESSIAN] == 0 or counts[MEMBERS] > len(state.hessian):
            _refresh_hessian(problem, state, lam, before)
            since_refresh = 0
        count = counts[MEMBERS]
        for a in range(count):
            j = members[a]
            l1[a], l2[a], point[a] = lam * problem.l1[j], lam * problem.l2[j], state.coefficients[j]
            score[a] = state.score[j] - l2[a] * point[a]
        if count > len(state.hessian):
            matrix_free(
                problem.columns, members, count, state.curvature, state.residual, l2, l1, point
            )
        else:
            _extend_hessian(problem, state, lam)
            factor, active, size = state.factor, state.active, counts[IN_FACTOR]
            counts[IN_FACTOR] = active_set(
                state.hessian, state.ridge, l1, score, point, count, factor, active, size, tolerance
            )
        if step == 0 and len(guess):
            _use_guess(guess, state, l1, point)
        step_size = _line_search(problem, state, l1, l2, point)
        previous, since_refresh = worst, since_refresh + 1
    return False


@kernel
def _use_guess(guess: Array, state: State, l1: Array, point: Array) -> None:
    """Replace `point` by `guess` if the two have the same signs, and are close."""
    count, gap, distance = state.counts[MEMBERS], 0.0, 0.0
    for a in range(count):
        j = state.members[a]
        if l1[a] > 0.0 and np.sign(guess[j]) != np.sign(point[a]):
            return
        gap += (guess[j] - point[a]) ** 2
        distance += (state.coefficients[j] - point[a]) ** 2
    if gap < 0.1 * distance:
        for a in range(count):
            point[a] = guess[state.members[a]]


@kernel
def _screen(problem: Problem, state: State, lam: float, moved: bool) -> float:
    """Update the scores, add the worst violators to the working set; return the KKT residual."""
    p, m = problem.columns.shape
    score, members, count = state.score, state.members, state.counts[MEMBERS]
    size = count
    for j in range(p):
        if abs(score[j]) > lam * problem.l1[j] and not state.is_member[j]:
            members[size] = j
            size += 1
    skipped = 0 if moved else count
    values = np.empty(size)
    dot_rows(
        values[skipped:], problem.columns, members[skipped:], size - skipped, state.residual, m
    )
    worst = outside = 0.0
    for a in range(size):
        j = members[a]
        if a >= skipped:
            score[j] = values[a]
        value = state.coefficients[j]
        values[a] = violation(score[j] - lam * problem.l2[j] * value, value, lam * problem.l1[j])
        if not values[a] < np.inf:
            return np.inf
        worst = max(worst, values[a])
        if a >= count:
            outside = max(outside, values[a])
    # Correlated terms all look violated until one of them enters, so admit a few at a time.
    cutoff, room = problem.tolerance, 10 + count // 2
    while outside > cutoff * 1.01:
        above = 0
        for a in range(count, size):
            above += values[a] > cutoff
        if above <= room:
            break
        cutoff += 0.2 * (outside - cutoff)
    for a in range(count, size):
        j = members[a]
        if values[a] > (cutoff if lam * problem.l1[j] > 0.0 else problem.tolerance):
            members[state.counts[MEMBERS]], state.is_member[j] = j, 1
            state.counts[MEMBERS] += 1
    return worst


@kernel
def _refresh_hessian(problem: Problem, state: State, lam: float, settled: int) -> None:
    """Drop the zeros among the first `settled` members, and recompute the Hessian."""
    counts, members, hessian = state.counts, state.members, state.hessian
    kept = np.empty(counts[MEMBERS], np.int64)
    count, known = integer(0), 0
    for a in range(counts[MEMBERS]):
        j = members[a]
        if a < settled and state.coefficients[j] == 0 and abs(state.score[j]) < lam * problem.l1[j]:
            state.is_member[j] = 0
        else:
            members[count], kept[count], state.ridge[count] = j, a, lam * problem.l2[j]
            count += 1
            known += a < counts[IN_HESSIAN]
    _curvatures(problem, state.predictor, state.curvature)
    if count > len(hessian):
        known = 0
    elif problem.family == GAUSSIAN and known > 0:
        for a in range(known):
            for b in range(known):
                hessian[a, b] = hessian[kept[a], kept[b]]
    else:
        m, known = len(state.curvature), count
        cross_products(hessian, problem.columns, members, count, state.curvature, np.arange(m), m)
    counts[MEMBERS], counts[IN_HESSIAN] = count, known
    counts[IN_FACTOR] = counts[WASTED] = 0


@kernel
def _extend_hessian(problem: Problem, state: State, lam: float) -> None:
    """Give the new members their rows of the Hessian."""
    m, hessian = len(state.curvature), state.hessian
    weighted = np.empty(m)
    for a in range(state.counts[IN_HESSIAN], state.counts[MEMBERS]):
        j = state.members[a]
        for i in range(m):
            weighted[i] = state.curvature[i] * problem.columns[j, i]
        dot_rows(hessian[a], problem.columns, state.members, a + 1, weighted, m)
        for b in range(a):
            hessian[b, a] = hessian[a, b]
        state.ridge[a] = lam * problem.l2[j]
    state.counts[IN_HESSIAN] = state.counts[MEMBERS]


@kernel
def _line_search(problem: Problem, state: State, l1: Array, l2: Array, point: Array) -> float:
    """Step towards `point`, halving until the objective is sure to fall; return the step size."""
    m, count = len(state.residual), state.counts[MEMBERS]
    moving, moves = np.empty(count, np.int64), np.empty(count)
    size, decrease, ridge = integer(0), 0.0, 0.0
    for a in range(count):
        j = state.members[a]
        old = state.coefficients[j]
        if point[a] != old:
            move = point[a] - old
            moving[size], moves[size] = j, move
            decrease += (state.score[j] - l2[a] * old) * move - l1[a] * (abs(point[a]) - abs(old))
            ridge += l2[a] * move**2
            size += 1
    change, predictor, residual = np.zeros(m), np.empty(m), np.empty(m)
    add_rows(change, moves, problem.columns, moving, size, m)
    step_size = 1.0
    for _ in range(80):
        for i in range(m):
            predictor[i] = state.predictor[i] + step_size * change[i]
        residuals(problem, predictor, residual)
        # Since |ℓ‴| ≤ ℓ″ (Bach 2010), the change in slope bounds the loss without evaluating it.
        rise = 0.5 * step_size * ridge
        for i in range(m):
            share = min(0.5 + step_size * abs(change[i]) / 12.0, 1.0)
            share = 0.5 if problem.family == GAUSSIAN else share
            rise += share * change[i] * (state.residual[i] - residual[i])
        if rise <= 0.95 * decrease or decrease <= 0.0:
            break
        step_size *= 0.5
    for a in range(size):
        state.coefficients[moving[a]] += step_size * moves[a]

    if count == len(state.score):  # no term is left outside
        for i in range(m):
            state.residual[i], state.predictor[i] = residual[i], predictor[i]
        return step_size

    # The new residual is a multiple of the old plus a remainder, whose norm bounds how much
    # further any unit column's gradient can have moved.
    old_norm = overlap = remainder = 1e-300
    for i in range(m):
        old = state.residual[i] / problem.weights[i]
        old_norm += old * state.residual[i]
        overlap += old * residual[i]
    ratio = overlap / old_norm
    for i in range(m):
        remainder += (residual[i] - ratio * state.residual[i]) ** 2 / problem.weights[i]
        state.residual[i], state.predictor[i] = residual[i], predictor[i]
    slack = math.sqrt(remainder)
    for j in range(len(state.score)):
        state.score[j] = abs(ratio * state.score[j]) + slack
    return step_size
