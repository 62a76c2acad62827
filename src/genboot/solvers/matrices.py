"""Linear algebra on stacks of small matrices."""

from functools import cached_property
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.kernels import cached_kernel

_TABLE_ENTRIES = 2**23
_CHUNK_ENTRIES = 2**17


class Gram:
    """`Σ_i w_i z_i z_iᵀ` for a stack of weight vectors, in the precision of the rows."""

    def __init__(self, rows: Array) -> None:
        self.rows = rows

    def __call__(self, weights: Array) -> Array:
        n, p = self.rows.shape
        if 2 * len(weights) < p or n * p * p > 2 * _TABLE_ENTRIES:
            return np.stack([self._one(row) for row in weights])
        table, places = self._products
        return np.take(weights.astype(table.dtype, copy=False) @ table, places, axis=1)

    @cached_property
    def _products(self) -> tuple[Array, Array]:
        return pair_products(self.rows)

    def _one(self, weights: Array) -> Array:
        n, p = self.rows.shape
        total = np.zeros((p, p), self.rows.dtype)
        step = max(2 * p, _CHUNK_ENTRIES // p)
        for first in range(0, n, step):
            rows, part = self.rows[first : first + step], weights[first : first + step]
            if 4 * np.count_nonzero(part) < 3 * len(part):
                rows, part = rows[present := np.flatnonzero(part)], part[present]
            scaled = rows * np.sqrt(np.abs(part), dtype=rows.dtype)[:, None]
            total += scaled.T @ (scaled if (part >= 0).all() else scaled * np.sign(part)[:, None])
        return total


class SparseGram(Gram):
    """For rows that are `sparse @ basis`, as a factor with many levels gives."""

    def __init__(self, rows: Array, sparse: Array, basis: Array) -> None:
        super().__init__(rows)
        self.sparse, self.basis = sparse, basis

    def __call__(self, weights: Array) -> Array:
        if self._pairs is None:
            return super().__call__(weights)
        p = len(self.basis)
        return self.basis.T @ (self._pairs @ weights.T).T.reshape(-1, p, p) @ self.basis

    @cached_property
    def _pairs(self) -> Any:
        """(p², n) products of each row's non-zero entries, or None where this way does not suit."""
        from scipy.sparse import csc_array

        (n, p), present = self.sparse.shape, self.sparse != 0
        most = int(present.sum(axis=1).max())
        # Changing the basis afterwards magnifies rounding, which must not hide a flat direction.
        magnified = np.sum((np.abs(self.sparse) @ np.abs(self.basis)) ** 2, axis=0)
        if 8 * most > p or (magnified > 2e3 * np.sum(self.rows**2, axis=0)).any():
            return None
        columns = np.argsort(~present, axis=1, kind="stable")[:, :most]
        values = np.take_along_axis(self.sparse, columns, axis=1)
        products = (values[:, :, None] * values[:, None]).ravel()
        places = (columns[:, :, None] * p + columns[:, None]).ravel()
        return csc_array((products, places, most**2 * np.arange(n + 1)), (p * p, n))


def pair_products(rows: Array) -> tuple[Array, Array]:
    """Each row's products of pairs of columns, and the place (p, p) of each pair among them.

    With these, a whole stack of Gram matrices is one matrix product.
    """
    first, second = np.triu_indices(p := rows.shape[1])
    places = np.empty((p, p), int)
    places[first, second] = places[second, first] = np.arange(len(first))
    return rows.take(first, axis=1) * rows.take(second, axis=1), places


def inverse_root(matrix: Array, floor: float = 0.0) -> Array:
    """The symmetric `M^(−1/2)`, taking eigenvalues by size and no less than `floor` of the top."""
    values, vectors = np.linalg.eigh(matrix)
    sizes = np.maximum(np.abs(values), floor * np.abs(values).max() + 1e-300)
    return (vectors / np.sqrt(sizes)) @ vectors.T


def solve_shifted(matrices: Array, shifts: Array | float, right: Array) -> tuple[Array, Array]:
    """Solve `(M + shift·I) x = right` for a stack, and mark the positive definite ones."""
    factors = np.array(matrices, float, order="C")
    solutions, definite = np.array(right, float, order="C"), np.empty(len(factors), bool)
    _cholesky_solve(factors, np.full(len(factors), shifts, float), solutions, definite)
    return solutions, definite


def exceeds(matrices: Array, bound: Array | float) -> Array:
    """Mark the matrices whose eigenvalues are all above `bound`."""
    return solve_shifted(matrices, -bound, np.zeros(matrices.shape[:2]))[1]


def flat_projections(matrices: Array, bound: float) -> Array:
    """The sum, over a stack, of the projections on eigenvectors with values within `bound` of 0."""
    values, vectors = np.linalg.eigh(matrices[~exceeds(matrices, bound)])
    flat = vectors.mT[np.abs(values) < bound]
    return flat.T @ flat


@cached_kernel(fastmath={"reassoc", "contract"})
def _cholesky_solve(matrices: Array, shifts: Array, vectors: Array, definite: Array) -> None:
    """In place. NumPy's would raise for the whole stack when one matrix is not definite."""
    p = matrices.shape[1]
    for b in range(len(matrices)):
        lower, x = matrices[b], vectors[b]
        definite[b] = True
        for i in range(p):
            for j in range(i):
                lower[i, j] = (lower[i, j] - _dot(lower[i], lower[j], j)) * lower[j, j]
            pivot = lower[i, i] + shifts[b] - _dot(lower[i], lower[i], i)
            if not pivot > 0:
                definite[b] = False
                break
            lower[i, i] = 1 / np.sqrt(pivot)  # kept inverted, to save divisions
            x[i] = (x[i] - _dot(lower[i], x, i)) * lower[i, i]
        for i in range(p - 1, -1, -1):
            if definite[b]:
                x[i] *= lower[i, i]
                for k in range(i):
                    x[k] -= lower[i, k] * x[i]
            else:
                x[i] = 0


@cached_kernel(fastmath={"reassoc", "contract"})
def _dot(first: Array, second: Array, length: int) -> float:
    total = 0.0
    for k in range(length):
        total += first[k] * second[k]
    return total
