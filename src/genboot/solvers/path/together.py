"""Many folds' paths at once, to the precision that a held-out error needs.

Each of 32 lanes is a fold at one λ, so one pass over the rows gives all their gradients. The lanes
share a Hessian, and each starts from a line through its fold's earlier fits. Where a path does not
settle, the rest of it is left to `row_paths`.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from genboot.arrays import Array, aligned_empty
from genboot.design.design import Design, relative_spread
from genboot.kernels import cached_kernel
from genboot.lanes import WIDTH, any_of, as_lanes, filled, where
from genboot.penalties import ElasticNet
from genboot.solvers.exact import OUTER_TOLERANCE, generic_vectors
from genboot.solvers.smooth.closed_forms import code_of, slope_and_curvature
from genboot.solvers.smooth.lane_passes import LinearRows, derivatives

_MOST_PASSES = 25
_MOST_SWEEPS = 200
_STALE = 0.1  # the RMS change in the linear predictor that calls for a new Hessian
_ROUNDING = 3e-7  # in a float32 gradient, over the response's standard deviation
_LEAST_EIGENVALUE = 1e-4  # of the columns' correlations; below it, rounding would hide errors


class FoldPaths:
    """Binomial or Poisson paths, where every term but the intercept is penalised.

    Attributes:
        conditioned: Whether the columns are far enough from collinear for float32.
    """

    def __init__(
        self, design: Design, response: Array, family: Any, net: ElasticNet, factors: Array
    ) -> None:
        self._design, self._net, self._factors = design, net, factors
        self._code = code_of(family) or 0
        self._columns, n = design.standardised(), len(response)
        scaled = self._columns * np.sqrt(design.shares)[:, None]
        eigenvalues = np.linalg.eigvalsh(scaled.T @ scaled)
        least = eigenvalues[eigenvalues > 1e-13].min(initial=1)  # a null direction moves no row
        self.conditioned = bool(least > _LEAST_EIGENVALUE)

        mean, offset = design.shares @ response, np.zeros(n) + design.offset
        self._noise = float(np.sqrt(family.variance(mean)))
        self._tolerance = OUTER_TOLERANCE * np.sqrt(min(10 * least, 1) / n)
        level = offset @ design.shares if family.binary else np.log(np.exp(offset) @ design.shares)
        self._constant = family.link(np.array(mean)) - level if design.intercept else 0.0
        data = self._columns, offset + self._constant, response
        self._data = [array.astype(np.float32, "C") for array in data]
        # In a fixed order, coordinate descent is slow on correlated columns (Sun and Ye 2021).
        self._orders = np.argsort(generic_vectors(16, len(factors))).astype(np.uint32)

    @np.errstate(all="ignore")  # a path that overflows does not settle
    def solve(self, weights: Array, grid: Array, out: Array) -> Array:
        """Fill `out` (B, K, p) for at most 32 weights, and return how many λ each got through."""
        count, _, p = out.shape
        steps, shares = WIDTH // count, weights / weights.sum(axis=1, keepdims=True)
        ahead, fold = np.divmod(np.arange(WIDTH) % (steps * count), count)  # spare lanes repeat
        fixed = self._rows(shares, fold), *self._penalty(shares, fold), self._orders
        firsts = np.arange(0, len(grid), steps)
        places = np.minimum(firsts[:, None] + ahead, len(grid) - 1)
        backs = np.maximum(firsts - 1 - max(steps, 2), 0)
        reach = (grid[places].T - grid[firsts - 1]) / (grid[backs] - grid[firsts - 1])
        reach = np.nan_to_num(reach.T, posinf=0, neginf=0).astype(np.float32)

        fits = np.zeros((len(grid), 2, p, count), np.float32)  # coefficients and gradients
        state, control = _zero_lanes(2, p), _zero_lanes(3)
        work, alive = _zero_lanes(7 * p), control[2]
        alive[:], reached, average = 1, np.full(count, len(grid)), shares.mean(axis=0)
        hessian, tolerances = self._curvature(centre := np.zeros(p, np.float32), average, grid)
        for block, first in enumerate(firsts.tolist()):
            if first:
                last = fits[first - 1][..., fold]
                state[:] = last + (fits[backs[block]][..., fold] - last) * reach[block]
            move = state[0] @ alive / alive.sum() - centre
            if move @ hessian @ move > (_STALE * self._noise) ** 2:
                hessian, tolerances = self._curvature(centre := centre + move, average, grid)
            control[0], control[1] = grid[places[block]], tolerances[places[block]]
            _settle(*fixed, hessian, control, state[0], state[1], work, first > 0)
            if not alive.all():
                np.minimum.at(reached, fold[alive == 0], first)
                alive[:] = reached[fold] > first
                state[..., alive == 0] = 0
                if not alive.any():
                    break
            solved = state[..., : steps * count].reshape(2, p, steps, count).transpose(2, 0, 1, 3)
            fits[first : first + steps] = solved[: len(grid) - first]
        out[:] = self._design.unstandardised(fits[:, 0].transpose(2, 0, 1))
        out[..., 0] += self._constant
        return reached

    def _rows(self, shares: Array, fold: Array) -> LinearRows:
        """The data, with each lane's weights loaded. A pass takes four rows at a time."""
        (columns, offset, y), n = self._data, shares.shape[1]
        places = (np.arange(n + -n % 4) % n).astype(np.uint32)
        table, totals = (
            aligned_empty((len(places), WIDTH), np.float32),
            np.empty((columns.shape[1], WIDTH)),
        )
        table[n:], own = 0, np.ones(n, np.float32)
        np.take(shares.T.astype(np.float32, "C"), fold, 1, table[:n], "clip")
        return LinearRows(
            columns, offset, own, places, table, _zero_lanes(8), True, y, self._code, 0.0, totals
        )

    def _penalty(self, shares: Array, fold: Array) -> Array:
        """(2, p, 32) the lasso's and the ridge's multipliers of λ, in each lane."""
        penalty = _zero_lanes(2, len(self._factors))
        unit, constant = np.ones((len(shares), 1)) / self._design.size, np.array(False)
        if self._net.standardize:
            unit, constant = relative_spread(self._columns, shares)
        ratio, factors = self._net.l1_ratio, self._factors
        penalty[0] = (factors * np.where(constant, 1e30, ratio * unit))[fold].T
        penalty[1] = (factors * (1 - ratio) * unit**2)[fold].T
        return penalty

    def _curvature(self, theta: Array, shares: Array, grid: Array) -> tuple[Array, Array]:
        """The Hessian at θ, and the squared KKT residual that it allows at each λ."""
        columns, offset, response = self._data
        curvatures = slope_and_curvature(self._code, 0.0, columns @ theta + offset, response)[1]
        scaled = columns * np.sqrt(shares * curvatures, dtype=np.float32)[:, None]
        hessian = scaled.T @ scaled
        diagonal = np.einsum("jj->j", hessian)
        tolerance = self._tolerance * np.sqrt(diagonal[diagonal > 0].min(initial=self._noise**2))
        diagonal += 1e-7 * self._noise**2
        # A term that only the penalty bounds has a gradient no larger than λ.
        tolerances = np.maximum(np.minimum(3e-3 * grid, tolerance), _ROUNDING * self._noise)
        return hessian, len(theta) * tolerances**2


