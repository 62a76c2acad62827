"""The quick path for GLMs and Cox models: compiled kernels that solve 32 replicates at once.

They take Newton's steps where the terms are few, and otherwise those of L-BFGS, as in `lbfgs`.
Coordinates are whitened, and whatever does not settle is left to `newton`.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from genboot.arrays import Array, aligned_empty
from genboot.kernels import cached_kernel
from genboot.lanes import WIDTH, any_of, as_lanes, filled, where
from genboot.solvers.smooth.closed_forms import STEEPNESS, code_of
from genboot.solvers.smooth.lane_passes import derivatives, load, rows_kind
from genboot.solvers.smooth.objective import Objective
from genboot.solvers.smooth.secant import LEAST_CURVATURE, MAX_ITERATIONS, secant_step

_ROUNDING = 2e-5  # in a float32 Hessian or gradient, with room to spare
_MAX_NEWTON_STEPS = 16


def supports(objective: Objective) -> bool:
    """Whether `by_lbfgs` takes it."""
    return rows_kind(objective) is not None


def steepness(objective: Objective) -> float | None:
    """As `STEEPNESS`, or None if `by_newton` does not take this objective."""
    code = code_of(objective.losses.family) if objective.separable else None
    return None if code is None else STEEPNESS.get(code)


def by_newton(
    objective: Objective, weights: Array, tolerance: Array | float, starts: Array | None = None
) -> tuple[Array, Array, Array]:
    """As `lbfgs`, for a float32 objective. A replicate that settles has curvature all round."""
    design, p = objective.losses.design, len(objective.centre)
    reach = np.sqrt(np.einsum("ij,ij->i", design, design).max()) * steepness(objective)
    return _run(_newton, objective, weights, starts, 2, p * (p + 1) // 2, tolerance, reach)


def by_lbfgs(
    objective: Objective, weights: Array, tolerance: Array, starts: Array | None = None
) -> tuple[Array, Array, Array]:
    """As `lbfgs`, for a float32 objective."""
    return _run(_lbfgs, objective, weights, starts, 4, len(objective.centre), tolerance)


def _run(
    kernel: Any,
    objective: Objective,
    weights: Array,
    starts: Array | None,
    n_tables: int,
    size: int,
    *numbers: Any,
) -> tuple[Array, Array, Array]:
    count, p = len(weights), len(objective.centre)
    # For each block of replicates: δ, the squared gradient, and whether it settled.
    fits = aligned_empty((-(-count // WIDTH), p + 2, WIDTH), np.float32)
    fits[:] = 0
    if starts is not None:
        starts = np.pad(starts, [(0, -count % WIDTH), (0, 0)], "edge") if count % WIDTH else starts
        fits[:, :p] = starts.reshape(-1, WIDTH, p).mT
    kernel(
        rows_kind(objective).of(objective),
        np.require(weights, np.float32, ["C", "W"]),
        aligned_empty((p, WIDTH), np.float32),
        aligned_empty((n_tables, size, WIDTH), np.float32),
        fits,
        *map(float, numbers),
    )
    found = fits.mT.reshape(-1, p + 2)[:count]
    return found[:, :p], np.sqrt(found[:, p]), found[:, p + 1] > 0


@register_jitable(_nrt=False)
def factorise(hessian: Any, shift: float, p: int, factor: Any) -> Any:
    """`H − shift·I = L D Lᵀ`, with 1/D on the diagonal of `factor`. Marks the definite lanes."""
    definite = filled(1)
    for j in range(p):
        row, pivot = j * (j + 1) // 2, hessian[j * (j + 3) // 2] - shift
        for k in range(j):
            entry = hessian[row + k]
            for m in range(k):
                entry -= factor[row + m] * factor[k * (k + 1) // 2 + m]
            factor[row + k] = entry
        for k in range(j):
            entry = factor[row + k] * factor[k * (k + 3) // 2]
            pivot -= entry * factor[row + k]
            factor[row + k] = entry
        definite *= pivot > 0
        factor[row + j] = 1 / pivot
    return definite


@cached_kernel(_nrt=False, error_model="numpy")
def _newton(
    rows: Any, weights: Array, sums: Array, work: Array, fits: Array, tolerance: float, reach: float
) -> None:
    """`reach` is the most that a step of length 1 changes a row's log curvature."""
    p, least = len(sums), _ROUNDING / tolerance
    step, hessian, factor = as_lanes(sums), as_lanes(work[0]), as_lanes(work[1])
    for block in range(len(fits)):
        count, delta = load(rows, weights, block * WIDTH), as_lanes(fits[block])
        moving = filled(1)
        for _ in range(_MAX_NEWTON_STEPS):
            for place in range(work.shape[1]):
                hessian[place] = filled(0)
            derivatives(rows, count, delta, sums, hessian)
            squared, length = filled(0), filled(0)
            for j in range(p):
                squared += step[j] * step[j]
            delta[p] = where(moving, squared, delta[p])
            moving *= factorise(hessian, least, p, factor)
            factorise(hessian, 0.0, p, factor)
            for j in range(p):
                for k in range(j):
                    step[j] -= factor[j * (j + 1) // 2 + k] * step[k]
            for j in range(p - 1, -1, -1):
                step[j] *= factor[j * (j + 3) // 2]
                for k in range(j + 1, p):
                    step[j] -= factor[k * (k + 1) // 2 + j] * step[k]
                length += step[j] * step[j]
                delta[j] -= where(moving, step[j], 0)
            # The error after a step is at most half its length times the change in log curvature.
            near = (reach * length <= tolerance) * (reach * reach * length <= 0.1)
            delta[p + 1] += moving * near
            moving *= 1 - near
            if not any_of(moving):
                break


@cached_kernel(_nrt=False, error_model="numpy")
def _lbfgs(
    rows: Any, weights: Array, sums: Array, work: Array, fits: Array, tolerance: float
) -> None:
    p, zero, g = len(sums), filled(0), as_lanes(sums)
    s, last, s0, y0 = as_lanes(work[0]), as_lanes(work[1]), as_lanes(work[2]), as_lanes(work[3])
    for block in range(len(fits)):
        count, delta = load(rows, weights, block * WIDTH), as_lanes(fits[block])
        for j in range(p):
            s[j] = last[j] = s0[j] = y0[j] = zero
        moving = curvature = filled(1)
        weight0 = zero
        for iteration in range(MAX_ITERATIONS):
            derivatives(rows, count, delta, sums, None)
            gg = sg = yg = s0g = y0g = ss = sy = yy = s0y = y0y = y0y0 = zero
            for j in range(p):
                y = g[j] - last[j]
                gg, sg, yg = gg + g[j] * g[j], sg + s[j] * g[j], yg + y * g[j]
                s0g, y0g, ss = s0g + s0[j] * g[j], y0g + y0[j] * g[j], ss + s[j] * s[j]
                sy, yy, s0y = sy + s[j] * y, yy + y * y, s0y + s0[j] * y
                y0y, y0y0 = y0y + y0[j] * y, y0y0 + y0[j] * y0[j]
            weight = 1 / sy if iteration else zero
            on_y, on_y0, on_s0, on_s = secant_step(
                weight, weight0, sg, yg, s0g, y0g, yy, s0y, y0y, y0y0
            )
            curvature = min(curvature, sy / ss) if iteration else curvature
            delta[p] = where(moving, gg, delta[p])
            moving *= curvature > LEAST_CURVATURE
            for j in range(p):
                y = g[j] - last[j]
                move = on_y * y + on_y0 * y0[j] - on_s0 * s0[j] - on_s * s[j] - g[j]
                s0[j], y0[j], s[j], last[j] = s[j], y, where(moving, move, 0), g[j]
                delta[j] += s[j]
            near = gg <= tolerance * tolerance * curvature * curvature
            delta[p + 1] += moving * near
            moving, weight0 = moving * (1 - near), weight
            if not any_of(moving):
                break
