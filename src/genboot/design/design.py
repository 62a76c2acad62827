"""A model's predictors, and their one standardisation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.design.rank import centred_within


@dataclass(frozen=True, eq=False)
class Design:
    """The linear predictor `matrix @ θ + offset`, with the rows' own weights.

    Attributes:
        matrix: (n, p), with the intercept's column first if there is one.
        baselines: (n,) codes of the groups that each have a free constant, as a Cox model's strata
            do, or None.
    """

    matrix: Array
    weights: Array
    intercept: bool
    offset: Array | float = 0.0
    baselines: Array | None = None

    def linear(self, theta: Array) -> Array:
        """(n,) the linear predictors."""
        return self.matrix @ theta + self.offset

    def columns(self, chosen: Array) -> Array:
        """The marked columns, which are copied only if some are left out."""
        return self.matrix if chosen.all() else self.matrix[:, chosen]

    def beyond_baselines(self, weights: Array | None = None) -> Array:
        """The matrix, less any part that the baselines would absorb."""
        if self.baselines is None:
            return self.matrix
        return centred_within(self.matrix, self.baselines, weights)

    @cached_property
    def shares(self) -> Array:
        """(n,) the weights, summing to 1."""
        return self.weights / self.weights.sum()

    @property
    def mean(self) -> Array:
        """(p,) each column's weighted mean."""
        return self._moments[0]

    @property
    def spread(self) -> Array:
        """(p,) each column's weighted standard deviation, which is exactly 0 for a constant."""
        return self._moments[1]

    @cached_property
    def origin(self) -> Array:
        """(p,) the part of each column that the intercept can take: its mean, or else 0."""
        return np.append(0, self.mean[1:] * self.intercept)

    @cached_property
    def size(self) -> Array:
        """(p,) each column's root mean square about its origin, or 1 where that is 0."""
        size = np.hypot(self.spread, self.mean - self.origin)
        return np.where(size > 0, size, 1)

    def standardised(self) -> Array:
        """The columns, measured from their origins in their sizes. They span the same space."""
        return (self.matrix - self.origin) / self.size

    def unstandardised(self, coefficients: Array) -> Array:
        """Coefficients (..., p) of the standardised columns, in the terms' own units."""
        theta = coefficients / self.size
        theta[..., 0] -= theta @ self.origin
        return theta

    def z_scores(self) -> Array:
        """The columns with mean 0 and standard deviation 1, or 0 where they are constant."""
        return (self.matrix - self.mean) / np.where(self.spread > 0, self.spread, np.inf)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        first = self.matrix[np.argmax(self.shares)]
        centred = self.matrix - first  # which leaves a constant column exactly zero
        shift = self.shares @ centred
        centred -= shift
        return first + shift, np.sqrt(np.einsum("i,ij,ij->j", self.shares, centred, centred))


def relative_spread(z_scores: Any, weights: Any) -> tuple[Any, Any]:
    """(B, p) the columns' standard deviations under weights (B, n), for NumPy or JAX arrays.

    The second array marks the columns that have become constant. They get 1, so that they keep a
    penalty, which takes their coefficients to 0.
    """
    xp = weights.__array_namespace__()
    shares = weights / xp.maximum(weights.sum(axis=-1, keepdims=True), 1e-30)
    square = shares @ z_scores**2
    variance = square - (shares @ z_scores) ** 2
    constant = variance <= 100 * xp.finfo(variance.dtype).eps * square
    return xp.sqrt(xp.where(constant, 1, variance)), constant
