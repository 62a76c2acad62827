"""The derivatives of Cox's partial likelihood, in closed form.

JAX takes three seconds to compile them for data with ties. And as a fit diverges its risks
overflow, which hides that it does, so here each is measured against the largest so far.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from genboot.arrays import Array
from genboot.design.products import Gram
from genboot.families.losses import NoLosses
from genboot.families.partial_likelihood import PartialLikelihood
from genboot.families.range_sums import sums_by_row, sums_by_set
from genboot.kernels import cached_kernel
from genboot.solvers.parallel import split
from genboot.solvers.smooth.derivatives import Derivatives, Screen
from genboot.solvers.smooth.objective import Objective

_ENTRIES = 2**18  # of a temporary array


class _Layout(NamedTuple):
    """The sorted rows, in groups: the events at one time, or a single censored row."""

    design: Array
    event: Array
    bounds: Array  # group g is rows `bounds[g]` to `bounds[g + 1]`
    opens: Array  # by row, whether a stratum begins
    efron: bool
    first: Array  # with start times, row i is at risk in groups `first[i]` to `end[i]`; else empty
    end: Array


class _RiskSets(NamedTuple):
    """By row, for one replicate. `weight` to `mean` are 0 for rows that are not events."""

    top: Array  # the largest linear predictor in the risk set of the row's group
    risk: Array  # weighted, over `exp(top)`
    weight: Array  # on the logarithm of the risk set's sum
    hazard: Array  # `weight` over that sum
    discount: Array  # the share of its tied events that Efron's rule takes out of the set
    mean: Array  # (n, p) of the design, by risk
    own: Array  # the weights
    linear: Array


class CoxDerivatives(Derivatives):
    """JAX still takes the derivatives of any penalty."""

    @staticmethod
    def supports(objective: Objective) -> bool:
        return type(objective.losses) is PartialLikelihood

    def __init__(self, objective: Objective) -> None:
        rows = objective.losses
        self.objective, self.losses, self._gram = objective, rows, Gram(rows.design)
        self._penalty = (
            Derivatives(replace(objective, losses=NoLosses())) if objective.penalty else None
        )
        ends = np.unique(rows.ties.last) if rows.ties else np.arange(len(rows.event))
        bounds, first = np.append(0, ends + 1).astype(np.int64), np.zeros(0, np.int64)
        if rows.entries:
            first = ends.searchsorted(np.arange(len(rows.event)))
        self._layout = _Layout(
            np.require(rows.design, float, ["C", "W"]),
            rows.event.copy(),
            bounds,
            rows.opens.copy(),
            bool(rows.ties and rows.ties.running),
            first,
            bounds.searchsorted(rows.entries.end) if rows.entries else first,
        )

    def evaluate(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        sums = self._derivatives_along(self, delta, weights)
        if self._penalty:
            for total, part in zip(sums, self._penalty.evaluate(delta, weights), strict=True):
                total += part
        return sums

    def within(self, directions: Array) -> Screen:
        narrowed = CoxDerivatives(self.objective.moved(np.zeros(len(directions)), directions))
        penalty = self._penalty.within(directions) if self._penalty else None
        return partial(self._hessians_along, narrowed, penalty)

    def _hessians_along(
        self, narrowed: "CoxDerivatives", penalty: Screen | None, delta: Array, weights: Array
    ) -> Array:
        hessians = self._derivatives_along(narrowed, delta, weights)[2]
        return hessians + penalty(delta, weights) if penalty else hessians

    @np.errstate(all="ignore")  # a wild step may still overflow, and is then rejected
    def _derivatives_along(
        self, axes: "CoxDerivatives", delta: Array, weights: Array
    ) -> tuple[Array, Array, Array]:
        """Of the loss alone, at δ, in the coordinates of `axes`."""
        layout, count, p = axes._layout, len(delta), axes.losses.design.shape[1]
        sums = np.empty(count), np.empty((count, p)), np.empty((count, p, p))
        for block in split(range(count), max(1, _ENTRIES // layout.design.size)):
            own = self.objective.normalised(weights[block].astype(float)).take(
                self.losses.order, axis=1
            )
            linear = self.losses.linear + delta[block] @ self.losses.design.T
            sums[0][block], exposure, means = _hessian_parts(layout, own, linear)
            sums[1][block] = (exposure - own * layout.event) @ layout.design
            sums[2][block] = axes._gram(exposure) - means.mT @ means
        return sums

    def scores(self) -> Array:
        layout, weights = self._layout, self.objective.weights[self.losses.order]
        sets = _risk_sets(layout, weights, self.losses.linear.copy())[1]
        own, means = (weights * layout.event)[:, None], sets.mean
        if layout.efron:  # tied events share their weights
            firsts = layout.bounds[:-1]
            means = np.add.reduceat(means, firsts) / np.add.reduceat(own > 0, firsts).clip(1)
            means = means.repeat(np.diff(layout.bounds), axis=0)
        exposure, scores = _spread(layout, sets, np.ones(own.shape)), np.empty(means.shape)
        scores[self.losses.order] = (
            (exposure - own) * layout.design + own * means - _spread(layout, sets, sets.mean)
        )
        # A row's weight also rescales all the others.
        scores -= np.outer(self.objective.weights / weights.sum(), scores.sum(axis=0))
        return scores + self._penalty.scores() if self._penalty else scores


@cached_kernel(error_model="numpy")
def _hessian_parts(layout: _Layout, weights: Array, linear: Array) -> tuple[Array, Array, Array]:
    """By replicate: the loss, each row's expected events, and each event's scaled `mean`."""
    (count, n), p, events = weights.shape, layout.design.shape[1], np.flatnonzero(layout.event)
    losses, exposure = np.empty(count), np.empty((count, n))
    means, ones = np.empty((count, len(events), p)), np.ones((n, 1))
    for b in range(count):
        losses[b], sets = _risk_sets(layout, weights[b], linear[b])
        expected = _spread(layout, sets, ones)
        for i in range(n):
            exposure[b, i] = expected[i, 0]
        for k, row in enumerate(events):
            for j in range(p):
                means[b, k, j] = math.sqrt(sets.weight[row]) * sets.mean[row, j]
    return losses, exposure, means


@cached_kernel(error_model="numpy")
def _risk_sets(layout: _Layout, weights: Array, linear: Array) -> tuple[float, _RiskSets]:
    """The loss, and its risk sets."""
    design, bounds, (n, p) = layout.design, layout.bounds, layout.design.shape
    top, risk, weight, hazard = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    discount, mean = np.zeros(n), np.zeros((n, p))
    moment, tied_moment = np.zeros(p), np.zeros(p)
    loss, total, largest = 0.0, 0.0, -1e300
    late, tops, sums = len(layout.first) > 0, top, mean
    if late:
        values = np.hstack((design, np.ones((n, 1))))
        tops, sums = sums_by_set(layout.first, layout.end, len(bounds) - 1, weights, linear, values)
    for group in range(len(bounds) - 1):
        rows = range(bounds[group], bounds[group + 1])
        before, count, shared = largest, 0, 0.0
        if layout.opens[bounds[group]]:
            largest = -1e300
        for i in rows:
            if weights[i] > 0:
                largest, count, shared = max(largest, linear[i]), count + 1, shared + weights[i]
        if late:
            largest = tops[group]
        elif largest > before or layout.opens[bounds[group]]:
            decay = 0.0 if layout.opens[bounds[group]] else math.exp(before - largest)
            total *= decay
            for j in range(p):
                moment[j] *= decay

        tied = 0.0
        tied_moment.fill(0.0)
        for i in rows:
            top[i] = largest
            if weights[i] > 0:
                risk[i] = weights[i] * math.exp(linear[i] - largest)
                tied += risk[i]
                for j in range(p):
                    tied_moment[j] += risk[i] * design[i, j]
        total = sums[group, p] if late else total + tied
        for j in range(p):
            moment[j] = sums[group, j] if late else moment[j] + tied_moment[j]

        rank = 0
        for i in rows:
            if weights[i] > 0 and layout.event[i]:
                weight[i] = shared / count if layout.efron else weights[i]
                discount[i] = rank / count if layout.efron else 0.0
                inverse = 1 / (total - discount[i] * tied)
                loss += weights[i] * (largest - linear[i]) - weight[i] * math.log(inverse)
                hazard[i], rank = weight[i] * inverse, rank + 1
                for j in range(p):
                    mean[i, j] = (moment[j] - discount[i] * tied_moment[j]) * inverse
    return loss, _RiskSets(top, risk, weight, hazard, discount, mean, weights, linear)


@cached_kernel(error_model="numpy")
def _spread(layout: _Layout, sets: _RiskSets, values: Array) -> Array:
    """Each row's risk, times the sum of hazard × `values` (n, q) over the sets that hold it."""
    bounds, (n, q) = layout.bounds, values.shape
    sums, later, taken_out = np.empty((n, q)), np.zeros(q), np.zeros(q)
    late = len(layout.first) > 0
    by_group = np.empty(((len(bounds) - 1) * late, q))
    for group in range(len(bounds) - 2, -1, -1):
        first, end = bounds[group], bounds[group + 1]
        decay = 0.0 if late or end == n or layout.opens[end] else 1.0
        if decay and sets.top[first] < sets.top[end]:
            decay = math.exp(sets.top[first] - sets.top[end])
        for j in range(q):
            later[j], taken_out[j] = later[j] * decay, 0.0
        for i in range(first, end):
            for j in range(q):
                later[j] += sets.hazard[i] * values[i, j]
                taken_out[j] += sets.hazard[i] * sets.discount[i] * values[i, j]
        for j in range(q * late):  # these go to just the rows that have started
            by_group[group, j], later[j] = later[j], 0.0
        for i in range(first, end):
            for j in range(q):
                sums[i, j] = sets.risk[i] * (later[j] - taken_out[j])
    if late:
        tops = sets.top[bounds[:-1]]
        sums += sums_by_row(layout.first, layout.end, sets.own, sets.linear, tops, by_group)
    return sums
