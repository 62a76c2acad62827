"""The ways of drawing weights. A subclass of `Scheme` with a `name` is one that users can ask for.

Within strata every scheme keeps each stratum's total, and gives a weighted total the variance
`n_h / (n_h − 1)` times the stratum's sum of squares (Rao and Wu 1988).

These schemes use the generator's raw bits alone, since NumPy may change its distributions. Each
imports its kernels when it draws, so that a job loads no others.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.limits import require_count
from genboot.weights.units import Units

SCHEMES: dict[str, type[Scheme]] = {}


@dataclass(frozen=True)
class Scheme:
    """A distribution of weights with mean 1."""

    name: ClassVar[str]
    skewness: ClassVar[float | None] = 1.0  # None where BCa's theory does not hold
    nests: ClassVar[bool] = False  # whether it can draw the inner level of a double bootstrap
    drops_units: ClassVar[bool] = True
    exchangeable: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)
        SCHEMES[cls.name] = cls

    def check(self, units: Units) -> None:
        """Refuse a sampling design that the scheme cannot serve."""

    def draw(self, rng: np.random.Generator, units: Units, size: int) -> Array:
        """Return (size, U) total weights, with mean `units.copies`."""
        raise NotImplementedError

    def draw_inner(self, rng: np.random.Generator, units: Units, size: int, outer: Array) -> Array:
        """Return (size, U) total weights with mean `outer`, for a scheme that nests."""
        raise NotImplementedError

    def takes_keys(self, units: Units) -> bool:
        """Whether it has `fill`, which draws many streams' weights from the first bits of each."""
        return False


@dataclass(frozen=True)
class Multinomial(Scheme):
    """The classical bootstrap, `w ~ Multinomial(n; 1/n, …, 1/n)` (Efron 1979).

    A stratum draws `n_h − 1` units and scales their counts by `n_h / (n_h − 1)` (Rao and Wu 1988).
    """

    name = "multinomial"
    nests = True

    def draw(self, rng: np.random.Generator, units: Units, size: int) -> Array:
        return self._resample(rng, units, size, units.copies, units.sizes)

    def draw_inner(self, rng: np.random.Generator, units: Units, size: int, outer: Array) -> Array:
        present = np.rint(outer / units.inflation).astype(np.int64)
        return self._resample(rng, units, size, present, units.sizes - units.stratified)

    def takes_keys(self, units: Units) -> bool:
        own = (type(self).draw, type(self).draw_inner) == (Multinomial.draw, Multinomial.draw_inner)
        return own and not (units.stratified or units.repeated)

    def fill(self, keys: Array, units: Units, outers: Array | None, out: Array) -> None:
        """`draw` for each key, into `out` (k, size, U), or `draw_inner` of `outers` (k, U)."""
        from genboot.weights.counts import draw_counts

        pools: Array = np.empty((len(keys), 0), np.uint32)
        if outers is not None:
            labels = np.tile(np.arange(units.count, dtype=np.uint32), len(outers))
            pools = labels.repeat(outers.astype(np.int64).ravel()).reshape(outers.shape)
        draw_counts(keys, pools, units.bounds, 0, out)

    def _resample(
        self, rng: np.random.Generator, units: Units, size: int, present: Array, totals: Array
    ) -> Array:
        from genboot.weights.counts import draw_counts

        bits, fewer = rng.bit_generator, int(units.stratified)
        if totals.sum() <= 16 * units.count:
            counts = np.empty((size, units.count), np.float32)
            pool = np.zeros(0, np.uint32)
            if present is not units.copies or units.repeated:
                pool = np.arange(units.count, dtype=np.uint32).repeat(present)
            ends = np.concatenate([[0], totals.cumsum()])
            draw_counts(bits.random_raw(1), pool[None], ends, fewer, counts[None])
        else:  # with large frequencies, one binomial draw a unit is cheaper than one an individual
            from genboot.weights.discrete import multinomial

            chances = present / units.stratum_totals(present)[units.stratum]
            counts = multinomial(bits, chances, units.bounds, totals - fewer, size)
        return counts * (units.sizes / (totals - 1))[units.stratum] if fewer else counts


