"""Which rows each fold of a cross-validation holds out."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.weights.units import Units


@dataclass(frozen=True, eq=False)
class Folds:
    """One or more partitions of the data. Fold f holds out `rows[bounds[f]:bounds[f + 1]]`.

    Attributes:
        shares: For each entry of `rows`, the part of the row that is held out. It is below 1 only
            with frequencies, whose individuals go to folds one by one.
        multiplicity: (F,) how many identical folds each stands for; above 1 only when individuals
            with frequencies are left out one at a time.
        repeats: How many partitions follow each other. Each has the same number of folds.
    """

    rows: Array
    shares: Array
    bounds: Array
    multiplicity: Array
    n_rows: int
    repeats: int = 1

    @classmethod
    def from_labels(cls, labels: Array) -> Folds:
        """From codes (repeats, n), in which every fold from 0 to the largest occurs."""
        count = int(labels.max()) + 1
        sizes = np.concatenate([np.bincount(row, minlength=count) for row in labels])
        small = labels.astype(np.min_scalar_type(count))  # which NumPy sorts in linear time
        rows = np.argsort(small, axis=1, kind="stable").ravel()
        bounds = np.r_[0, np.cumsum(sizes)]
        return cls(rows, np.ones(len(rows)), bounds, np.ones(len(sizes)), *labels.shape[::-1])

    @classmethod
    def random(
        cls, units: Units, copies: Array, count: int, repeats: int, rng: np.random.Generator
    ) -> Folds:
        """Deal `copies` (U,) individuals of each unit into folds, evenly within each stratum."""
        from genboot.weights.discrete import deal, shuffle

        bits = rng.bit_generator
        if count > copies.sum():
            raise GenbootError(
                f"{count} folds need as many rows (or clusters), but there are {copies.sum()}. "
                "Use fewer folds."
            )
        if copies.max() > 1:
            if copies.sum() >= 10**9:  # rounding would spoil the draws without replacement
                raise GenbootError(
                    "Random folds take fewer than a billion individuals. Give folds as a label "
                    "for each row."
                )
            held = np.vstack([deal(bits, copies, units.bounds, count) for _ in range(repeats)])
            shares = units.expand(held / np.maximum(copies, 1))
            folds, rows = np.nonzero(shares)
            bounds = np.searchsorted(folds, np.arange(len(shares) + 1))
            ones = np.ones(len(shares))
            return cls(rows, shares[folds, rows], bounds, ones, shares.shape[1], repeats)
        labels = np.zeros((repeats, units.count), np.min_scalar_type(count))
        turns = np.arange(count, dtype=labels.dtype)
        for division in labels:
            order = np.flatnonzero(copies > 0)
            shuffle(bits, order[None])
            if units.stratified:
                order = order[np.argsort(units.stratum[order], kind="stable")]
            division[order] = np.tile(turns, len(order) // count + 1)[: len(order)]
        return cls.from_labels(units.expand(labels))

    @classmethod
    def one_out(cls, units: Units) -> Folds:
        """A fold for each cluster, row or, with frequencies, individual."""
        unit = units.labels
        folds = cls.from_labels(unit[None])
        shares = 1 / units.copies[unit[folds.rows]]
        return cls(folds.rows, shares, folds.bounds, units.copies * 1.0, folds.n_rows)

    def __len__(self) -> int:
        return len(self.multiplicity)

    @property
    def count(self) -> int:
        """Folds in one partition."""
        return len(self) // self.repeats

    @cached_property
    def whole(self) -> bool:
        """Whether each partition holds every row exactly once, and holds it out entirely."""
        return len(self.rows) == self.repeats * self.n_rows and bool((self.shares == 1).all())

    @property
    def labels(self) -> Array:
        """The fold of each entry of `rows`."""
        return np.arange(len(self)).repeat(np.diff(self.bounds))

    def held(self, fold: int) -> tuple[Array, Array]:
        """A fold's rows and their shares."""
        part = slice(self.bounds[fold], self.bounds[fold + 1])
        return self.rows[part], self.shares[part]

    def taken(self, folds: range | Array) -> Folds:
        """Some of the folds, as one partition."""
        chosen, sizes = np.asarray(folds, np.int64), np.diff(self.bounds)[folds]
        bounds = np.r_[0, np.cumsum(sizes)]
        places = np.arange(bounds[-1]) + (self.bounds[chosen] - bounds[:-1]).repeat(sizes)
        entries = self.rows[places], self.shares[places]
        return Folds(*entries, bounds, self.multiplicity[chosen], self.n_rows)

    def training(self, folds: range | Array) -> Array:
        """(len(folds), n): the weights that leave out each of these folds."""
        weights = np.ones((len(folds), self.n_rows))
        for row, fold in zip(weights, folds, strict=True):
            rows, shares = self.held(fold)
            row[rows] = 1 - shares
        return weights

    def unit_training(self, units: Units, folds: range | Array) -> Array:
        """The same weights (len(folds), U), for units."""
        weights = np.empty((len(folds), units.count))
        weights[:, units.labels] = self.training(folds)
        return weights

    def shuffled(self, units: Units, count: int, rng: np.random.Generator) -> Array:
        """Fresh training weights (count, U), which hold out as much as these folds do."""
        from genboot.weights.discrete import integers, shuffle

        weights = self.unit_training(units, integers(rng.bit_generator, np.full(count, len(self))))
        shuffle(rng.bit_generator, weights)
        return weights.astype(np.float32)

    def resampled(
        self, division: int, units: Units, weights: Array, counts: bool, rng: np.random.Generator
    ) -> Folds:
        """These folds, with one partition's shares updated for a resample of the individuals.

        Args:
            division: Which of the repeats.
            units: The model's, which have frequencies.
            weights: (U,) the resample's weights.
            counts: Whether the resample draws whole individuals, or gives each a positive weight.
            rng: Shares out each row's weight among the folds that hold its individuals.
        """
        from genboot.weights.continuous import gamma
        from genboot.weights.discrete import multinomial

        bounds = self.bounds[division * self.count :][: self.count + 1]
        part = slice(bounds[0], bounds[-1])
        cells = self.rows[part], np.arange(self.count).repeat(np.diff(bounds))
        table = np.zeros((self.n_rows, self.count))
        table[cells] = self.shares[part]
        if counts:
            drawn = np.rint(weights * units.copies / units.inflation).astype(np.int64)
            ends = self.count * np.arange(self.n_rows + 1)
            flat = multinomial(rng.bit_generator, table.ravel(), ends, units.expand(drawn), 1)
        else:
            table *= units.expand(units.copies)[:, None]
            flat = gamma(rng.bit_generator, table.ravel(), 1)
        table = flat.reshape(table.shape)
        totals, shares = table.sum(axis=1)[cells[0]], self.shares.copy()
        np.divide(table[cells], totals, out=shares[part], where=totals > 0)
        return replace(self, shares=shares)

    def describe(self) -> str:
        """The number of folds and repeats, for a summary."""
        count = f"{int(self.multiplicity.sum()) // self.repeats:,}"
        return count + (f", repeated {self.repeats:,} times" if self.repeats > 1 else "")

    def arrays(self) -> dict[str, Array]:
        """What a saved file keeps, for `restored`."""
        return {name: np.atleast_1d(getattr(self, name)) for name in self.__dataclass_fields__}

    @classmethod
    def restored(cls, arrays: dict[str, Array]) -> Folds:
        """The inverse of `arrays`."""
        columns = arrays["rows"], arrays["shares"], arrays["bounds"], arrays["multiplicity"]
        return cls(*columns, int(arrays["n_rows"][0]), int(arrays["repeats"][0]))
