"""Multinomial counts and permutations, from hashed counters: many times faster than NumPy's."""

import numpy as np
from numba.extending import register_jitable

from genboot.arrays import Array
from genboot.kernels import cached_kernel

_BUFFER = 1024
_STEP = np.uint64(0x9E3779B97F4A7C15)


@register_jitable(inline="always")
def _below(counter: np.uint64, size: int) -> np.int64:
    """SplitMix64 (Steele, Lea and Flood 2014) hashes a counter, so loops over this vectorise."""
    bits = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) * (size / 2.0**52))


@cached_kernel()
def draw_orders(key: np.uint64, bounds: Array, out: Array) -> None:
    """Fill each row of `out` with a random order within each stretch (Durstenfeld 1964)."""
    picks = np.empty(_BUFFER, np.uint32)
    for replicate in range(len(out)):
        row = out[replicate]
        for stratum in range(len(bounds) - 1):
            first, end = bounds[stratum], bounds[stratum + 1]
            for done in range(first, end, _BUFFER):
                count = min(_BUFFER, end - done)
                for i in range(count):
                    picks[i] = first + _below(key, done + i - first + 1)
                    key += _STEP
                for i in range(count):
                    row[np.uint64(done + i)] = row[picks[i]]
                    row[picks[i]] = done + i


@cached_kernel()
def draw_counts(keys: Array, pools: Array, ends: Array, fewer: int, out: Array) -> None:
    """Fill `out[k]` (size, U) with resamples of the units listed in `pools[k]`, from `keys[k]`.

    Stratum h is `pool[ends[h] : ends[h + 1]]`, and draws its size minus `fewer` times. An empty
    pool stands for every unit once.
    """
    picks = np.empty(_BUFFER, np.uint32)
    for k in range(len(keys)):
        key, pool = keys[k], pools[k]
        for replicate in range(out.shape[1]):
            row = out[k, replicate]
            for unit in range(len(row)):
                row[unit] = 0
            for stratum in range(len(ends) - 1):
                first, size = ends[stratum], ends[stratum + 1] - ends[stratum]
                for done in range(0, size - fewer, _BUFFER):
                    count = min(_BUFFER, size - fewer - done)
                    for i in range(count):
                        picks[i] = first + _below(key, size)
                        key += _STEP
                    if not len(pool):
                        for i in range(count):
                            row[picks[i]] += np.float32(1)
                    else:
                        for i in range(count):
                            row[pool[picks[i]]] += np.float32(1)
