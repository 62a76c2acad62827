"""Permutations of units within strata: every distinct one, or a random sample."""

from dataclasses import dataclass
from itertools import combinations, pairwise
from math import comb, prod

import numpy as np

from genboot.arrays import Array
from genboot.weights.sampler import Stream
from genboot.weights.seeds import first_bits

_SAMPLED = 1000


@dataclass(frozen=True, eq=False)
class Permutations:
    """Units with equal labels are alike, so orders that only swap those count as one.

    Attributes:
        labels: (U,) codes from 0, which rise from one stratum to the next.
        bounds: As `Units.bounds`.
        arrangements: Each stratum's distinct orders of its labels, or None if they are too many.
    """

    labels: Array
    bounds: Array
    count: int
    seed: int
    arrangements: list[Array] | None

    @classmethod
    def of(cls, values: Array, bounds: Array, n_resamples: int, seed: int) -> Permutations:
        """For units that are told apart by their `values` (U, k)."""
        if len(values) > _SAMPLED:  # the first units usually have too many orders by themselves
            first_bounds = np.append(bounds[bounds < _SAMPLED], _SAMPLED)
            if cls.of(values[:_SAMPLED], first_bounds, n_resamples, seed).arrangements is None:
                return cls(np.zeros(0), bounds, n_resamples, seed, None)
        strata = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        labels = np.unique(np.column_stack([strata, values]), axis=0, return_inverse=True)[
            1
        ].ravel()
        total, seen = 1, 0
        for size, first in zip(np.bincount(labels), _firsts(labels, strata), strict=True):
            seen = int(size) + seen * (not first)
            total *= comb(seen, min(int(size), seen - int(size), 64))
            if total > n_resamples:
                return cls(labels, bounds, n_resamples, seed, None)
        orders = [_orders(labels[first:end]) for first, end in pairwise(bounds)]
        return cls(labels, bounds, prod(map(len, orders)), seed, orders)

    def draw(self, indices: range, inverse: bool = False) -> Array:
        """(B, U) for each place, the unit that moves there, or else each unit's new place.

        Random ones depend on the range, and serve as either.
        """
        if self.arrangements is None:
            return self._random(indices)
        rest, parts = np.array(indices), []
        for orders in self.arrangements:
            rest, chosen = np.divmod(rest, len(orders))
            parts.append(orders[chosen])
        arranged = np.hstack(parts) + np.repeat(self._least_labels, np.diff(self.bounds))
        moved = np.empty(arranged.shape, np.intp)
        places = np.argsort(arranged, axis=1, kind="stable")
        np.put_along_axis(moved, places, np.argsort(self.labels, kind="stable")[None], axis=1)
        return np.argsort(moved, axis=1) if inverse else moved

    @property
    def _least_labels(self) -> Array:
        return np.minimum.reduceat(self.labels, self.bounds[:-1])

    def _random(self, indices: range) -> Array:
        from genboot.weights.counts import draw_orders

        moved = np.empty((len(indices), self.bounds[-1]), np.intp)
        keys = first_bits(self.seed, (Stream.DRAWS,), indices[:1], ())
        draw_orders(keys[0], self.bounds, moved)
        return moved


def _firsts(labels: Array, strata: Array) -> Array:
    """Mark the labels that open a stratum."""
    stratum = np.zeros(labels.max() + 1, int)
    stratum[labels] = strata
    return np.diff(stratum, prepend=-1) > 0


def _orders(labels: Array) -> Array:
    """(count, m) every distinct order of these labels, counted from the least of them."""
    sizes = np.bincount(labels - labels.min())
    commonest = int(sizes.argmax())
    orders = np.full((1, sizes[commonest]), commonest, np.int8)
    for label in np.flatnonzero(np.arange(len(sizes)) != commonest):
        width = orders.shape[1] + sizes[label]
        places = np.array(list(combinations(range(width), sizes[label])))
        taken = np.zeros((len(places), 1, width), bool)
        np.put_along_axis(taken[:, 0], places, True, axis=1)
        longer = np.full((len(places), len(orders), width), label, np.int8)
        longer[~np.broadcast_to(taken, longer.shape)] = np.tile(orders.ravel(), len(places))
        orders = longer.reshape(-1, width)
    return orders
