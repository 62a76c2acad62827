"""What is reported: the coefficients, or any function of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.solvers.exact import Fit
from genboot.solvers.failures import reported, scale_of
from genboot.solvers.interface import Solutions


@dataclass(frozen=True)
class Statistic:
    """A function of the coefficients, with the way to call it. See `BootstrapResult.apply`."""

    function: Callable[..., Any]
    weighted: bool = False
    vectorized: bool = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise GenbootError(f"A statistic must be a function, not {self.function!r}.")

    def call(self, theta: Array, weights: Array | None) -> Any:
        """The function's own return value, for one replicate or, if vectorized, a stack."""
        theta = theta.copy()  # the function may write to its argument
        return self.function(theta, np.array(weights)) if self.weighted else self.function(theta)

    def __call__(self, theta: Array, weights: Array | None) -> Array:
        """Values (m, q) for coefficients (m, p)."""
        if self.vectorized:
            result = self.call(theta, weights)
            values = np.transpose(list(result.values())) if isinstance(result, Mapping) else result
        else:
            rows = [None] * len(theta) if weights is None else weights
            values = [
                list(result.values()) if isinstance(result, Mapping) else result
                for result in map(self.call, theta, rows)
            ]
        try:
            array = np.asarray(values, dtype=float)
        except (TypeError, ValueError) as error:
            raise GenbootError(
                "The function must return a number or a vector of numbers, of the same length for "
                "every replicate."
            ) from error
        if array.shape[:1] != (len(theta),):
            raise GenbootError(
                f"A vectorized function must return a row for each of its {len(theta)} rows of "
                f"coefficients, not shape {array.shape}. Index terms as theta[:, j]."
            )
        return array.reshape(len(theta), -1)


@dataclass(frozen=True, eq=False)
class Quantity:
    """Statistics applied in turn to the coefficients.

    Attributes:
        names: Of the values.
        estimate: (q,) the values at the full fit.
        scale: (q,) how far they move when the coefficients move by a standard error.
        own_weights: (n,) the model's weights, which a weighted statistic sees too.
    """

    names: list[Any]
    estimate: Array
    scale: Array
    own_weights: Array
    steps: tuple[Statistic, ...] = ()

    @classmethod
    def coefficients(cls, names: list[Any], fit: Fit, own_weights: Array) -> "Quantity":
        return cls(names, fit.estimate, np.abs(fit.probes).max(axis=0), own_weights)

    @property
    def weighted(self) -> bool:
        return any(step.weighted for step in self.steps)

    def then(self, statistic: Statistic, fit: Fit, names: list[Any] | None = None) -> "Quantity":
        """This quantity, passed through a further statistic."""
        longer = replace(self, steps=(*self.steps, statistic))
        ones = np.ones((1 + len(fit.probes), len(self.own_weights))) if longer.weighted else None
        estimate = longer.values(fit.estimate[None], None if ones is None else ones[:1])[0]
        if not len(estimate):
            raise GenbootError("The function returned no values.")
        if np.isnan(estimate).all():
            raise GenbootError("The function returned None or NaN at the estimate.")
        scale = scale_of(lambda theta: longer.values(theta, ones), fit.estimate, fit.probes)
        names = self._names(statistic, len(estimate)) if names is None else names
        return replace(longer, names=names, estimate=estimate, scale=scale)

    def values(self, theta: Array, row_weights: Array | None) -> Array:
        """(m, q) for finite coefficients (m, p). The row weights matter only if `weighted`."""
        weights = None if row_weights is None else row_weights * self.own_weights
        for step in self.steps:
            theta = step(theta, weights)
        return theta

    def draws(self, solutions: Solutions, row_weights: Array | None) -> Array:
        """(B, q), with NaN and ±inf where a replicate has no estimate."""
        return reported(
            lambda theta, at: self.values(theta, None if row_weights is None else row_weights[at]),
            solutions.flattened(),
            self.scale,
        )

    def _names(self, statistic: Statistic, count: int) -> list[Any]:
        at = np.s_[None] if statistic.vectorized else np.s_[:]
        result = statistic.call(self.estimate[at], self.own_weights[at])
        if isinstance(result, Mapping | pd.DataFrame) or (
            isinstance(result, pd.Series) and not statistic.vectorized
        ):
            labels = [str(label) for label in result.keys()]  # noqa: SIM118
            if len(set(labels)) == count:
                return labels
        name = getattr(statistic.function, "__name__", "value").replace("<lambda>", "value")
        return [name] if count == 1 else [f"{name}[{j}]" for j in range(count)]
