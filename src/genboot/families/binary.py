"""Events and proportions under links other than the logit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.families.glm import Binomial

_LOG_ROOT_TWO_PI = 0.9189385332046728


@dataclass(frozen=True)
class Probit(Binomial):
    """The probability is `Φ(linear)` (Bliss 1934)."""

    name = "probit"
    row_cost = 1.5e-9

    def loss(self, linear: Any, y: Any, eta: Any) -> Any:
        if isinstance(linear, np.ndarray):
            from scipy.special import erfc
        else:
            from jax.lax import erfc

        # One erfc serves both outcomes. Before its square underflows, its series takes over.
        xp, edge = linear.__array_namespace__(), 20 if linear.dtype == float else 8
        positive = linear > 0
        size = xp.where(positive, linear, -linear)
        near, far = xp.where(size < edge, size, edge), xp.where(size < edge, edge, size)
        tail, v = erfc(near * 0.5**0.5) / 2, 1 / far**2
        series = 1 - v * (1 - 3 * v * (1 - 5 * v * (1 - 7 * v * (1 - 9 * v))))
        log_tail = xp.log(xp.where(size < edge, tail, series / far))
        log_tail -= xp.where(size < edge, 0, far**2 / 2 + _LOG_ROOT_TWO_PI)
        surprise = xp.where(positive, 1 - y, y)
        return -surprise * log_tail - (1 - surprise) * xp.log1p(-tail)

    def mean(self, linear: Array) -> Array:
        from scipy.special import ndtr

        return ndtr(linear)

    def mean_slope(self, linear: Array) -> Array:
        return np.exp(-0.5 * linear**2 - _LOG_ROOT_TWO_PI)


@dataclass(frozen=True)
class ComplementaryLogLog(Binomial):
    """The probability is `1 − exp(−exp(linear))`, as for an event in an interval of time."""

    name = "cloglog"
    row_cost = 1.5e-9

    def loss(self, linear: Any, y: Any, eta: Any) -> Any:
        xp = linear.__array_namespace__()
        # Past 6 an event is certain, so the hazard's overflow must not reach its rows.
        hazard = xp.exp(xp.where((y < 1) | (linear < 6), linear, 6))
        rare = hazard < 1e-4
        chance = -xp.expm1(-xp.where(rare, 1, hazard))
        small = xp.where(rare, hazard, 0)
        log_chance = xp.where(rare, linear - small / 2 + small**2 / 24, xp.log(chance))
        return (1 - y) * hazard - y * log_chance

    def mean(self, linear: Array) -> Array:
        return -np.expm1(-np.exp(np.minimum(linear, 6)))

    def mean_slope(self, linear: Array) -> Array:
        return np.exp(linear - np.exp(np.minimum(linear, 700)))
