"""Running sums of inner draws, so that a double bootstrap need not keep the draws."""

import numpy as np

from genboot.arrays import Array
from genboot.inference.sample import Inner
from genboot.kernels import cached_kernel

N_SUMS = 7
_PRESENT, _BELOW, _BEYOND, _WITHIN, _FINITE, _SUM, _SQUARES = range(N_SUMS)


def inner_sums(inner: Array, outer: Array, estimate: Array, resolution: Array) -> Array:
    """Sums (b, 7, q) for inner draws (b, c, q) of outer draws (b, q)."""
    sums = np.zeros((len(outer), N_SUMS, len(estimate)))
    # Numba compiles once for each memory layout, so copies keep it to one compilation.
    inner = np.require(inner, float, ["C", "W"])
    _accumulate(inner, outer.copy(), estimate.copy(), resolution.copy(), sums)
    return sums


def reduced(sums: Array, outer: Array, n_inner: int) -> Inner:
    """Turn the sums over all inner draws into shares and moments."""
    present, below, beyond, within, finite, total, squares = sums.transpose(1, 0, 2)
    with np.errstate(all="ignore"):
        shift = total / finite
        variance = np.maximum(squares - total * shift, 0) / (finite - 1)
        # An infinite outer draw is farther from the estimate than any inner draw is from it.
        infinite, upward = np.isinf(outer), (outer > 0) * 1.0
        return Inner(
            np.where(infinite & (present == 0), 1 - upward, below / present),
            np.where(infinite, 0, beyond / present),
            np.where(infinite, upward, within / present),
            outer + shift,
            np.where(finite > 1, np.sqrt(variance), np.nan),
            n_inner - finite,
        )


@cached_kernel()
def _accumulate(
    inner: Array, outer: Array, estimate: Array, resolution: Array, sums: Array
) -> None:
    for b in range(inner.shape[0]):
        into = sums[b]
        for c in range(inner.shape[1]):
            for j in range(inner.shape[2]):
                # NaN fails every comparison, so it adds to no count.
                value, tie = inner[b, c, j], resolution[j]
                error, outer_error = value - outer[b, j], outer[b, j] - estimate[j]
                gap, excess = value - estimate[j], error - outer_error
                finite = abs(value) < np.inf
                into[_PRESENT, j] += value == value
                into[_BELOW, j] += 0.5 * (gap < -tie) + 0.5 * (gap <= tie)
                into[_BEYOND, j] += abs(error) > abs(outer_error) + tie
                into[_WITHIN, j] += 0.5 * (excess < -tie) + 0.5 * (excess <= tie)
                into[_FINITE, j] += finite
                into[_SUM, j] += error if finite else 0.0
                into[_SQUARES, j] += error * error if finite else 0.0