def _zero_lanes(*shape: int) -> Array:
    array = aligned_empty((*shape, WIDTH), np.float32)
    array[:] = 0
    return array


@cached_kernel(_nrt=False, error_model="numpy")
def _settle(
    rows: LinearRows,
    lasso: Array,
    ridge: Array,
    orders: Array,
    hessian: Array,
    control: Array,
    coefficients: Array,
    gradients: Array,
    work: Array,
    forecast: bool,
) -> None:
    """Proximal Newton steps (Lee, Sun and Saunders 2014), with a shared Hessian.

    `control` holds λ, the tolerance for the squared KKT residual, and which lanes count; those that
    do not settle are unmarked. With `forecast`, `gradients` start as a guess at their true values.
    """
    p, given = len(hessian), as_lanes(control)
    theta, gradient, past = as_lanes(coefficients), as_lanes(gradients), as_lanes(work[3 * p :])
    before, earlier, expected = as_lanes(work), as_lanes(work[p:]), as_lanes(work[2 * p :])
    l1, l2, scale, moving = as_lanes(lasso), as_lanes(ridge), filled(1), given[2]
    for step in range(0 if forecast else 1, _MOST_PASSES):
        if step:
            for j in range(p):
                expected[j] = gradient[j]
            derivatives(rows, len(rows.places), theta, gradients, None)
        if step > 1:  # scale each lane's Hessian to its last step (Barzilai and Borwein 1988)
            found = predicted = filled(0)
            for j in range(p):
                found += (theta[j] - before[j]) * (gradient[j] - earlier[j])
                predicted += (theta[j] - before[j]) * (expected[j] - earlier[j])
            ratio = scale * found / predicted
            scale = where(moving * (ratio > 0.5), min(ratio, 100), scale)
        for j in range(p):
            before[j], earlier[j] = theta[j], gradient[j]
        residual = _descend(hessian, orders, scale, given, l1, l2, theta, gradient, past)
        if step:
            moving = given[2] * (1 - (residual <= given[1]))
            if not any_of(moving):
                break
    given[2] -= moving


