"""Uniform draws, shuffles and counts that depend on a generator's raw bits alone.

NumPy keeps PCG64's bits from one version to the next, but not what `Generator` makes of them.
These kernels give what NumPy 2.4 gives. Seeded results rest on every constant and on the order of
the arithmetic, so neither may change.
"""

import math

import numpy as np
from numba.np.random.generator_core import next_double, next_uint32
from numpy.random import BitGenerator

from genboot.arrays import Array
from genboot.kernels import cached_kernel

_LOG_FACTORIALS = np.array([math.log(math.factorial(k)) for k in range(126)])
_LOG_ROOT_TWO_PI = 0.9189385332046728


@cached_kernel()
def uniform(bits: BitGenerator, count: int) -> Array:
    """(count,) draws from [0, 1)."""
    out = np.empty(count)
    for i in range(count):
        out[i] = next_double(bits)
    return out


@cached_kernel()
def bernoulli(bits: BitGenerator, chance: float, count: int) -> Array:
    """(count,) booleans, from 24 bits each."""
    out = np.empty(count, np.bool_)
    for i in range(count):
        out[i] = (next_uint32(bits) >> 8) < chance * 2**24
    return out


@cached_kernel()
def integers(bits: BitGenerator, limits: Array) -> Array:
    """A whole number under each limit, which is under 2³¹.

    Lemire (2019), Fast random integer generation in an interval.
    """
    out = np.zeros(len(limits), np.int64)
    for i, limit in enumerate(limits):
        while limit > 1:
            out[i], low = divmod(np.int64(next_uint32(bits)) * limit, 2**32)
            if low >= limit or low >= 2**32 % limit:
                break
    return out


@cached_kernel()
def _up_to(bits: BitGenerator, most: int) -> int:
    """A whole number from 0 to `most`, by masking random bits and rejecting larger values."""
    mask = most
    for shift in (1, 2, 4, 8, 16):
        mask |= mask >> shift
    while True:
        drawn = next_uint32(bits) & mask
        if drawn <= most:
            return drawn


@cached_kernel()
def shuffle(bits: BitGenerator, rows: Array) -> None:
    """Shuffle each row in place. Durstenfeld (1964), Algorithm 235: Random permutation."""
    for row in rows:
        last, mask = len(row) - 1, 2**32 - 1
        while last > 0:  # as `_up_to`, but with no branch on a rejection, which cannot be predicted
            while last <= mask >> 1:
                mask >>= 1
            drawn = next_uint32(bits) & mask
            other = min(drawn, last)
            row[last], row[other] = row[other], row[last]
            last -= drawn <= last


@cached_kernel()
def poisson(bits: BitGenerator, means: Array, size: int) -> Array:
    """(size, U) counts with these means (U,)."""
    out, floors = np.zeros((size, len(means)), np.int64), np.exp(-means)
    for row in out:
        for unit, mean in enumerate(means):
            if mean >= 10:
                row[unit] = _large_poisson(bits, mean)
            elif mean > 0:  # count the uniforms whose product stays above exp(−mean)
                product = next_double(bits)
                while product > floors[unit]:
                    product *= next_double(bits)
                    row[unit] += 1
    return out


@cached_kernel()
def _large_poisson(bits: BitGenerator, mean: float) -> int:
    """PTRS: Hörmann (1993), The transformed rejection method for generating Poisson random
    variables."""
    b = 0.931 + 2.53 * math.sqrt(mean)
    a = 0.02483 * b - 0.059
    while True:
        u, v = next_double(bits) - 0.5, next_double(bits)
        margin = 0.5 - abs(u)
        k = math.floor((2 * a / margin + b) * u + mean + 0.43)
        if margin >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
            return k
        if k >= 0 and (margin >= 0.013 or v <= margin):
            if k < len(_LOG_FACTORIALS):
                log_factorial = _LOG_FACTORIALS[k]
            else:  # Stirling's series for Γ(k + 1), which rounds unlike `_log_factorial`
                x = k + 1.0
                rest = (1 / 12 - (1 / 360 - 1 / 1260 / x**2) / x**2) / x
                log_factorial = rest + _LOG_ROOT_TWO_PI + (x - 0.5) * math.log(x) - x
            height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b)
            if math.log(height) <= k * math.log(mean) - mean - log_factorial:
                return k


