"""The values of λ and η at which a model is refitted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from genboot.arrays import Array


class Point(NamedTuple):
    """The penalty's weight λ and the loss's parameter η. Each is 0 for a model that has none."""

    lam: float
    eta: float


@dataclass(frozen=True, eq=False)
class Grid:
    """K points, as two arrays (K,)."""

    lam: Array
    eta: Array

    @classmethod
    def of(cls, lam: Any, eta: Any) -> Grid:
        """From numbers or arrays, which broadcast."""
        return cls(*(np.array(part, float).ravel() for part in np.broadcast_arrays(lam, eta)))

    def __len__(self) -> int:
        return len(self.lam)

    def __iter__(self) -> Iterator[Point]:
        return map(Point, self.lam.tolist(), self.eta.tolist())

    def __getitem__(self, k: int) -> Point:
        return Point(float(self.lam[k]), float(self.eta[k]))

    def taken(self, chosen: Any) -> Grid:
        """One of the points, or some."""
        return Grid.of(self.lam[chosen], self.eta[chosen])
