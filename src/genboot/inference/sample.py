"""Draws, with everything that an interval needs to know about them."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from genboot.arrays import Array

INFINITE_SHARE = 0.01  # above this, a standard deviation of the finite draws would mislead


class Ordered:
    """Quantiles of each column. NaN is left out, and ±inf counts as an extreme value."""

    def __init__(self, values: Array) -> None:
        self.sorted = np.array(values.T, order="C")
        self.sorted.sort(axis=1)
        self.counts = np.count_nonzero(~np.isnan(values), axis=0)

    def __call__(self, levels: Array | float) -> Array:
        """One quantile per column, interpolated as NumPy's default is."""
        places = np.clip(np.nan_to_num(levels), 0, 1) * np.maximum(self.counts - 1, 0)
        columns = np.arange(len(self.sorted))
        low = self.sorted[columns, np.floor(places).astype(int)]
        high = self.sorted[columns, np.ceil(places).astype(int)]
        with np.errstate(invalid="ignore"):
            between = low + (high - low) * (places % 1)
        # Between −inf and +inf, take the one on the side of the tail that was asked for.
        infinite = np.where(np.isinf(low) & (np.isfinite(high) | np.less(levels, 0.5)), low, high)
        quantiles = np.where(np.isinf(low) | np.isinf(high), infinite, between)
        return np.where(np.isnan(levels), np.nan, quantiles)


@dataclass(frozen=True)
class Inner:
    """Each outer replicate's inner draws θ**, reduced to arrays (B, q).

    Attributes:
        below: The share of θ** under the original estimate; ties count half.
        beyond: The share with `|θ** − θ*| > |θ* − θ̂|`.
        within: The share with `θ** − θ*` under `θ* − θ̂`; ties count half.
        mean: Of the finite θ**.
        standard_error: Of the finite θ**.
        n_failed: How many θ** are not finite.
    """

    below: Array
    beyond: Array
    within: Array
    mean: Array
    standard_error: Array
    n_failed: Array


@dataclass(frozen=True, eq=False)
class Sample:
    """An estimate (q,) and its draws (B, q).

    Attributes:
        resolution: (q,) differences smaller than this are rounding error.
        skewness: Of the weights.
        acceleration: (q,) for BCa, or None where it does not apply.
        withheld: (q,) marks the quantities whose draws do not show their uncertainty.
        reached: (2, q) a function's least and greatest values at points far from the estimate.
            With the draws, they estimate the range that it can take.
    """

    estimate: Array
    draws: Array
    resolution: Array
    skewness: float | None = None
    acceleration: Array | None = None
    inner: Inner | None = None
    n_inner: int = 0
    withheld: Array | None = None
    reached: Array | None = None

    @cached_property
    def usable(self) -> Array:
        """The draws, with NaN for those that are withheld."""
        return self.draws if self.withheld is None else np.where(self.withheld, np.nan, self.draws)

    @cached_property
    def quantile(self) -> Ordered:
        return Ordered(self.usable)

    def within_range(self, limits: Array) -> Array:
        """Clip limits (2, q) to the range that the quantity can take."""
        if self.reached is None:
            return limits
        low = np.fmin(np.fmin(self.reached[0], self.quantile(0.0)), self.estimate)
        high = np.fmax(np.fmax(self.reached[1], self.quantile(1.0)), self.estimate)
        return np.where(np.isinf(limits), limits, np.clip(limits, low, high))

    @cached_property
    def at_bound(self) -> Array:
        """(q,) −1 or 1 where the draws pile up at a lower or upper bound, as |θ| does near 0."""
        if self.reached is None:
            return np.zeros(len(self.estimate))
        ends = np.array([[self.quantile(abs(end - p)) for p in (0, 0.1, 0.2)] for end in (0, 1)])
        with np.errstate(invalid="ignore"):
            steps = np.abs(np.diff(ends, axis=1))
            # A bound that is only approached, as exp approaches 0, lies beyond every draw.
            seen = np.array(
                [np.fmin(ends[0, 0], self.estimate), np.fmax(ends[1, 0], self.estimate)]
            )
            attained = [[-1], [1]] * (self.reached - seen) <= 1e-12 * np.abs(seen)
            low, high = (steps[:, 0] <= 2 * steps[:, 1]) & attained
        return high * 1.0 - low

    @cached_property
    def errors(self) -> Array:
        """(B, q) the draws minus the estimate."""
        with np.errstate(invalid="ignore"):
            return self.usable - self.estimate

    @cached_property
    def constant(self) -> Array:
        """Mark the quantities whose draws are all equal."""
        with np.errstate(invalid="ignore"):
            return self.quantile(1.0) - self.quantile(0.0) <= self.resolution

    @cached_property
    def often_infinite(self) -> Array:
        """Mark the quantities whose standard error comes from quantiles."""
        return np.isinf(self.usable).mean(axis=0) > INFINITE_SHARE

    @cached_property
    def standard_error(self) -> Array:
        spread = finite_moments(self.usable)[1]
        if self.often_infinite.any():
            level = NormalDist().cdf(1)
            with np.errstate(invalid="ignore"):
                half_range = (self.quantile(level) - self.quantile(1 - level)) / 2
            half_range[np.isnan(half_range)] = np.inf
            spread = np.where(self.often_infinite, half_range, spread)
        return np.where(self.constant, 0.0, spread)

    @cached_property
    def bias(self) -> Array:
        return finite_moments(self.usable)[0] - self.estimate

    @cached_property
    def pivots(self) -> Array:
        """(B, q) the t statistics `(θ* − θ̂) / se*`, with se* from each replicate's inner draws."""
        assert self.inner is not None
        with np.errstate(all="ignore"):
            ratios = self.errors / self.inner.standard_error
        return np.where(np.isinf(self.errors), self.errors, ratios)

    def selected(self, columns: Array) -> "Sample":
        """The sample of these quantities alone."""
        inner = self.inner and Inner(*(part[:, columns] for part in vars(self.inner).values()))
        draws = self.draws[:, columns]
        draws.flags.writeable = False
        names = ("estimate", "resolution", "acceleration", "withheld", "reached")
        parts = {name: part for name in names if (part := getattr(self, name)) is not None}
        chosen = {name: part[..., columns] for name, part in parts.items()}
        return replace(self, draws=draws, inner=inner, **chosen)

    def taken(self, replicates: Array) -> "Sample":
        """The sample of these outer replicates alone."""
        inner = self.inner and Inner(*(part[replicates] for part in vars(self.inner).values()))
        return replace(self, draws=self.draws[replicates], inner=inner)


def finite_moments(values: Array) -> tuple[Array, Array]:
    """The mean and standard deviation of each column's finite values."""
    finite = np.isfinite(values)
    counts = finite.sum(axis=0)
    with np.errstate(all="ignore"):
        mean = np.where(finite, values, 0).sum(axis=0) / counts
        squares = (np.where(finite, values - mean, 0) ** 2).sum(axis=0)
        return mean, np.where(counts > 1, np.sqrt(squares / (counts - 1)), np.nan)
