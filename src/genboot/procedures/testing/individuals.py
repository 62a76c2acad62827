"""A model's data as the tests see them: a row for each individual."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError, unknown_name
from genboot.limits import require_room
from genboot.model.model import Model


@dataclass(frozen=True)
class Individuals:
    """The rows that have weight, each as often as its frequency says.

    Attributes:
        rows: (N,) positions among the model's rows.
        weights: (N,) the case weights.
        units: (N,) codes from 0 of the clusters, or of the individuals, in order of stratum.
        strata: (N,) codes from 0.
    """

    rows: Array
    weights: Array
    units: Array
    strata: Array

    @classmethod
    def of(cls, model: Model) -> Individuals:
        units = model.units
        copies = units.expand(units.copies)
        require_room("The individuals", copies.sum(), 2 * len(model.terms), "Use gb.bootstrap.")
        rows = np.repeat(np.arange(len(copies)), copies * (model.weights > 0))
        strata, labels = units.stratum[units.labels[rows]], units.labels[rows]
        if not model.clustered:
            labels = np.argsort(np.argsort(labels, kind="stable"))
        return cls(rows, (model.weights / copies)[rows], codes(labels), codes(strata))

    @property
    def n_units(self) -> int:
        return int(self.units.max()) + 1


def codes(labels: Array) -> Array:
    """Numbered from 0 with no gaps, in order."""
    return pd.factorize(labels, sort=True)[0]


def summing(labels: Array, values: Array | float = 1.0) -> Any:
    """The sparse matrix (groups, N) that multiplies rows by `values` and sums them by label."""
    from scipy.sparse import csc_array

    entries = np.broadcast_to(values, len(labels)).astype(float)
    return csc_array((entries, labels, np.arange(len(labels) + 1)))


def tested_positions(model: Model, terms: Any, what: str) -> list[int]:
    """The positions of the terms that a user names. A factor's name stands for all its levels."""
    model.require_one_stage(what.capitalize())
    if model.penalty is not None:
        raise GenbootError(f"A penalty biases the estimates, so {what} is not valid. Drop it.")
    if model.instruments is not None:
        raise GenbootError(f"Two-stage least squares has no {what[2:]}. Use gb.bootstrap.")
    known, positions = model.terms, []
    for name in [terms] if isinstance(terms, str) else terms:
        levels = [j for j, term in enumerate(known) if term.partition("[")[0] == name]
        levels = [j for j in levels if "]:" not in known[j]]
        if name not in known and not levels:
            raise GenbootError(unknown_name("term", str(name), known))
        positions += [known.index(name)] if name in known else levels
    if not positions:
        raise GenbootError("No term was chosen. Name the terms to test.")
    return list(dict.fromkeys(positions))
