"""The Cox model's options and response. Its loss is in `partial_likelihood`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError, listed
from genboot.families.base import Family, read_events, refuse_values
from genboot.limits import require_choice
lazy from genboot.families.losses import Losses

_EVENT_WORDS = {"event", "dead", "died", "death", "deceased", "failed", "failure"}
_EVENT_WORDS |= {"yes", "y", "true"}
_CENSORED_WORDS = {"censored", "alive", "living", "survived", "no event", "none", "no", "false"}


def _event_among(values: list[Any]) -> Any:
    """Words go by their meaning: sorted order would take "remission", not "relapse"."""
    if not all(isinstance(value, str) and not value.isdecimal() for value in values):
        return values[1]
    words = [value.casefold() for value in values]
    events = [
        word in _EVENT_WORDS or other in _CENSORED_WORDS for word, other in (words, words[::-1])
    ]
    if sum(events) != 1:
        raise GenbootError(
            f"It is not clear which of {listed(values)} is the event. Code it as 1 and the other "
            f"as 0, or write the response as time + I(column == {values[0]!r})."
        )
    return values[events.index(True)]


def _with_near_ties_merged(times: Array) -> Array:
    """Times that differ only by rounding are ties, as under `timefix` in R's survival."""
    distinct, places = np.unique(times, return_inverse=True)
    rounding = 1.5e-8 * np.median(distinct - distinct[0]) + 1e-15 * np.abs(distinct)
    opens = np.diff(distinct, prepend=-np.inf) > rounding
    return distinct[opens][np.cumsum(opens) - 1][places]


def _read_times(columns: pd.DataFrame) -> Array:
    """(n, 1) times, or (n, 2) starts and stops."""
    for name, column in columns.items():
        if not pd.api.types.is_numeric_dtype(column):
            raise GenbootError(f"The time column {name!r} must be numeric, and come first.")
    given = columns.to_numpy(dtype=float)
    times = _with_near_ties_merged(given.ravel()).reshape(given.shape)
    if given.shape[1] == 1:
        refuse_values(
            given < 0, given, str(columns.columns[0]), "Survival times cannot be negative"
        )
    elif (empty := times[:, 1] <= times[:, 0]).any():
        start, stop = given[empty][0]
        raise GenbootError(
            f"A stop time must come after its start, but {columns.columns[1]!r} is before or equal "
            f"to {columns.columns[0]!r} in {empty.sum():,} of the rows, first with start {start:g} "
            f"and stop {stop:g}. Write Surv(start, stop, event), and correct those rows or leave "
            "them out."
        )
    return times


@dataclass(frozen=True)
class Cox(Family):
    """Proportional hazards (Cox 1972), for a formula `Surv(time, event) ~ x` or `time + event ~ x`.

    With `Surv(start, stop, event)` a row is at risk after its start, up to and including its stop
    (Andersen and Gill 1982). Pass the subject as `cluster=`, so that its rows are drawn together.

    Args:
        ties: "efron" or "breslow".
        strata: A column name or a label per row. Each stratum has its own baseline hazard.
    """

    ties: str = "efron"
    strata: Any = field(default=None, compare=False, repr=False)

    name = "cox"
    response_form = "Surv"
    ratio_name = "hazard_ratio"
    separable = False
    has_baseline = True
    can_diverge = True

    def __post_init__(self) -> None:
        require_choice("ties", self.ties, ("efron", "breslow"))

    @property
    def weights_repeat_rows(self) -> bool:
        return self.ties != "efron"  # Efron's rule counts the tied rows

    def losses(self, model: Any) -> Losses:
        from genboot.families.partial_likelihood import PartialLikelihood

        return PartialLikelihood.build(model.predictors, model.response, self.ties == "efron")

    def describe(self, eta: Array) -> str:
        return f"{self.name} ({self.ties.title()} ties)"

    def read_response(self, columns: pd.DataFrame) -> tuple[Array, str | None]:
        """The response is (n, 2) times and events, with any start times as a third column."""
        if columns.shape[1] not in (2, 3):
            raise GenbootError(
                "A Cox model needs a time and an event column: 'Surv(time, event) ~ x', or y of "
                "shape (n, 2). Any start time comes first: 'Surv(start, stop, event) ~ x'."
            )
        times, event = _read_times(columns.iloc[:, :-1]), columns.iloc[:, -1]
        values = event.unique()
        if len(values) > 2:
            raise GenbootError(
                f"The event column {event.name!r} must be two-valued, but it has {len(values)} "
                f"values: {listed(values)}. The time comes first: 'time + event ~ x'."
            )
        if len(values) == 1 and values[0] in (0, 1):
            events, label = event.to_numpy(dtype=float), f"{event.name} = 1"
        elif len(values) == 1:
            raise GenbootError(
                f"Every row of the event column {event.name!r} is {str(values[0])!r}. If there "
                "are no events, nothing can be estimated; if all are events, code them as 1."
            )
        else:
            events, label = read_events(event, _event_among)
        return np.column_stack([times[:, -1], events, times[:, :-1]]), label

    def check_response(self, y: Array, name: str) -> None:
        if not y[:, 1].any():
            raise GenbootError(f"Every row of {name!r} is censored: no events. Code events as 1.")

    def outcomes(self, y: Array) -> list[Array]:
        return [y[:, 1] > 0]

    def cautions(self, model: Any) -> list[str]:
        if model.response.shape[1] < 3 or model.clustered:
            return []
        stop, _, start = model.response.T
        if np.isin(start[start > start.min()], stop).sum() <= 0.95 * (start > start.min()).sum():
            return []
        return [
            "Rows start where others stop, but each is resampled alone. If a subject has several "
            "rows, these intervals may be wrong: pass its label as cluster=."
        ]

    def mean(self, linear: Array) -> Array:
        return np.exp(linear)
