"""`gb.kaplan_meier`."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families import Cox
from genboot.families.hazards import caution_past_follow_up, checked_times, survival_names
from genboot.families.statistic import PlainStatistic
from genboot.limits import MAX_TERMS
from genboot.model.extras import crossed_codes
from genboot.model.formula import FormulaSource
from genboot.model.formula.encoding import as_factor, taken
from genboot.model.model import Model
from genboot.model.source import Table, refuse_non_finite
from genboot.model.statistic.estimator import Estimator, Part, SideBySide
from genboot.model.statistic.product_limit import ProductLimit
from genboot.model.statistic.source import require_design_only


def kaplan_meier(
    formula: str,
    data: Any,
    times: Any = None,
    *,
    restricted_mean: float | None = None,
    differences: bool = False,
    **options: Any,
) -> Model:
    """Make a model whose terms are the survival at some times (Kaplan and Meier 1958).

    Args:
        formula: `"Surv(time, event) ~ 1"`, or `~ group` for a curve in each group. The response
            may also be `Surv(start, stop, event)`.
        data: As for `Model`.
        times: Where the curves are read. An event at that very time counts.
        restricted_mean: Add the term RMST, the mean survival up to this time.
        differences: Add each later group's terms less the first group's.
        **options: `cluster`, `resample_within`, `case_weights` and `frequencies`.
    """
    require_design_only(options)
    if restricted_mean is not None and (
        isinstance(restricted_mean, bool)
        or not isinstance(restricted_mean, Real)
        or not 0 < float(restricted_mean) < np.inf
    ):
        raise GenbootError(
            f"restricted_mean is the time up to which survival is averaged, not "
            f"{restricted_mean!r}. Give a positive number, such as restricted_mean=365."
        )
    times = np.zeros(0) if times is None and restricted_mean else checked_times(times)
    source = CurveSource(formula, data, options.values(), times, restricted_mean, differences)
    model = Model._from(source, {"family": PlainStatistic(), **options})
    (stop, event), group = model.table.columns["response"].T[:2], model.table.columns["group"]
    ends = []
    for code, label in enumerate(model.table.columns["labels"]):
        if not (own := (group == code) & (model.weights > 0)).any():
            raise GenbootError(f"The group {label!r} has no weight. Leave its rows out.")
        if not event[own & (stop == stop[own].max())].all():  # or the curve ends at 0
            ends.append((label, stop[own].max()))
    caution_past_follow_up(times.max(initial=restricted_mean or 0), ends)
    return model


class CurveSource(FormulaSource):
    """A survival formula whose variables only label groups."""

    def __init__(
        self,
        formula: str,
        data: Any,
        roles: Iterable[Any],
        times: Array,
        horizon: float | None,
        differences: bool,
    ) -> None:
        super().__init__(formula, data, roles, False)
        if (
            self.form == "cbind"
            or self.group
            or self.parsed.offsets
            or self.parsed.absorbed
            or self.parsed.endogenous
            or len(self.parsed.responses) < 2
        ):
            raise GenbootError(
                f"{formula!r} is not a survival time and its groups. Write 'Surv(time, event) ~ 1' "
                "or 'Surv(time, event) ~ group'."
            )
        self.times, self.horizon, self.differences = times, horizon, bool(differences)
        self.description, self.formula, self.form = f"Kaplan–Meier, {formula}", formula, None

    def for_roles(self, roles: Iterable[Any], penalised: bool) -> CurveSource:
        settings = self.times, self.horizon, self.differences
        return CurveSource(self.formula, self.frame, roles, *settings)

    def identity(self) -> list[Any]:
        return [
            *super().identity(),
            self.times,
            self.horizon and float(self.horizon),
            self.differences,
        ]

    def table(self, rows: Array, allow_intercept: bool, penalised: bool) -> Table:
        for part, value in self.values.items():
            refuse_non_finite(value.undefined[rows, None], [part.name], self.frame.index[rows])
        frame = pd.concat([self._response(part, rows) for part in self.parsed.responses], axis=1)
        response = Cox().read_response(frame)[0]
        group, labels = self._groups(rows)
        if self.differences and len(labels) < 2:
            raise GenbootError("differences needs two groups. Write 'Surv(time, event) ~ group'.")
        names = survival_names(self.times) + [f"RMST({self.horizon or 0:g})"] * bool(self.horizon)
        curves = labels + [f"{label} - {labels[0]}" for label in labels[1:] * self.differences]
        if len(curves) * len(names) > MAX_TERMS:
            raise GenbootError(
                f"{len(labels):,} groups and {len(names):,} times pass the limit of {MAX_TERMS:,} "
                "terms. Use fewer of either."
            )
        terms = [f"{curve}: {name}" if curve else name for curve in curves for name in names]
        # Only the groups' own curves are plotted.
        values = [*self.times.tolist(), 0.0][: len(names)] * len(curves)
        shown = [
            curve if c < len(labels) and j < len(self.times) else None
            for c, curve in enumerate(curves)
            for j in range(len(names))
        ]
        columns = {"response": response, "group": group, "labels": np.array(labels, object)}
        axis = ("Time", values, shown) if len(self.times) else None
        return Table(terms, columns=columns, minimised=False, axis=axis)

    def _groups(self, rows: Array) -> tuple[Array, list[str]]:
        """Each row's group, and the groups' labels."""
        parts = [*self.parsed.variables.values(), *self.parsed.strata]
        factors = [as_factor(taken(self._labels(part), rows)) for part in parts]
        if any(factor.values.ndim > 1 for factor in factors):
            raise GenbootError("Each variable labels groups, so it must be one column. Use cut().")
        columns = [
            f.values if f.levels is None else f.values.astype(pd.CategoricalDtype(f.levels))
            for f in factors
        ]
        if (codes := crossed_codes(columns)) is None:
            return np.zeros(len(rows), int), [""]
        firsts = np.unique(codes, return_index=True)[1]
        if len(firsts) > max(20, len(rows) / 3):
            raise GenbootError(
                f"The formula makes {len(firsts):,} groups of {len(rows):,} rows, each with its "
                "own curve. Group a continuous variable with cut(), or fit a Cox model."
            )
        named = [
            [f"{part.name}={_level(value)}" for value in column.iloc[firsts]]
            for part, column in zip(parts, columns, strict=True)
        ]
        return codes, [", ".join(each) for each in zip(*named, strict=True)]

    def estimator(self, model: Model) -> Estimator:
        response, group = model.table.columns["response"], model.table.columns["group"]
        parts, width = [], len(self.times) + bool(self.horizon)
        for code in range(group.max() + 1):
            rows = np.flatnonzero(group == code)
            rows = rows[np.argsort(response[rows, 0], kind="stable")]  # so that sums stay in cache
            curve = ProductLimit(response[rows], model.weights[rows], self.times, self.horizon)
            parts.append(Part(rows, curve, width))
        later = np.arange(width, width * len(parts) * self.differences)
        return SideBySide(parts, model.weights, np.column_stack([later, later % width]))


def _level(value: Any) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)
