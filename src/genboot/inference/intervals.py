"""Confidence intervals: one small class a kind, each a pure function of a `Sample`.

`alpha` is one less the confidence level, and may differ by quantity.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from genboot.arrays import Array
from genboot.inference.sample import Ordered, Sample

ALTERNATIVES = ("two-sided", "less", "greater")


class Interval:
    """A kind of interval. Most are two one-sided limits."""

    needs_inner = False
    has_tails = False  # whether its levels go on beyond the draws
    among_draws = False  # whether its limits are quantiles of the draws, and so on any scale

    def __init__(self, sample: Sample, mean: Callable[[Array], Array] | None = None) -> None:
        """`mean` takes limits that are formed on a link's scale to the response's."""
        self.sample, self.mean = sample, mean

    def limit(self, level: Array) -> Array:
        """The upper confidence limit at `level`, which is the lower one at `1 − level`."""
        raise NotImplementedError

    def two_sided(self, alpha: Array) -> tuple[Array, Array]:
        return self.limit(alpha / 2), self.limit(1 - alpha / 2)

    def calibrated_alpha(self, alpha: Array, alternative: str) -> Array | None:
        """The nominal alpha whose interval misses with probability `alpha`, if it is calibrated."""
        return None

    def __call__(self, alpha: Array | float, alternative: str = "two-sided") -> Array:
        """Limits (2, q). As in SciPy, "less" gives an upper limit and "greater" a lower one."""
        sample = self.sample
        alpha = np.broadcast_to(alpha, sample.estimate.shape)
        endless = np.full(alpha.shape, np.inf)
        with np.errstate(all="ignore"):
            if alternative == "two-sided":
                limits = np.array(self.two_sided(alpha))
            else:
                upper = (alternative == "less") == _is_increasing(self.mean)
                limits = np.array([self.limit(1 - alpha if upper else alpha)] * 2)
            limits = sample.within_range(np.where(sample.constant, sample.quantile(0.5), limits))
            limits = limits if self.mean is None else np.sort(self.mean(limits), axis=0)
        if alternative != "two-sided":
            limits[int(alternative == "greater")] = (
                endless if alternative == "greater" else -endless
            )
        return limits


def _is_increasing(mean: Callable[[Array], Array] | None) -> bool:
    return mean is None or bool(np.diff(mean(np.array([1.0, 2.0])))[0] > 0)


class Percentile(Interval):
    """Quantiles of the draws."""

    among_draws = True

    def limit(self, level: Array) -> Array:
        return self.sample.quantile(level)


class Basic(Interval):
    """The draws' quantiles, reflected about the estimate."""

    def limit(self, level: Array) -> Array:
        return 2 * self.sample.estimate - self.sample.quantile(1 - level)


class Normal(Interval):
    """The estimate, plus or minus so many standard errors."""

    has_tails = True

    def limit(self, level: Array) -> Array:
        return self.sample.estimate + ndtri(level) * self.sample.standard_error


class BCa(Interval):
    """Percentiles, corrected for median bias and for skewness."""

    among_draws = True

    @cached_property
    def _constants(self) -> tuple[Array, Array]:
        sample = self.sample
        assert sample.acceleration is not None
        assert sample.skewness is not None
        errors, tie = sample.errors, sample.resolution
        below = (errors < -tie).sum(axis=0) + (errors <= tie).sum(axis=0)
        bias = ndtri(below / (2 * sample.quantile.counts))
        # The textbook formula assumes weights of skewness 1. Matching the Cornish–Fisher expansion
        # of the draws' quantiles gives these constants for any other.
        surplus = (sample.skewness - 1) * sample.acceleration
        bias = np.where(np.isfinite(bias), bias - surplus / 2, np.nan)
        return bias, sample.acceleration - surplus

    def limit(self, level: Array) -> Array:
        bias, acceleration = self._constants
        z = bias + ndtri(level)
        # Past its pole the formula would jump to the other tail.
        moved = ndtr(bias + z / np.maximum(1 - acceleration * z, 0))
        # The correction assumes that some transformation makes the draws normal. At a bound none
        # does, and it would shrink the interval onto the bound.
        side = self.sample.at_bound
        widest = np.where(level > 0.5, np.fmax(moved, level), np.fmin(moved, level))
        return self.sample.quantile(np.where(side != 0, widest, moved))


