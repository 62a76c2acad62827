"""Confidence intervals: one class for each kind, each a pure function of a `Sample`.

θ̂ is the estimate, θ* a draw, θ** an inner draw and Q the quantile function of θ*. Formulas give
the limit at level p. `alpha` is one minus the confidence level, and may differ by quantity.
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
    needs_acceleration = False
    needs_widening = False
    has_tails = False  # whether it has limits at levels more extreme than the draws resolve
    among_draws = False  # whether its limits are quantiles of the draws, so any scale will do

    def __init__(
        self, sample: Sample, mean: Callable[[Array], Array] | None = None, extended: bool = False
    ) -> None:
        """`mean` is the inverse link, for limits that are formed on the link's scale.

        If `extended`, a widened level that lies past the last draw moves its limit past it too.
        """
        self.sample, self.mean, self.extended = sample, mean, extended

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
        with np.errstate(all="ignore"):
            if alternative == "two-sided":
                limits = np.array(self.two_sided(alpha))
            else:
                upper = (alternative == "less") == _is_increasing(self.mean)
                limits = np.array([self.limit(1 - alpha if upper else alpha)] * 2)
            limits = sample.within_range(np.where(sample.constant, sample.quantile(0.5), limits))
            limits = limits if self.mean is None else np.sort(self.mean(limits), axis=0)
        if alternative == "less":
            limits[0] = -np.inf
        elif alternative == "greater":
            limits[1] = np.inf
        return limits


def _is_increasing(mean: Callable[[Array], Array] | None) -> bool:
    return mean is None or bool(np.diff(mean(np.array([1.0, 2.0])))[0] > 0)


class Percentile(Interval):
    """The percentile interval, `Q(p)` (Efron 1981)."""

    among_draws = True

    def limit(self, level: Array) -> Array:
        return self.sample.quantile(level)


class Basic(Interval):
    """The basic interval, `2θ̂ − Q(1 − p)` (Davison and Hinkley 1997)."""

    def limit(self, level: Array) -> Array:
        return 2 * self.sample.estimate - self.sample.quantile(1 - level)


class Normal(Interval):
    """Normal limits, `θ̂ + Φ⁻¹(p) · se`, with no bias correction (Efron and Tibshirani 1993)."""

    has_tails = True

    def limit(self, level: Array) -> Array:
        return self.sample.estimate + ndtri(level) * self.sample.standard_error


class Student(Interval):
    """Student's limits, `θ̂ + t(p) · se`, on a survey design's degrees of freedom."""

    has_tails = True
    needs_widening = True

    def limit(self, level: Array) -> Array:
        sample = self.sample
        assert sample.widening is not None
        return sample.estimate + sample.widening.widened(ndtri(level)) * sample.standard_error


class BCa(Interval):
    """The bias-corrected and accelerated interval (Efron 1987).

    The limit is `Q(Φ(z₀ + z / (1 − a z)))`, where `z = z₀ + Φ⁻¹(p)`,
    `z₀ = Φ⁻¹(share of θ* below θ̂)` and a is the acceleration.
    """

    needs_acceleration = True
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
        correction = (sample.skewness - 1) * sample.acceleration
        bias = np.where(np.isfinite(bias), bias - correction / 2, np.nan)
        return bias, sample.acceleration - correction

    def limit(self, level: Array) -> Array:
        return self.sample.quantile(self._level(level, *self._constants))

    def _level(self, level: Array, bias: Array, acceleration: Array) -> Array:
        z = bias + ndtri(level)
        # A negative denominator would send the limit to the opposite tail.
        adjusted = ndtr(bias + z / np.maximum(1 - acceleration * z, 0))
        # BCa assumes that some transformation makes the draws normal. That fails when they pile up
        # at a bound, so there the correction may only widen the interval.
        side = self.sample.at_bound
        widest = np.where(level > 0.5, np.fmax(adjusted, level), np.fmin(adjusted, level))
        return np.where(side != 0, widest, adjusted)


class Widened(BCa):
    """BCa, widened from normal quantiles z to `r · t`, with Student's t and the widening's ratio r.

    The limits are stretched about θ̂ by `r t / z`. Or else they are taken at the level `Φ(r t)`, as
    in the expanded percentile interval (Hesterberg 2015).
    """

    among_draws = False
    needs_widening = True

    def limit(self, level: Array) -> Array:
        sample, widening = self.sample, self.sample.widening
        assert widening is not None
        constants = widening.trust * np.nan_to_num(self._constants)
        z = np.where(level == 0.5, 1e-6, ndtri(level))
        wider = widening.widened(z)
        if widening.by_tails:
            corrected = self._level(ndtr(wider.clip(-8, 8)), *constants)
            found = _finite(sample, corrected, level)
            if not self.extended:
                return found
            last = -ndtri(1 / (sample.quantile.counts + 1))
            stretch = np.abs(ndtri(corrected)).clip(max=8) / last * np.fmax(np.abs(wider) / 8, 1)
            past = (stretch > 1) & ((found - sample.estimate) * z > 0)
            return np.where(past, sample.estimate + (found - sample.estimate) * stretch, found)
        gap = _finite(sample, self._level(level, *constants), level) - sample.estimate
        return sample.estimate + gap * np.where(gap * z > 0, wider / z, 1)


def _finite(sample: Sample, corrected: Array, nominal: Array) -> Array:
    """Quantiles that stop at the last finite draw, if the nominal one is finite."""
    found = sample.quantile(corrected)
    if (beyond := np.isinf(found)).any():
        finite = np.where(np.isinf(sample.usable), np.nan, sample.usable)
        last = np.where(found > 0, np.fmax.reduce(finite), np.fmin.reduce(finite))
        return np.where(beyond & np.isfinite(sample.quantile(nominal)), last, found)
    return found


class Studentized(Interval):
    """The bootstrap-t interval, `θ̂ − T(1 − p) · se` (Efron 1981; Hall 1988).

    T is the quantile function of `(θ* − θ̂) / se*`, with se* from the replicate's inner draws.
    """

    needs_inner = True

    @cached_property
    def _pivot(self) -> Ordered:
        return Ordered(self.sample.pivots)

    def limit(self, level: Array) -> Array:
        return self.sample.estimate - self._pivot(1 - level) * self.sample.standard_error


class Calibrated(Interval):
    """The percentile interval, calibrated by a double bootstrap (Beran 1987; Loh 1987).

    Let u be the share of a replicate's θ** below θ̂. The limits are `Q(g)` and `Q(1 − g)`, where g
    is the alpha quantile of `min(u, 1 − u)`. A one-sided limit is Q at the p quantile of u.
    """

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


class GuardedCalibrated(Calibrated):
    """The calibrated interval of `n_inner="auto"`, which has few inner draws.

    It reaches out to the widened interval at a level that they cannot resolve, or at a bound. With
    `centred`, the limits are `Q(Φ(2z₀ ± c))`, where c is the `1 − alpha` quantile of
    `|Φ⁻¹(u) − 2z₀|`: equal tails about a biased centre would be needlessly wide.
    """

    among_draws = False

    @cached_property
    def _scores(self) -> tuple[Array, Ordered, Ordered]:
        sample = self.sample
        assert sample.inner is not None
        assert sample.widening is not None
        scores = ndtri(sample.inner.below.clip(self._least, 1 - self._least))
        ordered, bias = Ordered(scores), np.nan_to_num(self._widened._constants[0])
        # A true bias repeats itself at the inner level. The lopsided draws of a weak ratio do not.
        repeated = np.median([0 * bias, bias, np.nan_to_num(ordered(0.5)) - bias], axis=0)
        centre = 2 * repeated * sample.widening.centred
        return centre, ordered, Ordered(np.abs(scores - centre))

    @cached_property
    def _widened(self) -> Widened:
        return Widened(self.sample, extended=self.extended)

    @property
    def _least(self) -> float:
        return 0.5 / self.sample.n_inner

    def limit(self, level: Array) -> Array:
        below = self._below[0](level)
        resolved = np.minimum(below, 1 - below) >= self._least
        return self._guarded(self._scores[1](level), level, resolved)

    def two_sided(self, alpha: Array) -> tuple[Array, Array]:
        centre, _, distances = self._scores
        reach, resolved = distances(1 - alpha), self._below[1](alpha) >= self._least
        return (
            self._guarded(centre - reach, alpha / 2, resolved),
            self._guarded(centre + reach, 1 - alpha / 2, resolved),
        )

    def calibrated_alpha(self, alpha: Array, alternative: str) -> Array:
        if alternative != "two-sided":
            return np.maximum(super().calibrated_alpha(alpha, alternative), self._least)
        centre, _, distances = self._scores
        return ndtr(centre - distances(1 - alpha)) + ndtr(-centre - distances(1 - alpha))

    def _guarded(self, score: Array, level: Array, resolved: Array) -> Array:
        found = _finite(self.sample, ndtr(score), level)
        resolved = resolved & (self.sample.at_bound == 0)  # ties there would pass for coverage
        if resolved.all():
            return found
        wider = self._widened.limit(level)
        outer = np.where(level > 0.5, np.fmax(found, wider), np.fmin(found, wider))
        return np.where(resolved, found, outer)


class Symmetric(Interval):
    """The symmetric interval (Hall 1988), calibrated by a double bootstrap (Beran 1987).

    The limits are θ̂ ± the `1 − γ` quantile of `|θ* − θ̂|`, where γ is the alpha quantile of the
    share of θ** with `|θ** − θ*| > |θ* − θ̂|`. One-sided limits calibrate the signed difference.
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
        half_width = distance(1 - beyond(alpha))
        return self.sample.estimate - half_width, self.sample.estimate + half_width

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
    "widened": Widened,
    "t": Student,
}


