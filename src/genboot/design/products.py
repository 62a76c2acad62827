"""Products with a design matrix that is dense, mostly indicators, or too large to copy."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from genboot.arrays import Array, aligned_empty

_TABLE_ENTRIES = 2**23
_CHUNK_ENTRIES = 2**17
_CHUNK = 4096


class Gram:
    """`Σ_i w_i z_i z_iᵀ` for a stack of weight vectors, in the precision of the rows.

    If it is `reused`, a table of the rows' products pays even for a few vectors at a time.
    """

    def __init__(self, rows: Array, reused: bool = False) -> None:
        self.rows, self.reused = rows, reused

    def __call__(self, weights: Array) -> Array:
        n, p = self.rows.shape
        if (
            2 * len(weights) < p and not (self.reused and p <= 32)
        ) or n * p * p > 2 * _TABLE_ENTRIES:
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
            if 4 * np.count_nonzero(part != 0) < 3 * len(part):
                rows, part = rows.take(present := np.flatnonzero(part != 0), 0), part[present]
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


@dataclass(frozen=True, eq=False)
class LazyProduct:
    """`matrix @ transform`, computed a few rows at a time so that large data need no copy."""

    matrix: Array
    transform: Array

    dtype = np.dtype(float)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.matrix), self.transform.shape[1]

    def __len__(self) -> int:
        return len(self.matrix)

    def __matmul__(self, other: Array) -> Any:
        if other.ndim == 1:
            return self.matrix @ (self.transform @ other)
        return LazyProduct(self.matrix, self.transform @ other)

    def __getitem__(self, rows: Any) -> Array:
        return self.matrix[rows] @ self.transform

    def __mul__(self, factors: Array) -> Array:
        values = np.empty(self.shape)
        for first in range(0, len(values), _CHUNK):
            rows = np.s_[first : first + _CHUNK]
            np.multiply(self[rows], factors[rows], out=values[rows])
        return values

    def astype(self, dtype: Any) -> Array:
        values = aligned_empty(self.shape, dtype)
        for first in range(0, len(values), _CHUNK):
            values[first : first + _CHUNK] = self[first : first + _CHUNK]
        return values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.astype(dtype or float)
