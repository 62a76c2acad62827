"""The sampling design: what is drawn, and within which strata."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from genboot.arrays import Array, aligned_empty


@dataclass(frozen=True, eq=False)
class Units:
    """The things that get one weight each: rows, clusters or subgroups, numbered by stratum.

    Attributes:
        of_row: (n,) each row's unit, or None if row i is unit i.
        copies: (U,) how many individuals a unit stands for; above 1 only with frequencies.
        bounds: (H + 1,) stratum h holds units `bounds[h]` to `bounds[h + 1]`.
        stratified: Whether the user gave strata, which brings the `n_h − 1` correction.
    """

    of_row: Array | None
    copies: Array
    bounds: Array
    stratified: bool

    @classmethod
    def build(
        cls,
        n_rows: int,
        cluster: Array | None = None,
        strata: Array | None = None,
        frequencies: Array | None = None,
    ) -> Units:
        """Number the units, from integer codes. A cluster code names a unit within its stratum."""
        of_row, bounds = None, np.array([0, n_rows])
        if cluster is not None or strata is not None:
            within = np.arange(n_rows) if cluster is None else cluster
            layer = np.zeros(n_rows, np.int64) if strata is None else strata.astype(np.int64)
            span = int(within.max()) + 1
            of_row, keys = pd.factorize(layer * span + within, sort=True)
            bounds = np.flatnonzero(np.diff(keys // span, prepend=-1, append=-1))
        copies = np.ones(bounds[-1], np.int64)
        if frequencies is not None and cluster is None:
            copies[slice(None) if of_row is None else of_row] = frequencies
        return cls(of_row, copies, bounds, strata is not None)

    @property
    def count(self) -> int:
        return len(self.copies)

    @property
    def spare(self) -> int:
        """The design's degrees of freedom: individuals, less strata."""
        return int(np.sum(self.sizes - 1))

    @property
    def labels(self) -> Array:
        """(n,) each row's unit."""
        return np.arange(self.count) if self.of_row is None else self.of_row

    @cached_property
    def first_rows(self) -> Array:
        """(U,) each unit's first row."""
        return np.unique(self.labels, return_index=True)[1]

    @cached_property
    def repeated(self) -> bool:
        """Whether any unit stands for several individuals."""
        return bool((self.copies > 1).any())

    @cached_property
    def sizes(self) -> Array:
        """(H,) the number of individuals in each stratum."""
        return self.stratum_totals(self.copies)

    @cached_property
    def stratum(self) -> Array:
        """(U,) each unit's stratum."""
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))

    @cached_property
    def inflation(self) -> Array:
        """(U,) the factor `n_h / (n_h − 1)` on each unit's variance, or 1 without strata."""
        return (self.sizes / (self.sizes - self.stratified))[self.stratum]

    def stratum_totals(self, values: Array, axis: int = -1) -> Array:
        return np.add.reduceat(values, self.bounds[:-1], axis=axis)

    def expand(self, weights: Array) -> Array:
        """Turn weights (B, U) for units into weights (B, n) for rows."""
        if self.of_row is None:
            return weights
        rows = aligned_empty((*weights.shape[:-1], len(self.of_row)), weights.dtype)
        return np.take(weights, self.of_row, axis=-1, out=rows, mode="wrap")  # "raise" would buffer

    def collect(self, values: Array) -> Array:
        """Sum values (n, q) over the rows of each unit."""
        if self.of_row is None:
            return values
        from scipy.sparse import csc_array

        n_rows = len(self.of_row)
        members = csc_array((np.ones(n_rows), self.of_row, np.arange(n_rows + 1)))
        return members @ values

    def centred(self, values: Array) -> Array:
        """Sum row values (n, q) by unit, divide by its copies, and subtract its stratum's mean.

        `values` may be overwritten, since a copy of a large one would double the memory used.
        """
        totals = self.collect(values)
        sums = self.stratum_totals(totals, 0) if self.stratified else np.ones(self.count) @ totals
        means = sums / self.sizes[:, None]
        individual = totals / self.copies[:, None] if self.repeated else totals
        individual -= means if len(means) == 1 else means[self.stratum]
        return individual

    def covariance(self, centred: Array) -> Array:
        """The covariance, over resamples, of the weighted sum of values that `centred` gave."""
        scaled = centred
        if self.repeated or self.stratified:
            scaled = centred * np.sqrt(self.copies * self.inflation)[:, None]
        return scaled.T @ scaled

    def thinned(self, stride: int) -> Units:
        """The units of every `stride`-th row, without their strata."""
        rows = self.labels[::stride]
        return Units.build(len(rows), None if self.of_row is None else rows)

    def grouped(self, group_of_unit: Array) -> Units:
        """Merge units into groups, which must not mix strata."""
        strata = self.expand(self.stratum) if self.stratified else None
        labels = self.expand(group_of_unit)
        return Units.build(len(labels), labels, strata)
