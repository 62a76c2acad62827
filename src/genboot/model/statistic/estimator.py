"""A statistic as a function of the weights, and several of them side by side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from genboot.arrays import Array
from genboot.limits import require_room
from genboot.weights import Units

Evaluate = Callable[[Array], Array]


class Estimator:
    """Computes a model's terms. Weights multiply the rows' own, which it holds.

    Attributes:
        cost: Nominal seconds for one replicate.
        bounds: The least and the greatest value that a term can take, as numbers or arrays (q,).
        sums_by_unit: Whether `on` gives a replicate a cost that falls with the number of units.
        pooled: Whether `influence` is that of pools of units, and so tells nothing of any one.
    """

    cost: float
    bounds: tuple[Array | float, Array | float] = (-np.inf, np.inf)
    sums_by_unit = False
    pooled = False

    def on(self, labels: Array, count: int) -> Evaluate:
        """Maps weights (B, count) to values (B, q), where row i gets the weight at `labels[i]`."""
        raise NotImplementedError

    def influence(self) -> Array:
        """(n, q) as `Fit.influence`."""
        raise NotImplementedError

    def decided(self, units: Units) -> Array:
        """(k, q) the directions that one unit decides."""
        raise NotImplementedError


@dataclass(frozen=True)
class Part:
    """An estimator of `width` terms from some of the rows."""

    rows: Array | slice
    estimator: Estimator
    width: int = 1


class SideBySide(Estimator):
    """The terms of several parts, such as groups, and then any differences between them.

    Args:
        parts: In the order of their terms.
        weights: (n,) the rows' own.
        differences: (k, 2) the terms of which the first less the second is a further term.
    """

    def __init__(self, parts: Sequence[Part], weights: Array, differences: Array | None = None):
        self.parts, self.weights = parts, weights
        self.pairs = np.zeros((0, 2), int) if differences is None else differences
        self.ends = np.cumsum([part.width for part in parts])
        self.cost = sum(part.estimator.cost for part in parts)
        self.sums_by_unit = all(part.estimator.sums_by_unit for part in parts)
        low, high = (
            np.concatenate([np.broadcast_to(p.estimator.bounds[side], p.width) for p in parts])
            for side in (0, 1)
        )
        first, second = self.pairs.T
        self.bounds = np.r_[low, low[first] - high[second]], np.r_[high, high[first] - low[second]]

    def on(self, labels: Array, count: int) -> Evaluate:
        functions = [part.estimator.on(labels[part.rows], count) for part in self.parts]
        return partial(_side_by_side, functions, self.pairs)

    def influence(self) -> Array:
        shape = len(self.weights), self.ends[-1]
        require_room("The influence values", *shape, "Ask for fewer terms.")
        values = np.zeros(shape)
        for part, end in zip(self.parts, self.ends, strict=True):
            values[part.rows, end - part.width : end] = part.estimator.influence()
        return _with_differences(values, self.pairs)

    def decided(self, units: Units) -> Array:
        """A group that lies within one unit is the same in every resample that has it."""
        lonely = []
        for part in self.parts:
            own = units.labels[part.rows][self.weights[part.rows] > 0]
            lonely += [np.ptp(own) == 0 and units.copies[own[0]] == 1] * part.width
        axes = np.flatnonzero(lonely)[:, None] == np.arange(len(lonely))
        return _with_differences(axes * 1.0, self.pairs)


def _side_by_side(functions: Sequence[Evaluate], pairs: Array, weights: Array) -> Array:
    return _with_differences(np.column_stack([each(weights) for each in functions]), pairs)


def _with_differences(values: Array, pairs: Array) -> Array:
    if not len(pairs):
        return values
    return np.hstack([values, values[:, pairs[:, 0]] - values[:, pairs[:, 1]]])
