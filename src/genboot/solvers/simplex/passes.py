"""Passes over a set of rows, written so that the compiler vectorises them."""

import numpy as np

from genboot.arrays import Array
from genboot.kernels import cached_kernel

# Sums may be reordered, but infinities keep their meaning.
kernel = cached_kernel(error_model="numpy", fastmath={"reassoc", "contract", "nsz"})

# Infinity as an integer. Non-negative floats sort as their bits do, and integer minima vectorise.
NEVER = int(np.array(np.inf).view(np.int64))


@kernel
def subtract_fit(columns: Array, step: Array, before: Array, after: Array) -> None:
    """Set `after` to `before − step @ columns`."""
    p, m = columns.shape
    for i in range(m):
        after[i] = before[i]
    for k in range(0, p - 3, 4):
        a, b, c, d = step[k], step[k + 1], step[k + 2], step[k + 3]
        for i in range(m):
            after[i] -= (a * columns[k, i] + b * columns[k + 1, i]) + (
                c * columns[k + 2, i] + d * columns[k + 3, i]
            )
    for k in range(p - p % 4, p):
        a = step[k]
        for i in range(m):
            after[i] -= a * columns[k, i]


@kernel
def add_scores(columns: Array, scores: Array, before: Array, after: Array) -> None:
    """Set `after` to `before + columns @ scores`."""
    p, m = columns.shape
    for k in range(0, p - 3, 4):
        a = b = c = d = 0.0
        for i in range(m):
            a += columns[k, i] * scores[i]
            b += columns[k + 1, i] * scores[i]
            c += columns[k + 2, i] * scores[i]
            d += columns[k + 3, i] * scores[i]
        after[k], after[k + 1] = before[k] + a, before[k + 1] + b
        after[k + 2], after[k + 3] = before[k + 2] + c, before[k + 3] + d
    for k in range(p - p % 4, p):
        a = 0.0
        for i in range(m):
            a += columns[k, i] * scores[i]
        after[k] = before[k] + a


@kernel
def norm(vector: Array) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += vector[i] * vector[i]
    return np.sqrt(total)


@kernel
def threshold(keys: Array, masses: Array, size: int, target: float, slack: int) -> int:
    """Find a key up to which the masses sum to less than `target`, at most `slack` rows short.

    Only the first `size` keys count. They are the bits of non-negative floats, or NEVER.
    """
    low, high, below, within = -1, NEVER - 1, 0, size
    while within - below > slack and high - low > 1:
        middle = low + (high - low) // 2
        mass, count = 0.0, 0
        for i in range(size):
            inside = keys[i] <= middle
            mass += masses[i] * inside
            count += inside
        if mass < target:
            low, below = middle, count
        else:
            high, within = middle, count
    return low
