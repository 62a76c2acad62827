"""Cox's partial likelihood. After one sort, a pass is linear in the rows.

Arrays here are (rows, replicates), so that sums over risk sets run along the slow axis and
vectorise over replicates. The same code runs on JAX's arrays and on NumPy's.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.solvers.xla import pytree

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
    across: "RunningSum | None"

    @classmethod
    def over(cls, segments: Array) -> "RunningSum":
        """For rows labelled by segment, in order."""
        runs = np.pad(segments, (0, -len(segments) % _RUN), "edge").reshape(-1, _RUN)
        within = (runs[:, :, None] == runs[:, None, :]) & np.tri(_RUN, dtype=bool)
        continues = runs == np.append(-1, runs[:-1, -1])[:, None]
        return cls(within * 1.0, continues, cls.over(runs[:, -1]) if len(runs) > 1 else None)

    def __call__(self, values: Any) -> Any:
        xp, sums = values.__array_namespace__(), self.within @ _in_runs(values)
        if self.across is not None:
            carried = self.across(sums[:, -1])
            carried = xp.concat([xp.zeros_like(carried[:1]), carried[:-1]])
            sums += xp.where(self.continues[:, :, None], carried[:, None], 0)
        return sums.reshape(-1, *values.shape[1:])[: len(values)]

    def transposed(self, values: Array) -> Array:
        """The sums that run the other way: from each row to the end of its segment."""
        runs = _in_runs(values)
        if self.across is not None:
            carried = np.where(self.continues[:, :, None], runs, 0).sum(axis=1)
            runs[:, -1] += self.across.transposed(np.roll(carried, -1, axis=0))
        return (self.within.mT @ runs).reshape(-1, *values.shape[1:])[: len(values)]


@pytree()
@dataclass(frozen=True)
class Ties:
    """Groups of events at one time. They are consecutive, after the rows censored at that time."""

    last: Any  # the position of the last row of each row's group
    running: RunningSum | None  # within groups; None under Breslow's rule

    def at_last(self, values: Array) -> Array:
        """Each group's total in its last row, and 0 in the others."""
        firsts, totals = np.flatnonzero(np.diff(self.last, prepend=-1)), np.zeros_like(values)
        totals[self.last[firsts]] = np.add.reduceat(values, firsts)
        return totals


@pytree()
@dataclass(frozen=True)
class CoxRows:
    """Rows sorted by stratum and then from the latest time, so a risk set is a running sum."""

    order: Any
    design: Any
    linear: Any
    event: Any
    at_risk: RunningSum
    ties: Ties | None

    @classmethod
    def build(
        cls, design: Array, offset: Array, response: Array, strata: Array, efron: bool
    ) -> "CoxRows":
        """Sort the rows and find their ties."""
        time, event = response.T
        order = np.lexsort((event, -time, strata))
        time, event, strata = time[order], event[order] > 0, strata[order]
        tied = event[1:] & event[:-1] & (time[1:] == time[:-1]) & (strata[1:] == strata[:-1])
        ties = None
        if tied.any():
            group = np.cumsum(np.append(0, ~tied))
            last = np.flatnonzero(np.append(~tied, True))[group].astype(np.int32)
            ties = Ties(last, RunningSum.over(group) if efron else None)
        sums = RunningSum.over(strata)
        return cls(order.astype(np.int32), design[order], offset[order], event, sums, ties)

    def load(self, weights: Any) -> Any:
        """The weights; each event's weight on its logarithm; and its share of Efron's discount."""
        weights = _gathered(weights.T, self.order)
        events = weights * self.event[:, None]
        if self.ties is None or self.ties.running is None:
            return weights, events, None
        # As in R's coxph, tied events share their mean weight, and absent rows do not count.
        present = (events > 0).astype(weights.dtype)
        rank = self.ties.running(present)
        count = _gathered(rank, self.ties.last).clip(1)
        total = _gathered(self.ties.running(events), self.ties.last)
        return weights, present * total / count, present * (rank - 1) / count

    def total(self, delta: Any, loaded: Any, eta: Any) -> Any:
        weights, events, discount = loaded
        linear = self.linear[:, None] + self.design @ delta.T
        xp = linear.__array_namespace__()
        at_risk = self.risk_sums(weights * xp.exp(linear), discount)
        own = xp.where(self.event[:, None], weights * linear, 0)
        return (events * xp.log(xp.where(events > 0, at_risk, 1)) - own).sum(axis=0)

    def risk_sums(self, values: Any, discount: Any) -> Any:
        """The sum of `values` over each event's risk set."""
        sums = self.at_risk(values)
        if self.ties is not None:
            sums = _gathered(sums, self.ties.last)
            if self.ties.running is not None:
                sums -= discount * _gathered(self.ties.running(values), self.ties.last)
        return sums

    def spread(self, values: Array, discount: Array | None) -> Array:
        """The transpose of `risk_sums`: each row's sum of `values` over the sets that hold it."""
        if self.ties is None:
            return self.at_risk.transposed(values)
        sums = self.at_risk.transposed(self.ties.at_last(values))
        if self.ties.running is not None:
            sums -= self.ties.running.transposed(self.ties.at_last(discount * values))
        return sums

    def tied_means(self, values: Array, present: Array) -> Array:
        """Under Efron's rule, the mean of `values` over the `present` events tied with each."""
        if self.ties is None or self.ties.running is None:
            return values
        means = self.ties.at_last(present * values) / self.ties.at_last(present * 1.0).clip(1)
        return means[self.ties.last]

    def moved(self, shift: Array, transform: Array | None) -> "CoxRows":
        design = self.design if transform is None else self.design @ transform
        return replace(self, design=design, linear=self.linear + self.design @ shift)


def _in_runs(values: Any) -> Any:
    """A new array (runs, 16, all else), padded with zeros."""
    xp, flat = values.__array_namespace__(), values.reshape(len(values), -1)
    return xp.pad(flat, ((0, -len(flat) % _RUN), (0, 0))).reshape(-1, _RUN, flat.shape[1])


def _gathered(values: Any, positions: Any) -> Any:
    if isinstance(values, np.ndarray):
        return values[positions]
    return values.at[positions].get(mode="promise_in_bounds", wrap_negative_indices=False)
