"""Reproducible weights: those of replicate b depend only on the seed and on b."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from genboot.arrays import Array, aligned_empty
from genboot.errors import GenbootError, listed
from genboot.weights.schemes import SCHEMES, Scheme
from genboot.weights.seeds import first_bits
from genboot.weights.units import Units

# Replicates that share a random stream hold about this many weights. Changing it changes every
# seeded result, saved ones included.
_BATCH_WEIGHTS = 2**16


class Stream(IntEnum):
    """Independent uses of one seed."""

    DRAWS = 0
    TRAINING = 1
    VALIDATION = 2
    AUDIT = 3
    GROUPS = 4
    NETWORK = 5
    FOLDS = 6


def as_seed(rng: Any) -> int:
    """Turn None, a whole number or a NumPy generator into the seed of a run."""
    if isinstance(rng, int | np.integer) and rng >= 0:
        return int(rng)
    if rng is None or isinstance(rng, np.random.Generator | np.random.SeedSequence):
        bits = np.random.default_rng(rng).bit_generator
        # `random_raw` gives only 32 bits for a Mersenne Twister. Keep 53, which JSON holds exactly.
        return bits.ctypes.next_uint64(bits.ctypes.state) >> 11
    raise GenbootError(
        f"rng must be a seed, not {rng!r}. Pass a whole number from 0, a NumPy Generator or None."
    )


def random_stream(seed: int, *key: int) -> np.random.Generator:
    """The generator for one use of a seed."""
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))


@dataclass(frozen=True)
class Given(Scheme):
    """The user's own matrix, which `Sampler.matrix` holds."""

    name = "given"
    skewness = None
    exchangeable = False


def as_scheme(weights: str | Scheme) -> Scheme:
    """Return the scheme that a name or an object stands for."""
    if isinstance(weights, Scheme):
        return weights
    names = [name for name in SCHEMES if not issubclass(SCHEMES[name], Given)]
    if weights not in names:
        raise GenbootError(f"Unknown weights {weights!r}. Use {listed(names)}, or a matrix.")
    return SCHEMES[weights]()


@dataclass(frozen=True, eq=False)
class Sampler:
    """Draws weights (B, U) for units. They multiply the model's own, and have mean 1."""

    scheme: Scheme
    units: Units
    seed: int
    stream: Stream = Stream.DRAWS
    matrix: Array | None = None

    def __post_init__(self) -> None:
        self.scheme.check(self.units)

    def on(self, stream: Stream) -> Sampler:
        """The same distribution, drawn independently."""
        return replace(self, stream=stream)

    @property
    def batch(self) -> int:
        """How many replicates share a random stream. Drawing any of them costs as much as all."""
        return 1 << max(0, (_BATCH_WEIGHTS // self.units.count).bit_length() - 1)

    @property
    def drops_units(self) -> bool:
        """Whether a unit can get no weight."""
        return self.scheme.drops_units or (self.units.stratified and self.units.sizes.min() == 2)

    @property
    def nests(self) -> bool:
        """Whether it can draw the inner level of a double bootstrap."""
        return self.scheme.nests and not (self.units.stratified and self.units.sizes.min() < 3)

    def require_nesting(self) -> None:
        """Refuse a double bootstrap that the scheme or the strata cannot give."""
        if not self.scheme.nests:
            raise GenbootError(
                f"The double bootstrap needs multinomial or dirichlet weights; {self.scheme.name} "
                "weights cannot be nested. Use weights='multinomial', or leave out n_inner."
            )
        if not self.nests:
            raise GenbootError(
                "The double bootstrap needs at least 3 units in every stratum, because each level "
                "draws one fewer. Merge the small strata."
            )

    def outer(self, indices: range | Array) -> Array:
        """The weights of these replicates."""
        if isinstance(indices, range) and indices and indices.step == 1 and self._takes_keys:
            numbers = range(indices.start // self.batch, (indices.stop - 1) // self.batch + 1)
            keys = first_bits(self.seed, (self.stream,), numbers, ())
            return self._filled(keys, self.batch, None)[indices.start % self.batch :][
                : len(indices)
            ]
        indices = np.asarray(indices, np.int64)
        if self.matrix is not None:
            return self.matrix[self._given_rows(indices, len(self.matrix))]
        return self._assemble(
            indices, self.batch, (), lambda rng, size: self.scheme.draw(rng, self.units, size)
        )

    def inner(self, replicate: int, outer: Array, indices: range, n_inner: int) -> Array:
        """Some of the `n_inner` resamples of one outer replicate, whose weights are `outer`."""
        totals = outer * self.units.copies if self.units.repeated else outer
        return self._assemble(
            np.arange(indices.start, indices.stop),
            min(self._inner_batch, n_inner),
            (replicate,),
            lambda rng, size: self.scheme.draw_inner(rng, self.units, size, totals),
        )

    def inner_of(self, replicates: range, indices: range, n_inner: int) -> Array:
        """The same for several outer replicates, one after another."""
        outers = self.outer(replicates)
        if len(indices) < n_inner or n_inner > self._inner_batch or not self._takes_keys:
            pairs = zip(replicates, outers, strict=True)
            parts = [self.inner(b, outer, indices, n_inner) for b, outer in pairs]
            return parts[0] if len(parts) == 1 else np.vstack(parts)
        return self._filled(
            first_bits(self.seed, (self.stream,), replicates, (0,)), n_inner, outers
        )

    @property
    def _takes_keys(self) -> bool:
        return self.scheme.takes_keys(self.units)

    def _filled(self, keys: Array, size: int, outers: Array | None) -> Array:
        weights = aligned_empty((len(keys), size, self.units.count), np.float32)
        self.scheme.fill(keys, self.units, outers, weights)  # type: ignore[attr-defined]
        return weights.reshape(-1, self.units.count)

    @property
    def _inner_batch(self) -> int:
        return max(8 * self.batch, 16)  # larger, since each has a set-up cost

    def nested(self, indices: range) -> Array:
        """One inner resample of each of these outer replicates."""
        pairs = zip(indices, self.outer(indices), strict=True)
        return np.vstack([self.inner(b, outer, range(1), 1) for b, outer in pairs])

    def _assemble(
        self,
        indices: Array,
        batch: int,
        key: tuple[int, ...],
        draw: Callable[[np.random.Generator, int], Array],
    ) -> Array:
        weights = aligned_empty((len(indices), self.units.count), np.float32)
        numbers, places = np.divmod(indices, batch)
        changes = (np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()
        for first, last in zip([0, *changes], [*changes, len(indices)], strict=True):
            if first == last:
                break
            drawn = draw(random_stream(self.seed, self.stream, *key, int(numbers[first])), batch)
            whole = last - first == batch and (places[first:last] == np.arange(batch)).all()
            weights[first:last] = drawn if whole else drawn[places[first:last]]
        if self.units.repeated:
            weights /= self.units.copies
        return weights

    def _given_rows(self, indices: Array, available: int) -> Array:
        """Training, validation and the audit each get their own third of a given matrix."""
        if self.stream == Stream.DRAWS:
            return indices
        return 3 * (indices % (available // 3)) + self.stream - 1
