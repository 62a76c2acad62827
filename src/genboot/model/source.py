"""Where a model's rows come from, and the source made of plain arrays."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError, warn
from genboot.families import Family
from genboot.limits import MAX_TERMS, MAX_UNPENALISED_TERMS, require_room
from genboot.model.columns import (
    as_frame,
    checked_columns,
    numbers_or_missing,
    refuse_dates,
    require_columns,
)
from genboot.model.fingerprint import settings
from genboot.penalties import FormulaTerm


class NewRows:
    """The design and the offset of new data. A row that cannot be predicted is NaN."""

    def __init__(self, design: Array) -> None:
        self.design, self.offset = design, np.zeros(len(design))
        self.rejected, self.causes = np.zeros(len(design), bool), list[str]()

    def reject(self, rows: Array, cause: str) -> None:
        """Mark rows (n,) that cannot be predicted."""
        if (fresh := rows & ~self.rejected).any():
            others = f" and {fresh.sum() - 1:,} more" * int(fresh.sum() > 1)
            self.causes.append(f"In new row {fresh.argmax()}{others}, {cause}.")
            self.rejected |= fresh

    def finished(self) -> NewRows:
        """Blank the rejected rows and say why, or refuse if there is no other row."""
        causes = " ".join(self.causes)
        if causes and self.rejected.all():
            raise GenbootError(f"No new row can be predicted. {causes} Correct the new data.")
        if causes:
            warn(f"{causes} Those predictions are NaN.")
        self.design[self.rejected] = np.nan
        return self


@dataclass(frozen=True)
class Table:
    """The kept rows, as numbers.

    Attributes:
        design: (n, p), with the intercept first if there is one. None for a custom loss.
        encode: Makes the same columns for new data and, if asked, a formula's offset.
        columns: The arrays that a custom loss reads.
        offset: (n,) a formula's `offset()`.
        strata: The labels in a formula's `strata()`.
        distances: (p,) the `distance_from_origin` of what each column was computed from.
        formula: How a formula groups the columns.
        reads: For each of a formula's columns, the data's columns that it is made from.
        absorbed: The codes (n,) of each factor after a formula's `|`, by its name.
        instruments: The instruments that are not among the terms, as a table of their own.
        n_endogenous: How many of the last columns they stand in for.
        minimised: Whether the terms minimise a loss, and so need as many rows as terms.
        axis: As a result's `Metadata.axis`, if the terms are points on curves.
    """

    terms: list[str]
    design: Array | None = None
    intercept: bool = False
    response: pd.DataFrame | None = None
    encode: Callable[[Any, bool], NewRows] | None = None
    columns: dict[str, Array] = field(default_factory=dict)
    offset: Array | None = None
    strata: Sequence[pd.Series] = ()
    distances: Array | None = None
    formula: Sequence[FormulaTerm] = ()
    reads: Sequence[frozenset[str]] = ()
    absorbed: dict[str, Array] = field(default_factory=dict)
    instruments: Table | None = None
    n_endogenous: int = 0
    minimised: bool = True
    axis: Any = None


class Source:
    """A user's data, before any row is left out.

    Attributes:
        complete: (rows,) whether a row has every value that the model reads.
        form: "cbind" or "Surv", for a response that is written so.
        group: The column of a random intercept.
        implied: The columns that a formula's `.` brought in.
    """

    description: str
    index: pd.Index | None
    complete: Array
    form: str | None = None
    group: str | None = None
    implied: Collection[str] = ()

    def column(self, name: str, is_label: bool) -> pd.Series:
        """A column by name, for an offset, weights or labels."""
        raise NotImplementedError

    def table(self, rows: Array, allow_intercept: bool, penalised: bool) -> Table:
        """The numbers for the rows at these positions."""
        raise NotImplementedError

    def identity(self) -> list[Any]:
        """The user's own columns and words, which are the same on every processor."""
        raise NotImplementedError

    def signature(self, family: Family, table: Table) -> list[Any]:
        """What tells the loss from another."""
        return settings(family)

    def for_roles(self, roles: Iterable[Any], penalised: bool) -> Source:
        """The source for a model whose options, such as `cluster`, have these values."""
        return self


def require_same_order(index: pd.Index | None, values: Any, name: str) -> None:
    """Values are matched to rows by position, which a reordered pandas index contradicts."""
    if index is None or not isinstance(values, pd.Series | pd.DataFrame):
        return
    if (
        len(values) == len(index)
        and not values.index.equals(index)
        and index.isin(values.index).all()
    ):
        raise GenbootError(
            f"{name} has the data's index in another order. To match by label, reindex it; to "
            "match by position, pass its .to_numpy()."
        )


def require_width(n_rows: int, n_terms: int, penalised: bool, remedy: str) -> None:
    """Refuse a design that is past the stated limits."""
    most = MAX_TERMS if penalised else MAX_UNPENALISED_TERMS
    if n_terms > most:
        raise GenbootError(
            f"The model expands to {n_terms:,} columns, and the limit "
            f"{'with' if penalised else 'without'} a penalty is {most:,}. {remedy}"
        )
    require_room("The design matrix", n_rows, n_terms, remedy)


