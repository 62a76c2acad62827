"""The sources made of a statistic and its data."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError, listed, unknown_name
from genboot.families import Family
from genboot.families.base import read_events
from genboot.families.statistic import OrderStatistic, PlainStatistic
from genboot.limits import MAX_TERMS, require_room
from genboot.model.columns import as_frame, checked_columns
from genboot.model.extras import read_extra
from genboot.model.source import Source, Table
from genboot.model.statistic.data import n_rows, named_columns, require_aligned, samples_of, taken
from genboot.model.statistic.estimator import Estimator, Part, SideBySide
from genboot.model.statistic.function import UserFunction, labelled, numbered
from genboot.model.statistic.named import NAMED
from genboot.model.statistic.resampled import Resampled
lazy from genboot.model.model import Model

_DESIGN = ("case_weights", "frequencies", "cluster", "resample_within")


def require_design_only(options: Iterable[str]) -> None:
    """A statistic takes the sampling design's keywords, and none that belongs to a loss."""
    if unknown := set(options) - set(_DESIGN):
        raise GenbootError(
            f"A statistic takes no {listed(sorted(unknown))}. Use {listed(_DESIGN)}."
        )


def statistic_source(
    statistic: Any, data: Any, weighted: bool, by: Any, paired: bool | None, options: dict[str, Any]
) -> tuple[Source, dict[str, Any]]:
    """The source and the options of `Model.from_statistic`."""
    require_design_only(options)
    if not isinstance(statistic, str) and not callable(statistic):
        raise GenbootError(
            f"statistic must be a function or one of {listed(NAMED)}, not a "
            f"{type(statistic).__name__}. It comes first: from_statistic(statistic, data)."
        )
    samples = samples_of(data)
    sizes = [n_rows(sample) for sample in samples]
    if not min(sizes):
        raise GenbootError("The data leaves no rows to fit: it is empty. Pass some rows.")
    if paired and len(set(sizes)) > 1:
        raise GenbootError(f"Paired samples must have one length, not {sizes}. Leave paired out.")
    bounds = None
    if len(set(sizes)) > 1 or (paired is not None and not paired and len(sizes) > 1):
        if isinstance(statistic, str) or options.get("resample_within") is not None:
            raise GenbootError(
                f"Independent samples, here of lengths {sizes}, take neither a named statistic nor "
                "resample_within. Stack them in one table, and give each row's sample as by= or "
                "resample_within=."
            )
        bounds = np.cumsum([0, *sizes])
        labels = pd.Series(np.repeat(np.arange(len(sizes)) + 1, sizes), name="sample")
        options = options | {"resample_within": labels}
    source: StatisticSource
    if isinstance(statistic, str):
        source = NamedSource(statistic, samples, by, options.values())
    elif by is not None:
        raise GenbootError("by= is for a named statistic. Form the groups inside your function.")
    else:
        source = FunctionSource(statistic, samples, bounds, weighted)
    return source, {"family": source.family, **options}


class StatisticSource(Source):
    """Samples in the user's own form."""

    family: Family = PlainStatistic()

    def __init__(self, samples: tuple[Any, ...], paired: bool = True) -> None:
        self.samples, self.columns = samples, named_columns(samples)
        self.index = require_aligned([*samples, *self.columns.values()]) if paired else None
        count = n_rows(samples[0]) if paired else sum(map(n_rows, samples))
        self.complete = np.ones(count, bool)

    def column(self, name: str, is_label: bool) -> pd.Series:
        if name not in self.columns:
            raise GenbootError(unknown_name("column", name, list(self.columns)))
        return checked_columns(as_frame({name: self.columns[name]}), [name], [name] * is_label)[
            name
        ]