@dataclass(frozen=True)
class Dirichlet(Scheme):
    """The Bayesian bootstrap, `w ~ n · Dirichlet(1, …, 1)` (Rubin 1981).

    Applied to a likelihood, it is the weighted likelihood bootstrap (Newton and Raftery 1994).
    """

    name = "dirichlet"
    skewness = 2.0
    nests = True
    drops_units = False

    def draw(self, rng: np.random.Generator, units: Units, size: int) -> Array:
        from genboot.weights.continuous import exponential

        if units.stratified or units.repeated:
            return self.draw_inner(rng, units, size, units.copies)
        weights = exponential(rng.bit_generator, size * units.count).reshape(size, -1)
        weights += np.float32(2**-25)  # float32 rounds one draw in ten million to zero
        weights *= units.count / weights.sum(axis=1, keepdims=True)
        return weights

    def draw_inner(self, rng: np.random.Generator, units: Units, size: int, outer: Array) -> Array:
        from genboot.weights.continuous import gamma

        sizes = units.sizes[units.stratum].astype(float)  # as integers, the product can overflow
        shape = outer * (sizes - 2) / sizes if units.stratified else outer
        weights = gamma(rng.bit_generator, shape.astype(float), size)
        if units.stratified and units.sizes.min() == 2:
            # Only (2, 0) and (0, 2) give two units the variance that they need.
            weights = np.where(sizes == 2, Multinomial().draw(rng, units, size), weights)
        scale = units.sizes / units.stratum_totals(weights)
        weights *= scale[:, units.stratum] if units.stratified else scale
        return weights


@dataclass(frozen=True)
class Poisson(Scheme):
    """Independent `w ~ Poisson(1)` (Hanley and MacGibbon 2006), or multinomial within strata."""

    name = "poisson"

    def draw(self, rng: np.random.Generator, units: Units, size: int) -> Array:
        from genboot.weights.discrete import poisson

        if units.stratified:
            return Multinomial().draw(rng, units, size)
        means = units.copies if units.repeated else np.ones(units.count, np.int64)
        return poisson(rng.bit_generator, means, size)


@dataclass(frozen=True)
class Mammen(Scheme):
    """Two positive values with mean, variance and skewness 1 (Mammen 1993).

    A weight is `(3 + √5) / 2` with probability `(5 − √5) / 10`, and otherwise `(3 − √5) / 2`.
    """

    name = "mammen"
    drops_units = False

    def check(self, units: Units) -> None:
        if units.stratified and units.sizes.max() >= 10**9:
            raise GenbootError("Mammen weights need strata of under a billion. Use multinomial.")

    def draw(self, rng: np.random.Generator, units: Units, size: int) -> Array:
        from genboot.weights.discrete import bernoulli, binomial

        bits = rng.bit_generator
        share: Any = (5 - 5**0.5) / 10
        if units.stratified:
            quotas = np.maximum(1, np.rint(share * units.sizes)).astype(np.int64)
            n_high = self._fill_quotas(bits, units, size, quotas)
            share = (quotas / units.sizes)[units.stratum]
        elif units.repeated:
            n_high = binomial(bits, units.copies, share, size)
        else:
            n_high = bernoulli(bits, share, size * units.count).reshape(size, -1)
        low, high = 1 - np.sqrt(share / (1 - share)), 1 + np.sqrt((1 - share) / share)
        return low * units.copies + (high - low) * n_high

    def _fill_quotas(
        self, bits: np.random.BitGenerator, units: Units, size: int, quotas: Array
    ) -> Array:
        """Give the high value to `quotas[h]` individuals of stratum h, chosen at random."""
        from genboot.weights.discrete import hypergeometric, uniform

        if units.repeated:
            return hypergeometric(bits, units.copies, units.bounds, quotas, size)
        shuffled = np.argsort(units.stratum + uniform(bits, size * units.count).reshape(size, -1))
        return shuffled < (units.bounds[:-1] + quotas)[units.stratum]


@dataclass(frozen=True)
class MovingBlock(Scheme):
    """The block bootstrap (Künsch 1989): runs of consecutive rows, for a series in time order.

    A row's weight is the number of randomly placed runs that cover it. The series wraps around
    (Politis and Romano 1992), so that its first and last rows are drawn as often as the others.
    With `cluster`, the runs are of whole clusters, in the order of their labels.

    Args:
        length: Rows in a run. By default the cube root of their number, rounded up.
    """

    length: int | None = None

    name = "moving-block"
    skewness = None
    exchangeable = False

    def __post_init__(self) -> None:
        if self.length is not None:
            require_count("The block length", self.length, 1)

    def check(self, units: Units) -> None:
        if units.stratified or units.repeated:
            raise GenbootError(
                "Moving blocks do not work with resample_within, frequencies or binomial counts. "
                "For a series of counts, pass cluster= with each row's time."
            )
        if self.length is not None and 2 * self.length > units.count:
            raise GenbootError(
                f"Blocks of {self.length} need a series at least twice as long, not {units.count}. "
                "Use shorter blocks."
            )

    def draw(self, rng: np.random.Generator, units: Units, size: int) -> Array:
        from genboot.weights.discrete import integers

        n = units.count
        length = self.length or int(np.ceil(np.cbrt(n)))
        starts = integers(rng.bit_generator, np.full(size * -(-n // length), n))
        picks = (starts[:, None] + np.arange(length)).reshape(size, -1)[:, :n] % n
        picks += n * np.arange(size)[:, None]
        return np.bincount(picks.ravel(), minlength=size * n).reshape(size, n)