@cached_kernel()
def binomial(bits: BitGenerator, trials: Array, chance: float, size: int) -> Array:
    """(size, U) successes in these trials (U,), with a chance of at most a half."""
    out, none = np.zeros((size, len(trials)), np.int64), np.exp(trials * math.log1p(-chance))
    for row in out:
        for unit, n in enumerate(trials):
            if n * chance > 30:
                row[unit] = _large_binomial(bits, n, chance)
            elif n:
                row[unit] = _small_binomial(bits, n, chance, none[unit])
    return out


@cached_kernel()
def multinomial(
    bits: BitGenerator, chances: Array, bounds: Array, totals: Array, size: int
) -> Array:
    """(size, U) counts, of which those from `bounds[h]` to `bounds[h + 1]` sum to `totals[h]`."""
    out = np.zeros((size, len(chances)), np.int64)
    for h, total in enumerate(totals):
        for row in out:
            left, rest = total, 1.0
            for unit in range(bounds[h], bounds[h + 1] - 1):
                if left and chances[unit]:
                    row[unit] = _binomial(bits, left, chances[unit] / rest)
                    left, rest = left - row[unit], rest - chances[unit]
            row[bounds[h + 1] - 1] = left
    return out


@cached_kernel()
def _binomial(bits: BitGenerator, n: int, chance: float) -> int:
    """Kachitvichyanukul and Schmeiser (1988), Binomial random variate generation."""
    p = min(chance, 1 - chance)
    if n * p > 30:
        k = _large_binomial(bits, n, p)
    else:
        k = _small_binomial(bits, n, p, math.exp(n * math.log1p(-p)))
    return n - k if chance > 0.5 else k


@cached_kernel()
def _small_binomial(bits: BitGenerator, n: int, p: float, none: float) -> int:
    """BINV: a search upwards from `none`, the chance of no success."""
    q = 1 - p
    most = int(min(n, n * p + 10 * math.sqrt(n * p * q + 1)))
    while True:
        u, mass = next_double(bits), none
        for k in range(most + 1):
            if u <= mass:
                return k
            u -= mass
            mass = (n - k) * p * mass / ((k + 1) * q)


@cached_kernel()
def _large_binomial(bits: BitGenerator, n: int, p: float) -> int:
    """BTPE: rejection from a triangle, two parallelograms and two exponential tails."""
    q, peak = 1 - p, n * p + p
    mode = int(peak)
    middle, triangle = mode + 0.5, math.floor(2.195 * math.sqrt(n * p * q) - 4.6 * q) + 0.5
    left, right, c = middle - triangle, middle + triangle, 0.134 + 20.5 / (15.3 + mode)
    rise, fall = (peak - left) / (peak - left * p), (right - peak) / (right * q)
    rise, fall = rise * (1 + rise / 2), fall * (1 + fall / 2)
    body = triangle * (1 + 2 * c)
    with_left = body + c / rise
    while True:
        u, v = next_double(bits) * (with_left + c / fall), next_double(bits)
        if u <= triangle:
            return math.floor(middle - triangle * v + u)
        if u <= body:
            x = left + (u - triangle) / c
            v = v * c + 1 - abs(mode - x + 0.5) / triangle
        elif u <= with_left:
            x, v = left + math.log(v) / rise, v * (u - body) * rise
        else:
            x, v = right - math.log(v) / fall, v * (u - with_left) * fall
        if v <= 1 and 0 <= x < n + 1 and _under_binomial(v, int(x), mode, n, p):
            return int(x)


@cached_kernel()
def _under_binomial(v: float, k: int, mode: int, n: int, p: float) -> bool:
    """Whether v is at most the chance of k over the chance of the mode."""
    q, gap = 1 - p, abs(k - mode)
    variance = n * p * q
    if not 20 < gap < variance / 2 - 1:
        odds, ratio = p / q, 1.0
        for i in range(min(k, mode) + 1, max(k, mode) + 1):
            ratio *= odds * (n + 1) / i - odds
        return v <= ratio if k > mode else v * ratio <= 1
    excess = math.log(v) + gap**2 / (2 * variance)
    if abs(excess) > gap / variance * ((gap * (gap / 3 + 0.625) + 1 / 6) / variance + 0.5):
        return excess < 0
    x, f, z, w = k + 1.0, mode + 1.0, n + 1.0 - mode, n + 1.0 - k
    bound = (mode + 0.5) * math.log(f / x) + (n - mode + 0.5) * math.log(z / w)
    bound += (k - mode) * math.log(w * p / (x * q))
    # Stirling's series has 13860, and subtracts the terms in x and w. NumPy 2.5 mends both, which
    # moves the bound by under 0.01 and changes seeded weights.
    for y in (f, z, x, w):
        bound += (13680 - (462 - (132 - (99 - 140 / y**2) / y**2) / y**2) / y**2) / y / 166320
    return math.log(v) <= bound


