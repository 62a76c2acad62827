"""The fit at one λ for any family, by proximal Newton steps on a working set.

The working set's Hessian is kept from one step and one λ to the next, and computed again only when
the steps it wastes have cost as much as that would. Terms outside the set carry an upper bound on
their gradient, so most of them are not looked at in most steps.
"""

import math
from typing import NamedTuple

import numpy as np

from genboot.arrays import Array
from genboot.solvers.path.linalg import add_rows, cross_products, dot_rows, integer, kernel
from genboot.solvers.path.quadratic import active_set, matrix_free, violation

GAUSSIAN, BINOMIAL, POISSON = 0, 1, 2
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
    """What one λ hands to the next. Position a of the working set is term `members[a]`."""

    coefficients: Array
    predictor: Array
    residual: Array  # weighted
    pull: Array  # the loss's negative gradient; outside the working set, maybe a bound on its size
    members: Array
    is_member: Array
    curvature: Array  # by row, as it was when the Hessian was computed
    hessian: Array
    ridge: Array  # by position, as it was when the Hessian was factored
    factor: Array
    active: Array
    counts: Array  # members, members in the Hessian, members in the factor, wasted work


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
    counts, members = state.counts, state.members
    l1, l2, pull, point = np.empty(p), np.empty(p), np.empty(p), np.empty(p)
    previous, length, since_refresh = np.inf, 1.0, 0
    for step in range(_MOST_STEPS + 1):
        before = counts[0]
        worst = _screen(problem, state, lam, step > 0)
        if worst <= problem.tolerance:
            return True
        if worst == np.inf or step == _MOST_STEPS:
            break
        stalled = length < 1.0 or (step > 1 and worst > 0.5 * previous and counts[0] == before)
        size = counts[2]
        if since_refresh > 2:
            counts[3] += 2 * (m + size) * size + 20 * m
        price = size**3 // 3 + (0 if problem.family == GAUSSIAN else m * size * (size + 24) // 6)
        if stalled or counts[1] == 0 or counts[3] > price or counts[0] > len(state.hessian):
            _refresh(problem, state, lam, before)
            since_refresh = 0
        count = counts[0]
        for a in range(count):
            j = members[a]
            l1[a], l2[a], point[a] = lam * problem.l1[j], lam * problem.l2[j], state.coefficients[j]
            pull[a] = state.pull[j] - l2[a] * point[a]
        if count > len(state.hessian):
            matrix_free(
                problem.columns, members, count, state.curvature, state.residual, m, l2, l1, point
            )
        else:
            _extend(problem, state, lam)
            counts[2] = active_set(
                state.hessian,
                state.ridge,
                l1,
                pull,
                point,
                count,
                state.factor,
                state.active,
                counts[2],
                0.5 * problem.tolerance,
            )
        if step == 0 and len(guess):
            _prefer(guess, state, l1, point)
        length = _advance(problem, state, l1, l2, point)
        previous, since_refresh = worst, since_refresh + 1
    return False


@kernel
def _prefer(guess: Array, state: State, l1: Array, point: Array) -> None:
    """Replace `point` by `guess` if the two have the same signs, and are close."""
    count, gap, length = state.counts[0], 0.0, 0.0
    for a in range(count):
        j = state.members[a]
        if l1[a] > 0.0 and np.sign(guess[j]) != np.sign(point[a]):
            return
        gap += (guess[j] - point[a]) ** 2
        length += (state.coefficients[j] - point[a]) ** 2
    if gap < 0.1 * length:
        for a in range(count):
            point[a] = guess[state.members[a]]


