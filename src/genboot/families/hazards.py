"""The hazard at each event time, from which every survival curve follows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError, listed, warn
from genboot.families.range_sums import sums_by_set
from genboot.kernels import cached_kernel


@dataclass(frozen=True, eq=False)
class RiskSets:
    """The rows of one curve. Row i is at risk at `times[first[i] : end[i]]`.

    Attributes:
        times: (K,) those with an event, in order.
        event: (n,) whether a row has its event, which is at the last of its times.
    """

    times: Array
    first: Array
    end: Array
    event: Array

    @classmethod
    def of(cls, response: Array) -> "RiskSets":
        """From the rows of a `Cox` response."""
        stop, event = response[:, 0], response[:, 1] > 0
        start = response[:, 2] if response.shape[1] > 2 else np.full(len(stop), -np.inf)
        times = np.unique(stop[event])
        return cls(
            times, times.searchsorted(start, "right"), times.searchsorted(stop, "right"), event
        )

    def hazards(self, weights: Array, risks: Array, efron: bool = False) -> Array:
        """(B, K) the events' weight over the risk set's, as in R's `survfit`. NaN with no rows.

        Args:
            weights: (B, n).
            risks: (B, n) the same, times each row's relative risk.
            efron: Whether tied events leave the risk set one by one (Efron 1977).
        """
        return _hazards(self.first, self.end, self.event, len(self.times), weights, risks, efron)

    def at_risk(self, weights: Array) -> Array:
        """(K,) each risk set's weight."""
        return _at_risk(self.first, self.end, len(self.times), weights)

    def passed(self, times: Array) -> Array:
        """How many event times there are up to and including each of these."""
        return self.times.searchsorted(times, "right")


def checked_times(times: Any) -> Array:
    """The times at which curves are asked for."""
    try:
        if np.asarray(times).dtype.kind in "mMb":
            raise TypeError
        values = np.array(times, float, ndmin=1)
    except (TypeError, ValueError):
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


@cached_kernel()
def _at_risk(first: Array, end: Array, count: int, risks: Array) -> Array:
    if count and first.any():
        zeros = np.zeros(len(risks))
        return sums_by_set(first, end, count, risks, zeros, np.ones((len(risks), 1)))[1].ravel()
    totals = np.zeros(count + 1)
    for i in range(len(end)):
        totals[end[i]] += risks[i]
    for k in range(count - 1, 0, -1):
        totals[k] += totals[k + 1]
    return totals[1:]


@cached_kernel(error_model="numpy")
def _hazards(
    first: Array, end: Array, event: Array, count: int, weights: Array, risks: Array, efron: bool
) -> Array:
    hazards, events = np.zeros((len(weights), count)), np.flatnonzero(event)
    for b in range(len(weights)):
        at_risk, tied = _at_risk(first, end, count, risks[b]), np.zeros((count, 3))
        for i in events:
            tied[end[i] - 1, 0] += weights[b, i] > 0
            tied[end[i] - 1, 1] += weights[b, i]
            tied[end[i] - 1, 2] += risks[b, i]
        for k in range(count):
            steps = int(tied[k, 0] if efron else min(tied[k, 0], 1))
            for step in range(steps):
                hazards[b, k] += tied[k, 1] / (steps * at_risk[k] - step * tied[k, 2])
        if not weights[b].any():
            hazards[b] = np.nan
    return hazards
