"""The Poisson loss with the absorbed effects minimised out: the profile likelihood."""

import numpy as np

from genboot.arrays import Array
from genboot.design.effect_kernels import (
    Layout,
    add_effects,
    add_gram,
    dot,
    level_totals,
    normal_equations,
    present,
    solve_effects,
    subtract_effects,
)
from genboot.kernels import cached_kernel

_kernel = cached_kernel(fastmath={"reassoc", "contract"}, error_model="numpy")

_CONVERGED = 1e-13  # Newton's decrement, as a share of a row's mean count
_VANISHED = 1e-11  # a mean, as a share of the same
_MAX_ITERATIONS = 300


@_kernel
def fit_effects(codes: Array, layout: Layout, counts: Array, means: Array) -> float:
    """Multiply `means` by the effects that make each level's total that of `counts`.

    Both include the rows' weights. Scaling one factor at a time gives a level of zeros a mean of
    exactly 0, and is all that one factor needs. Newton's steps between do the rest.

    Returns:
        The sum of each count times the change in its log mean, or NaN if that did not converge.
    """
    observed, gain = level_totals(codes, counts, layout.n_levels), 0.0
    total, ratios = counts.sum(), np.empty(layout.n_levels)
    for _ in range(_MAX_ITERATIONS):
        for k in range(len(codes) - 1, -1, -1):
            fitted = level_totals(codes[k : k + 1], means, layout.n_levels)
            for j in range(len(fitted)):
                ratios[j] = observed[j] / fitted[j] if fitted[j] else 0.0
                if ratios[j]:
                    gain += observed[j] * np.log(ratios[j])
            for i in range(len(means)):
                means[i] *= ratios[codes[k, i]]
        if not abs(means.sum() - total) <= 1e-9 * total:  # some means overflowed or vanished
            return np.nan
        if len(codes) == 1:
            return gain
        equations = normal_equations(codes, means, layout)
        errors, length = level_totals(codes, means, layout.n_levels), 0.0
        for j in range(len(errors)):
            errors[j] = observed[j] - errors[j]
            length += errors[j] ** 2 * equations[0][j]
        step = solve_effects(codes, means, layout, equations, errors, 1e-6 * length + 1e-26 * total)
        decrement = dot(step, errors)
        if np.isnan(decrement):
            break
        if decrement * len(means) <= _CONVERGED * total:
            return gain
        gain += _take_step(codes, step, means) * dot(step, observed)
    return np.nan


@_kernel
def _take_step(codes: Array, step: Array, means: Array) -> float:
    """Take, and return, a share of the step that surely lowers the loss (Bach 2010)."""
    moves, rise, fall = np.zeros(len(means)), 1e-300, 0.0
    add_effects(codes, step, 1.0, moves)
    for i in range(len(means)):
        rise = max(rise, moves[i] if means[i] else 0.0)
    for j in range(len(step)):
        fall = max(fall, abs(step[j]))
    share = min(np.log1p(rise) / rise, 50 / fall)
    factors = np.empty(len(step))
    for j in range(len(step)):
        factors[j] = np.exp(share * step[j])
    for k in range(len(codes)):
        for i in range(len(means)):
            means[i] *= factors[codes[k, i]]
    return share


@_kernel
def profile(
    codes: Array,
    layout: Layout,
    columns: Array,
    own: Array,
    response: Array,
    baseline: Array,
    delta: Array,
    weights: Array,
) -> tuple[Array, Array, Array]:
    """Values, gradients and Hessians at δ (B, p), for means `baseline · exp(δ @ columns)`."""
    count, p = delta.shape
    values, gradients, hessians = np.zeros(count), np.zeros((count, p)), np.zeros((count, p, p))
    for b in range(count):
        rows, kept_codes, terms, counts = present(codes, columns, own, weights[b])
        means = np.zeros(len(rows))
        for j in range(p):
            for i in range(len(rows)):
                means[i] += delta[b, j] * terms[j, i]
        for i in range(len(rows)):
            values[b] += counts[i] * response[rows[i]] * (1 - means[i])
            means[i] = counts[i] * baseline[rows[i]] * np.exp(means[i])
            counts[i] *= response[rows[i]]
        values[b] -= fit_effects(kept_codes, layout, counts, means)
        if np.isfinite(values[b]):
            # What is left of a mean that is on its way to 0 would be noise in the gradient.
            least = _VANISHED * counts.sum() / max(len(rows), 1)
            for i in range(len(rows)):
                means[i] *= counts[i] > 0 or means[i] > least
            subtract_effects(kept_codes, means, layout, terms)
            add_gram(terms, means, hessians[b])
            for i in range(len(rows)):
                means[i] -= counts[i]
            for j in range(p):
                gradients[b, j] = dot(terms[j], means)
    return values, gradients, hessians
