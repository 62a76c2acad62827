"""Predictions as a function of the coefficients."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families import Family
from genboot.model.columns import as_frame
from genboot.model.model import Model


@dataclass(frozen=True)
class LinearPredictor:
    """New rows' predictions on the link's scale, for coefficients (..., p).

    Where a row has one for each level of the response, they run row by row.
    """

    family: Family
    design: Array
    offset: Array

    @classmethod
    def of(cls, model: Model, new_data: Any, offset: Any = None) -> LinearPredictor:
        new = model.new_rows(new_data, offset)
        if not len(new.design):
            raise GenbootError("The new data has no rows.")
        return cls(model.family, new.design, new.offset)

    def __call__(self, theta: Array) -> Array:
        slopes, own = split_terms(self.family, theta, self.design.shape[1])
        links = self.family.links(linear_predictors(slopes, self.design) + self.offset, own)
        return links.mT.reshape(*theta.shape[:-1], -1)


def split_terms(family: Family, theta: Array, width: int) -> tuple[Array, Array]:
    """The coefficients (..., k, width) of each linear predictor, and the terms after them."""
    k = family.n_predictors
    return theta[..., : k * width].reshape(*theta.shape[:-1], k, width), theta[..., k * width :]


def linear_predictors(slopes: Array, design: Array) -> Array:
    """(..., k, n), in one matrix product."""
    flat = slopes.reshape(prod(slopes.shape[:-1]), design.shape[1])
    return np.dot(flat, design.T).reshape(*slopes.shape[:-1], len(design))


def varying_column(
    model: Model, new_data: Any, n_rows: int
) -> tuple[list[Any], tuple[str, list[Any]]]:
    """Names for the new rows, and the axis of their plot: the one predictor that varies."""
    is_table = isinstance(new_data, dict) or hasattr(new_data, "columns")
    if is_table:
        frame = as_frame(new_data)
        frame = frame[
            [name for name in frame if name in getattr(model.table.encode, "predictors", frame)]
        ]
    else:
        values = np.reshape(np.asarray(new_data), (n_rows, -1))
        frame = pd.DataFrame(values, columns=model.table.terms[-values.shape[1] :])
    names = _plain(frame.index) if frame.index.is_unique else list(range(n_rows))
    if levels := model.family.predicted_levels:
        names = [f"{name}: {level}" for name in names for level in levels]
        return names, ("Row of the new data, and level", names)
    varying = frame.columns[frame.nunique() > 1]
    if len(varying) == 1:
        return names, (str(varying[0]), _plain(frame[varying[0]]))
    return names, ("Row of the new data", [str(name) for name in names])


def _plain(values: Any) -> list[Any]:
    """Numbers or text, which a saved file can hold."""
    return [v if isinstance(v, int | float) else str(v) for v in values.tolist()]
