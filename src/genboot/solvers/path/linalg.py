"""Small dense kernels, for sizes at which BLAS's overhead and threads cost more than they save."""

import math
from typing import Any

import numpy as np
from numba import njit

from genboot.arrays import Array
from genboot.kernels import cached_kernel

# Sums may be reordered so that they vectorise, but NaN and inf keep their meaning.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "no_cfunc_wrapper": True,
}
entry_point = cached_kernel(**_OPTIONS)
# Called only from compiled code: without a wrapper for Python, these compile much sooner.
kernel = njit(no_cpython_wrapper=True, **_OPTIONS)  # type: ignore[call-overload]

# Numba checks signed indices for wraparound, which stops a loop from vectorising.
unsigned = np.uint64
# Numba compiles a function again for each literal argument, unless the literal is cast first.
integer: Any = np.int64

CHUNK = 256  # rows whose cross products are taken together, to stay in cache


@kernel
def dot(left: Array, i: int, vector: Array, count: int) -> float:
    """Row i of `left` times `vector`, over the first `count` entries."""
    total = 0.0
    for k in range(count):
        total += left[i, k] * vector[k]
    return total


@kernel
def add_rows(
    target: Array, scales: Array, source: Array, rows: Array, size: int, count: int
) -> None:
    """Add `scales[a]` times row `rows[a]` of `source` to `target`, for each a below `size`."""
    whole = size - size % 4
    for a in range(0, whole, 4):
        i0, i1, i2, i3 = rows[a], rows[a + 1], rows[a + 2], rows[a + 3]
        s0, s1, s2, s3 = scales[a], scales[a + 1], scales[a + 2], scales[a + 3]
        for k in range(count):
            target[k] += (
                s0 * source[i0, k] + s1 * source[i1, k] + s2 * source[i2, k] + s3 * source[i3, k]
            )
    for a in range(whole, size):
        scale, i = scales[a], rows[a]
        for k in range(count):
            target[k] += scale * source[i, k]


@kernel
def dot_rows(out: Array, source: Array, rows: Array, size: int, vector: Array, count: int) -> None:
    """Set `out[a]` to row `rows[a]` of `source` times `vector`, for each a below `size`."""
    whole = size - size % 4
    for a in range(0, whole, 4):
        i0, i1, i2, i3 = rows[a], rows[a + 1], rows[a + 2], rows[a + 3]
        s0 = s1 = s2 = s3 = 0.0
        for k in range(count):
            s0 += source[i0, k] * vector[k]
            s1 += source[i1, k] * vector[k]
            s2 += source[i2, k] * vector[k]
            s3 += source[i3, k] * vector[k]
        out[a], out[a + 1], out[a + 2], out[a + 3] = s0, s1, s2, s3
    for a in range(whole, size):
        out[a] = dot(source, rows[a], vector, count)


@kernel
def cross_products(
    out: Array, columns: Array, chosen: Array, size: int, weights: Array, rows: Array, count: int
) -> None:
    """Set `out[a, b]` to the weighted product of columns `chosen[a]` and `chosen[b]`.

    `columns` is the transposed data, (p, n), and `weights` (n,) are not negative. a and b run below
    `size`, and the sums are over `rows[:count]`.
    """
    padded = (size + 3) // 4 * 4
    block = np.zeros((padded, min(CHUNK, (count + 7) // 8 * 8)))
    roots = np.empty(CHUNK)
    total = np.zeros((padded, padded))
    for first in range(0, count, CHUNK):
        length = min(CHUNK, count - first)
        width = (length + 7) // 8 * 8
        part = rows[first:]
        for k in range(length):
            roots[k] = math.sqrt(weights[part[k]])
        for a in range(size):
            j = chosen[a]
            for k in range(length):
                block[a, k] = roots[k] * columns[j, unsigned(part[k])]
            for k in range(length, width):
                block[a, k] = 0.0
        for a in range(0, padded, 4):
            for b in range(0, a + 1, 4):
                _add_tile(total, block, a, b, width)
    for a in range(size):
        for b in range(a + 1):
            out[a, b] = out[b, a] = total[a, b]


@kernel
def _add_tile(total: Array, block: Array, a: int, b: int, width: int) -> None:
    """Sixteen products at once, so that every value loaded is used four times."""
    s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
    s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
    for k in range(width):
        x0, x1, x2, x3 = block[a, k], block[a + 1, k], block[a + 2, k], block[a + 3, k]
        y0, y1, y2, y3 = block[b, k], block[b + 1, k], block[b + 2, k], block[b + 3, k]
        s00, s01, s02, s03 = s00 + x0 * y0, s01 + x0 * y1, s02 + x0 * y2, s03 + x0 * y3
        s10, s11, s12, s13 = s10 + x1 * y0, s11 + x1 * y1, s12 + x1 * y2, s13 + x1 * y3
        s20, s21, s22, s23 = s20 + x2 * y0, s21 + x2 * y1, s22 + x2 * y2, s23 + x2 * y3
        s30, s31, s32, s33 = s30 + x3 * y0, s31 + x3 * y1, s32 + x3 * y2, s33 + x3 * y3
    sums = (s00, s01, s02, s03, s10, s11, s12, s13, s20, s21, s22, s23, s30, s31, s32, s33)
    for k in range(16):
        total[a + k // 4, b + k % 4] += sums[k]


@kernel
def solve_lower(factor: Array, size: int, vector: Array) -> None:
    """Overwrite `vector` with R⁻ᵀ times it, for the upper triangular R in `factor`."""
    for a in range(size):
        value = vector[a] / factor[a, a]
        vector[a] = value
        for b in range(unsigned(a + 1), unsigned(size)):
            vector[b] -= value * factor[a, b]


@kernel
def cholesky_solve(factor: Array, size: int, vector: Array) -> None:
    """Overwrite `vector` with (RᵀR)⁻¹ times it."""
    solve_lower(factor, size, vector)
    for a in range(size - 1, -1, -1):
        total = 0.0
        for b in range(unsigned(a + 1), unsigned(size)):
            total += factor[a, b] * vector[b]
        vector[a] = (vector[a] - total) / factor[a, a]


@kernel
def drop_term(factor: Array, active: Array, size: int, position: int) -> int:
    """Remove `active[position]` from a Cholesky factor by Givens rotations; return the new size."""
    for a in range(size):
        for b in range(max(position, a - 1), size - 1):
            factor[a, b] = factor[a, b + 1]
    for a in range(position, size - 1):
        active[a] = active[a + 1]
        norm = math.sqrt(factor[a, a] ** 2 + factor[a + 1, a] ** 2)
        cosine, sine = factor[a, a] / norm, factor[a + 1, a] / norm
        for b in range(unsigned(a), unsigned(size - 1)):
            upper, lower = factor[a, b], factor[a + 1, b]
            factor[a, b] = cosine * upper + sine * lower
            factor[a + 1, b] = cosine * lower - sine * upper
    return size - 1
