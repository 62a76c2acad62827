"""Where a model's rows come from, and the source made of plain arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.limits import MAX_TERMS, MAX_UNPENALISED_TERMS, require_room
from genboot.model.columns import as_frame, checked_columns


@dataclass(frozen=True)
class Table:
    """The kept rows, as numbers.

    Attributes:
        design: (n, p), with the intercept first if there is one. None for a custom loss.
        encode: Makes the same columns for new data.
        columns: The arrays that a custom loss reads.
    """

    terms: list[str]
    design: Array | None = None
    intercept: bool = False
    response: pd.DataFrame | None = None
    encode: Callable[[Any], Array] | None = None
    columns: dict[str, Array] = field(default_factory=dict)


class Source(Protocol):
    """A user's data, before any row is left out."""

    description: str
    index: pd.Index | None
    complete: Array  # (rows,) whether a row has every value that the model reads

    def column(self, name: str, is_label: bool) -> pd.Series:
        """A column by name, for an offset, weights or labels."""
        ...

    def table(self, rows: Array, allow_intercept: bool, penalised: bool) -> Table:
        """The numbers for the rows at these positions."""
        ...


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


class ArraySource:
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

    def __call__(self, new_data: Any) -> Array:
        source = self.source
        names = source.terms[int(source.intercept) :]
        if isinstance(new_data, dict) or hasattr(new_data, "columns"):
            frame = as_frame(new_data)
            if source.labels or set(names) <= set(frame.columns):
                new_data = checked_columns(frame, source.labels or names)
        elif np.ndim(new_data) == 1 and len(names) > 1:
            new_data = [new_data]
        predictors = as_matrix(new_data, "The new data")
        if predictors.shape[1] != len(names):
            raise GenbootError(
                f"The new data has {predictors.shape[1]} columns, but X had {len(names)}."
            )
        refuse_non_finite(~np.isfinite(predictors), names, np.arange(len(predictors)))
        return source._with_intercept(predictors)[:, self.skip :]


def refuse_non_finite(
    bad: Array, terms: Sequence[str], row_names: Any, what: str = "infinite or undefined"
) -> None:
    """Raise if `bad` (n, p) marks any cell, naming its term and row."""
    if bad.any():
        row, term = np.unravel_index(bad.argmax(), bad.shape)
        raise GenbootError(
            f"{terms[int(term)]!r} is {what} in {np.count_nonzero(bad[:, term])} of the rows, "
            f"first in row {row_names[row]}."
        )


def as_matrix(values: Any, name: str) -> Array:
    if hasattr(values, "toarray"):
        n_rows, width = values.shape
        require_room(name, n_rows, width, "Sparse matrices are made dense; use fewer columns.")
        values = values.toarray()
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
