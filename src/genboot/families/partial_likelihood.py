"""Cox's partial likelihood, `Σ_events w_i (log Σ_{j at risk} w_j exp(x_j θ) − x_i θ)`.

Ties follow Breslow (1974) or Efron (1977). After one sort, a pass is linear in the rows.

Arrays here are (rows, replicates), so that sums over risk sets run along the slow axis and
vectorise over replicates.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from genboot.arrays import Array
from genboot.design.design import Design
from genboot.design.rank import centred_within
from genboot.families.range_sums import RiskTree
from genboot.xla import jnp, padded, pytree, widened

_RUN = 16


@pytree()
@dataclass(frozen=True)
class RunningSum:
    """Cumulative sums that restart at each segment.

    Runs of 16 rows are summed by one small matrix product each, and their totals by recursion.
    That is several times faster than `cumsum` on a CPU, and never subtracts large sums.

    Attributes:
        within: (runs, 16, 16) which earlier rows of its run each row adds.
        continues: (runs, 16) whether a row's segment began in an earlier run.
        across: The same sums over the runs' last rows.
    """

    within: Any
    continues: Any
    across: RunningSum | None

    @classmethod
    def over(cls, segments: Array) -> RunningSum:
        """For rows labelled by segment, in order."""
        runs = np.pad(segments, (0, -len(segments) % _RUN), "edge").reshape(-1, _RUN)
        within = (runs[:, :, None] == runs[:, None, :]) & np.tri(_RUN, dtype=bool)
        continues = runs == np.append(-1, runs[:-1, -1])[:, None]
        return cls(within * 1.0, continues, cls.over(runs[:, -1]) if len(runs) > 1 else None)

    def __call__(self, values: Any) -> Any:
        n, width = values.shape
        runs = jnp.pad(values, ((0, -n % _RUN), (0, 0))).reshape(-1, _RUN, width)
        sums = self.within @ runs
        if self.across is not None:
            carried = jnp.pad(self.across(sums[:, -1])[:-1], ((1, 0), (0, 0)))
            sums += jnp.where(self.continues[:, :, None], carried[:, None], 0)
        return sums.reshape(-1, width)[:n]


@pytree()
@dataclass(frozen=True)
class Ties:
    """Groups of events at one time. They are consecutive, after the rows censored at that time."""

    last: Any  # the position of the last row of each row's group
    running: RunningSum | None  # within groups; None under Breslow's rule


@pytree()
@dataclass(frozen=True)
class Entries:
    """Start times. A risk set is the rows that stop then or later, less those that start so.

    Attributes:
        order: The rows by stratum and then from the latest start.
        last: For each row, the last in that order that starts at or after its time, or −1.
        end: For each row, the first row of its stratum whose time is at or before its start, or
            else the stratum's end. It is at risk from its own time until there.
    """

    order: Any
    last: Any
    end: Any

    @classmethod
    def build(cls, start: Array, stop: Array, strata: Array) -> Entries:
        """For the sorted rows."""
        distinct = np.unique(np.append(start, stop))
        starts, stops = (strata * len(distinct) - distinct.searchsorted(t) for t in (start, stop))
        order = np.argsort(starts, kind="stable")
        last = starts[order].searchsorted(stops, "right") - 1
        last[strata[last] != strata] = -1
        return cls(*(part.astype(np.int32) for part in (order, last, stops.searchsorted(starts))))

    def padded(self, added: Array) -> Entries:
        last = np.append(self.last, -np.ones_like(added))
        return Entries(np.append(self.order, added), last, np.append(self.end, added + 1))


class EventSets(NamedTuple):
    """The risk set of each time with an event, as the Numba kernels take them.

    Attributes:
        events: The rows that have one, of which set k has `events[bounds[k] : bounds[k + 1]]`.
        efron: Whether tied events leave their set one by one.
    """

    tree: RiskTree
    events: Array
    bounds: Array
    efron: bool

    @classmethod
    def build(
        cls, event: Array, strata: Array, ties: Ties | None, entries: Entries | None
    ) -> EventSets:
        """For the sorted rows."""
        events = np.flatnonzero(event)
        lasts = np.unique(ties.last[events]) if ties else events
        end = entries.end if entries else strata.searchsorted(strata, "right")
        first, end = lasts.searchsorted([np.arange(len(end)), end])
        tree, efron = RiskTree.of(first, end, strata[lasts]), bool(ties and ties.running)
        bounds = np.append(0, events.searchsorted(lasts, "right"))
        return cls(tree, events.astype(np.uint32), bounds.astype(np.uint32), efron)


@pytree()
@dataclass(frozen=True)
class PartialLikelihood:
    """Rows sorted by stratum and then from the latest time, so a risk set is a running sum."""

    separable = False

    order: Any
    design: Any
    linear: Any
    event: Any
    opens: Any  # whether a row is the first of its stratum
    at_risk: RunningSum
    ties: Ties | None
    entries: Entries | None
    sets: Any  # `EventSets`, until `padded` readies it for JAX

    @classmethod
    def build(cls, predictors: Design, response: Array, efron: bool) -> PartialLikelihood:
        """Sort the rows and find their ties."""
        (time, event), strata = response.T[:2], np.asarray(predictors.baselines)
        design = predictors.beyond_baselines()
        offset = centred_within(np.zeros((len(time), 1)) + np.c_[predictors.offset], strata)[:, 0]
        order = np.lexsort((event, -time, strata))
        time, event, strata = time[order], event[order] > 0, strata[order]
        tied = event[1:] & event[:-1] & (time[1:] == time[:-1]) & (strata[1:] == strata[:-1])
        ties = None
        if tied.any():
            group = np.cumsum(np.append(0, ~tied))
            last = np.flatnonzero(np.append(~tied, True))[group].astype(np.int32)
            ties = Ties(last, RunningSum.over(group) if efron else None)
        opens, sums = np.diff(strata, prepend=-1) != 0, RunningSum.over(strata)
        entries = Entries.build(response[order, 2], time, strata) if response.shape[1] > 2 else None
        rows = order.astype(np.int32), design[order], offset[order], event, opens
        return cls(*rows, sums, ties, entries, EventSets.build(event, strata, ties, entries))

    def load(self, weights: Any) -> Any:
        """The weights; each event's weight on its logarithm; and its share of Efron's discount."""
        weights = _gathered(weights.T, self.order)
        events = weights * self.event[:, None]
        if self.ties is None or self.ties.running is None:
            return weights, events, None
        # As in R's coxph, tied events share their mean weight, and absent rows do not count.
        present = (events > 0).astype(weights.dtype)
        rank = self.ties.running(present)
        count = jnp.maximum(_gathered(rank, self.ties.last), 1)
        total = _gathered(self.ties.running(events), self.ties.last)
        return weights, present * total / count, present * (rank - 1) / count

    def total(self, delta: Any, loaded: Any, eta: Any) -> Any:
        weights, events, discount = loaded
        linear = self.linear[:, None] + self.design @ delta.T
        risks = weights * jnp.exp(linear)
        at_risk = self.at_risk(risks) if self.entries is None else self._entered(risks, events)
        if self.ties is not None:
            at_risk = _gathered(at_risk, self.ties.last)
            if self.ties.running is not None:
                at_risk -= discount * _gathered(self.ties.running(risks), self.ties.last)
        own = jnp.where(self.event[:, None], weights * linear, 0)
        return (events * jnp.log(jnp.where(events > 0, at_risk, 1)) - own).sum(axis=0)

    def _entered(self, risks: Any, events: Any) -> Any:
        """Running sums, less the rows that have yet to start. That difference needs float64."""
        assert self.entries is not None
        wide, last = risks.astype(jnp.float64), self.entries.last
        unstarted = _gathered(self.at_risk(_gathered(wide, self.entries.order)), last.clip(0))
        unstarted = jnp.where(last[:, None] >= 0, unstarted, 0)
        sums = self.at_risk(wide) - unstarted
        # Where even that has no digits left, NaN sends the replicate to Newton's method.
        lost = (events > 0) & (sums < 1e-11 * unstarted)
        return (sums * jnp.where(lost, jnp.nan, 1)).astype(risks.dtype)

    def moved(self, shift: Array, transform: Array | None) -> PartialLikelihood:
        design = self.design if transform is None else self.design @ transform
        return replace(self, design=design, linear=self.linear + self.design @ shift)

    def padded(self, size: int) -> PartialLikelihood:
        """The copies come last in either order, and are censored."""
        added = np.arange(len(self.order), size, dtype=np.int32)
        opens, ties = widened(self.opens, size), self.ties
        if ties is not None:
            last = np.append(ties.last, added)
            ties = Ties(last, ties.running and RunningSum.over(last))
        columns = padded(self.design, size), padded(self.linear, size), widened(self.event, size)
        at_risk = RunningSum.over(opens.cumsum())
        order, entries = np.append(self.order, added), self.entries and self.entries.padded(added)
        return PartialLikelihood(order, *columns, opens, at_risk, ties, entries, None)


def _gathered(values: Any, positions: Any) -> Any:
    return values.at[positions].get(mode="promise_in_bounds", wrap_negative_indices=False)
