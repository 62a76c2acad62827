"""A user's `folds` argument."""

from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.limits import require_count, require_room
from genboot.model.columns import as_frame
from genboot.model.model import Model
from genboot.model.source import require_same_order
from genboot.weights import Folds, Stream, random_stream


def read_folds(model: Model, folds: Any, seed: int, repeats: int = 1) -> Folds:
    """The folds that a count, "loo", a column's name or a label per row stands for."""
    repeats = require_count("repeats", repeats, 1)
    if not isinstance(folds, str) and np.ndim(folds) == 0:
        count = require_count("folds", folds, 2)
        spread = repeats * (count if model.units.repeated else 1)
        require_room("The folds", spread, 2 * len(model.rows), "Use fewer.")
        rng = random_stream(seed, Stream.FOLDS)
        return Folds.random(model.units, weighted_copies(model), count, repeats, rng)
    if repeats > 1:
        raise GenbootError("Only random folds can be repeated. Give folds as a count.")
    if isinstance(folds, str) and folds == "loo":
        return Folds.one_out(model.units)
    return Folds.from_labels(_codes(model, folds)[None])


def weighted_copies(model: Model) -> Array:
    """(U,) each unit's individuals, or 0 where it has no weight."""
    units = model.units
    unit = units.labels
    return units.copies * (np.bincount(unit, model.weights) > 0)


def _codes(model: Model, folds: Any) -> Array:
    if not isinstance(folds, str) and np.ndim(folds) != 1:
        raise GenbootError("folds must be a count, 'loo', a column's name or a label for each row.")
    named = isinstance(folds, str)
    if named and folds in model.source.implied:
        raise GenbootError(
            f"The formula's '.' made a term of {folds!r}, which holds the folds. Write "
            f"'. - `{folds}`'."
        )
    require_same_order(model.source.index, folds, "folds")
    if named:
        labels = model.source.column(folds, True)
    else:  # plain codes need none of the checks, which take as long as a small job
        plain = isinstance(folds, np.ndarray) and folds.dtype.kind == "i"
        labels = pd.Series(folds) if plain else as_frame({"folds": folds})["folds"]
    if len(labels) == len(model.source.complete):
        labels = labels.iloc[model.rows]
    elif len(labels) != len(model.rows):
        raise GenbootError(f"folds has {len(labels)} labels, but there are {len(model.rows)} rows.")
    codes = pd.factorize(labels, sort=True)[0]
    if (codes < 0).any():
        raise GenbootError(f"folds has no label for {np.count_nonzero(codes < 0)} of the rows.")
    if len(np.unique(codes[model.weights > 0])) < 2:
        raise GenbootError("folds needs at least two different labels, on rows that have weight.")
    units = model.units
    of_unit = np.empty(units.count, np.int64)
    of_unit[units.labels] = codes
    if (units.expand(of_unit) != codes).any():
        raise GenbootError(
            "folds splits a cluster, whose rows would then help to predict each other. Give all "
            "the rows of a cluster the same label, or give folds as a count."
        )
    return codes
