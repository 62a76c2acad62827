"""The products of columns' residuals from the absorbed effects, under each replicate's weights."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.design.effect_kernels import eliminate_each
from genboot.design.effects import Effects
from genboot.kernels import cached_kernel
from genboot.solvers.within.solver import relative
from genboot.weights import Units

REDUNDANT = 1e-12  # a pivot, for columns whose sum of squares is about 1
_MOST_ENTRIES = 2**25


class Moments:
    """Maps weights (B, n) to matrices (B, q, q), of which only the upper triangles are meant.

    A factor that is nested in the clusters leaves the same residuals in every resample of them.
    If the other factors have few levels, those become columns, and a block of replicates is one
    product with a table of the clusters' moments. Otherwise each replicate goes through the rows.

    Args:
        columns: (n, q) residuals from the effects under the model's own weights.
        own: (n,) the model's weights.
        factors: The codes of those absorbed.
        units: What is resampled.
    """

    def __init__(self, columns: Array, own: Array, factors: Sequence[Array], units: Units) -> None:
        self.columns, self.own, self.units = np.array(columns.T, order="C"), own, units
        self.effects = Effects(factors, len(own))
        self._nested, self._crossed = list[Array](), list[Array]()
        for codes in factors:
            nested = np.array_equal(units.labels[_some_rows(codes)][codes], units.labels)
            (self._nested if nested else self._crossed).append(codes)
        self._n_levels = sum(int(codes.max()) + 1 for codes in self._crossed)
        n, width = len(own), self._n_levels + len(self.columns)
        entries = units.count * width * (width + 1) // 2
        by_table = (
            2e-6
            + (1.5e-9 if units.of_row is not None else 5e-10) * n
            + 4e-11 * entries
            + 6e-11 * width**3
        )
        by_rows = self.effects.cost(len(self.columns))
        self._tabled = by_table < by_rows and max(entries, n * width) <= _MOST_ENTRIES
        self.cost = by_table if self._tabled else by_rows

    def __call__(self, weights: Array) -> Array:
        if self._tabled:
            by_unit = (
                weights if self.units.of_row is None else weights.take(self.units.first_rows, 1)
            )
            if by_unit is weights or _same_in_units(weights, by_unit, self.units.of_row):
                return self._from_table(by_unit)
        blocks = np.array_split(weights, min(len(weights), 1 + weights.size // 2**18))
        return np.vstack([self.effects.grams(self.columns, self.own, relative(w)) for w in blocks])

    def _from_table(self, weights: Array) -> Array:
        count = self._n_levels
        width = count + len(self.columns)
        matrices = np.zeros((len(weights), width, width))
        # In stretches, since a float64 copy of all the weights would leave the cache.
        sums, totals = np.zeros((len(weights), self._table.shape[1])), np.zeros(len(weights))
        step = max(256, 2**16 // len(weights))
        for first in range(0, weights.shape[1], step):
            part = weights[:, first : first + step].astype(float)
            sums, totals = (
                sums + part @ self._table[first : first + step],
                totals + part.sum(axis=1),
            )
        means = np.where(totals, totals, 1) / weights.shape[1]
        matrices[:, *np.triu_indices(width)] = sums / means[:, None]
        eliminate_each(matrices, np.full(count, REDUNDANT))
        return matrices[:, count:, count:]

    @cached_property
    def _table(self) -> Array:
        """Each unit's products of pairs of columns, with the crossed levels' indicators first."""
        n, first = len(self.own), 0
        rows = np.zeros((n, self._n_levels + len(self.columns)), order="F")
        for codes in self._crossed:
            totals = np.bincount(codes, self.own)
            rows[np.arange(n), first + codes] = np.where(totals > 0, totals, 1)[codes] ** -0.5
            first += len(totals)
        nested = Effects(self._nested, n)
        for j in range(0, self._n_levels, 4):  # a few at a time, to save memory
            rows[:, j : j + 4] = nested.residuals(rows[:, j : j + 4], self.own)
        rows[:, self._n_levels :] = self.columns.T
        rows *= np.sqrt(self.own)[:, None]
        width = rows.shape[1]
        table = np.zeros((self.units.count, width * (width + 1) // 2))
        _add_pairs(rows.T, self.units.labels, table)
        return table


@cached_kernel()
def _same_in_units(weights: Array, by_unit: Array, labels: Array) -> bool:
    """A caller's own weights may vary within a cluster."""
    same = True
    for b in range(len(weights)):
        for i in range(len(labels)):
            same &= weights[b, i] == by_unit[b, np.uint32(labels[i])]
    return same


@cached_kernel()
def _add_pairs(columns: Array, labels: Array, table: Array) -> None:
    for i in range(len(labels)):
        place = 0
        for j in range(len(columns)):
            for k in range(j, len(columns)):
                table[labels[i], place] += columns[j, i] * columns[k, i]
                place += 1


def _some_rows(codes: Array) -> Array:
    """A row for each level."""
    rows = np.zeros(codes.max() + 1, int)
    rows[codes] = np.arange(len(codes))
    return rows
