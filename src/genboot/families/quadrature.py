"""A random intercept's integral, by adaptive Gauss–Hermite quadrature (Liu and Pierce 1994).

With `h(b) = Σ m ℓ(linear + s b, y) + b²/2`, its mode μ and `τ = h''(μ)^(−1/2)`, a group's loss is
`−log(τ Σ_q ω_q exp(z_q²/2 − h(μ + τ z_q)))`. The gradient is exactly that sum's. The Hessian is
`E[∇²h] − Var[∇h]` over the nodes (Louis 1982).

It is written out because `exp(linear + s b)` then factors, so that rows × nodes take no
exponential. JAX takes seconds to compile the same sum, and five times as long to evaluate it.
"""

import math
from functools import cache

import numpy as np

from genboot.arrays import Array
from genboot.kernels import cached_kernel

_GAUSSIAN, _BINOMIAL = 0, 1
_LARGEST = 200.0  # exponent
_kernel = cached_kernel(error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"})


@cache
def rule(n_nodes: int) -> Array:
    """(2, Q) the nodes z, and `log ω + z²/2`."""
    nodes, masses = np.polynomial.hermite_e.hermegauss(n_nodes)
    return np.array([nodes, np.log(masses / masses.sum()) + nodes**2 / 2])


@_kernel
def _row(kind: int, linear: float, odds: float, y: float, precision: float) -> tuple[float, ...]:
    """The loss's first three derivatives, where `odds` is `exp(linear)`."""
    if kind == _GAUSSIAN:
        return (linear - y) * precision, precision, 0.0
    if kind == _BINOMIAL:
        rest = 1 / (1 + odds)
        curvature = odds * rest * rest
        return (odds * (1 - y) - y) * rest, curvature, curvature * (1 - odds) * rest
    return odds - y, odds, odds


@_kernel
def integrate(
    kind: int,
    bounds: Array,
    design: Array,
    y: Array,
    counts: Array,
    nodes: Array,
    linears: Array,
    exponentials: Array,
    scales: Array,
    weights: Array,
    apart: bool,
    values: Array,
    gradients: Array,
    hessians: Array,
) -> None:
    """Add each group's weighted loss and derivatives to its replicate's, or keep them `apart`.

    The terms are the design's p, then s and, for the Gaussian, the residual's σ. Hessians are
    skipped if their array is empty.
    """
    p, size, n_nodes = design.shape[1], gradients.shape[1], nodes.shape[1]
    longest = 0
    for g in range(len(bounds) - 1):
        longest = max(longest, bounds[g + 1] - bounds[g])
    # Loops stand in for array expressions throughout, which Numba is slow to compile.
    slopes, curvatures = np.empty((longest, n_nodes)), np.empty((longest, n_nodes))
    b, shift, factor, h = np.empty(n_nodes), np.empty(n_nodes), np.empty(n_nodes), np.empty(n_nodes)
    product, total_slope, chance = np.empty(n_nodes), np.empty(n_nodes), np.empty(n_nodes)
    scores, mean_score = np.empty((size, n_nodes)), np.empty(size)
    for r in range(len(weights)):
        linear, odds, s = linears[r], exponentials[r], scales[r, 0]
        sigma = scales[r, 1] if kind == _GAUSSIAN else 1.0
        precision = 1 / sigma**2
        for g in range(len(bounds) - 1):
            w, slot, first, end = weights[r, g], g if apart else r, bounds[g], bounds[g + 1]
            if w == 0:
                continue

            mode = d1 = d2 = d3 = 0.0
            at_mode = 1.0
            for _ in range(300):
                d1 = d2 = d3 = 0.0
                for i in range(first, end):
                    row = _row(kind, linear[i] + s * mode, odds[i] * at_mode, y[i], precision)
                    d1, d2, d3 = (
                        d1 + counts[i] * row[0],
                        d2 + counts[i] * row[1],
                        d3 + counts[i] * row[2],
                    )
                slope, curvature = s * d1 + mode, s * s * d2 + 1
                if not slope * slope > 1e-13 * curvature:
                    break
                # Newton's method is safe while the linear predictor moves by no more than 1.
                mode -= slope / max(curvature, 0.0 if kind == _GAUSSIAN else abs(slope * s))
                at_mode = math.exp(min(s * mode, _LARGEST))
            width = 1 / math.sqrt(s * s * d2 + 1)

            for q in range(n_nodes):
                b[q] = mode + width * nodes[0, q]
                shift[q] = s * b[q]
                factor[q] = math.exp(min(shift[q], _LARGEST))
                h[q], product[q], total_slope[q] = b[q] ** 2 / 2 - nodes[1, q], 1.0, 0.0
                for j in range(size):
                    scores[j, q] = 0.0
            bound, largest = 1.0, max(factor[0], factor[-1])
            for i in range(first, end):
                m, k = counts[i], i - first
                for q in range(n_nodes):
                    row = _row(kind, linear[i] + shift[q], odds[i] * factor[q], y[i], precision)
                    slopes[k, q], curvatures[k, q] = m * row[0], m * row[1]
                    total_slope[q] += m * row[0]
                if kind == _GAUSSIAN:
                    for q in range(n_nodes):
                        square = (linear[i] + shift[q] - y[i]) ** 2 * precision
                        h[q] += m * (square / 2 + math.log(abs(sigma)))
                        scores[p + 1, q] += m * (1 - square) / sigma
                    continue
                for q in range(n_nodes):
                    h[q] -= m * y[i] * (linear[i] + shift[q])
                if kind != _BINOMIAL:
                    for q in range(n_nodes):
                        h[q] += curvatures[k, q]
                elif m == 1 and bound < 1e100 and max(linear[i], shift[0], shift[-1]) < 100:
                    bound *= 1 + odds[i] * largest  # one logarithm serves all these rows
                    for q in range(n_nodes):
                        product[q] *= 1 + odds[i] * factor[q]
                else:
                    for q in range(n_nodes):
                        at = linear[i] + shift[q]
                        h[q] += m * (max(at, 0.0) + math.log1p(math.exp(-abs(at))))
            if kind == _BINOMIAL:
                for q in range(n_nodes):
                    h[q] += math.log(product[q])
            least, mass = h[0], 0.0
            for q in range(n_nodes):
                least = min(least, h[q])
            for q in range(n_nodes):
                chance[q] = math.exp(least - h[q])
                mass += chance[q]
            values[slot] += w * (least - math.log(mass * width))

            # The nodes move with the terms, through the mode and the width.
            along_mode, along_width, along_s = 0.0, -1 / width, 0.0
            for q in range(n_nodes):
                chance[q] /= mass
                scores[p, q] = b[q] * total_slope[q]
                along_s += chance[q] * scores[p, q]
                along_mode += chance[q] * (s * total_slope[q] + b[q])
                along_width += chance[q] * (s * total_slope[q] + b[q]) * nodes[0, q]
            kappa = -(width**3) * along_width / 2
            nu = -(along_mode + kappa * s**3 * d3) * width**2
            along_s += kappa * s * (2 * d2 + s * mode * d3) + nu * (d1 + s * mode * d2)
            gradients[slot, p] += w * along_s
            if kind == _GAUSSIAN:
                for q in range(n_nodes):
                    gradients[slot, p + 1] += w * chance[q] * scores[p + 1, q]
            for i in range(first, end):
                row = _row(kind, linear[i] + s * mode, odds[i] * at_mode, y[i], precision)
                slope = counts[i] * s * (kappa * s * row[2] + nu * row[1])
                for q in range(n_nodes):
                    slope += chance[q] * slopes[i - first, q]
                for j in range(p):
                    gradients[slot, j] += w * slope * design[i, j]
            if len(hessians):
                rows = design[first:end], slopes, curvatures
                _add_hessian(*rows, b, chance, sigma, scores, mean_score, w, hessians[slot])
    for r in range(len(hessians)):
        for j in range(size):
            for k in range(j):
                hessians[r, k, j] = hessians[r, j, k]


@_kernel
def _add_hessian(
    design: Array,
    slopes: Array,
    curvatures: Array,
    b: Array,
    chance: Array,
    sigma: float,
    scores: Array,
    mean_score: Array,
    weight: float,
    hessian: Array,
) -> None:
    """Add one group's to the lower triangle. `scores` (terms, Q) has its rows for s and σ."""
    p, (size, n_nodes) = design.shape[1], scores.shape
    for i in range(len(design)):
        plain = once = twice = slope = slope_b = 0.0
        for q in range(n_nodes):
            share = weight * chance[q] * curvatures[i, q]
            plain, once, twice = plain + share, once + share * b[q], twice + share * b[q] ** 2
        hessian[p, p] += twice
        for j in range(p):
            hessian[p, j] += once * design[i, j]
            for k in range(j + 1):
                hessian[j, k] += plain * design[i, j] * design[i, k]
            for q in range(n_nodes):
                scores[j, q] += slopes[i, q] * design[i, j]
        if size > p + 1:
            for q in range(n_nodes):
                slope += weight * chance[q] * slopes[i, q]
                slope_b += weight * chance[q] * slopes[i, q] * b[q]
            for j in range(p):
                hessian[p + 1, j] -= 2 * slope * design[i, j] / sigma
            hessian[p + 1, p] -= 2 * slope_b / sigma
            hessian[p + 1, p + 1] += 2 * plain
    for j in range(size):
        mean_score[j] = 0.0
        for q in range(n_nodes):
            mean_score[j] += chance[q] * scores[j, q]
        for q in range(n_nodes):
            scores[j, q] -= mean_score[j]
        for k in range(j + 1):
            covariance = 0.0
            for q in range(n_nodes):
                covariance += chance[q] * scores[j, q] * scores[k, q]
            hessian[j, k] -= weight * covariance
    if size > p + 1:  # in σ a row's curvature is 2/σ², less 3/σ times its slope
        hessian[p + 1, p + 1] -= 3 * weight * mean_score[p + 1] / sigma