@register_jitable(_nrt=False, error_model="numpy")
def _descend(
    hessian: Array,
    orders: Array,
    scale: Any,
    given: Any,
    l1: Any,
    l2: Any,
    theta: Any,
    gradient: Any,
    past: Any,
) -> Any:
    """Coordinate descent on the quadratic model. Returns the squared KKT residual at the start.

    After each sweep it searches along the last two sweeps' move, which does for correlated columns
    much what conjugate gradients would (parallel tangents; Shah, Buehler and Kempthorne 1964).
    """
    p, lam, first = len(hessian), given[0], filled(0)
    for sweep in range(_MOST_SWEEPS):
        new, old, residual = 2 * p * (sweep % 2), 2 * p * (1 - sweep % 2), filled(0)
        for j in range(p):
            past[new + j], past[new + p + j] = theta[j], gradient[j]
        for j in orders[sweep % len(orders)]:
            curvature, bound = scale * hessian[j, j], lam * l1[j]
            target = curvature * theta[j] - gradient[j]
            move = (target + min(-min(target, bound), bound)) / (curvature + lam * l2[j]) - theta[j]
            # Not from the move, which rounds to zero if the Hessian is far too large.
            slope = gradient[j] + lam * l2[j] * theta[j]
            gap = min(-min(-curvature * theta[j], bound - slope), slope + bound)
            residual += gap * gap
            theta[j] += move
            if any_of(move):
                move *= scale
                for k in range(p):
                    gradient[k] += hessian[j, k] * move
        first = first if sweep else residual
        if not any_of(given[2] * (residual > 1e-3 * first + 1e-2 * given[1])):
            break
        if sweep:
            slope, curvature, longest = filled(0), filled(0), filled(100)
            for j in range(p):
                move, value = theta[j] - past[old + j], theta[j]
                sign = where(value, value, move)
                sign = (sign > 0) - (-sign > 0)
                slope += move * (gradient[j] + lam * (l1[j] * sign + l2[j] * value))
                curvature += move * (gradient[j] - past[old + p + j] + lam * l2[j] * move)
                longest = where((-move * value > 0) * l1[j], min(longest, -value / move), longest)
            length = where((-slope > 0) * (curvature > 0), min(-slope / curvature, longest), 0)
            for j in range(p):
                theta[j] += length * (theta[j] - past[old + j])
                gradient[j] += length * (gradient[j] - past[old + p + j])
    return first
