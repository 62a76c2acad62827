"""A user's data in its own form: an array, a Series, a frame, or a dict or tuple of those."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.model.columns import as_frame
from genboot.model.source import require_same_order

_PANDAS = pd.Series, pd.DataFrame


def samples_of(data: Any) -> tuple[Any, ...]:
    """A copy of the data, as a tuple of its one sample or its several."""
    several = isinstance(data, tuple | list) and len(data) and all(np.ndim(part) for part in data)
    if several and isinstance(data, list):  # a list of lists is a matrix
        several = all(hasattr(part, "shape") for part in data)
    return tuple(map(_copied, data)) if several else (_copied(data),)


def _copied(sample: Any) -> Any:
    if isinstance(sample, Mapping):
        columns = {name: _copied(values) for name, values in sample.items()}
        if not (lengths := {name: n_rows(values) for name, values in columns.items()}):
            raise GenbootError("The data is an empty dict. Give it some columns.")
        if len(set(lengths.values())) > 1:
            raise GenbootError(
                f"The arrays in data must have one length, not {lengths}. For independent "
                "samples, pass a tuple."
            )
        require_aligned(list(columns.values()))
        return columns
    if isinstance(sample, _PANDAS):
        return sample.copy()
    if _is_foreign(table := nw.from_native(sample, pass_through=True, allow_series=True)):
        return (table.collect() if isinstance(table, nw.LazyFrame) else table).to_native()
    try:
        values = np.array(sample, subok=True)
    except ValueError:
        values = np.array(None)
    if not values.ndim:
        raise GenbootError(
            f"The data must have rows, but it is a {type(sample).__name__} without them. Pass an "
            "array, a frame, or a dict or tuple of arrays."
        )
    return values


def _is_foreign(table: Any) -> bool:
    return isinstance(table, nw.DataFrame | nw.LazyFrame | nw.Series)


def require_aligned(parts: list[Any]) -> pd.Index | None:
    """The index of paired columns, which are matched by position."""
    index = next((part.index for part in parts if isinstance(part, _PANDAS)), None)
    for part in parts:
        require_same_order(index, part, "One of the paired columns")
    return index


def n_rows(sample: Any) -> int:
    return len(next(iter(sample.values())) if isinstance(sample, dict) else sample)


def taken(sample: Any, rows: Array) -> Any:
    """A copy of these rows. A pandas index is kept only if it is more than their numbers."""
    if isinstance(sample, np.ndarray):
        return sample.take(rows, 0, mode="wrap")
    if isinstance(sample, dict):
        return {name: taken(values, rows) for name, values in sample.items()}
    if not isinstance(sample, _PANDAS):
        return nw.from_native(sample, allow_series=True)[rows].to_native()
    part = sample.take(rows)
    if sample.index.name is None and sample.index.dtype.kind in "iu":
        part.index = pd.RangeIndex(len(rows))
    return part


def with_column(sample: Any, name: str, values: Array) -> Any:
    """A frame or a dict, with other values in one column."""
    if not isinstance(sample, dict | pd.DataFrame):
        frame = nw.from_native(sample, eager_only=True)
        backend = nw.get_native_namespace(frame)
        return frame.with_columns(nw.new_series(name, values.tolist(), backend=backend)).to_native()
    is_series = isinstance(sample[name], pd.Series)
    sample[name] = pd.Series(values, sample[name].index, name=name) if is_series else values
    return sample


def named_columns(samples: tuple[Any, ...]) -> dict[str, Any]:
    """Every column, under its own name or else x1, x2, …."""
    found: list[tuple[Any, Any]] = []
    for sample in samples:
        if isinstance(sample, dict):
            found += sample.items()
        elif hasattr(sample, "columns"):
            found += as_frame(sample).items()
        elif isinstance(sample, np.ndarray) and sample.dtype.names:
            found += [(name, sample[name]) for name in sample.dtype.names]
        elif isinstance(sample, np.ndarray) and sample.ndim > 1:
            found += [(None, column) for column in sample.reshape(len(sample), -1).T]
        else:
            found.append((getattr(sample, "name", None) or None, sample))
    names = [f"x{j + 1}" if name is None else str(name) for j, (name, _) in enumerate(found)]
    if len(set(names)) < len(names):
        names = [f"{name} ({j + 1})" for j, name in enumerate(names)]
    return {name: values for name, (_, values) in zip(names, found, strict=True)}
