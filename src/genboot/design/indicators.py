"""A factor's indicator columns, held as one code a row."""

from dataclasses import dataclass

import numpy as np

from genboot.arrays import Array

FEWEST_LEVELS = 16


@dataclass(frozen=True, eq=False)
class Indicators:
    """Adjacent columns of 0 and 1, of which no row has two.

    Attributes:
        columns: (L,) their places in the design.
        codes: (n,) which of them each row has, or L for none: the reference level.
    """

    columns: Array
    codes: Array

    @classmethod
    def of(cls, matrix: Array) -> Indicators | None:
        """The longest such run in a matrix (n, p), if it is long and most of the columns."""
        n, p = matrix.shape
        fewest = max(FEWEST_LEVELS, p // 2)
        if np.count_nonzero(matrix[0] == 0) < fewest - 1:
            return None
        ones = matrix == 1
        ones &= (binary := (ones | (matrix == 0)).all(axis=0))
        rows, places = np.nonzero(ones)
        # A run that ends at a column must start after every column that shares a row with it.
        starts, shared = np.where(binary, 0, np.arange(p) + 1), rows[1:] == rows[:-1]
        np.maximum.at(starts, places[1:][shared], places[:-1][shared] + 1)
        starts = np.maximum.accumulate(starts)
        last = np.argmax(np.arange(p) - starts)
        columns = np.arange(starts[last], last + 1)
        if len(columns) < fewest:
            return None
        codes, inside = np.full(n, len(columns)), (places >= columns[0]) & (places <= last)
        codes[rows[inside]] = places[inside] - columns[0]
        return cls(columns, codes)

    def totals(self, values: Array) -> Array:
        """(L + 1,) the sums of values (n,) by level."""
        return np.bincount(self.codes, values, len(self.columns) + 1)
