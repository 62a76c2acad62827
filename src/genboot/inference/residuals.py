"""The distribution of a new residual, from weighted ones that stand for `count` individuals."""

from collections.abc import Callable

import numpy as np

from genboot.arrays import Array

_TAIL_RESIDUALS = 4  # whose spacings give an exponential tail its scale
_CLEAR_TREND = 2.5  # in standard errors
_LEAST_SPREAD = 0.2  # of the mean one


class ResidualDistribution:
    """A new value is as likely in each of the n + 1 gaps between the others (Hill 1968).

    The two outer gaps are exponential, so that few residuals do not make limits too narrow.
    """

    def __init__(self, values: Array, weights: Array, count: float) -> None:
        order = np.argsort(values)
        sizes = weights[order] * (count / weights.sum())
        ends, half = np.cumsum(sizes), np.minimum(sizes, 1) / 2
        # A value that stands for several individuals holds the ranks from its first to its last.
        self._ranks = np.column_stack([ends - sizes + half, ends - half]).ravel() + 0.5
        self._values, self.count = values[order].repeat(2), count

    def quantile(self, levels: Array) -> Array:
        ranks, top = levels * (self.count + 1), self.count + 1
        inner = np.arange(1, min(_TAIL_RESIDUALS, max(1, self.count // 2)) + 1)
        low = self._at(inner[-1] + 1) - self._at(inner).mean()
        high = self._at(top - inner).mean() - self._at(top - inner[-1] - 1)
        below = np.log(np.minimum(ranks / self._ranks[0], 1))
        above = np.log(np.minimum((top - ranks) / (top - self._ranks[-1]), 1))
        return self._at(ranks) + low * below - high * above

    def _at(self, ranks: Array | float) -> Array:
        return np.asarray(np.interp(ranks, self._ranks, self._values))


def spread_function(
    fitted: Array, residuals: Array, weights: Array, count: float
) -> Callable[[Array], Array]:
    """The residuals' relative size: a line in the fitted value if they clearly show one, or 1."""
    shares = weights / weights.sum()
    sizes = np.abs(residuals - shares @ residuals)
    centre = shares @ fitted
    x, sizes = fitted - centre, sizes / (shares @ sizes or 1)
    # Held-out fits of a constant move against their own residual, which is no trend.
    if shares @ x**2 < 4 * (shares @ residuals**2) / count:
        return np.ones_like
    # By ranks, since one far row with a large residual would otherwise hide the trend.
    products = _centred_ranks(x, shares) * _centred_ranks(sizes, shares)
    if abs(shares @ products) <= _CLEAR_TREND * np.sqrt(shares @ products**2 / count):
        return np.ones_like
    line, ends = np.array([0.0, 1.0]), np.array([x.min(), x.max()])
    for _ in range(5):
        spreads = np.maximum(np.polyval(line, x), _LEAST_SPREAD)
        line = np.polyfit(x, sizes, 1, w=np.sqrt(shares) / spreads)
    least = max(np.polyval(line, ends).min(), _LEAST_SPREAD)
    return lambda at: np.maximum(np.polyval(line, at - centre), least)


def _centred_ranks(values: Array, shares: Array) -> Array:
    """Weighted mid-ranks, from −½ to ½."""
    places = np.unique(values, return_inverse=True)[1]
    tied = np.bincount(places, shares)
    return (np.cumsum(tied) - tied / 2 - 0.5)[places]
