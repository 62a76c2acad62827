"""Sums over risk sets that rows enter late, on a segment tree (Bentley 1977).

Row i belongs to the sets from `first[i]` up to `end[i]`. Adding rows as they enter and subtracting
them as they leave would lose every digit once risks differ widely, as they do in a diverging fit.
Here nothing is subtracted, and each node's sum is measured against its own largest risk.
"""

import math

import numpy as np

from genboot.arrays import Array
from genboot.kernels import cached_kernel

_SAFE_RANGE = 200.0  # of linear predictors that can all be measured against the largest
_EMPTY = -1e300


@cached_kernel(inline="always")
def _cover(first: int, end: int, count: int, nodes: Array) -> int:
    """Put the nodes that make up a range in `nodes`, and return how many there are."""
    low, high, found = first + count, end + count, 0
    while low < high:
        nodes[found] = low
        found += low & 1
        nodes[found] = high - 1
        found += high & 1
        low, high = (low + 1) >> 1, high >> 1
    return found


@cached_kernel(inline="always")
def _exp_gap(lower: float, upper: float) -> float:
    return 1.0 if lower == upper else math.exp(lower - upper)


@cached_kernel()
def sums_by_set(
    first: Array, end: Array, count: int, weights: Array, linear: Array, values: Array
) -> tuple[Array, Array]:
    """Each set's top (count,) and its sum of `weights · exp(linear − top) · values` (count, q)."""
    (n, q), nodes = values.shape, np.empty(130, np.int64)
    tops, sums = np.full(2 * count, linear.max()), np.zeros((2 * count, q))
    if linear.max() - linear.min() > _SAFE_RANGE:
        tops[:] = _EMPTY
        for i in np.flatnonzero(weights):
            for k in range(_cover(first[i], end[i], count, nodes)):
                tops[nodes[k]] = max(tops[nodes[k]], linear[i])
    for i in range(n):
        if weights[i] > 0:
            top, risk = np.inf, 0.0
            for k in range(_cover(first[i], end[i], count, nodes)):
                node = nodes[k]
                if tops[node] != top:
                    top, risk = tops[node], weights[i] * _exp_gap(linear[i], tops[node])
                for j in range(q):
                    sums[node, j] += risk * values[i, j]
    for node in range(2, 2 * count):
        top = max(tops[node], tops[node >> 1])
        own, inherited = _exp_gap(tops[node], top), _exp_gap(tops[node >> 1], top)
        tops[node] = top
        for j in range(q):
            sums[node, j] = own * sums[node, j] + inherited * sums[node >> 1, j]
    return tops[count:], sums[count:]


@cached_kernel()
def sums_by_row(
    first: Array, end: Array, weights: Array, linear: Array, tops: Array, values: Array
) -> Array:
    """(n, q) each row's sum over its sets of `weights · exp(linear − top) · values`."""
    (count, q), nodes = values.shape, np.empty(130, np.int64)
    least, tree = np.concatenate((tops, tops)), np.concatenate((values, values))
    for node in range(count - 1, 0, -1):
        least[node] = min(least[2 * node], least[2 * node + 1])
        left, right = (
            _exp_gap(least[node], least[2 * node]),
            _exp_gap(least[node], least[2 * node + 1]),
        )
        for j in range(q):
            tree[node, j] = left * tree[2 * node, j] + right * tree[2 * node + 1, j]
    sums = np.zeros((len(first), q))
    for i in range(len(first)):
        if weights[i] > 0:
            top, risk = np.inf, 0.0
            for k in range(_cover(first[i], end[i], count, nodes)):
                node = nodes[k]
                if least[node] != top:
                    top, risk = least[node], weights[i] * _exp_gap(linear[i], least[node])
                for j in range(q):
                    sums[i, j] += risk * tree[node, j]
    return sums
