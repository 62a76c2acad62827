"""Families whose loss depends on each row's linear predictor."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from genboot.arrays import Array
from genboot.design.products import LazyProduct
from genboot.families.base import Family
lazy from genboot.families.losses import Losses


@dataclass(frozen=True)
class LinearFamily(Family):
    """A loss for each row, of its response and its linear predictor.

    A subclass writes `loss` and, if the link is not the identity, `mean`. One that changes its
    parent's loss does not inherit the two attributes below, since they may no longer hold.

    Attributes:
        location: Whether the loss depends on `y − linear` alone.
        quadratic: Whether it is `(y − linear)² / 2`.
    """

    location: ClassVar[bool] = False
    quadratic: ClassVar[bool] = False
    row_cost = 0.3e-9

    def __init_subclass__(cls, register: bool = True) -> None:
        super().__init_subclass__(register)
        writer = next(base for base in cls.__mro__ if "loss" in vars(base))
        later = cls.__mro__[: cls.__mro__.index(writer) + 1]
        for claim in ("location", "quadratic"):
            setattr(cls, claim, next((vars(b)[claim] for b in later if claim in vars(b)), False))

    @property
    def linear(self) -> Self:
        return self

    def loss(self, linear: Any, y: Any, eta: Any) -> Any:
        """Each row's loss. Written on `linear.__array_namespace__()`, it serves JAX and NumPy."""
        raise NotImplementedError

    def least_loss(self, y: Array) -> Array:
        """Each row's loss under a perfect prediction, from which the deviance is measured."""
        return np.zeros(len(y))

    def rough_mean(self, y: Array) -> Array:
        """A first guess at each row's mean, inside the range that `mean` can take."""
        return y

    def link(self, mean: Array) -> Array:
        """The inverse of `mean`, interpolated in a table. A mean out of reach gets a near one."""
        if type(self).mean is Family.mean:
            return mean
        sizes = np.geomspace(1e-9, 1e9, 2001)
        linear = np.r_[-sizes[::-1], sizes]
        with np.errstate(all="ignore"):
            means = np.asarray(self.mean(linear), float)
            steps = np.diff(means)
            # Keep to the monotone stretch around 1, since a link may have two branches.
            breaks = np.flatnonzero(~(steps * steps[3001] > 0) | np.isinf(steps))
        first, last = breaks[breaks < 3001].max(initial=-1), breaks[breaks > 3001].min(initial=4001)
        order = first + 1 + np.argsort(means[first + 1 : last + 1])
        means, linear = means[order], linear[order]
        reached = mean[(mean > means[0]) & (mean < means[-1])]
        mean = mean.clip(reached.min(), reached.max()) if len(reached) else mean
        found = np.interp(mean, means, linear)
        # One secant step takes the table's error from 1e-3 to about its square.
        with np.errstate(all="ignore"):
            shift = np.interp(self.mean(found), means, linear) - found
        return found - shift

    def start(self, y: Array) -> Array:
        """A rough linear predictor for each row, from which the first fit sets out."""
        return self.link(self.rough_mean(y))

    def choose_eta(self, design: Array, y: Array, weights: Array) -> float:
        """Decide η from the data, for a family whose `eta` is None."""
        raise NotImplementedError

    def losses(self, model: Any) -> Losses:
        from genboot.families.losses import LinearLosses

        matrix = model.design()
        n, p = matrix.shape
        if n * p > 2**23 and p <= 64 and model.penalty is None:
            matrix = LazyProduct(matrix, np.eye(p))
        return LinearLosses(self, matrix, np.zeros(n) + model.predictors.offset, model.response)