def monte_carlo_error(interval: Interval, alpha: float, alternative: str) -> Array:
    """(2, q) each limit's standard deviation over 200 resamples of the replicates themselves."""
    sample, rng = interval.sample, np.random.default_rng(0)
    kinds = (type(interval)(sample.resampled(rng), interval.mean) for _ in range(200))
    limits = np.array([kind(alpha, alternative) for kind in kinds])
    with np.errstate(invalid="ignore"):
        spread = np.where(np.isinf(limits).any(axis=0), np.inf, limits.std(axis=0, ddof=1))
    return np.where((limits == limits[0]).all(axis=0), 0.0, spread)


def simultaneous_band(sample: Sample, alpha: float) -> Array:
    """The sup-t band (2, q), `θ̂ ± c · se` (Montiel Olea and Plagborg-Møller 2019).

    c is the `1 − alpha` quantile of the largest `|θ* − θ̂| / se` over the quantities. After a
    double bootstrap each replicate uses its own standard errors. A widening turns c into `r · t`.
    """
    spread = sample.standard_error
    varying = (spread > 0) & np.isfinite(spread)
    with np.errstate(all="ignore"):
        # A replicate that lacks a curve's first events has no standard error there.
        inner = sample.inner and not (sample.widening and np.isinf(sample.pivots[:, varying]).any())
        # A bias grows with the standard error, so dividing by that would hide it.
        pivoted = inner and not (sample.widening and sample.widening.centred)
        sizes = np.abs(sample.pivots if pivoted else sample.errors / spread)[:, varying]
        largest = np.fmax.reduce(sizes, axis=1, initial=np.nan)
        critical = Ordered(largest[:, None])(1 - alpha)
        # The draws of quantiles already overstate their spread, so their bands need no widening.
        widening = sample.widening
        if widening and not inner and (widening.centred or not widening.by_tails):
            critical = widening.widened(critical.clip(max=8)) + (critical - 8).clip(0)
        half_width = np.where(varying, critical * spread, spread)
    return sample.within_range(
        np.array([sample.estimate - half_width, sample.estimate + half_width])
    )
