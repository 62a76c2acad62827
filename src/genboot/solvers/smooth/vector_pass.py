"""The gradient of a vector family for 32 replicates at once, as one of the `lane_passes`."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from genboot.arrays import Array, aligned_empty
from genboot.families.multinomial import Multinomial
from genboot.families.negative_binomial import NegativeBinomial
from genboot.families.ordinal import Ordinal
from genboot.families.vector_losses import VectorLosses
from genboot.lanes import WIDTH, as_lanes, exp, filled, log, where

_MULTINOMIAL, _ORDINAL, _NEGBIN = range(3)
_CODES: dict[Any, int] = {
    Multinomial.total: _MULTINOMIAL,
    Ordinal.total: _ORDINAL,
    NegativeBinomial.total: _NEGBIN,
}
_MOST_TOTALS = 128  # of the response's values


class VectorTerms(NamedTuple):
    """What a `VectorLosses` has beyond its rows. Row i's response is `values[codes[i]]`."""

    family: int
    codes: Array
    values: Array
    own: Array
    basis: Array
    moves: Array
    sums: Array  # of the gradient before `basis`, and then of each value's weight
    totals: Array

    @staticmethod
    def supports(losses: Any) -> bool:
        return isinstance(losses, VectorLosses) and type(losses.family).total in _CODES

    @classmethod
    def of(cls, losses: VectorLosses) -> VectorTerms:
        values = np.arange(len(losses.family.predicted_levels), dtype=np.float32)
        codes, size = losses.response, len(losses.basis)
        if not len(values):  # the commonest come first, since only those are summed in float64
            values, codes, counts = np.unique(codes, return_inverse=True, return_counts=True)
            order = np.argsort(-counts, kind="stable")
            values, codes = values[order], np.argsort(order)[codes]
        own, basis = (np.array(part, np.float32, order="C") for part in (losses.own, losses.basis))
        moves, sums = (aligned_empty((k, WIDTH), np.float32) for k in (size, size + len(values)))
        family = _CODES[type(losses.family).total]
        totals = np.empty((size + min(len(values), _MOST_TOTALS), WIDTH))
        return cls(family, codes.astype(np.uint32), values, own, basis, moves, sums, totals)


def vector_pass(rows: Any, count: int, delta: Any, sums: Array, hessian: Any) -> Any:
    """The gradient alone. It is NaN where an ordinal replicate lacks a level, or its cuts cross."""
    design, linear, _, places, table, work, _, terms = rows
    family, codes, values, own, basis, room, partial, totals = terms
    width, k, size, zero = design.shape[1], linear.shape[1], len(basis), filled(0)
    loaded, slopes, moves, sum_ = as_lanes(table), as_lanes(work), as_lanes(room), as_lanes(partial)
    last = k * width  # where the family's own terms begin
    for j in range(size):
        at = filled(own[j - last]) if j >= last else zero
        for c in range(len(sums)):
            at += basis[j, c] * delta[c]
        moves[j] = at
    for j in range(len(partial)):
        sum_[j] = zero
    alpha = where(moves[size - 1] > 0, moves[size - 1], 0)
    below = moves[size - 1] - alpha

    # Sorted rows have large partial sums, so only this many are added in float32.
    chunk = 128 if count > 2**14 else 1024
    for i in range(count):
        row, weight, top = places[i], loaded[i], zero
        level: Any = np.int64(codes[row])
        sum_[size + level] += weight
        for m in range(k):
            at = filled(linear[row, m])
            for j in range(width):
                at += design[row, j] * moves[m * width + j]
            slopes[m], top = at, where(at > top, at, top)
        if family == _MULTINOMIAL:
            total = exp(-top)
            for m in range(k):
                slopes[m] = exp(slopes[m] - top)
                total += slopes[m]
            for m in range(k):
                slopes[m] = slopes[m] / total - (1 if m + 1 == level else 0)
        elif family == _ORDINAL:
            slopes[0] = zero
            for cut in range(max(level - 1, 0), min(level + 1, len(own))):
                sign = 1 if cut == level else -1
                slope = sign / (1 + exp(sign * (moves[last + cut] - at)))
                slopes[0] += slope
                sum_[last + cut] -= weight * slope
        else:
            y, mean = values[level], exp(at)
            shrink = 1 / (1 + alpha * mean)
            residual = (y - mean) * shrink
            slopes[0] = below * mean * (y - mean + below * mean / 2) - residual
            rest = residual * _log_remainder(alpha * residual, (1 + alpha * y) * shrink)
            parabola = below * (mean * mean + y * (1 - y) * (y < 1)) / 2
            sum_[last] += weight * (parabola - residual * rest)
        for m in range(k):
            slope = weight * slopes[m]
            for j in range(width):
                sum_[m * width + j] += design[row, j] * slope
        if count > chunk and ((i + 1) & (chunk - 1) == 0 or i + 1 == count):
            for j in range(len(totals)):
                for lane in range(WIDTH):
                    totals[j, lane] = partial[j, lane] + (totals[j, lane] if i >= chunk else 0)
                    partial[j, lane] = totals[j, lane] if i + 1 == count else 0

    # What depends on the response and the family's own terms alone.
    for level in range(len(values)):
        weight = sum_[size + level]
        if family == _NEGBIN:
            inverse = 1 / (1 + alpha * values[level])
            spread = (values[level] / 2 - _stirling_slope(alpha * inverse) * inverse) * inverse
            sum_[last] += weight * (_stirling_slope(alpha) + spread)
        elif family == _ORDINAL and 0 < level < len(own):
            gap = moves[last + level] - moves[last + level - 1]
            odds = where(
                gap > 0.2, 1 / (exp(gap) - 1), 1 / gap - 0.5 + gap * (60 - gap * gap) / 720
            )
            slope = where((weight > 0) * (gap > 0), weight * odds, math.nan)
            sum_[last + level] -= slope
            sum_[last + level - 1] += slope
    gradient = as_lanes(sums)
    for c in range(len(sums)):
        at = zero
        for j in range(size):
            at += basis[j, c] * sum_[j]
        gradient[c] = at


@register_jitable(_nrt=False)
def _log_remainder(x: Any, one_plus: Any) -> Any:
    """This and the next are those of `negative_binomial`, to the digits of float32."""
    small = x * x <= 0.04
    inverse = 1 / where(small, 2 + x, x)
    square = x * inverse * x * inverse
    series = x * inverse * inverse * (2 / 3 + square * (2 / 5 + square * (2 / 7)))
    return inverse * (1 - where(small, series, log(one_plus) * inverse))


@register_jitable(_nrt=False)
def _stirling_slope(u: Any) -> Any:
    shrink = 1 / (1 + 3 * u)
    square = u * shrink * u * shrink
    series = 1 / 12 - square * (1 / 120 - square * (1 / 252 - square / 240))
    steps = 9 * _log_remainder(3 * u, 1 + 3 * u) - 1 / (1 + u) - 2 / (1 + 2 * u)
    return shrink * (shrink * series - 1.5) + steps
