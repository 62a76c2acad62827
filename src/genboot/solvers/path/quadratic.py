"""Two ways to minimise a quadratic plus a weighted ℓ₁ norm.

Throughout, `pull` is the negative gradient of the smooth part and `l1` is each term's threshold.
"""

import math

import numpy as np

from genboot.arrays import Array
from genboot.solvers.path.linalg import (
    add_rows,
    dot,
    dot_rows,
    drop_from_factor,
    integer,
    kernel,
    solve_lower,
    solve_upper,
)

# Added to the diagonal, in proportion. A column that depends on the active ones then takes a long
# step that pushes one of them out, instead of breaking the factor. Callers iterate on the true
# gradient, so the answer is unchanged.
DAMPING = 1e-12


@kernel
def violation(pull: float, coefficient: float, l1: float) -> float:
    """One term's KKT residual; negative when a zero has room to spare."""
    if coefficient == 0.0:
        return abs(pull) - l1
    return abs(pull - math.copysign(l1, coefficient))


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
    pull: Array,
    point: Array,
    count: int,
    factor: Array,
    active: Array,
    size: int,
    tolerance: float,
) -> int:
    """Move `point` to the minimum, adding and dropping one term at a time.

    Args:
        hessian: Of the loss, for the first `count` terms.
        l2: The ridge's addition to its diagonal.
        l1: Thresholds.
        pull: At `point`; overwritten.
        point: The start, then the answer.
        count: How many terms.
        factor: The Cholesky factor for the terms in `active`, kept between calls.
        active: The terms in the factor, in its order.
        size: How many they are; 0 after `hessian` or `l2` has changed.
        tolerance: The violation under which a term stays out.

    Returns:
        The new `size`.
    """
    sign, step = np.zeros(count), np.empty(count)
    for a in range(size - 1, -1, -1):
        if point[active[a]] == 0.0 and l1[active[a]] > 0.0:
            size = _drop(factor, active, size, a)
        else:
            sign[active[a]] = math.copysign(1.0, point[active[a]])
    for j in range(count):
        if sign[j] == 0.0 and (point[j] != 0.0 or (l1[j] == 0.0 and abs(pull[j]) > tolerance)):
            sign[j], active[size] = math.copysign(1.0, point[j]), j
            _append(hessian, l2, factor, active, size, step)
            size += 1
    for _ in range(10 * count + 10):
        for a in range(size):
            step[a] = pull[active[a]] - l1[active[a]] * sign[active[a]]
        solve_lower(factor, size, step)
        solve_upper(factor, size, step)
        length, blocked = 1.0, integer(-1)
        for a in range(size):
            j = active[a]
            if l1[j] > 0.0 and sign[j] * (point[j] + length * step[a]) < 0.0:
                length, blocked = max(-point[j] / step[a], 0.0), a
        for a in range(size):
            j = active[a]
            step[a] *= -length
            point[j] -= step[a]
            pull[j] += l2[j] * step[a]
        add_rows(pull, step, hessian, active, size, count)
        if blocked >= 0:
            point[active[blocked]] = sign[active[blocked]] = 0.0
            size = _drop(factor, active, size, blocked)
            continue
        worst, entering = tolerance, -1
        for j in range(count):
            if sign[j] == 0.0 and abs(pull[j]) - l1[j] > worst:
                worst, entering = abs(pull[j]) - l1[j], j
        if entering < 0:
            break
        sign[entering], active[size] = math.copysign(1.0, pull[entering]), entering
        _append(hessian, l2, factor, active, size, step)
        size += 1
    return size


@kernel
def _drop(factor: Array, active: Array, size: int, position: int) -> int:
    drop_from_factor(factor, size, position)
    for a in range(position, size - 1):
        active[a] = active[a + 1]
    return size - 1


@kernel
def matrix_free(
    columns: Array,
    members: Array,
    count: int,
    curvature: Array,
    residual: Array,
    rows: int,
    l2: Array,
    l1: Array,
    point: Array,
) -> None:
    """Move `point` towards the minimum when too many terms are active to factor their Hessian.

    A sweep of coordinate descent settles the signs, and conjugate gradients then solve for the
    terms that are not zero. Term a is column `members[a]`; `residual` is weighted.
    """
    left, image = residual.copy(), np.empty(rows)
    face, face_columns = np.empty(count, np.int64), np.empty(count, np.int64)
    scaling = np.empty(count)
    size = integer(0)
    for a in range(count):
        j, diagonal = members[a], 1e-100
        for i in range(rows):
            image[i] = curvature[i] * columns[j, i]
            diagonal += image[i] * columns[j, i]
        target = dot(columns, j, left, rows) + diagonal * point[a]
        value = math.copysign(max(abs(target) - l1[a], 0.0), target) / (diagonal + l2[a])
        for i in range(rows):
            left[i] -= (value - point[a]) * image[i]
        point[a] = value
        if value != 0.0:
            face[size], face_columns[size], scaling[size] = a, j, 1.0 / (diagonal + l2[a])
            size += 1

    pull, remainder, product = np.empty(size), np.empty(size), np.empty(size)
    step, direction = np.zeros(size), np.zeros(size)
    dot_rows(pull, columns, face_columns, size, left, rows)
    for a in range(size):
        value = point[face[a]]
        pull[a] -= l2[face[a]] * value + math.copysign(l1[face[a]], value)
        remainder[a] = pull[a]
    first = previous = 0.0
    for iteration in range(200):
        norm = 0.0
        for a in range(size):
            norm += scaling[a] * remainder[a] ** 2
        if iteration == 0:
            first = previous = norm
        if norm <= 1e-6 * first:
            break
        bend = 0.0
        for a in range(size):
            direction[a] = scaling[a] * remainder[a] + norm / previous * direction[a]
            bend += l2[face[a]] * direction[a] ** 2
        bend += _bend(columns, face_columns, size, direction, curvature, image)
        dot_rows(product, columns, face_columns, size, image, rows)
        for a in range(size):
            step[a] += norm / bend * direction[a]
            remainder[a] -= norm / bend * (product[a] + l2[face[a]] * direction[a])
        previous = norm

    # Terms that would change sign stop at zero; shorten the step until that still descends.
    for halvings in range(30):
        gain = 0.0
        for a in range(size):
            value, move = point[face[a]], step[a] * 0.5**halvings
            crosses = l1[face[a]] > 0.0 and value * (value + move) < 0.0
            direction[a] = -value if crosses else move
            gain += direction[a] * (pull[a] - 0.5 * l2[face[a]] * direction[a])
        if gain >= 0.5 * _bend(columns, face_columns, size, direction, curvature, image):
            for a in range(size):
                point[face[a]] += direction[a]
            return


@kernel
def _bend(
    columns: Array, chosen: Array, size: int, direction: Array, curvature: Array, image: Array
) -> float:
    """The loss's second derivative along `direction`; leaves the residual's change in `image`."""
    image.fill(0.0)
    add_rows(image, direction, columns, chosen, size, len(image))
    total = 0.0
    for i in range(len(image)):
        total += curvature[i] * image[i] ** 2
        image[i] *= curvature[i]
    return total
