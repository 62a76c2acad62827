"""Generalised linear models (Nelder and Wedderburn 1972).

Each loss is the negative log-likelihood, less its constants. For another link, subclass one of
these and write its `loss` and `mean`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.families.base import refuse_values
from genboot.families.linear import LinearFamily


@dataclass(frozen=True)
class Gaussian(LinearFamily):
    """Least squares."""

    name = "gaussian"
    location = True
    quadratic = True

    def loss(self, linear: Any, y: Any, eta: Any) -> Any:
        return (y - linear) ** 2 / 2

    def variance(self, mean: Array) -> Array:
        return np.ones_like(mean)


@dataclass(frozen=True)
class Binomial(LinearFamily):
    """Logistic regression, for events or proportions."""

    name = "binomial"
    response_form = "cbind"
    binary = True
    can_diverge = True

    def loss(self, linear: Any, y: Any, eta: Any) -> Any:
        # Unlike logaddexp, this keeps its digits in both tails and its gradient needs no logarithm.
        xp = linear.__array_namespace__()
        positive = (linear > 0).astype(linear.dtype)  # in NumPy, quicker than `where`
        return (positive - y) * linear + xp.log1p(xp.exp((1 - 2 * positive) * linear))

    def read_response(self, columns: pd.DataFrame) -> tuple[Array, str | None]:
        y, event = super().read_response(columns)
        low, high = y.min(), y.max()
        if event is None and low < high and ((y == low) | (y == high)).all():
            if low >= 0 and high <= 1 and (low, high) != (0, 1):
                return y, None  # proportions that happen to take two values
            return (y == high).astype(float), f"{columns.columns[0]} = {high:g}"
        return y, event

    def check_response(self, y: Array, name: str) -> None:
        rule = "A binomial response must be two-valued, or proportions from 0 to 1"
        refuse_values((y < 0) | (y > 1), y, name, rule)

    def outcomes(self, y: Array) -> list[Array]:
        return [y > 0, y < 1]

    def least_loss(self, y: Array) -> Array:
        return -_x_log_x(y) - _x_log_x(1 - y)

    def rough_mean(self, y: Array) -> Array:
        return (y + 0.25) / 1.5

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def mean(self, linear: Array) -> Array:
        return logistic(linear)

    def mean_slope(self, linear: Array) -> Array:
        odds = np.exp(np.minimum(linear, 300))
        odds /= (1 + odds) ** 2
        return odds


@dataclass(frozen=True)
class Poisson(LinearFamily):
    """Counts, with the log link."""

    name = "poisson"
    can_diverge = True

    def loss(self, linear: Any, y: Any, eta: Any) -> Any:
        return linear.__array_namespace__().exp(linear) - y * linear

    def check_response(self, y: Array, name: str) -> None:
        refuse_values(y < 0, y, name, "A Poisson response cannot be negative")

    def outcomes(self, y: Array) -> list[Array]:
        return [y > 0]

    def least_loss(self, y: Array) -> Array:
        return y - _x_log_x(y)

    def rough_mean(self, y: Array) -> Array:
        return y + y.mean() / 4

    def variance(self, mean: Array) -> Array:
        return mean

    def mean(self, linear: Array) -> Array:
        return np.exp(linear)

    mean_slope = mean


@dataclass(frozen=True)
class Gamma(LinearFamily):
    """Positive amounts, with the log link."""

    name = "gamma"

    def loss(self, linear: Any, y: Any, eta: Any) -> Any:
        return y * linear.__array_namespace__().exp(-linear) + linear

    def check_response(self, y: Array, name: str) -> None:
        refuse_values(y <= 0, y, name, "A gamma response must be positive")

    def least_loss(self, y: Array) -> Array:
        return 1 + np.log(y)

    def rough_mean(self, y: Array) -> Array:
        return y + y.mean() / 4

    def mean(self, linear: Array) -> Array:
        return np.exp(linear)

    mean_slope = mean


def logistic(linear: Array) -> Array:
    """`1 / (1 + exp(−linear))`."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-linear))


def log_odds(chance: Array) -> Array:
    """The inverse of `logistic`."""
    with np.errstate(divide="ignore"):
        return np.log(chance) - np.log1p(-chance)


def softplus(linear: Any) -> Any:
    """`log(1 + exp(linear))`, with a gradient that needs no logarithm."""
    xp, positive = linear.__array_namespace__(), linear > 0
    return xp.where(positive, linear, 0) + xp.log1p(xp.exp(xp.where(positive, -linear, linear)))


def _x_log_x(x: Array) -> Array:
    return x * np.log(np.where(x > 0, x, 1))
