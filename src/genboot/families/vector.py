"""Families with several linear predictors, or with terms of their own (Yee and Wild 1996).

The terms are the design's columns, once for each predictor, and then the family's own. Formulas
take `linear` (..., k, n) and `own` (..., m), and serve NumPy and JAX alike.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.design.design import Design
from genboot.errors import GenbootError
from genboot.families.base import Family
from genboot.families.glm import log_odds, logistic
from genboot.limits import MAX_LEVELS
lazy from genboot.families.losses import Losses

_LEAST_CHANCE = 1e-5  # as for the binomial family


class RowParts(NamedTuple):
    """Weighted losses, and their derivatives in the k predictors and then the m own terms.

    Attributes:
        values: (B,).
        slopes: (B, k + m, n).
        curvatures: For each predictor j, the derivatives (B, k − j + m, n) of `slopes[:, j:]`.
        own_hessian: (B, m, m), summed over the rows.
    """

    values: Array
    slopes: Array
    curvatures: Iterable[Array]
    own_hessian: Array


@dataclass(frozen=True)
class VectorFamily(Family):
    """A subclass writes `total`, `row_parts`, `null_fit`, `deviances` and `contrasts`."""

    can_diverge = True

    @property
    def vector(self) -> Self:
        return self

    @property
    def at_bound(self) -> Family | None:
        """The family that this one becomes when its last term is 0, if that is a lower bound."""
        return None

    def losses(self, model: Any) -> Losses:
        from genboot.families.vector_losses import VectorLosses

        return VectorLosses.of(self, model)

    def load(self, weights: Any, y: Any, shares: Any) -> Any:
        """What `total` needs of the weights (B, n). `shares` are the rows' own weights."""
        return weights

    def total(self, linear: Any, own: Any, y: Any, loaded: Any) -> Any:
        """(B,) the weighted losses."""
        raise NotImplementedError

    def row_parts(
        self, linear: Array, own: Array, y: Array, weights: Array, loaded: Any
    ) -> RowParts:
        """`total` with its derivatives, in NumPy. `loaded` may be that of more rows than these."""
        raise NotImplementedError

    def null_fit(self, design: Design, y: Array) -> tuple[Array, Array]:
        """Rough intercepts (k,) and own terms (m,) for a model with no slopes."""
        raise NotImplementedError

    def deviances(self, linear: Array, own: Array, y: Array) -> Array:
        """(..., n) each row's deviance."""
        raise NotImplementedError

    def contrasts(self, matrix: Array, y: Array) -> tuple[Array, Array]:
        """The combinations (c, p) of the terms on which the losses depend, and their rows (c,)."""
        raise NotImplementedError

    def constants(self, design: Design) -> Array:
        """(k, p) the change in the terms that adds 1 to each predictor, or 0 if none does."""
        k, width = self.n_predictors, design.matrix.shape[1]
        ones = np.kron(np.eye(k), np.eye(1, width)) * design.intercept
        return np.pad(ones, [(0, 0), (0, len(self.own_terms))])

    def start(self, design: Design, y: Array) -> Array:
        """The terms from which the first fit sets out. The slopes are 0."""
        intercepts, own = self.null_fit(design, y)
        theta = intercepts @ self.constants(design)
        theta[len(theta) - len(own) :] += own
        return theta

    def centring(self, design: Design) -> Array:
        """(p, p) from the coefficients of centred columns to the terms."""
        constants, k = self.constants(design), self.n_predictors
        means = np.kron(np.eye(k), design.mean * (np.arange(len(design.mean)) >= design.intercept))
        means = np.pad(means, [(0, 0), (0, len(self.own_terms))])
        return np.eye(means.shape[1]) - constants.T @ means


@dataclass(frozen=True)
class LevelFamily(VectorFamily):
    """For a response that is one of several levels. It predicts each level's probability."""

    n_levels: int = field(default=0, repr=False)
    # Left out of comparisons, so that responses with as many levels share their compiled code.
    levels: tuple[str, ...] = field(default=(), compare=False)

    @property
    def predicted_levels(self) -> tuple[str, ...]:
        return self.levels

    def ordered_levels(self, column: pd.Series) -> list[Any]:
        """The values that occur, in their declared order or else sorted, as R sorts them."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            return list(column.cat.remove_unused_categories().cat.categories)
        return sorted(column.unique(), key=lambda v: (v.casefold(), v) if isinstance(v, str) else v)

    def for_response(self, columns: pd.DataFrame) -> Self:
        column = self.only_column(columns)
        values = self.ordered_levels(column)
        if len(values) > MAX_LEVELS:
            raise GenbootError(
                f"The response {column.name!r} has {len(values):,} levels, and the {self.name} "
                f"family takes up to {MAX_LEVELS}. Merge levels, or use a family for amounts."
            )
        return replace(self, n_levels=len(values), levels=tuple(map(_label, values)))

    def read_response(self, columns: pd.DataFrame) -> tuple[Array, str | None]:
        codes, values = pd.factorize(columns.iloc[:, 0])
        # A level that only rows of no weight have is not one of the model's.
        places = {level: float(place) for place, level in enumerate(self.levels)}
        return np.array([places.get(_label(value), 0.0) for value in values])[codes], None

    def outcomes(self, y: Array) -> list[Array]:
        return [y == level for level in range(self.n_levels)]

    def indicators(self, y: Any) -> Any:
        """(levels, n) for the codes y."""
        return (y == np.arange(self.n_levels, dtype=y.dtype)[:, None]).astype(y.dtype)

    def level_shares(self, design: Design, y: Array) -> Array:
        """(levels,) each level's share of the weight, kept above 0."""
        return np.bincount(y.astype(int), design.shares, self.n_levels) + 1e-12

    def links(self, linear: Array, own: Array) -> Array:
        """The log odds of each level against all the others."""
        return log_odds(self.means(linear, own))

    def mean(self, linear: Array) -> Array:
        return logistic(linear)

    def deviances(self, linear: Array, own: Array, y: Array) -> Array:
        chances = self.means(linear, own)[..., y.astype(int), np.arange(len(y))]
        return -2 * np.log(np.maximum(chances, _LEAST_CHANCE))


def _label(value: Any) -> str:
    """One missing value is enough for pandas to store whole numbers as floats."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