@kernel
def _screen(problem: Problem, state: State, lam: float, moved: bool) -> float:
    """Update the gradients that matter, admit the worst outsiders and return the KKT residual."""
    p, m = problem.columns.shape
    pull, members, count = state.pull, state.members, state.counts[0]
    size = count
    for j in range(p):
        if abs(pull[j]) > lam * problem.l1[j] and not state.is_member[j]:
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
            pull[j] = values[a]
        value = state.coefficients[j]
        values[a] = violation(pull[j] - lam * problem.l2[j] * value, value, lam * problem.l1[j])
        if not values[a] < np.inf:
            return np.inf
        worst = max(worst, values[a])
        if a >= count:
            outside = max(outside, values[a])
    # Correlated terms all look violated until one of them enters, so admit a few at a time.
    bar, room = problem.tolerance, 10 + count // 2
    while outside > bar * 1.01:
        above = 0
        for a in range(count, size):
            above += values[a] > bar
        if above <= room:
            break
        bar += 0.2 * (outside - bar)
    for a in range(count, size):
        j = members[a]
        if values[a] > (bar if lam * problem.l1[j] > 0.0 else problem.tolerance):
            members[state.counts[0]], state.is_member[j] = j, 1
            state.counts[0] += 1
    return worst


@kernel
def _refresh(problem: Problem, state: State, lam: float, settled: int) -> None:
    """Release the zeros among the first `settled` members, and renew the Hessian."""
    counts, members, hessian = state.counts, state.members, state.hessian
    kept = np.empty(counts[0], np.int64)
    count, known = integer(0), 0
    for a in range(counts[0]):
        j = members[a]
        if a < settled and state.coefficients[j] == 0 and abs(state.pull[j]) < lam * problem.l1[j]:
            state.is_member[j] = 0
        else:
            members[count], kept[count], state.ridge[count] = j, a, lam * problem.l2[j]
            count += 1
            known += a < counts[1]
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
    counts[0], counts[1], counts[2], counts[3] = count, known, 0, 0


@kernel
def _extend(problem: Problem, state: State, lam: float) -> None:
    """Give the new members their rows of the Hessian."""
    m, hessian = len(state.curvature), state.hessian
    weighted = np.empty(m)
    for a in range(state.counts[1], state.counts[0]):
        j = state.members[a]
        for i in range(m):
            weighted[i] = state.curvature[i] * problem.columns[j, i]
        dot_rows(hessian[a], problem.columns, state.members, a + 1, weighted, m)
        for b in range(a):
            hessian[b, a] = hessian[a, b]
        state.ridge[a] = lam * problem.l2[j]
    state.counts[1] = state.counts[0]


@kernel
def _advance(problem: Problem, state: State, l1: Array, l2: Array, point: Array) -> float:
    """Step towards `point` as far as is sure to descend, and return the share of the way."""
    m, count = len(state.residual), state.counts[0]
    moving, moves = np.empty(count, np.int64), np.empty(count)
    size, gain, ridge = integer(0), 0.0, 0.0
    for a in range(count):
        j = state.members[a]
        old = state.coefficients[j]
        if point[a] != old:
            move = point[a] - old
            moving[size], moves[size] = j, move
            gain += (state.pull[j] - l2[a] * old) * move - l1[a] * (abs(point[a]) - abs(old))
            ridge += l2[a] * move**2
            size += 1
    change, predictor, residual = np.zeros(m), np.empty(m), np.empty(m)
    add_rows(change, moves, problem.columns, moving, size, m)
    length = 1.0
    for _ in range(80):
        for i in range(m):
            predictor[i] = state.predictor[i] + length * change[i]
        residuals(problem, predictor, residual)
        # Since |ℓ‴| ≤ ℓ″, the change in slope bounds the rise in the loss, with no logarithms.
        rise = 0.5 * length * ridge
        for i in range(m):
            share = min(0.5 + length * abs(change[i]) / 12.0, 1.0)
            share = 0.5 if problem.family == GAUSSIAN else share
            rise += share * change[i] * (state.residual[i] - residual[i])
        if rise <= 0.95 * gain or gain <= 0.0:
            break
        length *= 0.5
    for a in range(size):
        state.coefficients[moving[a]] += length * moves[a]

    if count == len(state.pull):  # no term is left outside
        for i in range(m):
            state.residual[i], state.predictor[i] = residual[i], predictor[i]
        return length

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
    for j in range(len(state.pull)):
        state.pull[j] = abs(ratio * state.pull[j]) + slack
    return length
