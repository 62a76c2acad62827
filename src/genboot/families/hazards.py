"""The hazard at each event time, from which every survival curve follows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError, listed, warn
from genboot.families.range_sums import RiskTree
from genboot.kernels import cached_kernel


@dataclass(frozen=True, eq=False)
class RiskSets:
    """The rows of one curve. Row i is at risk at `times[first[i] : end[i]]`.

    Attributes:
        times: (K,) those with an event, in order.
        event: (n,) whether a row has its event, which is at the last of its times.
        tree: Over the same sets, from the latest.
    """

    times: Array
    first: Array
    end: Array
    event: Array
    tree: RiskTree

    @classmethod
    def of(cls, response: Array) -> RiskSets:
        """From the rows of a `Cox` response."""
        stop, event = response[:, 0], response[:, 1] > 0
        start = response[:, 2] if response.shape[1] > 2 else np.full(len(stop), -np.inf)
        times = np.unique(stop[event])
        first, end = times.searchsorted(start, "right"), times.searchsorted(stop, "right")
        tree = RiskTree.of(len(times) - end, len(times) - first, np.zeros(len(times), int))
        return cls(times, first, end, event, tree._replace(leaves=tree.leaves[::-1].copy()))

    def hazards(self, weights: Array, risks: Array, efron: bool = False) -> Array:
        """(B, K) the events' weight over the risk set's, as in R's `survfit`. NaN with no rows.

        Args:
            weights: (B, n).
            risks: (B, n) the same, times each row's relative risk.
            efron: Whether tied events leave the risk set one by one (Efron 1977).
        """
        hazards = self._sums(weights, risks, efron)[0]
        hazards[~weights.any(axis=1)] = np.nan
        return hazards

    def at_risk(self, weights: Array) -> Array:
        """(K,) each risk set's weight."""
        return self._sums(weights[None], weights[None], False)[1][self.tree.leaves]

    def _sums(self, weights: Array, risks: Array, efron: bool) -> tuple[Array, Array]:
        """The hazards, and the last replicate's sum at each node."""
        hazards, sums = np.zeros((len(weights), len(self.times))), np.empty(len(self.tree.parents))
        weights, risks = (np.require(each, float, ["C", "W"]) for each in (weights, risks))
        events, tied = np.flatnonzero(self.event), np.zeros((len(self.times), 3))
        _hazards(
            self.tree, events, self.end[events] - 1, weights, risks, efron, sums, tied, hazards
        )
        return hazards, sums

    def passed(self, times: Array) -> Array:
        """How many event times there are up to and including each of these."""
        return self.times.searchsorted(times, "right")


def checked_times(times: Any) -> Array:
    """The times at which curves are asked for."""
    try:
        if np.asarray(times).dtype.kind in "mMb":
            raise TypeError
        values = np.array(times, float, ndmin=1)
    except TypeError, ValueError:
        values = np.zeros(0)
    if values.ndim > 1 or not len(values) or not (np.isfinite(values) & (values >= 0)).all():
        raise GenbootError(
            "times must be finite numbers from 0, in the units of the response's time. Give a "
            "list such as times=[90, 180, 365]."
        )
    if len(np.unique(values)) < len(values):
        raise GenbootError("times has repeated values. Give each time once.")
    return values


def survival_names(times: Array) -> list[str]:
    """Such as S(90), with as many digits as tell the times apart."""
    namings = ([f"S({time:.{digits}g})" for time in times] for digits in (7, 12, 17))
    return next(names for names in namings if len(set(names)) == len(names))


def caution_past_follow_up(latest: float, ends: Iterable[tuple[str, float]]) -> None:
    """Warn if `latest` is beyond the last time of any curve, given as its label and that time."""
    if short := {label: end for label, end in ends if end < latest}:
        whose = f" for {listed(short)}" * any(short)
        warn(
            f"Follow-up ends before time {latest:g}{whose}, so the curve is carried forward from "
            f"its last value, and its limits there mean little. Use times up to "
            f"{min(short.values()):g}."
        )


@cached_kernel(error_model="numpy", _nrt=False)
def _hazards(
    tree: RiskTree,
    events: Array,
    places: Array,
    weights: Array,
    risks: Array,
    efron: bool,
    sums: Array,
    tied: Array,
    hazards: Array,
) -> None:
    starts, nodes, parents, leaves = tree
    for b in range(len(weights)):
        for node in range(len(sums)):
            sums[node] = 0
        for i in range(len(starts) - 1):
            for entry in range(starts[i], starts[i + 1]):
                sums[nodes[entry]] += risks[b, i]
        for node in range(len(sums)):
            sums[node] += sums[parents[node]]
        for e in range(len(events)):
            i, k = events[e], places[e]
            tied[k, 0] += weights[b, i] > 0
            tied[k, 1] += weights[b, i]
            tied[k, 2] += risks[b, i]
        for k in range(len(tied)):
            steps = int(tied[k, 0]) if efron else int(tied[k, 0] > 0)
            for step in range(steps):
                hazards[b, k] += tied[k, 1] / (steps * sums[leaves[k]] - step * tied[k, 2])
            tied[k, 0] = tied[k, 1] = tied[k, 2] = 0
