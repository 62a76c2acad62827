"""The statistics that have a name, computed for many replicates at once."""

from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from genboot.arrays import Array
from genboot.inference.concordance import auc
from genboot.kernels import cached_kernel
from genboot.model.statistic.estimator import Estimator, Evaluate

_ENTRIES = 2**17  # of a temporary array
_CHUNK = 1024  # units whose sums stay in the first cache


class Named(Estimator):
    """One number, from one column or two.

    Args:
        columns: Each (n,).
        weights: (n,) the rows' own.
        size: How many individuals the rows stand for.

    Attributes:
        roles: What its columns are, if it takes two.
        undefined: When it has no value.
    """

    roles: ClassVar[str | None] = None
    undefined: ClassVar[str] = "its rows have no weight"
    row_cost: ClassVar[float] = 1.8e-9

    def __init__(self, columns: list[Array], weights: Array, size: float) -> None:
        self.columns, self.weights, self.size = columns, weights, size
        self.cost = 1e-7 + self.row_cost * len(weights)

    @cached_property
    def estimate(self) -> float:
        return float(self.on(np.zeros(len(self.weights), np.int64), 1)(np.ones((1, 1)))[0])


class Moments(Named):
    """A function of the weighted means of products of the columns' powers.

    Attributes:
        powers: Of each column, in each product.
    """

    powers: ClassVar[tuple[tuple[int, ...], ...]]
    sums_by_unit = True

    def value(self, *means: Array) -> Array:
        """The statistic, from the means of the products, whose columns are less their `origins`."""
        raise NotImplementedError

    def slopes(self, *means: float) -> list[float]:
        """The derivatives of `value`."""
        raise NotImplementedError

    @cached_property
    def origins(self) -> list[float]:
        """Typical values. Measuring from them keeps the digits of a column far from zero."""
        return [np.median(column[:: 1 + len(column) // 1000]) for column in self.columns]

    def product(self, powers: tuple[int, ...]) -> Array:
        """(n,) weighted."""
        values = self.weights.copy()
        for column, origin, power in zip(self.columns, self.origins, powers, strict=True):
            if power:
                values *= (column - origin) ** power
        return values

    def on(self, labels: Array, count: int) -> Evaluate:
        products = [(0,) * len(self.columns), *self.powers]
        sums = np.array([np.bincount(labels, self.product(each), count) for each in products])
        return partial(self._evaluate, sums)

    @np.errstate(all="ignore")
    def _evaluate(self, sums: Array, weights: Array) -> Array:
        totals = weighted_sums(weights, sums)
        return self.value(*totals[1:] / totals[0])

    def influence(self) -> Array:
        total, values = self.weights.sum(), np.zeros(len(self.weights))
        means = [self.product(each).sum() / total for each in self.powers]
        with np.errstate(all="ignore"):
            slopes = np.nan_to_num(self.slopes(*means), posinf=0, neginf=0)
        for powers, mean, slope in zip(self.powers, means, slopes, strict=True):
            values += slope / total * (self.product(powers) - mean * self.weights)
        return values[:, None]


class Mean(Moments):
    powers = ((1,),)

    def value(self, *means: Array) -> Array:
        return self.origins[0] + means[0]

    def slopes(self, *means: float) -> list[float]:
        return [1.0]


class StandardDeviation(Moments):
    """With R's factor `n / (n − 1)` on the variance, where n is that of the data."""

    undefined = "it needs two rows"
    bounds = (0.0, np.inf)
    powers = ((1,), (2,))

    def value(self, *means: Array) -> Array:
        return np.sqrt(_variance(*means) * self.size / (self.size - 1))

    def slopes(self, *means: float) -> list[float]:
        slope = self.value(*map(np.array, means)) / _variance(*means) / 2
        return [-2 * means[0] * float(slope), float(slope)]


class Ratio(Moments):
    roles = "the numerator and the denominator"
    undefined = "the denominator's mean is 0"
    powers = ((1, 0), (0, 1))

    @cached_property
    def origins(self) -> list[float]:
        return [0.0, 0.0]  # so that a denominator of zeros is exactly 0

    def value(self, *means: Array) -> Array:
        return means[0] / means[1]

    def slopes(self, *means: float) -> list[float]:
        return [1 / means[1], -means[0] / means[1] ** 2]


class Correlation(Moments):
    """Pearson's."""

    roles = "the two variables"
    undefined = "a column is constant"
    bounds = (-1.0, 1.0)
    powers = ((1, 0), (0, 1), (2, 0), (0, 2), (1, 1))

    def value(self, *means: Array) -> Array:
        x, y, xx, yy, xy = means
        spreads = np.sqrt(_variance(x, xx)) * np.sqrt(_variance(y, yy))
        return np.where(spreads > 0, np.clip((xy - x * y) / spreads, -1, 1), np.nan)

    def slopes(self, *means: float) -> list[float]:
        x, y, xx, yy, xy = means
        by_xy = 1 / np.sqrt(xx - x * x) / np.sqrt(yy - y * y)
        by_xx, by_yy = -(xy - x * y) * by_xy / 2 / np.array([xx - x * x, yy - y * y])
        return [-y * by_xy - 2 * x * by_xx, -x * by_xy - 2 * y * by_yy, by_xx, by_yy, by_xy]


def _variance(mean: Array | float, square: Array | float) -> Array:
    """Exactly 0 where all that is left is rounding error."""
    variance = square - mean**2
    return np.where(variance <= 1e-14 * square, 0.0, variance)


class Median(Named):
    """Where the weight below equals the weight above, it is midway between the two values."""

    sums_by_unit = True

    @cached_property
    def _order(self) -> Array:
        order = np.argsort(self.columns[0])
        return order[self.weights[order] > 0]

    def on(self, labels: Array, count: int) -> Evaluate:
        """A replicate's median is near the data's, so only the rows between the two are read."""
        labels, own = labels[self._order], self.weights[self._order]
        middle = int(np.searchsorted(own.cumsum(), own.sum() / 2))
        sums = np.array([np.bincount(labels[:end], own[:end], count) for end in (None, middle)])
        # Weights in single precision are rounded, but one individual must still break a tie.
        slack = np.clip(0.1 / self.size, 1e-13, 2e-7)
        rows = self.columns[0][self._order], own, labels, middle, slack
        return partial(_median_of, sums.astype(float), rows)

    def influence(self) -> Array:
        """`sign(x − m) / 2f`, with the density f from two quantiles (Siddiqui 1960)."""
        x, shares = self.columns[0], self.weights / self.weights.sum()
        reach = min(0.45, self.size**-0.5)
        places = np.searchsorted(shares[self._order].cumsum(), [0.5 - reach, 0.5 + reach])
        low, high = x[self._order[places]]
        width = high - low or 1e-3 * np.ptp(x)  # among many ties, the median seldom moves
        signs = np.sign(x - self.estimate)
        return (shares * (signs - shares @ signs) * width / (4 * reach))[:, None]


def _median_of(sums: Array, rows: tuple[Array, Array, Array, int, float], weights: Array) -> Array:
    return _walked_to_median(weights, weighted_sums(weights, sums), *rows)


class AreaUnderCurve(Named):
    """The chance that an event scores above a non-event."""

    roles = "the outcome and the score"
    undefined = "the outcome is constant"
    bounds = (0.0, 1.0)
    row_cost = 4e-9

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.columns[1])

    def on(self, labels: Array, count: int) -> Evaluate:
        rows = (values[self._order] for values in (*self.columns, self.weights, labels))
        return partial(_auc_of, np.arange(len(labels)), *rows)

    def influence(self) -> Array:
        """From each row's placement among the other class (DeLong and others 1988)."""
        (outcome, score), values = self.columns, np.zeros(len(self.weights))
        rank = np.unique(score, return_inverse=True)[1]
        for own, other, sign in ((outcome, 1 - outcome, 1), (1 - outcome, outcome, -1)):
            tied = np.bincount(rank, self.weights * other) / (self.weights @ other)
            placement = 0.5 + sign * (tied.cumsum() - tied / 2 - 0.5)
            values += self.weights * own * (placement[rank] - self.estimate) / (self.weights @ own)
        return values[:, None]


def _auc_of(
    order: Array, outcome: Array, score: Array, own: Array, labels: Array, weights: Array
) -> Array:
    blocks = np.array_split(weights, min(len(weights), 1 + len(weights) * len(own) // _ENTRIES))
    return np.concatenate(
        [auc(outcome, score, block.take(labels, 1, mode="wrap") * own, order) for block in blocks]
    )


NAMED: dict[str, type[Named]] = {
    "mean": Mean,
    "median": Median,
    "sd": StandardDeviation,
    "correlation": Correlation,
    "ratio": Ratio,
    "auc": AreaUnderCurve,
}


@cached_kernel(fastmath={"reassoc", "contract"})
def weighted_sums(weights: Array, values: Array) -> Array:
    """(q, B) `values @ weights.T` in float64, with no copy of weights in single precision."""
    sums = np.zeros((len(values), len(weights)))
    for first in range(0, weights.shape[1], _CHUNK):
        for b in range(len(weights)):
            own = weights[b, first : first + _CHUNK]
            for j in range(len(values)):
                column, total = values[j, first : first + _CHUNK], 0.0
                for i in range(len(own)):
                    total += own[i] * column[i]
                sums[j, b] += total
    return sums


@cached_kernel()
def _walked_to_median(
    weights: Array, sums: Array, x: Array, own: Array, labels: Array, middle: int, slack: float
) -> Array:
    """From the sorted rows, and each replicate's weight in all and below row `middle`."""
    medians = np.full(len(weights), np.nan)
    for b, drawn in enumerate(weights):
        if sums[0, b] == 0:
            continue
        short, over = sums[0, b] * (0.5 - slack), sums[0, b] * (0.5 + slack)
        i, below = middle, sums[1, b]
        while i > 0 and below >= short:
            i -= 1
            below -= drawn[labels[i]] * own[i]
        while i < len(x) and below < short:
            below += drawn[labels[i]] * own[i]
            i += 1
        lower = x[i - 1]
        while i < len(x) and below <= over:
            below += drawn[labels[i]] * own[i]
            i += 1
        medians[b] = (lower + x[i - 1]) / 2
    return medians