class NamedSource(StatisticSource):
    """A compiled statistic of the columns that no option names, in each group of `by`."""

    def __init__(self, name: str, samples: tuple[Any, ...], by: Any, roles: Iterable[Any]) -> None:
        super().__init__(samples)
        if name not in NAMED:
            raise GenbootError(
                f"There is no statistic {name!r}. Use one of {listed(NAMED)}, or pass a function."
            )
        self.name, self.kind, self.by = name, NAMED[name], by
        if name == "median":
            self.family = OrderStatistic()
        used = [column for column in self.columns if not self._is_role(column, [by, *roles])]
        if not used or (self.kind.roles and len(used) != 2):
            needed = f"two columns, {self.kind.roles}" if self.kind.roles else "a column"
            raise GenbootError(
                f"{name!r} takes {needed}, besides any that the options name, but the data has "
                f"{len(used)}{': ' * bool(used)}{listed(used)}. Select them, in that order."
            )
        self.values = {column: self._numbers(column, column == used[0]) for column in used}
        self.sets = [used] if self.kind.roles else [[column] for column in used]
        self.groups = None if by is None else read_extra(self, "strata", by)
        for values in self.values.values():
            self.complete &= ~np.isnan(values)
        self.description = f"{name} of {', '.join(used)}"
        if self.groups is not None:
            self.complete &= self.groups.notna().to_numpy()
            self.description += f", by {by if isinstance(by, str) else 'group'}"

    def _is_role(self, name: str, roles: list[Any]) -> bool:
        """Whether an option names this column, or passes it whole, as `cluster=data.user` does."""
        return any(
            role == name
            if isinstance(role, str)
            else getattr(role, "name", None) == name and np.array_equal(role, self.columns[name])
            for role in roles
        )

    def _numbers(self, name: str, is_first: bool) -> Array:
        column = self.column(name, False)
        if self.name == "auc" and is_first:
            events, present = np.full(len(column), np.nan), column.notna().to_numpy()
            if column.nunique() != 2:
                raise GenbootError(
                    f"The outcome {name!r} must have two values, but it has {column.nunique():,}. "
                    "Put a two-valued outcome first, and the score second."
                )
            events[present] = read_events(column[present])[0]
            return events
        if not pd.api.types.is_numeric_dtype(column):
            raise GenbootError(
                f"{self.name!r} needs numbers, but column {name!r} holds text or categories. Leave "
                "it out, or name it as by= or cluster=."
            )
        return column.to_numpy(float, na_value=np.nan)

    def for_roles(self, roles: Iterable[Any], penalised: bool) -> NamedSource:
        return NamedSource(self.name, self.samples, self.by, roles)

    def identity(self) -> list[Any]:
        return [self.name, list(self.values), *self.values.values(), self.groups]

    def table(self, rows: Array, allow_intercept: bool, penalised: bool) -> Table:
        terms = [self.name]
        if len(self.sets) > 1:
            terms = [f"{self.name}({column})" for (column,) in self.sets]
        if self.groups is not None:
            levels = self._grouped(rows)[1]
            require_room("The groups' sums", len(rows), len(levels), "Use fewer groups in by=.")
            terms = [f"{term}[{level}]" for level in levels for term in terms]
        return Table(terms, minimised=False)

    def _grouped(self, rows: Array) -> tuple[Array, Any]:
        assert self.groups is not None
        return pd.factorize(self.groups.iloc[rows], sort=True)

    def estimator(self, model: Model) -> Estimator:
        groups: list[Any] = [slice(None)]
        if self.groups is not None:
            codes, levels = self._grouped(model.rows)
            groups = [np.flatnonzero(codes == code) for code in range(len(levels))]
        whole = len(model.rows) == len(self.complete)
        kept = {name: x if whole else x[model.rows] for name, x in self.values.items()}
        parts: list[Part] = []
        sizes = (model.weights > 0) * 1.0
        if (frequencies := model.option("frequencies")) is not None:
            sizes *= read_extra(self, "frequencies", frequencies).to_numpy()[model.rows]
        for rows in groups:
            for names in self.sets:
                columns, weights = [kept[name][rows] for name in names], model.weights[rows]
                named = self.kind(columns, weights, sizes[rows].sum())
                if not weights.any() or not np.isfinite(named.estimate):
                    cause = named.undefined if weights.any() else "its rows have no weight"
                    raise GenbootError(
                        f"{model.terms[len(parts)]!r} is undefined on the data: {cause}. Check "
                        f"{listed(names)}."
                    )
                parts.append(Part(rows, named))
        return SideBySide(parts, model.weights)


