"""The quick path for the commonest GLMs: a compiled kernel that solves 32 replicates at once.

It takes Newton's steps where the terms are few, and otherwise those of L-BFGS, as in `lbfgs`.
Coordinates are whitened, and whatever does not settle is left to `newton`.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numba.extending import register_jitable

from genboot.arrays import Array, aligned_empty
from genboot.kernels import cached_kernel
from genboot.lanes import WIDTH, any_of, as_lanes, filled, where
from genboot.solvers.smooth.closed_forms import GAUSSIAN, code_of, slope_and_curvature
from genboot.solvers.smooth.secant import LEAST_CURVATURE, MAX_ITERATIONS, secant_step

if TYPE_CHECKING:  # it imports JAX, which penalised paths do without
    from genboot.solvers.smooth.objective import Objective

_CHUNK = 1024  # rows that are summed in float32
_ROUNDING = 2e-5  # in a float32 Hessian or gradient, with room to spare
_MAX_NEWTON_STEPS = 16


def supports(objective: "Objective") -> bool:
    """Whether it is an unpenalised sum of one of the losses that have closed forms."""
    family = getattr(objective.losses, "family", None)
    return bool(objective.separable and family and family.linear) and code_of(family) is not None  # type: ignore[arg-type]


def by_newton(
    objective: "Objective", weights: Array, tolerance: Array, starts: Array | None = None
) -> tuple[Array, Array, Array]:
    """As `lbfgs`, for a float32 objective. A replicate that settles has curvature all round."""
    design, p = objective.losses.design, len(objective.centre)
    curved = code_of(objective.losses.family) != GAUSSIAN
    reach = np.sqrt(np.einsum("ij,ij->i", design, design).max()) * curved
    hessians = p * (p + 1) // 2
    return _run(_newton, objective, weights, starts, (hessians, hessians), tolerance, reach)


def by_lbfgs(
    objective: "Objective", weights: Array, tolerance: Array, starts: Array | None = None
) -> tuple[Array, Array, Array]:
    """As `lbfgs`, for a float32 objective."""
    return _run(_lbfgs, objective, weights, starts, (len(objective.centre),) * 4, tolerance)


def _run(
    kernel: Any,
    objective: "Objective",
    weights: Array,
    starts: Array | None,
    sizes: tuple[int, ...],
    *numbers: Any,
) -> tuple[Array, Array, Array]:
    losses, (count, n), p = objective.losses, weights.shape, len(objective.centre)
    # For each block of replicates: δ, the squared gradient, and whether it settled.
    fits = aligned_empty((-(-count // WIDTH), p + 2, WIDTH), np.float32)
    fits[:] = 0
    if starts is not None:
        starts = np.pad(starts, [(0, -count % WIDTH), (0, 0)], "edge") if count % WIDTH else starts
        fits[:, :p] = starts.reshape(-1, WIDTH, p).mT
    arrays = losses.design, losses.linear, losses.response, objective.weights, weights
    work = [aligned_empty((size, WIDTH), np.float32) for size in (n + 3, p, *sizes)]
    kernel(
        code_of(losses.family),
        *(np.require(array, np.float32, ["C", "W"]) for array in arrays),
        np.empty(n + 3, np.uint32),
        np.empty((p, WIDTH)),
        *work,
        fits,
        *map(float, numbers),
    )
    found = fits.mT.reshape(-1, p + 2)[:count]
    return found[:, :p], np.sqrt(found[:, p]), found[:, p + 1] > 0


@cached_kernel()
def _load(weights: Array, first: int, own: Array, rows: Array, table: Array) -> int:
    """Put a block's weights into `table`, for the `rows` that it holds. Returns their count."""
    loaded, count, last = as_lanes(table), 0, len(weights) - 1
    total, whole = filled(0), 0.0
    for i in range(len(own)):
        for lane in range(WIDTH):
            table[count, lane] = weights[np.uint64(min(first + lane, last)), i]
        loaded[count] *= own[i]
        rows[count] = i
        total += loaded[count]
        whole += own[i]
        count += any_of(loaded[count])
    scale = where(total, whole / total, 0)
    for i in range(count):
        loaded[i] *= scale
    while count % 4:
        loaded[count], rows[count] = filled(0), rows[0]
        count += 1
    return count