class Studentized(Interval):
    """The bootstrap-t, with each replicate's standard error from its inner draws."""

    needs_inner = True

    @cached_property
    def _pivot(self) -> Ordered:
        return Ordered(self.sample.pivots)

    def limit(self, level: Array) -> Array:
        return self.sample.estimate - self._pivot(1 - level) * self.sample.standard_error


class Calibrated(Interval):
    """Percentiles at the level that covered the estimate in the right share of inner bootstraps."""

    among_draws = True
    needs_inner = True

    @cached_property
    def _below(self) -> tuple[Ordered, Ordered]:
        assert self.sample.inner is not None
        below = self.sample.inner.below
        return Ordered(below), Ordered(np.minimum(below, 1 - below))

    def limit(self, level: Array) -> Array:
        return self.sample.quantile(self._below[0](level))

    def two_sided(self, alpha: Array) -> tuple[Array, Array]:
        tail = self._below[1](alpha)
        return self.sample.quantile(tail), self.sample.quantile(1 - tail)

    def calibrated_alpha(self, alpha: Array, alternative: str) -> Array:
        if alternative == "two-sided":
            return 2 * self._below[1](alpha)
        return self._below[0](alpha) if alternative == "greater" else 1 - self._below[0](1 - alpha)


class Symmetric(Interval):
    """The estimate, plus or minus a calibrated quantile of the draws' distance from it.

    Its one-sided limits calibrate the signed distance in the same way.
    """

    needs_inner = True

    @cached_property
    def _ordered(self) -> tuple[Ordered, Ordered, Ordered]:
        inner = self.sample.inner
        assert inner is not None
        return Ordered(inner.within), Ordered(inner.beyond), Ordered(np.abs(self.sample.errors))

    def limit(self, level: Array) -> Array:
        return 2 * self.sample.estimate - self.sample.quantile(self._ordered[0](1 - level))

    def two_sided(self, alpha: Array) -> tuple[Array, Array]:
        _, beyond, distance = self._ordered
        reach = distance(1 - beyond(alpha))
        return self.sample.estimate - reach, self.sample.estimate + reach

    def calibrated_alpha(self, alpha: Array, alternative: str) -> Array:
        within, beyond, _ = self._ordered
        if alternative == "two-sided":
            return beyond(alpha)
        return within(alpha) if alternative == "less" else 1 - within(1 - alpha)


KINDS: dict[str, type[Interval]] = {
    "percentile": Percentile,
    "basic": Basic,
    "normal": Normal,
    "bca": BCa,
    "studentized": Studentized,
    "calibrated": Calibrated,
    "symmetric": Symmetric,
}


def monte_carlo_error(interval: Interval, alpha: float, alternative: str) -> Array:
    """(2, q) each limit's standard deviation over 200 resamples of the replicates themselves."""
    sample, rng = interval.sample, np.random.default_rng(0)
    picks = (rng.integers(len(sample.draws), size=len(sample.draws)) for _ in range(200))
    limits = np.array(
        [type(interval)(sample.taken(rows), interval.mean)(alpha, alternative) for rows in picks]
    )
    with np.errstate(invalid="ignore"):
        spread = np.where(np.isinf(limits).any(axis=0), np.inf, limits.std(axis=0, ddof=1))
    return np.where((limits == limits[0]).all(axis=0), 0.0, spread)


def simultaneous_band(sample: Sample, alpha: float) -> Array:
    """Limits (2, q) that hold together: the estimate ± a quantile of the largest |t|.

    After a double bootstrap each replicate's t uses its own standard errors.
    """
    spread = sample.standard_error
    varying = (spread > 0) & np.isfinite(spread)
    with np.errstate(all="ignore"):
        sizes = np.abs(sample.pivots if sample.inner else sample.errors / spread)[:, varying]
        largest = np.fmax.reduce(sizes, axis=1, initial=np.nan)
        reach = np.where(varying, Ordered(largest[:, None])(1 - alpha) * spread, spread)
    return sample.within_range(np.array([sample.estimate - reach, sample.estimate + reach]))
