"""A whitened design that is worked out a few rows at a time, so large data needs no second copy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from genboot.arrays import Array, aligned_empty

_CHUNK = 4096


@dataclass(frozen=True, eq=False)
class LazyProduct:
    """`matrix @ transform`, with the few array operations that the smooth solver uses."""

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
