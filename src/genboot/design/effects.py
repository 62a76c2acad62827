"""Absorbed factors, which are held as codes and never as columns."""

from collections.abc import Sequence

import numpy as np

from genboot.arrays import Array
from genboot.design.effect_kernels import Layout, subtract_effects, within_grams
from genboot.errors import GenbootError


class Effects:
    """A free constant for each level of each factor. With no factor, nothing is absorbed.

    Args:
        factors: Each has a code from 0 for every row.
        n_rows: How many rows there are.
    """

    def __init__(self, factors: Sequence[Array], n_rows: int) -> None:
        self.codes, sizes = np.empty((len(factors), n_rows), np.uint32), [0]
        for into, factor in zip(self.codes, sorted(factors, key=lambda f: -f.max()), strict=True):
            into[:] = factor + sum(sizes)
            sizes.append(int(factor.max()) + 1)
        first, others = max(sizes), sum(sizes) - max(sizes)
        direct = others**2 * sum(sizes) <= 3000 * n_rows and first * others <= 2**24
        self.layout = Layout(first, sum(sizes), direct)

    def residuals(self, matrix: Array, weights: Array) -> Array:
        """What the effects leave of each column of a matrix (n, q), by weighted least squares."""
        if not len(self.codes):
            return matrix
        columns, weights = np.array(matrix.T, float, order="C"), np.array(weights, float)
        for _ in range(2):  # the second pass mends the rounding of effects that dwarf the rest
            subtract_effects(self.codes, weights, self.layout, columns)
        if not np.isfinite(columns).all():
            raise GenbootError(
                "The absorbed effects did not converge. Check for extreme values or weights, or "
                "absorb fewer factors."
            )
        return columns.T

    def grams(self, columns: Array, own: Array, weights: Array) -> Array:
        """(B, q, q) products of the residuals of columns (q, n), under weights (B, n) · `own`."""
        arrays = (np.require(array, float, ["C", "W"]) for array in (columns, own, weights))
        return within_grams(self.codes, self.layout, *arrays)

    def cost(self, n_columns: int) -> float:
        """Nominal seconds for one of `grams`."""
        (n_factors, n), (first, n_levels, direct) = self.codes.shape, self.layout
        passes = n_factors * (n_columns + 1) * (1 if direct else 25)
        factoring = direct * (n_levels - first) ** 2 * n_levels
        return 1e-6 + 1e-9 * n * (1 + 0.6 * passes + 0.03 * n_columns**2) + 4e-11 * factoring
