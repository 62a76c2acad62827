"""From weights to the rows of a resample, for a function that takes no weights."""

import numpy as np

from genboot.arrays import Array
from genboot.kernels import cached_kernel

_ROUNDING = 3e-7  # of weights in single precision


@cached_kernel()
def whole_counts(weights: Array, own: Array, counts: Array) -> bool:
    """Fill `counts` (B, n) with the weights times the rows' own, and say whether all were whole."""
    broken = 0
    for b in range(len(weights)):
        for i in range(len(own)):
            total = weights[b, i] * own[i]
            whole = np.rint(total)
            broken += abs(total - whole) > _ROUNDING * whole
            counts[b, i] = whole
    return broken == 0


@cached_kernel(error_model="numpy")
def refill_strata(weights: Array, copies: Array, bounds: Array) -> bool:
    """Turn weights (B, U) for stratified units into whole resamples, in place.

    A stratum of n draws n − 1 units, or n − 2 in an inner resample, and scales their counts up
    (Rao and Wu 1988). A function of rows needs n whole units. Repeating a drawn unit would add
    too much variance and a fresh draw too little, by the same amount, so each has an even chance.
    The choice is a hash of the weights, so that the same weights give the same resample.

    Returns whether the weights were of that form.
    """
    for row in weights:
        bits, end = np.uint64(0), 0
        for u in range(len(row)):
            drawn = np.uint64(np.int64(row[u] * copies[u] + 0.01) + 1)
            bits += (drawn * np.uint64(u + 1) * np.uint64(0x9E3779B97F4A7C15)) ^ (
                bits >> np.uint64(7)
            )
        for h in range(len(bounds) - 1):
            first, end = bounds[h], bounds[h + 1]
            own, each = row[first:end], copies[first:end]
            size = each.sum()
            if not (_is_scaled(own, each, size, 1) or _is_scaled(own, each, size, 2)):
                if _is_scaled(own, each, size, 0):
                    continue
                return False
            bits += np.uint64(0x9E3779B97F4A7C15)
            _refill(own, each, size, _uniform(bits))
    return True


@cached_kernel(error_model="numpy", fastmath={"reassoc"})
def _is_scaled(weights: Array, copies: Array, size: int, fewer: int) -> bool:
    """Whether the weights are the counts of `size − fewer` draws, scaled up to `size`."""
    broken, total, scale = 0, 0.0, (size - fewer) / size
    for u in range(len(weights)):
        count = weights[u] * copies[u] * scale
        broken += abs(count - np.rint(count)) > _ROUNDING * count
        total += np.rint(count)
    return broken == 0 and total == size - fewer and total > 0


@cached_kernel(error_model="numpy")
def _refill(weights: Array, copies: Array, size: int, point: float) -> None:
    """Round down, and share out what is missing by systematic sampling (Madow 1949)."""
    missing = size
    for u in range(len(weights)):
        missing -= int(weights[u] * copies[u] * (1 + _ROUNDING))
    fresh, reached = missing / size, 0.0
    for u in range(len(weights)):
        total = weights[u] * copies[u]
        count = np.floor(total * (1 + _ROUNDING))
        reached += (total - count + fresh * copies[u]) / 2
        while missing > 0 and (point < reached or u == len(weights) - 1):
            count, point, missing = count + 1, point + 1, missing - 1
        weights[u] = count / copies[u]


@cached_kernel()
def _uniform(bits: np.uint64) -> float:
    """SplitMix64's hash (Steele, Lea and Flood 2014), as a number in [0, 1)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) / 2.0**52


@cached_kernel()
def repeated_rows(counts: Array) -> tuple[Array, Array]:
    """The rows of all the resamples, and (B + 1,) where each resample starts.

    Every row that is drawn comes once, in the data's order; then those drawn twice, and so on.
    Neighbours so stay neighbours, and a statistic of a series sees runs under moving blocks.
    """
    rows, starts = np.empty(counts.sum() + 1, np.int64), np.zeros(len(counts) + 1, np.int64)
    end, one = np.uint64(0), np.uint64(1)
    for b, drawn in enumerate(counts):
        first, level = end, 0
        for i in range(len(drawn)):  # written without a branch, which could not be predicted
            rows[end] = i
            end += np.uint64(drawn[i] > 0)
        while first < end:
            last, level = end, level + 1
            while first < last:
                row = rows[first]
                rows[end] = row
                end += np.uint64(drawn[np.uint64(row)] > level)
                first += one
        starts[b + 1] = end
    return rows[:-1], starts
