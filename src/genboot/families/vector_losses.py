"""The `Losses` of a `VectorFamily`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.design.rank import stacked_factor, triangular_factor
from genboot.families.vector import VectorFamily
from genboot.xla import padded, pytree, widened


@pytree("family")
@dataclass(frozen=True)
class VectorLosses:
    """`basis @ δ` holds the moves of each predictor along `design`, and then of the own terms.

    Attributes:
        design: (n, columns), orthonormal so that float32 keeps its digits.
        linear: (n, k) the predictors at δ = 0.
        own: (m,) the family's own terms there.
        shares: (n,) the rows' own weights.
    """

    family: VectorFamily
    design: Any
    linear: Any
    response: Any
    shares: Any
    own: Any
    basis: Any

    @classmethod
    def of(cls, family: VectorFamily, model: Any) -> VectorLosses:
        design, k, m = model.column_design, family.n_predictors, len(family.own_terms)
        matrix, width = design.matrix, design.matrix.shape[1]
        basis = np.eye(k * width + m)
        if not family.has_intercept:  # its own terms take up the means, which would cost digits
            matrix, basis[width:, :width] = matrix - design.mean, -design.mean
        if width:
            factor = triangular_factor(matrix, design.shares)
            sizes = np.linalg.norm(factor, axis=0)
            # Penalised columns may be collinear, and so may those of a limiting model.
            slack = 1e-2 if model.factors.any() else 1e-11
            factor = stacked_factor(factor, np.diag(np.where(sizes > 0, sizes, 1) * slack))
            matrix = matrix @ np.linalg.inv(factor)
            basis[: k * width, : k * width] = np.kron(np.eye(k), factor)
        linear = np.zeros((len(matrix), k)) + np.reshape(design.offset, (-1, 1))
        return cls(family, matrix, linear, model.response, design.shares, np.zeros(m), basis)

    @property
    def separable(self) -> bool:
        return self.family.separable

    def load(self, weights: Any) -> Any:
        return weights, self.family.load(weights, self.response, self.shares)

    def total(self, delta: Any, loaded: Any, eta: Any) -> Any:
        # Rows that were `taken` come with their bare weights.
        weights, loaded = loaded if isinstance(loaded, tuple) else self.load(loaded)
        linear, own = self.at(delta, weights)
        return self.family.total(linear, own, self.response, loaded)

    def at(self, delta: Any, weights: Any) -> tuple[Any, Any]:
        """The predictors (B, k, n) and the own terms (B, m)."""
        linear, own = self._moves(delta @ self.basis.T)
        linear = self.linear.T + linear
        if linear.dtype == float:  # an absent row may overflow; float32 leaves those to float64
            linear = linear.__array_namespace__().where(weights[:, None] > 0, linear, 0)
        return linear, self.own + own

    def moved(self, shift: Array, transform: Array | None) -> VectorLosses:
        linear, own = self._moves((self.basis @ shift)[None])
        basis = self.basis if transform is None else self.basis @ transform
        return replace(self, linear=self.linear + linear[0].T, own=self.own + own[0], basis=basis)

    def taken(self, pick: Callable[[Any], Any]) -> VectorLosses:
        rows = ("design", "linear", "response", "shares")
        return replace(self, **{name: pick(getattr(self, name)) for name in rows})

    def padded(self, size: int) -> VectorLosses:
        longer = self.taken(lambda column: padded(column, size))
        return replace(longer, shares=widened(self.shares, size))

    def _moves(self, moves: Any) -> tuple[Any, Any]:
        count, (n, width), k = len(moves), self.design.shape, self.linear.shape[1]
        linear = moves[:, : k * width].reshape(count * k, width) @ self.design.T
        return linear.reshape(count, k, n), moves[:, k * width :]
