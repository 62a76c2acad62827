"""Weighted least squares on the indicators D of several factors, which are held as codes.

`codes` is (K, n), and numbers all the factors' levels together. The first factor's effects follow
from the others' in closed form. That leaves a Schur complement, which is factored if it is small,
and otherwise solved by conjugate gradients (Abowd, Creecy and Kramarz 2002).
"""

from typing import NamedTuple

import numpy as np

from genboot.arrays import Array
from genboot.kernels import cached_kernel

_kernel = cached_kernel(fastmath={"reassoc", "contract"}, error_model="numpy")

_REDUNDANT = 1e-12  # a pivot, as a share of its level's weight
_CONVERGED = 1e-20  # the squared gradient, as a share of the column's sum of squares
_CHUNK = 1024


class Layout(NamedTuple):
    """How many levels the first factor has and all have, and whether the others' are few."""

    n_first: int
    n_levels: int
    direct: bool


@_kernel
def dot(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@_kernel
def level_totals(codes: Array, values: Array, n_levels: int) -> Array:
    """`Dᵀ values`."""
    totals = np.zeros(n_levels)
    for k in range(len(codes)):
        for i in range(len(values)):
            totals[codes[k, i]] += values[i]
    return totals


@_kernel
def add_effects(codes: Array, effects: Array, sign: float, values: Array) -> None:
    """`values += sign · D effects`."""
    for k in range(len(codes)):
        for i in range(len(values)):
            values[i] += sign * effects[codes[k, i]]


@_kernel
def eliminate(matrix: Array, floors: Array) -> None:
    """Cholesky steps on an upper triangle, in place, one for each of `floors`.

    A row whose pivot is below its floor depends on those before it, and becomes 0.
    """
    for j in range(len(floors)):
        scale = 1 / np.sqrt(matrix[j, j]) if matrix[j, j] > floors[j] else 0.0
        for k in range(j, len(matrix)):
            matrix[j, k] *= scale
        for i in range(j + 1, len(matrix)):
            source, target = matrix[j, i:], matrix[i, i:]
            multiple = source[0]
            for k in range(len(target)):
                target[k] -= multiple * source[k]


@_kernel
def normal_equations(codes: Array, weights: Array, layout: Layout) -> tuple[Array, Array, Array]:
    """The parts of `DᵀWD`.

    Returns:
        The inverse of its diagonal, with 0 for an absent level. Then, if the layout is direct, the
        block between the other factors and the first, and the Schur complement's Cholesky factor.
    """
    first = layout.n_first
    size = layout.n_levels - first if layout.direct else 0
    inverse = level_totals(codes, weights, layout.n_levels)
    cross, factor, floors = np.zeros((size, first)), np.zeros((size, size)), np.empty(size)
    for j in range(size):
        factor[j, j] = inverse[first + j]
        floors[j] = _REDUNDANT * inverse[first + j]
    for j in range(len(inverse)):
        inverse[j] = 1 / inverse[j] if inverse[j] > 1e-290 else 0.0
    for k in range(1, len(codes) if size else 0):
        for i in range(len(weights)):
            cross[codes[k, i] - first, codes[0, i]] += weights[i]
        for later in range(k + 1, len(codes)):
            for i in range(len(weights)):
                factor[codes[k, i] - first, codes[later, i] - first] += weights[i]
    shares = np.empty(first)
    for j in range(size):
        for g in range(first):
            shares[g] = cross[j, g] * inverse[g]
        for k in range(j, size):
            factor[j, k] -= dot(shares, cross[k])
    eliminate(factor, floors)
    return inverse, cross, factor


@_kernel
def solve_effects(
    codes: Array,
    weights: Array,
    layout: Layout,
    equations: tuple[Array, Array, Array],
    sums: Array,
    goal: float,
) -> Array:
    """Some solution of `DᵀWD effects = sums`, or NaN if the iterations do not reach `goal`."""
    (inverse, cross, factor), first = equations, layout.n_first
    if not layout.direct:
        return _conjugate_gradients(codes, weights, first, inverse, sums, goal)
    effects = np.empty(len(sums))
    means, others = effects[:first], effects[first:]
    for g in range(first):
        means[g] = sums[g] * inverse[g]
    for j in range(len(others)):
        rest = sums[first + j] - dot(cross[j], means)
        for k in range(j):
            rest -= factor[k, j] * others[k]
        others[j] = rest / factor[j, j] if factor[j, j] else 0.0
    for j in range(len(others) - 1, -1, -1):
        rest = others[j] - dot(factor[j, j + 1 :], others[j + 1 :])
        effect = others[j] = rest / factor[j, j] if factor[j, j] else 0.0
        for g in range(first):
            means[g] -= effect * cross[j, g] * inverse[g]
    return effects


@_kernel
def _conjugate_gradients(
    codes: Array, weights: Array, first: int, inverse: Array, sums: Array, goal: float
) -> Array:
    """On the Schur complement, with the levels' weights as the preconditioner."""
    size, rows = len(sums), np.empty(len(weights))
    effects, direction, zeros = np.zeros(size), np.zeros(size), np.zeros(size)
    residual = _sweep(codes, weights, first, inverse, sums, effects, rows)
    previous = np.inf
    for _ in range(100 + 10 * (size - first)):
        length = 0.0
        for j in range(first, size):
            length += residual[j] ** 2 * inverse[j]
        if not length > goal:
            return effects
        for j in range(first, size):
            direction[j] = residual[j] * inverse[j] + length / previous * direction[j]
        change = _sweep(codes, weights, first, inverse, zeros, direction, rows)
        curvature, previous = -dot(direction[first:], change[first:]), length
        if not curvature > 0:  # only rounding error is left
            return effects
        for j in range(size):  # the first factor's effects are linear in the others'
            effects[j] += length / curvature * direction[j]
            residual[j] += length / curvature * change[j]
    effects.fill(np.nan)
    return effects


@_kernel
def _sweep(
    codes: Array,
    weights: Array,
    first: int,
    inverse: Array,
    sums: Array,
    effects: Array,
    rows: Array,
) -> Array:
    """Set the first factor's effects from the others', and return the others' equations' errors."""
    errors = sums.copy()
    rows.fill(0.0)
    add_effects(codes[1:], effects, 1.0, rows)
    for i in range(len(rows)):
        errors[codes[0, i]] -= weights[i] * rows[i]
    for g in range(first):
        effects[g] = errors[g] * inverse[g]
    for k in range(1, len(codes)):
        for i in range(len(rows)):
            errors[codes[k, i]] -= weights[i] * (rows[i] + effects[codes[0, i]])
    return errors


@_kernel
def subtract_effects(codes: Array, weights: Array, layout: Layout, columns: Array) -> None:
    """Replace columns (q, n) with their residuals."""
    equations, weighted = normal_equations(codes, weights, layout), np.empty(len(weights))
    for j in range(len(columns)):
        for i in range(len(weights)):
            weighted[i] = weights[i] * columns[j, i]
        sums = level_totals(codes, weighted, layout.n_levels)
        goal = _CONVERGED * dot(weighted, columns[j])
        effects = solve_effects(codes, weights, layout, equations, sums, goal)
        add_effects(codes, effects, -1.0, columns[j])


@_kernel
def add_gram(columns: Array, weights: Array, gram: Array) -> None:
    """Add the weighted products of columns (q, n), a few rows at a time to stay in cache."""
    weighted = np.empty(_CHUNK)
    for start in range(0, len(weights), _CHUNK):
        own = weights[start : start + _CHUNK]
        for j in range(len(columns)):
            column = columns[j, start : start + _CHUNK]
            for i in range(len(own)):
                weighted[i] = own[i] * column[i]
            for k in range(j, len(columns)):
                gram[j, k] += dot(columns[k, start : start + _CHUNK], weighted)
                gram[k, j] = gram[j, k]


@_kernel
def present(
    codes: Array, columns: Array, own: Array, weights: Array
) -> tuple[Array, Array, Array, Array]:
    """The rows that have weight, with their codes, columns and weights `own · weights`."""
    rows, count = np.empty(len(own), np.uint32), 0
    for i in range(len(own)):
        rows[count] = i
        count += own[i] * weights[i] > 0
    kept_codes = np.empty((len(codes), count), np.uint32)
    kept_columns, kept_weights = np.empty((len(columns), count)), np.empty(count)
    for i in range(count):
        kept_weights[i] = own[rows[i]] * weights[rows[i]]
    for k in range(len(codes)):
        for i in range(count):
            kept_codes[k, i] = codes[k, rows[i]]
    for j in range(len(columns)):
        for i in range(count):
            kept_columns[j, i] = columns[j, rows[i]]
    return rows[:count], kept_codes, kept_columns, kept_weights


@_kernel
def within_grams(codes: Array, layout: Layout, columns: Array, own: Array, weights: Array) -> Array:
    """(B, q, q) the products of the columns' residuals, under each of the weights (B, n)."""
    grams = np.zeros((len(weights), len(columns), len(columns)))
    for b in range(len(weights)):
        _, kept_codes, residuals, kept_weights = present(codes, columns, own, weights[b])
        if len(codes):
            subtract_effects(kept_codes, kept_weights, layout, residuals)
        add_gram(residuals, kept_weights, grams[b])
    return grams


@_kernel
def eliminate_each(matrices: Array, floors: Array) -> None:
    """`eliminate`, for a stack."""
    for b in range(len(matrices)):
        eliminate(matrices[b], floors)