@cached_kernel()
def hypergeometric(
    bits: BitGenerator, copies: Array, bounds: Array, counts: Array, size: int
) -> Array:
    """(size, U): each unit's copies among `counts[h]` taken without replacement from stratum h."""
    out = np.empty((size, len(copies)), np.int64)
    for h, count in enumerate(counts):
        part = slice(bounds[h], bounds[h + 1])
        for row in out:
            _take(bits, copies[part], count, row[part])
    return out


@cached_kernel()
def deal(bits: BitGenerator, copies: Array, bounds: Array, count: int) -> Array:
    """(count, U): each unit's copies in each of `count` folds, dealt evenly within strata."""
    out, left, dealt = np.empty((count, len(copies)), np.int64), copies.copy(), 0
    for h in range(len(bounds) - 1):
        part = slice(bounds[h], bounds[h + 1])
        size = copies[part].sum()
        for turn in range(count):
            fold = out[(dealt + turn) % count]
            _take(bits, left[part], len(range(turn, size, count)), fold[part])
            for unit in range(bounds[h], bounds[h + 1]):
                left[unit] -= fold[unit]
        dealt += size
    return out


@cached_kernel()
def _take(bits: BitGenerator, copies: Array, count: int, out: Array) -> None:
    """Take `count` of the copies or, if that is over half of them, choose those to leave."""
    total = copies.sum()
    left, others = min(count, total - count), total
    for unit, own in enumerate(copies):
        others -= own
        chosen = _hypergeometric(bits, own, others, left) if unit < len(copies) - 1 else left
        left -= chosen
        out[unit] = own - chosen if 2 * count > total else chosen


@cached_kernel()
def _hypergeometric(bits: BitGenerator, own: int, others: int, count: int) -> int:
    total = own + others
    n = min(count, total - count)
    if n >= 10:
        k = _large_hypergeometric(bits, min(own, others), max(own, others), n)
        k = n - k if own > others else k
    else:
        k = 0
        for drawn in range(n):
            if k < own and (drawn - k == others or _up_to(bits, total - drawn - 1) < own - k):
                k += 1
    return k if n == count else own - k


@cached_kernel()
def _large_hypergeometric(bits: BitGenerator, few: int, many: int, n: int) -> int:
    """HRUA: Stadlober (1990), The ratio of uniforms approach for generating discrete random
    variates."""

    def negative_log_mass(k: int) -> float:
        shared = _log_factorial(k) + _log_factorial(few - k) + _log_factorial(n - k)
        return shared + _log_factorial(many - n + k)

    total = few + many
    centre = n * (few / total) + 0.5
    spread = math.sqrt(float(total - n) * n * (few / total) * (many / total) / (total - 1) + 0.5)
    width = 1.7155277699214135 * spread + 0.8989161620588988  # √(8/e) and 3 − √(12/e)
    end = min(min(n, few) + 1, int(centre + 16 * spread))
    at_mode = negative_log_mass(int((n + 1.0) * (few + 1) / (total + 2)))
    while True:
        u, v = next_double(bits), next_double(bits)
        x = centre + width * (v - 0.5) / u
        if 0 <= x < end:
            t = at_mode - negative_log_mass(int(x))
            if u * (4 - u) - 3 <= t or (u * (u - t) < 1 and 2 * math.log(u) <= t):
                return int(x)


@cached_kernel()
def _log_factorial(k: int) -> float:
    if k < len(_LOG_FACTORIALS):
        return _LOG_FACTORIALS[k]
    return (k + 0.5) * math.log(k) - k + (_LOG_ROOT_TWO_PI + (1 / 12 - 1 / (360.0 * k * k)) / k)
