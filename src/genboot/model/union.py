"""The rows of several models, matched by index, with the one sampling design that they share."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError, listed
from genboot.model.extras import read_extra, sampling_units
from genboot.model.source import Source
from genboot.weights import Units

_DESIGN = ("cluster", "resample_within", "frequencies")
_MOST_COMPARED = 20  # columns
_REMEDY = "Make the models from one data frame, or from parts of it that keep its index."


@dataclass(frozen=True, eq=False)
class Union:
    """Every row that some model keeps.

    Attributes:
        members: The models, with any stages taken apart.
        places: For each of them, where its rows are among the union's.
        rows: (n,) positions in the first model's data, and after those the others' further rows.
        n_data_rows: How many rows the data have in all.
        design: The labels of clusters and strata, and the frequencies, by role.
    """

    members: list[Any]
    places: list[Array]
    rows: Array
    n_data_rows: int
    design: dict[str, pd.Series]
    units: Units

    @classmethod
    def of(cls, models: Sequence[Any]) -> Union:
        members = [
            m for model in models for m in (model.stages.union.members if model.stages else [model])
        ]
        if any(m.trials or len(np.unique(m.rows)) < len(m.rows) for m in members):
            raise GenbootError(
                "Rows of counts cannot be matched to another model's individuals. Use data with a "
                "row for each individual, or pass cluster= to resample rows whole."
            )
        indexes = matched_indexes([member.source for member in members])
        index = indexes[0].append(indexes[1:]).unique()
        positions = [
            index.get_indexer(own)[m.rows] for own, m in zip(indexes, members, strict=True)
        ]
        rows = np.unique(np.concatenate(positions))
        merged = {role: _merged(role, members, indexes, index[rows]) for role in _DESIGN}
        design = {role: column for role, column in merged.items() if column is not None}
        places = [rows.searchsorted(own) for own in positions]
        return cls(members, places, rows, len(index), design, sampling_units(len(rows), design))

    def places_of(self, model: Any) -> Array:
        """Where the rows of one of the models, which may have stages, are among the union's."""
        if not model.stages:
            return self.places[[member is model for member in self.members].index(True)]
        places, own = np.empty(len(model.rows), int), model.stages.union
        for member, within in zip(own.members, own.places, strict=True):
            places[within] = self.places_of(member)
        return places

    def resampled(self, model: Any) -> Any:
        """One of the models, with the clusters of the others if it has none."""
        if model.clustered or "cluster" not in self.design:
            return model
        return model.altered(
            units=Units.build(len(model.rows), self.units.labels[self.places_of(model)])
        )


def matched_indexes(sources: Sequence[Source]) -> list[pd.Index]:
    """A label for each row of each source's data. Rows with one label are the same individual."""
    known = [source.index for source in sources if source.index is not None]
    lengths = {len(source.complete) for source in sources}
    if len(lengths) == 1 and all(known[0].equals(index) for index in known):
        indexes = [pd.RangeIndex(lengths.pop())] * len(sources)
    elif len(known) < len(sources):
        raise GenbootError(
            "The models' rows cannot be matched: arrays have no index, and the data differ in "
            f"their number of rows or their order. {_REMEDY}"
        )
    elif not all(index.is_unique for index in known):
        raise GenbootError(f"The models' rows cannot be matched: an index has repeats. {_REMEDY}")
    else:
        indexes = known
    frames = [(s.frame, i) for s, i in zip(sources, indexes, strict=True) if hasattr(s, "frame")]
    for first, second in combinations(frames, 2):
        _require_same_individuals(*first, *second)
    return indexes


def _require_same_individuals(
    frame: pd.DataFrame, index: pd.Index, other: pd.DataFrame, other_index: pd.Index
) -> None:
    """A reset index pairs strangers. A column may be transformed, so only its order is compared."""
    places = other_index.get_indexer(index)
    shared, agree = np.flatnonzero(places >= 0), {}
    shared = shared[:: 1 + len(shared) // 500]
    for name in frame.columns.drop_duplicates(keep=False).intersection(
        other.columns.drop_duplicates(keep=False)
    )[:_MOST_COMPARED]:
        a, b = frame[name].iloc[shared].to_numpy(), other[name].iloc[places[shared]].to_numpy()
        both = ~(pd.isna(a) | pd.isna(b))
        if np.array_equal(a[both], b[both]):
            agree[name] = (a[both] != a[both][:1]).any() or None  # a constant shows nothing
        else:
            ranks = (
                pd.factorize(c[both] if c.dtype.kind in "fiub" else c[both].astype(str), sort=True)[
                    0
                ]
                for c in (a, b)
            )
            agree[name] = np.array_equal(*ranks)
    differing = [name for name, same in agree.items() if same is False]
    if len(differing) > sum(map(bool, agree.values())):
        raise GenbootError(
            f"The models' rows are misaligned: rows with the same index differ in "
            f"{listed(differing)}, as after reset_index on sorted or filtered data. {_REMEDY}"
        )


def _merged(
    role: str, members: list[Any], indexes: list[pd.Index], labels: pd.Index
) -> pd.Series | None:
    """One part of the sampling design. A model that does not give it takes the others'."""
    merged = None
    for member, index in zip(members, indexes, strict=True):
        if member.crossed is not None:
            raise GenbootError("Several models or stages take one set of clusters. Pass one.")
        given = member.option(role)
        given = given[0] if isinstance(given, list | tuple) and len(given) == 1 else given
        given = member.source.group if given is None and role == "cluster" else given
        if given is None:
            if role == "frequencies" and any(m.option(role) is not None for m in members):
                raise GenbootError("Only some of the models have frequencies. Give them to all.")
            continue
        column = read_extra(member.source, role, given).set_axis(index).reindex(labels)
        if merged is None:
            merged = column
            continue
        pairs = pd.concat([merged, column], axis=1).dropna()
        first, second = (pairs.iloc[:, k].to_numpy() for k in (0, 1))
        renamed = role != "frequencies" and merged.notna().all()
        if renamed and np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0]):
            continue
        if not np.array_equal(first, second):
            raise GenbootError(
                f"The models conflict in their {role}: one set of resamples cannot follow both "
                f"{merged.name!r} and {column.name!r}. Give all the models the same {role}."
            )
        merged = pd.Series(
            np.where(merged.isna(), column, merged), labels, name=merged.name
        ).infer_objects()
    if merged is not None and merged.isna().any():
        raise GenbootError(
            f"{merged.isna().sum():,} of the models' rows have no {role}. Give all the models the "
            f"same {role}."
        )
    return merged
