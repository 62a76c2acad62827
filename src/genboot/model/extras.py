"""The values that go with each row: offsets, weights and labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError, listed
from genboot.model.columns import as_frame, checked_columns
from genboot.model.source import Source, require_same_order
from genboot.weights.units import Units

LABELS = ("cluster", "resample_within", "strata", "group", "crossed")


def split_clusters(cluster: Any) -> dict[str, Any]:
    """A `cluster` argument by role. It may give two sets of labels, as names or as columns."""
    names = isinstance(cluster, list | tuple) and len(cluster) < 3
    names = names and all(isinstance(part, str) or np.ndim(part) for part in cluster)
    parts = list(cluster) if names else [cluster]
    if not names and len(getattr(cluster, "shape", ())) == 2:
        frame = as_frame(cluster if hasattr(cluster, "columns") else pd.DataFrame(cluster))
        parts = [column for _, column in frame.items()]
    if not 0 < len(parts) < 3:
        raise GenbootError(f"cluster gives {len(parts)} sets of labels. Give one or two.")
    return dict(zip(("cluster", "crossed"), parts, strict=False))


def read_extra(source: Source, role: str, value: Any) -> pd.Series:
    """Read an argument that is a column's name or a value per row."""
    is_label = role in LABELS
    if isinstance(value, str):
        column = source.column(value, is_label)
    else:
        require_same_order(source.index, value, role)
        column = checked_columns(as_frame({role: value}), [role], [role] * is_label)[role]
    if len(column) != len(source.complete):
        raise GenbootError(
            f"{role} has {len(column)} values, but the data has {len(source.complete)} rows."
        )
    if is_label:
        return column
    if not pd.api.types.is_numeric_dtype(column):
        raise GenbootError(f"{role} must be numeric, but {column.name!r} is not.")
    column = column.astype(float)
    if role != "offset":
        _refuse(column, column < 0, f"{role} cannot be negative")
    if role == "frequencies":
        _refuse(column, column % 1 > 0, "frequencies must be whole (others are case_weights)")
    return column


def label_codes(labels: pd.Series | None) -> Array | None:
    """Integer codes in the labels' sorted order, so that they do not depend on the rows' order."""
    return None if labels is None else pd.factorize(labels, sort=True)[0]


def crossed_codes(labels: Sequence[pd.Series]) -> Array | None:
    """One code for each combination of labels."""
    if len(labels) < 2:
        return label_codes(labels[0]) if labels else None
    codes = np.column_stack([pd.factorize(column, sort=True)[0] for column in labels])
    return np.unique(codes, axis=0, return_inverse=True)[1]


def sampling_units(n_rows: int, extras: dict[str, pd.Series]) -> Units:
    """The units that a resample draws, refusing a design that cannot show any variation.

    Cluster labels that repeat across strata name different clusters, as in surveys' files.
    """
    cluster, strata = extras.get("cluster"), extras.get("resample_within")
    frequencies = extras["frequencies"].to_numpy() if "frequencies" in extras else None
    cluster_codes, strata_codes = label_codes(cluster), label_codes(strata)
    units = Units.build(n_rows, cluster_codes, strata_codes, frequencies)
    if (units.sizes < 2).any():
        unit = "row" if cluster is None else "cluster"
        if strata is None:
            raise GenbootError(f"There is only one {unit}, so every resample would be the same.")
        lonely = strata[units.expand((units.sizes < 2)[units.stratum])].unique()
        raise GenbootError(
            f"A stratum needs at least two units, but {listed(lonely)} of {strata.name!r} has one "
            f"{unit}. Merge it with a similar stratum."
        )
    return units


def _refuse(column: pd.Series, bad: pd.Series, rule: str) -> None:
    if bad.any():
        first = int(np.argmax(bad))
        raise GenbootError(f"{rule}, but row {column.index[first]} has {column.iloc[first]:g}.")
