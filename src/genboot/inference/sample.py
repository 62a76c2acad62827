"""Draws, with everything that an interval needs to know about them."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtr, stdtrit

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
    """The inner draws θ** of the first b outer replicates, reduced to arrays (b, q).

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


@dataclass(frozen=True)
class Widening:
    """How much the draws understate each quantity's uncertainty, because the units are few.

    Attributes:
        df: (q,) the degrees of freedom of its standard error.
        ratio: (q,) what that standard error should be multiplied by.
        trust: (2, q) the shares of BCa's bias correction and acceleration that are used.
        by_tails: Whether to move limits along the draws, rather than stretch them.
        centred: Whether to centre a calibration on the bias.
    """

    df: Array
    ratio: Array
    trust: Array
    by_tails: bool = False
    centred: bool = False

    def widened(self, z: Array) -> Array:
        """Turn normal quantiles into Student's, times the ratio."""
        return -np.sign(z) * self.ratio * stdtrit(self.df, ndtr(-np.abs(z)))

    def mixed(self, errors: Array) -> Array:
        """Turn nearly normal errors (B, q) into those of a multivariate t."""
        df, places = np.round(self.df, 1), np.random.default_rng(0).permutation(len(errors))
        distinct, which = np.unique(df, return_inverse=True)
        squares = chdtri(distinct, np.linspace(0, 1, 201)[1::2, None]) / distinct
        return errors * self.ratio / np.sqrt(squares)[places % 100][:, which]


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
        widening: Where `n_inner="auto"` found that plain intervals would cover too seldom.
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
    widening: Widening | None = None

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

    @property
    def null_errors(self) -> Array:
        """(·, q) draws of the estimate less the truth, for tests of several quantities."""
        return self.widening.mixed(self.errors) if self.widening else self.errors

    def covariance(self) -> Array:
        """(q, q), each pair from the replicates where both are finite."""
        return pd.DataFrame(np.where(np.isinf(self.usable), np.nan, self.usable)).cov().to_numpy()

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
        """(b, q) the t statistics `(θ* − θ̂) / se*`, with se* from each replicate's inner draws."""
        assert self.inner is not None
        errors = self.errors[: len(self.inner.mean)]
        with np.errstate(all="ignore"):
            return np.where(np.isinf(errors), errors, errors / self.inner.standard_error)

    def selected(self, columns: Array) -> Sample:
        """The sample of these quantities alone."""
        inner = self.inner and Inner(*(part[:, columns] for part in vars(self.inner).values()))
        draws = self.draws[:, columns]
        draws.flags.writeable = False
        names = ("estimate", "resolution", "acceleration", "withheld", "reached")
        parts = {name: part for name in names if (part := getattr(self, name)) is not None}
        chosen = {name: part[..., columns] for name, part in parts.items()}
        if wider := self.widening:
            own = wider.df[columns], wider.ratio[columns], wider.trust[:, columns]
            wider = Widening(*own, wider.by_tails, wider.centred)
        return replace(self, draws=draws, inner=inner, widening=wider, **chosen)

    def resampled(self, rng: np.random.Generator) -> Sample:
        """A resample of the outer replicates, in which as many have inner ones."""
        count = len(self.draws)
        first = len(self.inner.mean) if self.inner else count
        nested = rng.integers(first, size=first)
        rest = rng.integers(first, count, count - first)
        inner = self.inner and Inner(*(part[nested] for part in vars(self.inner).values()))
        return replace(self, draws=self.draws[np.append(nested, rest)], inner=inner)


def finite_moments(values: Array) -> tuple[Array, Array]:
    """The mean and standard deviation of each column's finite values."""
    finite = np.isfinite(values)
    counts = finite.sum(axis=0)
    with np.errstate(all="ignore"):
        mean = np.where(finite, values, 0).sum(axis=0) / counts
        squares = (np.where(finite, values - mean, 0) ** 2).sum(axis=0)
        return mean, np.where(counts > 1, np.sqrt(squares / (counts - 1)), np.nan)
