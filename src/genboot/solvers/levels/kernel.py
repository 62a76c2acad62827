"""The quick path for the commonest losses: `schur_step` in float32, for 32 replicates at once."""

from typing import NamedTuple

import numpy as np

from genboot.arrays import Array, aligned_empty
from genboot.design.indicators import Indicators
from genboot.families import Family
from genboot.kernels import cached_kernel
from genboot.lanes import WIDTH, any_of, as_lanes, filled, where
from genboot.solvers.levels.objective import LevelsObjective
from genboot.solvers.smooth.closed_forms import GAUSSIAN, STEEPNESS, code_of, slope_and_curvature
from genboot.solvers.smooth.glm_kernel import factorise
from genboot.solvers.smooth.lane_passes import load

_LEAST_CURVATURE = 0.02
_LONGEST_MOVE = 2.0  # of a level's linear predictor, since a small level's step can overshoot
_MAX_STEPS = 16


class _Rows(NamedTuple):
    """What `load` needs."""

    own: Array
    places: Array
    table: Array
    keeps_all: bool = False


def may_serve(family: Family, indicators: Indicators) -> bool:
    """Whether the loss has a closed form, and every level's sums are short enough for float32."""
    served = family.linear is not None and code_of(family.linear) in STEEPNESS
    return served and bool(np.bincount(indicators.codes).max() <= 2**14)


def supports(objective: LevelsObjective) -> bool:
    """Whether float32 also has the digits and the range for this fit."""
    rounding = 1e-7 * (1 + np.abs(objective.linear).max()) * (not objective.quadratic)
    precise = max(rounding / 2e-4, 1e-12) < objective.scales[objective.scales > 0].min() < 1e12
    return precise and may_serve(objective.family, objective.indicators)


