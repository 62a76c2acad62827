"""The quick path for least squares with few terms: one matrix product gives a whole block."""

import numpy as np

from genboot.arrays import Array
from genboot.design.products import pair_products
from genboot.solvers.matrices import exceeds, solve_shifted
from genboot.solvers.smooth.derivatives import Derivatives
from genboot.solvers.smooth.linear_derivatives import LinearDerivatives

_MOST_TERMS = 24  # beyond this, a few L-BFGS steps cost less than all the pairs of columns
_MOST_ENTRIES = 2**25
_CHUNK = 8192
_ROUNDING = 1e-5  # in a float32 Hessian or gradient, with room to spare


class NormalEquations:
    """Each row's share of the Hessian and of the gradient, side by side in float32."""

    def __init__(self, derivatives: Derivatives) -> None:
        scaled = derivatives.support().astype(np.float32)
        products, self.places = pair_products(scaled)
        self.table = np.hstack([products, derivatives.scores().astype(np.float32)])

    @classmethod
    def supports(cls, derivatives: Derivatives) -> bool:
        if (
            not isinstance(derivatives, LinearDerivatives)
            or not derivatives.losses.family.quadratic
        ):
            return False
        n, p = derivatives.losses.design.shape
        return p <= _MOST_TERMS and n * p * (p + 3) <= 2 * _MOST_ENTRIES

    def __call__(self, weights: Array, tolerance: float) -> tuple[Array, Array]:
        """Return δ (B, p), and mark the replicates for which it is within `tolerance`."""
        weights, sums = weights.astype(np.float32, copy=False), np.zeros(())
        for first in range(0, len(self.table), _CHUNK):  # float64 totals stay accurate when sorted
            chunk = slice(first, first + _CHUNK)
            sums = sums + weights[:, chunk] @ self.table[chunk]
        hessians = sums.take(self.places, axis=1)
        scale = np.trace(hessians, axis1=1, axis2=2) / len(self.places)
        settled = exceeds(hessians, scale * max(0.02, _ROUNDING / tolerance))
        delta = solve_shifted(hessians, 0.0, -sums[:, -len(self.places) :])[0]
        return delta * settled[:, None], settled
