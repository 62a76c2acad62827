"""Amounts with exact zeros, such as insurance claims."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families.base import refuse_values
from genboot.families.linear import LinearFamily


@dataclass(frozen=True)
class Tweedie(LinearFamily):
    """The compound Poisson–gamma model with the log link (Jørgensen 1987), by its half deviance.

    Args:
        power: The variance is proportional to the mean to this power, which is the family's η.
    """

    power: float = 1.5

    name = "tweedie"
    can_diverge = True
    row_cost = 0.6e-9

    def __post_init__(self) -> None:
        if not isinstance(self.power, Real):
            raise GenbootError(f"The Tweedie power is {self.power!r}. Give a number, such as 1.5.")
        self.check_eta(np.array(self.power))
        object.__setattr__(self, "power", float(self.power))

    @property
    def eta(self) -> float:
        return self.power

    def check_eta(self, eta: Array) -> None:
        if (outside := ~((eta > 1) & (eta < 2))).any():
            raise GenbootError(
                f"The Tweedie power must lie strictly between 1 and 2, not {eta[outside][0]:g}. "
                "For 0, 1 or 2, use family='gaussian', 'poisson' or 'gamma'."
            )

    def loss(self, linear: Any, y: Any, eta: Any) -> Any:
        xp, low, high = linear.__array_namespace__(), 1 - eta, 2 - eta
        # A row of zero may run off to minus infinity, where its first term would overflow.
        falling = y * xp.exp(low * xp.where(y > 0, linear, 0)) / low
        return xp.exp(high * linear) / high - falling + y**high / (low * high)

    def check_response(self, y: Array, name: str) -> None:
        refuse_values(y < 0, y, name, "A Tweedie response cannot be negative")

    def outcomes(self, y: Array) -> list[Array]:
        return [y > 0]

    def rough_mean(self, y: Array) -> Array:
        return y + y.mean() / 4

    def mean(self, linear: Array) -> Array:
        return np.exp(linear)

    mean_slope = mean
