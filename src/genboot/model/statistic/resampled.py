"""A user's function as an estimator: it is called on each resample, and on the jackknife's."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.limits import require_room
from genboot.model.given_weights import handing_over
from genboot.model.statistic.data import named_columns, taken, with_column
from genboot.model.statistic.estimator import Estimator, Evaluate
from genboot.model.statistic.function import UserFunction, as_terms, count_calls
from genboot.model.statistic.repeats import refill_strata, repeated_rows, whole_counts
from genboot.weights import Units

_ENTRIES = 2**16  # of the resamples that are made together


class Resampled(Estimator):
    """Calls the function on repeated rows or, if it is weighted, on all the rows and their weights.

    Args:
        function: The user's.
        samples: The rows kept.
        bounds: For independent samples, where each starts among the rows. None if they are paired.
        terms: The names of its values.
        weights: (n,) the rows' own.
        units: The model's.
        cluster: The column of the one sample that labels its clusters, if there is one.
    """

    def __init__(
        self,
        function: UserFunction,
        samples: tuple[Any, ...],
        bounds: Array | None,
        terms: list[str],
        weights: Array,
        units: Units,
        cluster: str | None,
    ) -> None:
        self.function, self.samples, self.terms = function, samples, terms
        self.starts, self.weights, self.units = bounds, weights, units
        self.size = len(weights) if function.weighted else int(weights.sum())
        self.n_pools = min(units.count, int(np.clip(2**24 // max(self.size, 1), 200, 1000)))
        self.pooled = self.n_pools < units.count
        self.cluster = None if function.weighted else cluster
        self.width = len(named_columns(samples))
        remedy = "Write the statistic as fn(data, w), and pass weighted=True."
        require_room("A resample of repeated rows", self.size, self.width, remedy)

    @cached_property
    def cost(self) -> float:  # type: ignore[override]
        """Its calls are counted in steps of four, so that an upgrade seldom changes a result."""
        whole = self._repeats(np.ones((1, len(self.weights))))
        if self._batched:  # it may yet loop over the resamples, as much of SciPy does
            stacks = (self._stacked(whole.repeat(count, 0)) for count in (2, 4))
            few, more = (count_calls(self.function.along_last_axis, stack) for stack in stacks)
            calls = max(more - few, 0) // 2
        else:
            calls = count_calls(self.function, *next(self._arguments(whole)), "the data")
        calls = calls and 4 ** round(np.log(calls + 32) / np.log(4))  # 32 for handing it the data
        return 1e-7 + self.size * (6e-9 + 4e-9 * self.width) + calls * (3e-7 + 2e-11 * self.size)

    def on(self, labels: Array, count: int) -> Evaluate:
        by_row = count == len(labels) and np.array_equal(labels, np.arange(count))
        return partial(self._evaluate, None if by_row else labels)

    @np.errstate(all="ignore")
    def _evaluate(self, labels: Array | None, weights: Array) -> Array:
        values, step = np.empty((len(weights), len(self.terms))), max(1, _ENTRIES // self.size)
        # Threads that took turns more often would spend their time passing Python's own lock.
        with nullcontext() if self._batched else self.function.lock:
            for first in range(0, len(weights), step):
                block = weights[first : first + step]
                repeats = self._repeats(block if labels is None else block.take(labels, 1))
                values[first : first + step] = self._values(repeats)
        return values

    def _repeats(self, weights: Array) -> Array:
        """(B, n) the whole weight of each row, which is a count unless the function is weighted."""
        if self.function.weighted:
            return weights * self.weights
        counts, units = np.empty(weights.shape, np.int32), self.units
        if whole_counts(weights, self.weights, counts):
            return counts
        if units.stratified:
            by_unit = weights.take(self.units.first_rows, 1).astype(float)
            if refill_strata(by_unit, units.copies, units.bounds) and whole_counts(
                units.expand(by_unit), self.weights, counts
            ):
                return counts
        raise GenbootError(
            "A function of the resampled data needs whole repeats of each row, which Dirichlet, "
            "Mammen's and other fractional weights or case_weights do not give. Write it as "
            "fn(data, w) and pass weighted=True, or name a statistic such as 'mean'."
        )

    def _values(self, repeats: Array) -> Array:
        if len(repeats) > 1 and self._batched and (stacked := self._stacked(repeats)):
            with suppress(Exception):  # one at a time, the cause is named
                values = self.function.along_last_axis(stacked)
                if values.shape == (len(repeats), len(self.terms)):
                    return values
        return self._one_by_one(repeats)

    def _one_by_one(self, repeats: Array) -> Array:
        results: list[Any] = []
        with self.function.lock:
            for samples, weights in self._arguments(repeats):
                if not samples:
                    results.append(np.nan)
                elif weights is None:
                    results.append(self.function(samples, None))
                else:
                    with handing_over(np.hstack(weights) if self._apart else weights, self.weights):
                        results.append(self.function(samples, weights))
        return as_terms(results, self.terms)

    @property
    def _apart(self) -> bool:
        return self.starts is not None

    def _by_sample(self, repeats: Array) -> list[Array]:
        """The columns of each independent sample, or the one set that paired samples share."""
        if self.starts is None:
            return [repeats]
        return [np.ascontiguousarray(repeats[:, a:b]) for a, b in pairwise(self.starts)]

    def _arguments(self, repeats: Array) -> Iterator[tuple[list[Any], Any]]:
        """Each replicate's samples and weights. It has no samples if one would be empty."""
        parts = self._by_sample(repeats)
        shared = 1 if self._apart else len(self.samples)
        if self.function.weighted:
            everything = [np.arange(part.shape[1]) for part in parts] * shared
            for weights in zip(*parts, strict=True):
                samples = (
                    list(map(taken, self.samples, everything)) if all(map(np.any, weights)) else []
                )
                yield samples, weights if self._apart else weights[0]
            return
        drawn = [repeated_rows(part) for part in parts]
        pieces = [[rows[a:b] for a, b in pairwise(starts.tolist())] for rows, starts in drawn]
        for chosen in zip(*pieces * shared, strict=True):
            samples = list(map(taken, self.samples, chosen)) if all(map(len, chosen)) else []
            if self.cluster is not None and samples:
                samples = [with_column(samples[0], self.cluster, self._cluster_labels(chosen[0]))]
            yield samples, None

    def _stacked(self, repeats: Array) -> list[Array]:
        """Each sample's resamples (B, n), or nothing if they differ in size."""
        drawn = [repeated_rows(part) for part in self._by_sample(repeats)]
        if any(np.ptp(np.diff(starts)) or not len(rows) for rows, starts in drawn):
            return []
        pairs = zip(self.samples, drawn * (1 if self._apart else len(self.samples)), strict=True)
        return [taken(np.asarray(x), rows).reshape(len(repeats), -1) for x, (rows, _) in pairs]

    @cached_property
    @np.errstate(all="ignore")
    def _batched(self) -> bool:
        """Whether `axis=-1` on a stack of resamples gives what they give one at a time."""
        # pandas skips missing values, where NumPy does not.
        plain = (
            type(x) is np.ndarray or (type(x) is pd.Series and not x.hasnans) for x in self.samples
        )
        vectors = all(plain) and all(x.ndim == 1 for x in self.samples)
        if not (vectors and self.function.takes_axis):
            return False
        rng, trials = np.random.default_rng(0), []
        for part in self._by_sample(self.weights[None]):
            size = part.shape[1]
            trials.append(
                [np.bincount(rng.integers(size, size=size), None, size) for _ in range(3)]
            )
        repeats = np.hstack(trials).astype(np.int32)
        with suppress(Exception):
            together = self.function.along_last_axis(self._stacked(repeats))
            alone = self._one_by_one(repeats)
            return together.shape == alone.shape and np.allclose(together, alone, 1e-9, 0, True)
        return False

    def _cluster_labels(self, rows: Array) -> Array:
        """A cluster that is drawn twice is two clusters, so its later copies get new labels."""
        copy = (np.cumsum(np.diff(rows, prepend=rows[0] - 1) <= 0) // self.weights[rows]).astype(
            int
        )
        labels = self._labels[rows]
        if labels.dtype.kind in "if":
            return labels + copy * self._span
        later = np.flatnonzero(copy)
        labels[later] = [f"{a} ({b + 1})" for a, b in zip(labels[later], copy[later], strict=True)]
        return labels

    @cached_property
    def _labels(self) -> Array:
        labels = np.asarray(named_columns(self.samples)[str(self.cluster)])
        if labels.dtype.kind in "iuf" and np.abs(labels).max() < 2**45:
            return labels.astype(float if labels.dtype.kind == "f" else np.int64)
        return labels.astype(str).astype(object)

    @cached_property
    def _span(self) -> int:
        return int(np.ptp(self._labels)) + 1

    @cached_property
    @np.errstate(all="ignore")
    def _jackknife(self) -> Array:
        """The values without each unit or, on large data, without each random pool of units.

        Pooling adds noise of about 0.4 / pools to BCa's acceleration.
        """
        units = self.units
        count, shuffled = self.n_pools, np.arange(units.count)
        if self.pooled:  # dealt in turn, so that each pool has its share of each stratum
            shuffled = np.argsort(units.stratum + np.random.default_rng(0).random(units.count))
        pool = np.empty(units.count, np.int64)
        pool[shuffled] = np.arange(units.count) % count
        pool, left, values = units.expand(pool), units.expand(1 - 1 / units.copies), []
        for block in np.array_split(
            np.arange(count), min(count, 1 + count * self.size // _ENTRIES)
        ):
            values.append(self._values(self._repeats(np.where(pool == block[:, None], left, 1))))
        return np.vstack(values)

    def influence(self) -> Array:
        """The jackknife's. A pool's goes to one unit, which keeps the sums of powers."""
        units, values = self.units, self._jackknife
        chosen = np.arange(len(values)) * units.count // len(values)
        finite = np.isfinite(values)
        centre = np.where(finite, values, 0).sum(axis=0) / finite.sum(axis=0).clip(1)
        changes = np.where(finite, centre - values, 0)
        factors = units.copies * ((units.sizes - 1) / units.sizes)[units.stratum]
        require_room("The influence values", len(self.weights), len(centre), "Return fewer values.")
        influence = np.zeros((len(self.weights), len(centre)))
        influence[self.units.first_rows[chosen]] = changes * factors[chosen, None]
        return influence

    def decided(self, units: Units) -> Array:
        lost = np.isnan(self._jackknife).any(axis=0)
        return (np.flatnonzero(lost)[:, None] == np.arange(len(self.terms))) * 1.0
