"""The proximal Newton step for a sum of norms, as the elastic net and the group lasso are.

A sweep of block coordinate descent (Tseng 2001) finds the groups that are not zero, and on those
the penalty is smooth, so that Newton's method finishes however correlated the columns are. Unlike
`step.py`, it leaves JAX nothing to compile.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.extending import register_jitable

from genboot.arrays import Array
from genboot.kernels import cached_kernel
from genboot.penalties import Norms
from genboot.solvers.matrices import cholesky_solve

_CONVERGED = 1e-16  # squared length of the last moves, in the Hessian's metric
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}


@dataclass(frozen=True)
class NormSteps:
    """As `ProxSteps`. It works on `scales · δ`, with the terms sorted by group.

    Attributes:
        bounds: Group g is the sorted terms `bounds[g]` to `bounds[g + 1]`. A free term is alone.
    """

    order: Array
    bounds: Array
    weights: Array
    ridge: Array

    @classmethod
    def of(cls, norms: Norms, free: Array) -> NormSteps:
        labels = np.where(free, -1 - np.arange(len(free)), norms.codes)
        order = np.argsort(labels, kind="stable")
        firsts = np.unique(labels[order], return_index=True)[1]
        weights, ridge = (norms.weights[norms.codes] * ~free)[order], (norms.ridge * ~free)[order]
        return cls(order, np.append(firsts, len(free)), weights[firsts], ridge)

    def values(self, scales: Array, delta: Array) -> Array:
        z = (scales * delta)[:, self.order]
        return self._norms(z) @ self.weights + z**2 @ self.ridge / 2

    def inside(self, scales: Array, delta: Array) -> Array:
        return delta

    def least_lambda(self, scales: Array, null: Array, gradient: Array, high: float) -> float:
        norms = self._norms((gradient / np.where(scales > 0, scales, 1))[:, self.order])[0]
        return np.max(
            norms[self.weights > 0] / self.weights[self.weights > 0], initial=1e-12 * high
        )

    def minima(
        self, lam: float, scales: Array, hessians: Array, gradients: Array, delta: Array
    ) -> tuple[Array, Array]:
        order, units = self.order, np.where(scales > 0, scales, 1)[:, self.order]
        z = np.ascontiguousarray(delta[:, order] * units)
        H = hessians.take(order, 1).take(order, 2) / (units[:, :, None] * units[:, None])
        H += np.diag(lam * self.ridge)
        g = np.ascontiguousarray(gradients[:, order] / units + lam * self.ridge * z)
        p, reached = len(order), np.empty(len(z), bool)
        room = np.empty((p + 3, p)), np.empty(p, np.int64)
        _minima(H, g, z, self.bounds, lam * self.weights, *room, reached)
        return (z / units)[:, np.argsort(order)], reached

    def _norms(self, z: Array) -> Array:
        if len(self.weights) == len(self.order):
            return np.abs(z)
        return np.sqrt(np.add.reduceat(z * z, self.bounds[:-1], axis=1))


@cached_kernel(**_OPTIONS)
def _minima(
    H: Any, g: Any, z: Any, bounds: Any, limits: Any, room: Any, used: Any, reached: Any
) -> None:
    """Move each z to its model's minimum, and its gradient g with it. `room` is (p + 3, p)."""
    for b in range(len(z)):
        model, blocked, length = (H[b], g[b], z[b], bounds, limits), False, math.inf
        for _ in range(100 + 4 * len(used)):
            swept = math.inf if blocked else _sweep(model, room[0])
            decrement = _newton_step(model, room, used)
            length = swept + decrement
            if math.isnan(length):
                break
            blocked = _advance(model, room)
            if length < _CONVERGED:
                break
        reached[b] = length < _CONVERGED


@register_jitable(**_OPTIONS)
def _product(a: Any, b: Any, first: int, end: int) -> float:
    total = 0.0
    for j in range(first, end):
        total += a[j] * b[j]
    return total


