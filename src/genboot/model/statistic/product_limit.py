"""One Kaplan–Meier curve under many sets of weights."""

from functools import partial
from typing import NamedTuple

import numpy as np

from genboot.arrays import Array, aligned_empty
from genboot.families.hazards import RiskSets
from genboot.kernels import cached_kernel
from genboot.model.statistic.estimator import Estimator, Evaluate

_WIDTH = 16  # replicates at a time


class _Changes(NamedTuple):
    """Rows that join or leave the risk set as time runs backwards, down to the first event.

    Attributes:
        weights: The rows' own, and negative for a row that leaves.
        events: Whether it joins with an event. Those come last among equal times.
        spans: The time from each change on to the one before it here, up to the horizon.
        ends: Where the changes after each of the times asked for end, from the latest. Then all.
    """

    weights: Array
    events: Array
    spans: Array
    ends: Array


class ProductLimit(Estimator):
    """One curve at some times and, given a horizon, the area under it."""

    def __init__(self, response: Array, weights: Array, times: Array, horizon: float | None):
        self.sets, self.weights, self.horizon = RiskSets.of(response), weights, horizon
        self.places, self.widths = self.sets.passed(times), None
        # Before the first event, no resample's curve has fallen.
        low, high = (self.places == 0) * 1.0, np.ones(len(times))
        if horizon:
            self.widths = np.diff(np.r_[0, self.sets.times.clip(0, horizon), horizon])
            low, high = np.append(low, self.widths[0]), np.append(high, horizon)
        self.bounds = low, high

        n, stop = len(weights), response[:, 0]
        moments = np.r_[stop, response[:, 2:3].ravel()]
        turns = np.r_[1 + self.sets.event, np.zeros(len(moments) - n)]
        order = np.lexsort((turns, -moments))
        order = order[moments[order] >= self.sets.times.min(initial=np.inf)]
        self.rows, moments = order % n, moments[order]
        self.changes = _Changes(
            np.r_[weights, -weights][order] / (weights.max() or 1),
            turns[order] == 2,
            -np.diff(moments.clip(0, horizon or 0), prepend=horizon or 0),
            np.append(np.searchsorted(-moments, np.sort(-times)), len(order)),
        )
        self.ranks = np.argsort(np.argsort(times))
        self.cost = 3e-7 + 3e-9 * len(order)

    def on(self, labels: Array, count: int) -> Evaluate:
        return partial(
            self._evaluate, labels[self.rows].astype(np.uint32), labels[self.weights > 0]
        )

    def _evaluate(self, labels: Array, weighted: Array, weights: Array) -> Array:
        factors, areas = np.empty((len(weights), len(self.changes.ends))), np.empty(len(weights))
        drawn = aligned_empty((weights.shape[1], _WIDTH), weights.dtype)
        state = aligned_empty((4 * _WIDTH,), float)
        for first in range(0, len(weights), _WIDTH):
            some, state[:] = np.s_[first : first + _WIDTH], 0
            _products(self.changes, labels, weights[some], drawn, state, factors[some], areas[some])
        values = np.cumprod(factors[:, ::-1], axis=1)[:, self.ranks]
        values[values < 1e-24] = 0  # where all who are at risk fail, rounding leaves a remnant
        if self.widths is not None:
            values = np.column_stack([values, (areas + self.widths[0]).clip(max=self.horizon)])
        # A group has no curve in a resample without it. Its first rows mostly settle that.
        doubtful = np.flatnonzero(~weights[:, weighted[:32]].any(axis=1))
        values[doubtful[~weights[np.ix_(doubtful, weighted)].any(axis=1)]] = np.nan
        return values

    def influence(self) -> Array:
        """The derivative of `Σ log(1 − d/Y)` in each row's weight (Reid 1981)."""
        sets, own = self.sets, self.weights[None].copy()
        hazard = sets.hazards(own, own)[0]
        # Where all who are at risk fail, rounding must not leave a remnant.
        steps = np.cumprod(np.r_[1, np.where(hazard > 1 - 1e-12, 0, 1 - hazard)])
        left = sets.at_risk(own[0]) * (1 - hazard)
        # How much of each term is multiplied by each time's factor 1 − d/Y.
        after = (np.arange(len(hazard))[:, None] < self.places) * steps[self.places]
        if self.widths is not None:
            after = np.column_stack([after, (steps * self.widths)[::-1].cumsum()[::-1][1:]])
        slopes = np.divide(after, left[:, None], np.zeros(after.shape), where=left[:, None] > 0)
        exposure = np.pad((slopes * hazard[:, None]).cumsum(axis=0), [(1, 0), (0, 0)])
        values = exposure[sets.end] - exposure[sets.first]
        values[sets.event] -= slopes[sets.end[sets.event] - 1]
        return values * self.weights[:, None]


@cached_kernel(error_model="numpy", _nrt=False)
def _products(
    changes: _Changes,
    labels: Array,
    given: Array,
    drawn: Array,
    state: Array,
    factors: Array,
    areas: Array,
) -> None:
    """The curve's factors between the times, and its area from the first event.

    Tied events that fail one by one give the same product as they do together. The replicates'
    running values share one array, and their `given` weights are transposed into `drawn`, so that
    the compiler can vectorise over them.
    """
    weights, events, spans, ends = changes
    product, area, at_risk, rounding = 0, _WIDTH, 2 * _WIDTH, 3 * _WIDTH
    for unit in range(len(drawn)):
        for b in range(_WIDTH):
            drawn[unit, b] = given[min(b, len(given) - 1), unit]
    for k in range(len(ends)):
        for b in range(_WIDTH):
            state[product + b] = 1
        for s in range(ends[k - 1] if k else 0, ends[k]):
            unit, own, event, span = labels[s], weights[s], 1.0 * events[s], spans[s]
            for b in range(drawn.shape[1]):
                weight, before = own * drawn[unit, b], state[at_risk + b]
                others = max(before + state[rounding + b], 1e-100)
                factor = others / (others + weight * event)
                state[product + b] *= factor
                state[area + b] = (state[area + b] + span) * factor
                # Rows that leave must cancel those that joined, so rounding is kept (Knuth 1969).
                total = state[at_risk + b] = before + weight
                added = total - before
                state[rounding + b] += (before - (total - added)) + (weight - added)
        for b in range(len(areas)):
            factors[b, k], areas[b] = state[product + b], state[area + b]
