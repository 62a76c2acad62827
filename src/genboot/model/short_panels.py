"""Absorbed levels with few rows each, which a bootstrap had better draw whole.

A resample of rows often leaves such a level with one row, which then says nothing about the slopes.
That overstates standard errors: by 36% with two rows a level, 11% with four, and 2% with eight.
"""

import numpy as np

from genboot.model.model import Model
from genboot.weights.units import Units

_FEW_ROWS_A_LEVEL = 8
_ENOUGH_LEVELS = 30  # of equal size


def by_levels(model: Model) -> Model:
    """With a short panel's levels as its units, if the model has no sampling design of its own."""
    units = model.units
    if (name := _short_factor(model)) is None or units.stratified or units.repeated or model.stages:
        return model
    codes = model.table.absorbed[name]
    sizes = np.bincount(codes, model.weights) * (np.bincount(codes) > 1)
    if sizes.sum() ** 2 <= (_ENOUGH_LEVELS - 0.5) * np.sum(sizes**2):
        return model
    return model.altered(units=Units.build(len(codes), codes), drawn_whole=name)


def notes(model: Model) -> list[str]:
    """What a summary says about a short panel."""
    if model.drawn_whole:
        return [
            f"The levels of {model.drawn_whole!r} have few rows each, so they are resampled whole. "
            "Resampling rows would overstate the standard errors."
        ]
    parts = [model, *getattr(model.source, "models", {}).values()]
    if model.clustered or not any(map(_short_factor, parts)):
        return []
    return [
        "Rows are resampled singly, and the absorbed levels have few each, so standard errors are "
        "too large: by about a third with two rows a level, and a tenth with four. To resample "
        "levels whole, pass their factor as cluster=."
    ]


def _short_factor(model: Model) -> str | None:
    counts = {name: codes.max() + 1 for name, codes in model.table.absorbed.items()}
    if model.clustered or model.units.sizes.sum() >= _FEW_ROWS_A_LEVEL * max([0, *counts.values()]):
        return None
    return max(counts, key=counts.__getitem__)
