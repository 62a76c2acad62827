"""The proximal Newton step for a sum of norms, as the elastic net and the group lasso are.

A sweep of block coordinate descent (Tseng 2001) finds the groups that are not zero, and on those
the penalty is smooth, so that Newton's method finishes however correlated the columns are. Unlike
`step.py`, it leaves JAX nothing to compile.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.kernels import cached_kernel
from genboot.penalties import Norms
from genboot.solvers.matrices import solve_shifted

_CONVERGED = 1e-16  # squared length of the last moves, in the Hessian's metric


@dataclass(frozen=True)
class NormSteps:
    """As `ProxSteps`. It works on `scales · δ`, with the terms sorted by group.

    Attributes:
        bounds: Group g is the sorted terms `bounds[g]` to `bounds[g + 1]`. A free term is alone.
        codes: (p,) each sorted term's group.
    """

    order: Array
    bounds: Array
    codes: Array
    weights: Array
    ridge: Array

    @classmethod
    def of(cls, norms: Norms, free: Array) -> NormSteps:
        labels = np.where(free, -1 - np.arange(len(free)), norms.codes)
        order = np.argsort(labels, kind="stable")
        _, firsts, codes = np.unique(labels[order], return_index=True, return_inverse=True)
        weights, ridge = (norms.weights[norms.codes] * ~free)[order], (norms.ridge * ~free)[order]
        return cls(order, np.append(firsts, len(free)), codes, weights[firsts], ridge)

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
        limits, ends = lam * self.weights, np.array(z)
        reached, active, blocked = np.zeros(len(z), bool), np.arange(len(z)), np.zeros(len(z), bool)
        for _ in range(100 + 4 * len(order)):
            moved = np.where(blocked, np.inf, 0.0)
            _sweep(H, g, z, self.bounds, limits, np.empty(len(order)), moved)
            decrement, blocked = self._newton(H, g, z, limits)
            done = moved + decrement < _CONVERGED
            if not (going := ~done & ~np.isnan(moved + decrement)).all():
                ends[active[done]], reached[active[done]] = z[done], True
                active, H, g, z, blocked = (part[going] for part in (active, H, g, z, blocked))
                if not len(active):
                    break
        return (ends / units)[:, np.argsort(order)], reached

    @np.errstate(all="ignore")
    def _newton(self, H: Array, g: Array, z: Array, limits: Array) -> tuple[Array, Array]:
        """Move z and its gradient g in place, by a step in the groups that are not zero.

        Returns its squared length, NaN where H is not definite, and whether a group became 0.
        """
        codes, norms = self.codes, self._norms(z)
        present = ((norms > 0) | (limits == 0))[:, codes]
        used, pulls = np.flatnonzero(present.any(axis=0)), np.where(norms > 0, limits / norms, 0)
        matrices, own, inside = H.take(used, 1).take(used, 2), codes[used], present[:, used]
        if len(limits) < len(codes):  # a norm is curved across its group's direction
            way = np.where(norms > 0, 1 / norms, 0)[:, own] * z[:, used]
            across = np.eye(len(used)) - way[:, :, None] * way[:, None]
            matrices += across * (own[:, None] == own) * pulls[:, own, None]
        matrices = np.where(inside[:, :, None] & inside[:, None], matrices, np.eye(len(used)))
        slopes, steps = (g + pulls[:, codes] * z) * present, np.zeros(z.shape)
        steps[:, used], definite = solve_shifted(matrices, 0.0, -slopes[:, used])
        decrement = np.where(definite, -np.vecdot(steps, slopes), np.nan)

        # A group that would pass through 0 stops there. If that is no better, so does the step.
        inward = -self._sums(z * steps)
        reach = np.where((inward > 0) & (limits > 0), norms**2 / inward, np.inf)
        lengths, trying, blocked = np.ones((len(z), 1)), definite, np.zeros(len(z), bool)
        for _ in range(30):
            stopped = reach <= lengths
            moves = np.where(stopped[:, codes], -z, lengths * steps)
            change = (H @ moves[..., None])[..., 0]
            rise = np.vecdot(g + change / 2, moves) + (self._norms(z + moves) - norms) @ limits
            better = trying & (rise <= 1e-14 * (norms @ limits) + _CONVERGED)
            z[better] += moves[better]
            g[better] += change[better]
            blocked |= better & stopped.any(axis=1)
            if not (trying := trying & ~better).any():
                break
            first = reach.min(axis=1, keepdims=True)
            lengths = np.where(first < lengths, first, lengths / 2)
        return decrement, blocked

    def _sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self.bounds[:-1], axis=1)

    def _norms(self, z: Array) -> Array:
        return np.abs(z) if len(self.weights) == len(self.codes) else np.sqrt(self._sums(z * z))


@cached_kernel(error_model="numpy", _nrt=False)
def _sweep(H: Any, g: Any, z: Any, bounds: Any, limits: Any, moves: Any, moved: Any) -> None:
    """Step each group in turn, in place, where `moved` is 0. That gets the squared length."""
    count, p = z.shape
    for b in range(count):
        length = moved[b]
        for group in range(len(limits) if moved[b] == 0 else 0):
            first, end = bounds[group], bounds[group + 1]
            # The gradient's squared length with the group at 0, and a bound on its curvature.
            at_zero = steepest = squared = 0.0
            for j in range(first, end):
                slope, spread = g[b, j], 0.0
                for k in range(first, end):
                    slope, spread = slope - H[b, j, k] * z[b, k], spread + abs(H[b, j, k])
                at_zero, steepest = at_zero + slope * slope, max(steepest, spread)
            for j in range(first, end):
                squared += (z[b, j] - g[b, j] / steepest) ** 2
            kept = 1 - limits[group] / (steepest * math.sqrt(squared))
            kept = kept if kept > 0 and at_zero > limits[group] ** 2 else 0.0
            for j in range(first, end):
                moves[j] = kept * (z[b, j] - g[b, j] / steepest) - z[b, j]
            for j in range(first, end):
                z[b, j] += moves[j]
                length += abs(H[b, j, j]) * moves[j] * moves[j]
                for k in range(p if moves[j] else 0):
                    g[b, k] += H[b, j, k] * moves[j]
        moved[b] = length