@register_jitable(**_OPTIONS)
def _sweep(model: Any, moves: Any) -> float:
    """Step each group in turn, and return the squared length of the moves."""
    H, g, z, bounds, limits = model
    length = 0.0
    for group in range(len(limits)):
        first, end = bounds[group], bounds[group + 1]
        # The gradient's squared length with the group at 0, and a bound on its curvature.
        at_zero = steepest = squared = 0.0
        for j in range(first, end):
            slope, spread = g[j], 0.0
            for k in range(first, end):
                slope, spread = slope - H[j, k] * z[k], spread + abs(H[j, k])
            at_zero, steepest = at_zero + slope * slope, max(steepest, spread)
        for j in range(first, end):
            squared += (z[j] - g[j] / steepest) ** 2
        kept = 1 - limits[group] / (steepest * math.sqrt(squared))
        kept = kept if kept > 0 and at_zero > limits[group] ** 2 else 0.0
        for j in range(first, end):
            moves[j] = kept * (z[j] - g[j] / steepest) - z[j]
        for j in range(first, end):
            z[j] += moves[j]
            length += abs(H[j, j]) * moves[j] * moves[j]
            for k in range(len(z) if moves[j] else 0):
                g[k] += H[j, k] * moves[j]
    return length


@register_jitable(**_OPTIONS)
def _newton_step(model: Any, room: Any, used: Any) -> float:
    """Put in `room[0]` the step in the groups that are not zero.

    Returns its squared length, or NaN if H is not definite there.
    """
    H, g, z, bounds, limits = model
    steps, slopes, solved, matrix, size = room[0], room[1], room[2], room[3:], 0
    for group in range(len(limits)):
        first, end = bounds[group], bounds[group + 1]
        squared = _product(z, z, first, end)
        pull = limits[group] / math.sqrt(squared) if squared else 0.0
        for j in range(first, end):
            steps[j] = 0
            if squared or not limits[group]:
                used[size], slopes[size] = j, g[j] + pull * z[j]
                solved[size] = -slopes[size]
                for a in range(size + 1):
                    matrix[size, a] = H[j, used[a]]
                # A norm is curved across its group's direction.
                for k in range(first, j + 1 if pull else first):
                    matrix[size, size - j + k] += pull * ((j == k) - z[j] * z[k] / squared)
                size += 1
    if not cholesky_solve(matrix, size, 0.0, solved):
        return math.nan
    for a in range(size):
        steps[used[a]] = solved[a]
    return -_product(solved, slopes, 0, size)


@register_jitable(**_OPTIONS)
def _advance(model: Any, room: Any) -> bool:
    """Take the step in `room[0]`, and return whether a group became 0.

    A group that would pass through 0 stops there. If that is no better, so does the step.
    """
    H, g, z, bounds, limits = model
    steps, moves, change, p, length = room[0], room[1], room[2], len(z), 1.0
    for _ in range(30):
        nearest, before, rise = math.inf, 0.0, 0.0
        for group in range(len(limits)):
            first, end = bounds[group], bounds[group + 1]
            squared, inward = _product(z, z, first, end), -_product(z, steps, first, end)
            reach = squared / inward if inward > 0 and limits[group] > 0 else math.inf
            nearest, moved = min(nearest, reach), 0.0
            for j in range(first, end):
                moves[j], change[j] = -z[j] if reach <= length else length * steps[j], 0
                moved += (z[j] + moves[j]) ** 2
            before += limits[group] * math.sqrt(squared)
            rise += limits[group] * (math.sqrt(moved) - math.sqrt(squared))
        for j in range(p):
            for k in range(p if moves[j] else 0):
                change[k] += H[j, k] * moves[j]
        rise += _product(g, moves, 0, p) + _product(change, moves, 0, p) / 2
        if rise <= 1e-14 * before + _CONVERGED:
            for j in range(p):
                z[j], g[j] = z[j] + moves[j], g[j] + change[j]
            return nearest <= length
        length = nearest if nearest < length else length / 2
    return False