@register_jitable(forceinline=True, _nrt=False)
def lane_derivatives(
    code: int,
    design: Array,
    linear: Array,
    response: Array,
    rows: Array,
    count: int,
    loaded: Any,
    delta: Any,
    sums: Array,
    totals: Array,
    hessian: Any,
) -> None:
    """Put the gradient into `sums`, and add the lower triangle to `hessian` unless that is None.

    Four rows go together, so that their sums stay in registers.
    """
    p, gradient = design.shape[1], as_lanes(sums)
    for j in range(p):
        gradient[j] = filled(0)
    for i in range(0, count, 4):
        a, b, c, d = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        A, B, C, D = filled(linear[a]), filled(linear[b]), filled(linear[c]), filled(linear[d])
        for j in range(p):
            at = delta[j]
            A, B = A + design[a, j] * at, B + design[b, j] * at
            C, D = C + design[c, j] * at, D + design[d, j] * at
        A, A2 = slope_and_curvature(code, A, filled(response[a]))
        B, B2 = slope_and_curvature(code, B, filled(response[b]))
        C, C2 = slope_and_curvature(code, C, filled(response[c]))
        D, D2 = slope_and_curvature(code, D, filled(response[d]))
        A, B, C, D = A * loaded[i], B * loaded[i + 1], C * loaded[i + 2], D * loaded[i + 3]
        for j in range(p):
            half = gradient[j] + design[a, j] * A + design[b, j] * B
            gradient[j] = half + design[c, j] * C + design[d, j] * D
        if hessian is not None:
            place = 0
            for j in range(p):
                A, B = A2 * loaded[i] * design[a, j], B2 * loaded[i + 1] * design[b, j]
                C, D = C2 * loaded[i + 2] * design[c, j], D2 * loaded[i + 3] * design[d, j]
                for k in range(j + 1):
                    half = hessian[place] + design[a, k] * A + design[b, k] * B
                    hessian[place] = half + design[c, k] * C + design[d, k] * D
                    place += 1
        # Sorted rows have large partial sums, which only float64 can add accurately.
        if count > _CHUNK and ((i + 4) % _CHUNK == 0 or i + 4 == count):
            for j in range(p):
                for lane in range(WIDTH):
                    totals[j, lane] = sums[j, lane] + (totals[j, lane] if i >= _CHUNK else 0)
                    sums[j, lane] = totals[j, lane] if i + 4 == count else 0


@register_jitable(_nrt=False)
def _factorise(hessian: Any, shift: float, p: int, factor: Any) -> Any:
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
    code: int,
    design: Array,
    linear: Array,
    response: Array,
    own: Array,
    weights: Array,
    rows: Array,
    totals: Array,
    table: Array,
    sums: Array,
    hessians: Array,
    factors: Array,
    fits: Array,
    tolerance: float,
    reach: float,
) -> None:
    """`reach` is the most that a step of length 1 changes a row's log curvature."""
    p, least = design.shape[1], _ROUNDING / tolerance
    loaded, step = as_lanes(table), as_lanes(sums)
    hessian, factor = as_lanes(hessians), as_lanes(factors)
    for block in range(len(fits)):
        count, delta = _load(weights, block * WIDTH, own, rows, table), as_lanes(fits[block])
        moving = filled(1)
        for _ in range(_MAX_NEWTON_STEPS):
            for place in range(len(hessians)):
                hessian[place] = filled(0)
            lane_derivatives(
                code, design, linear, response, rows, count, loaded, delta, sums, totals, hessian
            )
            squared, length = filled(0), filled(0)
            for j in range(p):
                squared += step[j] * step[j]
            delta[p] = where(moving, squared, delta[p])
            moving *= _factorise(hessian, least, p, factor)
            _factorise(hessian, 0.0, p, factor)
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
    code: int,
    design: Array,
    linear: Array,
    response: Array,
    own: Array,
    weights: Array,
    rows: Array,
    totals: Array,
    table: Array,
    sums: Array,
    moves: Array,
    gradients: Array,
    older_moves: Array,
    older_changes: Array,
    fits: Array,
    tolerance: float,
) -> None:
    p, zero, loaded = design.shape[1], filled(0), as_lanes(table)
    g, s, last = as_lanes(sums), as_lanes(moves), as_lanes(gradients)
    s0, y0 = as_lanes(older_moves), as_lanes(older_changes)
    for block in range(len(fits)):
        count, delta = _load(weights, block * WIDTH, own, rows, table), as_lanes(fits[block])
        for j in range(p):
            s[j] = last[j] = s0[j] = y0[j] = zero
        moving = curvature = filled(1)
        weight0 = zero
        for iteration in range(MAX_ITERATIONS):
            lane_derivatives(
                code, design, linear, response, rows, count, loaded, delta, sums, totals, None
            )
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
