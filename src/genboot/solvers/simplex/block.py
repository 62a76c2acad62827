"""A block of replicates: smoothed steps towards each optimum, the simplex, and a last check."""

import numpy as np

from genboot.arrays import Array
from genboot.solvers.simplex.band import LANES, Band, Scratch, optimise
from genboot.solvers.simplex.passes import add_scores, kernel, norm, subtract_fit
from genboot.solvers.simplex.pivots import PARALLEL, Vertex

_MOMENTUM = 0.3


@kernel
def _warm_start(
    band: Band, weights: Array, outside_score: Array, step: Array, work: Scratch
) -> None:
    """Move `step` towards the optimum, by preconditioned descent on a smoothed loss."""
    columns, residuals, scores, tau = band.columns, work.residuals, work.scores, band.tau
    p, m = columns.shape
    trial, velocity, total_score, zero = work.small[0], work.small[1], work.small[2], work.small[3]
    total = 0.0
    for i in range(m):
        total += weights[i]
    for k in range(p):
        trial[k], velocity[k], zero[k] = step[k], 0.0, 0.0
    n_steps = min(3 + p // 12, 16)  # past this, a step costs more than the pivots that it saves
    best, step_size = np.inf, 1.0 / total
    for iteration in range(n_steps + 1):
        subtract_fit(columns, trial, band.residuals, residuals)
        sharpness = 0.5 / (band.spacing * (1.5 * p + 0.2 * m * 0.5**iteration))
        loss = 0.0
        for i in range(m):
            residual = residuals[i]
            # Measured from the band's own fit, so that far rows add nothing to the rounding.
            before = band.residuals[i]
            loss += weights[i] * (
                tau * (residual - before) - (min(residual, 0.0) - min(before, 0.0))
            )
            scores[i] = weights[i] * (tau - min(max(0.5 - sharpness * residual, 0.0), 1.0))
        for k in range(p):
            loss -= outside_score[k] * trial[k]
        if loss < best:
            best = loss
            for k in range(p):
                step[k] = trial[k]
        else:
            step_size *= 0.5
            for k in range(p):
                velocity[k] = 0.0
        if iteration == n_steps:
            break
        add_scores(columns, scores, outside_score, total_score)
        for k in range(p):
            total_score[k] *= step_size
            velocity[k] *= _MOMENTUM if iteration > 1 else 0.0
        add_scores(band.inverse_hessian, total_score, velocity, velocity)
        for k in range(p):
            trial[k] += velocity[k]


@kernel
def refit_band(
    band: Band,
    weights: Array,
    outside_score: Array,
    jitter: Array,
    steps: Array,
    undetermined: Array,
    solved: Array,
) -> None:
    """Solve each replicate on the band.

    Args:
        band: The rows that may change sides.
        weights: (B, m), the weights of those rows.
        outside_score: (B, p), the summed scores of the other rows.
        jitter: (m,), what was added to the residuals to break ties. It is taken off at the end.
        steps: (B, p), the starting moves from the band's fit, overwritten with the optimal ones.
        undetermined: (B, p), set to a generic direction that is undetermined, or to zero.
        solved: (B,), set to whether an optimum was found.
    """
    p, m = band.columns.shape
    width = m + p + LANES
    rows, edges = np.empty((9, width)), np.empty((3, p))
    keys, members = rows.view(np.int64), np.empty(width, np.int64)
    basis, storage, small = np.empty((2, p), np.int64), np.empty(p * width), np.empty((4, p))
    work = Scratch(rows[0], rows[1], rows[2], rows[3], keys[3], members, basis[0], storage, small)
    vertex = Vertex(
        rows[4], rows[5], basis[1], edges[0], edges[1], edges[2], rows[6], rows[7], keys[7], rows[8]
    )
    for b in range(len(weights)):
        if m > 12 * p + 32:
            _warm_start(band, weights[b], outside_score[b], steps[b], work)
        # A fit that has moved this far is almost sure to have crossed rows outside the band.
        solved[b] = norm(steps[b]) * min(1.0, 2.5 / np.sqrt(p)) <= band.radius and optimise(
            band, weights[b], outside_score[b], jitter, steps[b], undetermined[b], work, vertex
        )


@kernel
def confirm(
    design: Array,
    residuals: Array,
    farther: Array,
    weights: Array,
    steps: Array,
    undetermined: Array,
    solved: Array,
) -> None:
    """Clear `solved` where a row outside the band changed sign or determines a free direction.

    `farther` lists those rows, nearest first. `residuals` and `weights` cover all rows.
    """
    p = design.shape[1]
    for b in range(len(weights)):
        least = 10.0 * PARALLEL * norm(undetermined[b])
        radius = np.inf if least > 0.0 else norm(steps[b])
        for i in farther:
            if not solved[b] or abs(residuals[i]) > radius:
                break
            if weights[b, i] > 0.0:
                moved = speed = 0.0
                for k in range(p):
                    moved += design[i, k] * steps[b, k]
                    speed += design[i, k] * undetermined[b, k]
                kept = (residuals[i] - moved > 0.0) == (residuals[i] > 0.0)
                solved[b] = kept and abs(speed) <= least
