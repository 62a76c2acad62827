"""Two ways to minimise `½ bᵀ(H + diag(l2)) b − cᵀb + Σ l1 |b|`.

Throughout, `score` is the negative gradient of the smooth part.
"""

import math

import numpy as np

from genboot.arrays import Array
from genboot.solvers.path.linalg import (
    add_rows,
    cholesky_solve,
    dot,
    dot_rows,
    drop_term,
    integer,
    kernel,
    solve_lower,
)

# A relative addition to the diagonal, so that a collinear column displaces an active one instead of
# making the factor singular. Callers iterate on the true gradient, so the answer is unchanged.
DAMPING = 1e-12


@kernel
def violation(score: float, coefficient: float, l1: float) -> float:
    """One term's KKT residual. It is negative for a zero whose score is under its threshold."""
    if coefficient == 0.0:
        return abs(score) - l1
    return abs(score - math.copysign(l1, coefficient))


@kernel
def _append(
    hessian: Array, l2: Array, factor: Array, active: Array, size: int, work: Array
) -> None:
    """Extend the Cholesky factor by the term at `active[size]`."""
    j = active[size]
    for a in range(size):
        work[a] = hessian[j, active[a]]
    solve_lower(factor, size, work)
    damping = DAMPING * hessian[j, j] + 1e-100
    pivot = hessian[j, j] + l2[j]
    for a in range(size):
        factor[a, size] = work[a]
        pivot -= work[a] ** 2
    factor[size, size] = math.sqrt(max(pivot, 0.0) + damping)


@kernel
def active_set(
    hessian: Array,
    l2: Array,
    l1: Array,
    score: Array,
    point: Array,
    count: int,
    factor: Array,
    active: Array,
    size: int,
    tolerance: float,
) -> int:
    """Move `point` to the minimum by an active-set method (Osborne, Presnell and Turlach 2000).

    Each step solves for the active terms with their signs fixed. A term leaves when it reaches
    zero, and the worst violator of the KKT conditions enters, if it exceeds `tolerance`.

    There are `count` terms, and `score`, given at `point`, is overwritten. `factor` is the Cholesky
    factor for `active[:size]`, and is kept between calls: pass the size that the last call
    returned, or 0 if `hessian` or `l2` has changed.
    """
    sign, step = np.zeros(count), np.empty(count)
    for a in range(size - 1, -1, -1):
        if point[active[a]] == 0.0 and l1[active[a]] > 0.0:
            size = drop_term(factor, active, size, a)
        else:
            sign[active[a]] = math.copysign(1.0, point[active[a]])
    for j in range(count):
        if sign[j] == 0.0 and (point[j] != 0.0 or (l1[j] == 0.0 and abs(score[j]) > tolerance)):
            sign[j], active[size] = math.copysign(1.0, point[j]), j
            _append(hessian, l2, factor, active, size, step)
            size += 1
    for _ in range(10 * count + 10):
        for a in range(size):
            step[a] = score[active[a]] - l1[active[a]] * sign[active[a]]
        cholesky_solve(factor, size, step)
        step_size, blocked = 1.0, integer(-1)
        for a in range(size):
            j = active[a]
            if l1[j] > 0.0 and sign[j] * (point[j] + step_size * step[a]) < 0.0:
                step_size, blocked = max(-point[j] / step[a], 0.0), a
        for a in range(size):
            j = active[a]
            step[a] *= -step_size
            point[j] -= step[a]
            score[j] += l2[j] * step[a]
        add_rows(score, step, hessian, active, size, count)
        if blocked >= 0:
            point[active[blocked]] = sign[active[blocked]] = 0.0
            size = drop_term(factor, active, size, blocked)
            continue
        worst, entering = tolerance, -1
        for j in range(count):
            if sign[j] == 0.0 and abs(score[j]) - l1[j] > worst:
                worst, entering = abs(score[j]) - l1[j], j
        if entering < 0:
            break
        sign[entering], active[size] = math.copysign(1.0, score[entering]), entering
        _append(hessian, l2, factor, active, size, step)
        size += 1
    return size


@kernel
def matrix_free(
    columns: Array,
    members: Array,
    count: int,
    curvature: Array,
    residual: Array,
    l2: Array,
    l1: Array,
    point: Array,
) -> None:
    """Move `point` towards the minimum when too many terms are active to factor their Hessian.

    One sweep of coordinate descent (Friedman, Hastie and Tibshirani 2010) sets the signs, and
    conjugate gradients (Hestenes and Stiefel 1952) then solve for the non-zero terms. Term a is
    column `members[a]`, and `residual` is weighted.
    """
    rows = len(residual)
    updated, change = residual.copy(), np.empty(rows)
    support, terms = np.empty(count, np.int64), np.empty(count, np.int64)
    scaling = np.empty(count)
    size = integer(0)
    for a in range(count):
        j, diagonal = members[a], 1e-100
        for i in range(rows):
            change[i] = curvature[i] * columns[j, i]
            diagonal += change[i] * columns[j, i]
        target = dot(columns, j, updated, rows) + diagonal * point[a]
        value = math.copysign(max(abs(target) - l1[a], 0.0), target) / (diagonal + l2[a])
        for i in range(rows):
            updated[i] -= (value - point[a]) * change[i]
        point[a] = value
        if value != 0.0:
            support[size], terms[size], scaling[size] = a, j, 1.0 / (diagonal + l2[a])
            size += 1

    score, remainder, product = np.empty(size), np.empty(size), np.empty(size)
    step, direction = np.zeros(size), np.zeros(size)
    dot_rows(score, columns, terms, size, updated, rows)
    for a in range(size):
        value = point[support[a]]
        score[a] -= l2[support[a]] * value + math.copysign(l1[support[a]], value)
        remainder[a] = score[a]
    first = previous = 0.0
    for iteration in range(200):
        norm = 0.0
        for a in range(size):
            norm += scaling[a] * remainder[a] ** 2
        if iteration == 0:
            first = previous = norm
        if norm <= 1e-6 * first:
            break
        denominator = 0.0
        for a in range(size):
            direction[a] = scaling[a] * remainder[a] + norm / previous * direction[a]
            denominator += l2[support[a]] * direction[a] ** 2
        denominator += _quadratic_form(columns, terms, size, direction, curvature, change)
        dot_rows(product, columns, terms, size, change, rows)
        for a in range(size):
            step[a] += norm / denominator * direction[a]
            remainder[a] -= norm / denominator * (product[a] + l2[support[a]] * direction[a])
        previous = norm

    # Terms that would change sign stop at zero; shorten the step until that still descends.
    for halvings in range(30):
        decrease = 0.0
        for a in range(size):
            value, move = point[support[a]], step[a] * 0.5**halvings
            crosses = l1[support[a]] > 0.0 and value * (value + move) < 0.0
            direction[a] = -value if crosses else move
            decrease += direction[a] * (score[a] - 0.5 * l2[support[a]] * direction[a])
        if decrease >= 0.5 * _quadratic_form(columns, terms, size, direction, curvature, change):
            for a in range(size):
                point[support[a]] += direction[a]
            return


@kernel
def _quadratic_form(
    columns: Array, chosen: Array, size: int, direction: Array, curvature: Array, change: Array
) -> float:
    """Return `dᵀXᵀWXd` for the direction d, and set `change` to `WXd`."""
    change.fill(0.0)
    add_rows(change, direction, columns, chosen, size, len(change))
    total = 0.0
    for i in range(len(change)):
        total += curvature[i] * change[i] ** 2
        change[i] *= curvature[i]
    return total
