"""The first 64 bits of many of a seed's random streams at once.

Multinomial weights need no more of a stream than that, and to set up NumPy's own objects for each
would take longer than to draw and solve its replicates. Tests hold this to NumPy's `SeedSequence`
and `PCG64` (O'Neill 2014), whose bits NumPy keeps the same in every version.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import permutations

import numpy as np

from genboot.arrays import Array

_TOGETHER = 512
_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645


def first_bits(seed: int, before: tuple[int, ...], numbers: range, after: tuple[int, ...]) -> Array:
    """`random_stream(seed, *before, k, *after).bit_generator.random_raw()` for each number k."""
    runs = range(numbers.start // _TOGETHER, (numbers.stop - 1) // _TOGETHER + 1)
    bits = np.concatenate([_run(seed, before, run, after) for run in runs])
    return bits[numbers.start % _TOGETHER :][: len(numbers)]


@lru_cache(maxsize=8)
def _run(seed: int, before: tuple[int, ...], run: int, after: tuple[int, ...]) -> Array:
    own = [seed >> shift & 0xFFFFFFFF for shift in range(0, max(seed.bit_length(), 128), 32)]
    entropy = *own, *before, run * _TOGETHER + np.arange(_TOGETHER), *after
    words = [np.array(word, np.uint32, ndmin=1) for word in entropy]
    hashed = _hashing(0x43B0D7E5, 0x931E8875)
    pool = list(map(hashed, words[:4]))
    for source, target in permutations(range(4), 2):
        pool[target] = _mixed(pool[target], hashed(pool[source]))
    for word in words[4:]:
        pool = [_mixed(part, hashed(word)) for part in pool]

    # Python's own integers do the generator's arithmetic, which has 128 bits.
    halves = np.column_stack(list(map(_hashing(0x8B51F9DD, 0x58F38DED), pool * 2)))
    a, b, c, d = halves.astype("<u4").view("<u8").T.astype(object)
    step = (c << 64 | d) << 1 | 1
    state = (((a << 64 | b) + step) * _MULTIPLIER + step) * _MULTIPLIER + step
    high, low = ((part % 2**64).astype(np.uint64) for part in (state >> 64, state))
    bits, turn = high ^ low, high >> 58
    return bits >> turn | bits << (64 - turn & 63)


def _hashing(constant: int, multiplier: int) -> Callable[[Array], Array]:
    def hashed(words: Array) -> Array:
        nonlocal constant
        words, constant = words ^ constant, constant * multiplier & 0xFFFFFFFF
        words = words * constant
        return words ^ words >> 16

    return hashed


def _mixed(first: Array, second: Array) -> Array:
    words = first * 0xCA01F9DD - second * 0x4973F715
    return words ^ words >> 16