class FunctionSource(StatisticSource):
    """A user's function. It gets every row, since only it knows which columns it reads."""

    def __init__(
        self,
        function: Callable[..., Any],
        samples: tuple[Any, ...],
        bounds: Array | None,
        weighted: bool,
    ) -> None:
        super().__init__(samples, bounds is None)
        self.function, self.bounds = UserFunction(function, len(samples), bool(weighted)), bounds
        self.description = f"{self.function.name} of the data"
        if self.function.name.removeprefix("nan") in ("median", "quantile", "percentile"):
            self.family = OrderStatistic()
        if len(samples) > 1:
            kind = "paired" if bounds is None else "independent"
            self.description = f"{self.function.name} of {len(samples)} {kind} samples"

    def identity(self) -> list[Any]:
        columns = map(np.asarray, self.columns.values())
        plain = [
            x.astype(float) if x.dtype.kind in "biuf" else pd.Series(x.ravel().astype(str))
            for x in columns
        ]
        return [self.function.weighted, list(self.columns), *plain]

    def signature(self, family: Family, table: Table) -> list[Any]:
        """Its values tell one function from another, rounded so that all machines agree."""
        return [table.terms, [f"{value:.6e}" for value in table.columns["values"]]]

    def _kept(self, rows: Array) -> tuple[tuple[Any, ...], Array | None]:
        """Copies of the samples on these rows, and the bounds of independent ones among them."""
        if self.bounds is None:
            return tuple(taken(sample, rows) for sample in self.samples), None
        bounds = np.searchsorted(rows, self.bounds)
        own = zip(self.samples, np.split(rows, bounds[1:-1]), self.bounds, strict=False)
        return tuple(taken(sample, part - first) for sample, part, first in own), bounds

    @np.errstate(all="ignore")
    def table(self, rows: Array, allow_intercept: bool, penalised: bool) -> Table:
        (samples, bounds), ones = self._kept(rows), np.ones(len(rows))
        weights = ones if bounds is None else tuple(np.split(ones, bounds[1:-1]))
        names, values = labelled(self.function(samples, weights, "the data"))
        terms = names or numbered(self.function.name, len(values))
        if not 0 < len(set(terms)) == len(terms) <= MAX_TERMS:
            raise GenbootError(
                f"The statistic returned {len(terms):,} values, under {len(set(terms)):,} names. "
                f"Return from 1 to {MAX_TERMS:,}, each with its own name."
            )
        return Table(terms, columns={"values": values}, minimised=False)

    def estimator(self, model: Model) -> Estimator:
        samples, bounds = self._kept(model.rows)
        cluster = model.option("cluster")
        if not isinstance(cluster, str) and getattr(cluster, "name", None) in self.columns:
            cluster = cluster.name if np.array_equal(cluster, self.columns[cluster.name]) else None
        is_table = isinstance(samples[0], dict) or hasattr(samples[0], "columns")
        if not (isinstance(cluster, str) and is_table and len(samples) == 1):
            cluster = None
        estimator = Resampled(
            self.function, samples, bounds, model.terms, model.weights, model.units, cluster
        )
        n = len(model.rows)
        if (bad := ~np.isfinite(estimator.on(np.arange(n), n)(np.ones((1, n)))[0])).any():
            gaps = [name for name, x in self.columns.items() if pd.isna(np.asarray(x)).any()]
            remedy = "Correct it, so that it returns finite numbers."
            if gaps:
                remedy = f"There are missing values in {listed(gaps)}: drop those rows first."
            raise GenbootError(
                f"The statistic is NaN or infinite on the data, at "
                f"{listed(np.array(model.terms)[bad])}. {remedy}"
            )
        return estimator
