"""The ranges of λ and η that a generator serves."""

from dataclasses import dataclass

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.weights import Grid


@dataclass(frozen=True)
class Span:
    """A range of λ (on the log scale) or η, mapped to positions from −1 to 1."""

    low: float
    high: float
    logarithmic: bool

    @property
    def single(self) -> bool:
        return not self.low < self.high

    def position(self, values: Array) -> Array:
        """The positions of these values, refusing any outside the range."""
        slack = 1e-9 * max(abs(self.low), abs(self.high) * (not self.logarithmic))
        outside = (values < self.low - slack) | (values > self.high * (1 + 1e-9) + slack)
        if outside.any():
            name = "lam" if self.logarithmic else "eta"
            trained = f"{self.low:g}" + ("" if self.single else f" to {self.high:g}")
            raise GenbootError(
                f"{name} = {values[outside][0]:g} is outside the generator's trained range "
                f"({trained}). Train one for it, or use the exact solver."
            )
        if self.single:
            return np.zeros(len(values))
        ends, scale = np.array([self.low, self.high]), np.log if self.logarithmic else np.asarray
        return np.interp(scale(values), scale(ends), [-1, 1])

    def spread(self, count: int) -> Array:
        """Values at evenly spaced positions, the ends included."""
        if self.single:
            return np.array([self.low])
        return (np.geomspace if self.logarithmic else np.linspace)(self.low, self.high, count)


@dataclass(frozen=True)
class Domain:
    """A span of λ and one of η."""

    lam: Span
    eta: Span

    @classmethod
    def of(cls, grid: Grid) -> Domain:
        """Everything between a grid's ends."""
        lam = Span(float(grid.lam.min()), float(grid.lam.max()), logarithmic=True)
        eta = Span(float(grid.eta.min()), float(grid.eta.max()), logarithmic=False)
        if lam.low == 0 < lam.high:
            raise GenbootError("A generator's range of lambdas must stay above 0. Leave out the 0.")
        return cls(lam, eta)

    @property
    def single(self) -> bool:
        return self.lam.single and self.eta.single

    def positions(self, grid: Grid) -> Array:
        """(K, 2) a network's input for each point, refusing any outside the domain."""
        return np.column_stack([self.lam.position(grid.lam), self.eta.position(grid.eta)])

    def spread(self, count: int) -> Grid:
        """Every pair of evenly spaced positions, the ends included. η varies fastest."""
        return Grid.of(self.lam.spread(count)[:, None], self.eta.spread(count))