class ArraySource(Source):
    """A matrix of predictors and a response."""

    def __init__(self, X: Any, y: Any, intercept: bool, names: Sequence[str] | None) -> None:
        self.intercept = bool(intercept)
        self.labels = [str(name) for name in X.columns] if hasattr(X, "columns") else None
        predictors = as_matrix(X, "X")
        n_rows, width = predictors.shape
        if names is None:
            names = self.labels or [f"x{j + 1}" for j in range(width)]
        if len(names) != width:
            raise GenbootError(f"names has {len(names)} entries, but X has {width} columns.")
        self.terms = ["Intercept"] * self.intercept + [str(name) for name in names]
        if len(set(self.terms)) < len(self.terms):
            raise GenbootError("Term names must differ from each other and from 'Intercept'.")
        self.design = self._with_intercept(predictors)
        self.index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        require_same_order(self.index, y, "y")
        self.response = _as_response(y)
        if len(self.response) != n_rows:
            raise GenbootError(f"X has {n_rows} rows, but y has {len(self.response)}.")
        self.complete = self.response.notna().all(axis=1).to_numpy(copy=True)
        if not np.isfinite(self.design).all():
            refuse_non_finite(np.isinf(self.design), self.terms, np.arange(n_rows), "infinite")
            self.complete &= ~np.isnan(self.design).any(axis=1)
        self.description = f"{' + '.join(self.response.columns)} on {width} columns"

    def column(self, name: str, is_label: bool) -> pd.Series:
        raise GenbootError(f"A model made from arrays has no column {name!r}. Pass an array.")

    def identity(self) -> list[Any]:
        return [self.terms, self.design, *(column for _, column in self.response.items())]

    def table(self, rows: Array, allow_intercept: bool, penalised: bool) -> Table:
        require_width(len(rows), len(self.terms), penalised, "Use fewer columns.")
        whole = len(rows) == len(self.design) and (np.diff(rows) == 1).all()
        skip = int(self.intercept and not allow_intercept)
        design = (self.design if whole else self.design[rows])[:, skip:]
        return Table(
            self.terms[skip:],
            design,
            self.intercept and allow_intercept,
            self.response.iloc[rows],
            _ArrayEncoder(self, skip),
        )

    def _with_intercept(self, predictors: Array) -> Array:
        design = np.ones((len(predictors), predictors.shape[1] + self.intercept))
        design[:, int(self.intercept) :] = predictors
        return design


@dataclass(frozen=True)
class _ArrayEncoder:
    source: ArraySource
    skip: int

    def __call__(self, new_data: Any, with_offset: bool) -> NewRows:
        source = self.source
        names = source.terms[int(source.intercept) :]
        if isinstance(new_data, dict) or hasattr(new_data, "columns"):
            frame = as_frame(new_data)
            if source.labels or set(names) <= set(frame.columns):
                require_columns(frame, wanted := source.labels or names)
                new_data = pd.concat([numbers_or_missing(frame[name]) for name in wanted], axis=1)
        elif np.ndim(new_data) == 1 and len(names) > 1:
            new_data = [new_data]
        predictors = as_matrix(new_data, "The new data")
        if predictors.shape[1] != len(names):
            raise GenbootError(
                f"The new data has {predictors.shape[1]} columns, but X had {len(names)}."
            )
        new, bad = (
            NewRows(source._with_intercept(predictors)[:, self.skip :]),
            ~np.isfinite(predictors),
        )
        for j in np.flatnonzero(bad.any(axis=0)):
            new.reject(bad[:, j], f"{names[j]!r} is missing or infinite")
        return new


def refuse_non_finite(
    bad: Array, terms: Sequence[str], row_names: Any, what: str = "infinite or undefined"
) -> None:
    """Raise if `bad` (n, p) marks any cell, naming its term and row."""
    if bad.any():
        row, term = np.unravel_index(bad.argmax(), bad.shape)
        raise GenbootError(
            f"{terms[int(term)]!r} is {what} in {np.count_nonzero(bad[:, term])} of the rows, "
            f"first in row {row_names[row]}. Correct those rows, or leave them out."
        )


def as_matrix(values: Any, name: str) -> Array:
    if hasattr(values, "toarray"):
        n_rows, width = values.shape
        require_room(name, n_rows, width, "Sparse matrices are made dense; use fewer columns.")
        values = values.toarray()
    refuse_dates(values, name)
    try:
        if np.iscomplexobj(values):
            raise ValueError("it holds complex numbers")
        if isinstance(values, pd.DataFrame | pd.Series):
            values = values.to_numpy(dtype=float, na_value=np.nan)
        matrix = np.ma.filled(np.asanyarray(values, dtype=float), np.nan)
    except (TypeError, ValueError) as error:
        raise GenbootError(
            f"{name} must be numeric ({error}). For text columns, use a formula with gb.Model."
        ) from error
    if matrix.ndim not in (1, 2):
        raise GenbootError(f"{name} must have shape (rows, columns), not {matrix.shape}.")
    return np.asarray(matrix[:, None] if matrix.ndim == 1 else matrix)


def _as_response(y: Any) -> pd.DataFrame:
    if type(y) is np.ndarray and y.ndim == 1 and y.dtype == float and not np.isinf(y).any():
        return pd.DataFrame({"y": y})  # the checks below would take as long as a small job
    if hasattr(y, "columns"):
        frame = as_frame(y)
    elif np.ndim(y) == 1:
        frame = as_frame({getattr(y, "name", None) or "y": y})
    elif np.ndim(y) == 2:
        names = ["time", "event"] if np.shape(y)[1] == 2 else None
        frame = as_frame(pd.DataFrame(np.asarray(y), columns=names))
    else:
        raise GenbootError(f"y must have one value a row, not shape {np.shape(y)}.")
    return checked_columns(frame, frame.columns).copy()
