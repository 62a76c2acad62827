"""Exponential and gamma draws from a generator's raw bits. As in `discrete`, none may change.

Exponential and normal draws come from Marsaglia and Tsang (2000), The ziggurat method for
generating random variables. 256 layers of equal area cover the density. Layer 0 is the base with
the tail, and the others are numbered from the top.
"""

import math
from decimal import Context, Decimal, localcontext

import numpy as np
from numba.np.random.generator_core import next_double, next_uint32, next_uint64
from numpy.random import BitGenerator

from genboot.arrays import Array
from genboot.kernels import cached_kernel


def _exponential_edges() -> Array:
    """The right edge of each layer."""
    with localcontext(Context(prec=24)):  # float64 would lose bits in this recursion
        edges = [Decimal("7.69711747013104971404463")]
        area = (edges[0] + 1) * (-edges[0]).exp()
        for _ in range(254):
            edges.append(-(area / edges[-1] + (-edges[-1]).exp()).ln())
        return np.array([edges[0] + 1, *edges[::-1]], float)


def _normal_edges() -> Array:
    edges, area = [3.6541528853610088], 0.004928673233974652
    for layer in range(255, 1, -1):
        height = math.exp(-(edges[-1] ** 2) / 2)
        if layer == 38:  # a near tie, which NumPy's table rounded the other way
            height = 0.6773880362187735
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + height)))
    return np.array([area / math.exp(-(edges[0] ** 2) / 2), *edges[::-1]])


def _tables(edges: Array, density: Array, bits: int) -> tuple[Array, Array, Array]:
    """Each layer's step, the steps that lie wholly under the density, and its floor's height."""
    inside = np.rint(np.r_[edges[-1], 0, edges[1:-1]] / edges * 2**bits).astype(np.int64)
    return edges / 2**bits, inside, np.r_[1, density[1:]]


def _single(values: Array) -> Array:
    """NumPy's float32 tables are written with nine digits, so they are rounded twice."""
    return np.array([float(f"{value:.9g}") for value in values], np.float32)


_EDGES, _NORMAL_EDGES = _exponential_edges(), _normal_edges()
_STEP, _INSIDE, _FLOOR = _tables(_EDGES, np.exp(-_EDGES), 53)
_STEP32, _INSIDE32, _FLOOR32 = _tables(_EDGES, np.exp(-_EDGES), 23)
_STEP32, _FLOOR32 = _single(_STEP32), _single(_FLOOR32)
_NORMAL_STEP, _NORMAL_INSIDE, _NORMAL_FLOOR = _tables(
    _NORMAL_EDGES, np.exp(-(_NORMAL_EDGES**2) / 2), 52
)


@cached_kernel()
def exponential(bits: BitGenerator, count: int) -> Array:
    """(count,) float32 draws with mean 1, from 32 bits each."""
    out = np.empty(count, np.float32)
    for i in range(count):
        while True:
            word = next_uint32(bits)
            layer, steps = word >> 1 & 255, word >> 9
            x = np.float32(steps) * _STEP32[layer]
            if steps < _INSIDE32[layer]:
                break
            u = np.float32((next_uint32(bits) >> 8) / 2**24)
            if layer == 0:
                x = np.float32(_EDGES[-1]) - np.log1p(-u)
                break
            if _FLOOR32[layer] + u * (_FLOOR32[layer - 1] - _FLOOR32[layer]) < np.exp(-x):
                break
        out[i] = x
    return out


@cached_kernel()
def _exponential(bits: BitGenerator) -> float:
    while True:
        word = np.int64(next_uint64(bits) >> 3)
        layer, steps = word & 255, word >> 8
        x = steps * _STEP[layer]
        if steps < _INSIDE[layer]:
            return x
        u = next_double(bits)
        if layer == 0:
            return _EDGES[-1] - math.log1p(-u)
        if _FLOOR[layer] + u * (_FLOOR[layer - 1] - _FLOOR[layer]) < math.exp(-x):
            return x


@cached_kernel()
def _normal(bits: BitGenerator) -> float:
    while True:
        word = np.int64(next_uint64(bits))
        layer, steps = word & 255, word >> 9 & 2**52 - 1
        x = steps * _NORMAL_STEP[layer] * (1 - (word >> 7 & 2))
        if steps < _NORMAL_INSIDE[layer]:
            return x
        while layer == 0:
            beyond = -math.log1p(-next_double(bits)) * (1 / _NORMAL_EDGES[-1])
            if -2 * math.log1p(-next_double(bits)) > beyond**2:
                return (_NORMAL_EDGES[-1] + beyond) * (1 - (steps >> 7 & 2))
        low, high = _NORMAL_FLOOR[layer], _NORMAL_FLOOR[layer - 1]
        if low + next_double(bits) * (high - low) < math.exp(-(x**2) / 2):
            return x


@cached_kernel()
def gamma(bits: BitGenerator, shapes: Array, size: int) -> Array:
    """(size, U) draws with these shapes (U,), and scale 1."""
    out = np.zeros((size, len(shapes)))
    for row in out:
        for unit, shape in enumerate(shapes):
            if shape > 1:
                row[unit] = _large_gamma(bits, shape)
            elif shape == 1:
                row[unit] = _exponential(bits)
            elif shape > 0:
                row[unit] = _small_gamma(bits, shape)
    return out


@cached_kernel()
def _large_gamma(bits: BitGenerator, shape: float) -> float:
    """Marsaglia and Tsang (2000), A simple method for generating gamma variables."""
    d = shape - 1 / 3
    c = 1 / math.sqrt(9 * d)
    while True:
        x = _normal(bits)
        if 1 + c * x > 0:
            v, u = (1 + c * x) ** 3, next_double(bits)
            if u < 1 - 0.0331 * x**4 or math.log(u) < x**2 / 2 + d * (1 - v + math.log(v)):
                return d * v


@cached_kernel()
def _small_gamma(bits: BitGenerator, shape: float) -> float:
    """Rejection for x to the power of `shape`, from a flat density with an exponential tail."""
    while True:
        u, allowed = next_double(bits), _exponential(bits)
        if u > 1 - shape:
            beyond = -math.log((1 - u) / shape)
            u, allowed = 1 - shape + shape * beyond, allowed + beyond
        x = u ** (1 / shape)
        if x <= allowed:
            return x
