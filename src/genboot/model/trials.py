"""Binomial counts, whose trials are the units, as they are in the long data."""

from dataclasses import replace

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families import Family
from genboot.model.source import Source, Table

Extras = dict[str, pd.Series]


def as_trials(
    family: Family, source: Source, rows: Array, table: Table, extras: Extras
) -> tuple[Array, Table, Extras, bool]:
    """Split each row of counts into its failures and its successes, with those as frequencies.

    Counts are `cbind(successes, failures)`, or proportions whose case weights and successes are
    whole. With clusters, which are the units anyway, the rows stay whole. Any other model is
    returned as it is, with False for whether it was split.
    """
    if family.response_form != "cbind" or table.response is None or table.design is None:
        return rows, table, extras, False
    extras, name = dict(extras), table.response.columns[0]
    if source.form == "cbind":
        counts = _written_counts(table.response)
    elif "cluster" in extras or (found := _counts_of_proportions(table.response, extras)) is None:
        return rows, table, extras, False
    else:
        counts = found
        del extras["case_weights"]
    if "cluster" in extras:
        totals = counts.sum(axis=1)
        extras["case_weights"] = pd.Series(totals * np.asarray(extras.get("case_weights", 1)))
        shares = pd.DataFrame({name: counts[:, 1] / np.maximum(totals, 1)})
        return rows, replace(table, response=shares), extras, False

    counts = counts * np.reshape(np.asarray(extras.get("frequencies", 1)), (-1, 1))
    places, outcomes = np.nonzero(counts)
    extras = {role: column.iloc[places] for role, column in extras.items()}
    extras["frequencies"] = pd.Series(counts[places, outcomes])
    table = replace(
        table,
        design=table.design[places],
        response=pd.DataFrame({name: outcomes * 1.0}),
        offset=None if table.offset is None else table.offset[places],
    )
    return rows[places], table, extras, True


def _written_counts(response: pd.DataFrame) -> Array:
    """(n, 2) failures and successes."""
    numeric = response.shape[1] == 2 and all(map(pd.api.types.is_numeric_dtype, response.dtypes))
    counts = response.to_numpy(float)[:, ::-1] if numeric else np.array([[-1.0]])
    if (counts < 0).any() or not _whole(counts) or not counts.any():
        raise GenbootError(
            "cbind takes two columns of whole numbers from 0, successes and failures. With "
            "totals, write cbind(successes, total - successes)."
        )
    return np.rint(counts)


def _counts_of_proportions(response: pd.DataFrame, extras: Extras) -> Array | None:
    column = response.iloc[:, 0]
    if "case_weights" not in extras or response.shape[1] > 1 or column.dtype != float:
        return None
    shares, totals = column.to_numpy(), extras["case_weights"].to_numpy()
    if not ((shares >= 0) & (shares <= 1)).all() or not ((shares % 1 > 0) & (totals > 0)).any():
        return None
    # A file keeps a proportion to a few decimals, and a count that rounds to it is still meant.
    digits = next((k for k in range(3, 7) if _whole(shares * 10.0**k, 1e-9 * 10**k)), 7)
    successes = shares * totals
    if not _whole(totals) or not _whole(
        successes, np.minimum(totals * 0.5001 * 10.0**-digits, 0.05)
    ):
        return None
    return np.rint(np.column_stack([totals - np.rint(successes), successes]))


def _whole(values: Array, slack: Array | float = 1e-6) -> bool:
    return bool((np.abs(values - np.rint(values)) <= slack).all())