def by_newton(
    objective: LevelsObjective, weights: Array, tolerance: float
) -> tuple[Array, Array, Array]:
    """δ, the weight (B, outcomes, L + 1) in each level, and which replicates settled."""
    (count, n), (n_levels, q) = weights.shape, objective.means.shape
    code, outcomes, blocks = code_of(objective.family) or 0, objective.outcomes, -(-count // WIDTH)
    fits, totals = (
        aligned_empty((blocks, size, WIDTH), np.float32)
        for size in (objective.size + 1, len(outcomes) * n_levels)
    )
    fits[:], totals[:] = 0, 0
    data = objective.scales, objective.columns, objective.linear, objective.response, outcomes
    own, weights = (np.require(array, np.float32, ["C", "W"]) for array in (objective.own, weights))
    sizes = n_levels * (2 * q + 2), q, q * (q + 1) // 2, q * (q + 1) // 2
    reach = objective.scales.max() + np.linalg.norm(objective.columns, axis=1).max()
    _newton(
        code,
        float(objective.eta),
        objective.indicators.codes,
        *(np.require(array, np.float32, ["C", "W"]) for array in data),
        _Rows(own, np.empty(n + 3, np.uint32), aligned_empty((n + 3, WIDTH), np.float32)),
        weights,
        *(aligned_empty((size + 1, WIDTH), np.float32) for size in sizes),
        fits,
        totals,
        tolerance,
        float(reach * STEEPNESS[code]),
    )
    fits, totals = (array.mT.reshape(blocks * WIDTH, -1)[:count] for array in (fits, totals))
    settled = fits[:, -1] > 0
    delta = np.where(settled[:, None], fits[:, :-1], 0).astype(float)
    return delta, totals.reshape(count, -1, n_levels), settled


@cached_kernel(_nrt=False, error_model="numpy")
def _newton(
    code: int,
    eta: float,
    codes: Array,
    scales: Array,
    columns: Array,
    linear: Array,
    response: Array,
    outcomes: Array,
    block_rows: _Rows,
    weights: Array,
    by_level: Array,
    steps: Array,
    hessians: Array,
    factors: Array,
    fits: Array,
    totals: Array,
    tolerance: float,
    reach: float,
) -> None:
    """`reach` is the most that a step of length 1 changes a row's log curvature."""
    (n, q), n_levels, zero, rows = columns.shape, len(scales), filled(0), block_rows.places
    # A level's sums: of slopes, of curvatures, and of each of those times each column.
    loaded, sums, width = as_lanes(block_rows.table), as_lanes(by_level), 2 * q + 2
    step, hessian, factor = as_lanes(steps), as_lanes(hessians), as_lanes(factors)
    for block in range(len(fits)):
        count, delta = load(block_rows, weights, block * WIDTH), as_lanes(fits[block])
        held = as_lanes(totals[block])
        for k in range(len(outcomes)):
            for i in range(count):
                held[k * n_levels + codes[rows[i]]] += loaded[i] * outcomes[k, rows[i]]
        for k in range(1, len(outcomes)):
            for i in range(count):
                if scales[codes[rows[i]]]:
                    loaded[i] *= held[k * n_levels + codes[rows[i]]] > 0
        moving = filled(1)
        for _ in range(_MAX_STEPS):
            for place in range(n_levels * width):
                sums[place] = zero
            for place in range(len(hessians)):
                hessian[place] = zero
            for i in range(count):
                row = rows[i]
                level, first, place = codes[row], codes[row] * width, 0
                at = delta[level] * scales[level]
                for j in range(q):
                    at += delta[n_levels + j] * columns[row, j]
                slope, curvature = slope_and_curvature(
                    code, eta, at + linear[row], filled(response[row])
                )
                slope, curvature = slope * loaded[i], curvature * loaded[i]
                sums[first] += slope
                sums[first + 1] += curvature
                for j in range(q):
                    product = curvature * columns[row, j]
                    sums[first + 2 + j] += product
                    sums[first + 2 + q + j] += slope * columns[row, j]
                    for k in range(j + 1):
                        hessian[place] += product * columns[row, k]
                        place += 1

            for j in range(q):
                step[j] = zero
            for level in range(n_levels):
                first, place = level * width, 0
                curvature = sums[first + 1] * scales[level] * scales[level]
                moving *= where(curvature, curvature > 1e-3, 1)
                inverse = sums[first + 1] = where(curvature, 1 / sums[first + 1], 0)
                for j in range(q):
                    mean = sums[first + 2 + j] * inverse
                    step[j] += sums[first + 2 + q + j] - mean * sums[first]
                    for k in range(j + 1):
                        hessian[place] -= mean * sums[first + 2 + k]
                        place += 1
            moving *= factorise(hessian, _LEAST_CURVATURE, q, factor)
            factorise(hessian, 0.0, q, factor)
            for j in range(q):
                for k in range(j):
                    step[j] -= factor[j * (j + 1) // 2 + k] * step[k]
            length = zero
            for j in range(q - 1, -1, -1):
                step[j] *= factor[j * (j + 3) // 2]
                for k in range(j + 1, q):
                    step[j] -= factor[k * (k + 1) // 2 + j] * step[k]
                length += step[j] * step[j]
                delta[n_levels + j] -= where(moving, step[j], 0)
            near = length * (1e-8 * n) ** 2 <= tolerance**2  # for rounding in the Hessian's sums
            for level in range(n_levels):
                if scales[level]:
                    move = sums[level * width]
                    for j in range(q):
                        move -= sums[level * width + 2 + j] * step[j]
                    move *= sums[level * width + 1]
                    if code != GAUSSIAN:
                        move = -min(-min(move, _LONGEST_MOVE), _LONGEST_MOVE)
                    move *= 1 / scales[level]
                    length += move * move
                    delta[level] -= where(moving, move, 0)
            # The error after a step is at most half its length times the change in log curvature.
            near *= (reach * length <= tolerance) * (reach * reach * length <= 0.1)
            delta[n_levels + q] += moving * near
            moving *= 1 - near
            if not any_of(moving):
                break
