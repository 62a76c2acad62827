"""What a family supplies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError, listed

FAMILIES: dict[str, type["Family"]] = {}


@dataclass(frozen=True)
class Family:
    """A kind of loss. Families are hashable, and equal ones share their compiled code."""

    name: ClassVar[str]
    smooth: ClassVar[bool] = True
    can_diverge: ClassVar[bool] = False  # whether some data put the optimum at infinity
    response_form: ClassVar[str | None] = None  # R's function for a response of two columns

    def __init_subclass__(cls, register: bool = True) -> None:
        if register and "name" in vars(cls):
            FAMILIES[cls.name] = cls

    @property
    def eta(self) -> float | None:
        """The loss's own parameter η: NaN if it has none, None if the data decide it."""
        return float("nan")

    def check_eta(self, eta: Array) -> None:
        """Refuse values of η that the loss does not take."""
        raise GenbootError(f"The {self.name} family has no parameter eta.")

    def read_response(self, columns: pd.DataFrame) -> tuple[Array, str | None]:
        """Return the response as numbers, and which value is the event, if there is one."""
        if columns.shape[1] != 1:
            raise GenbootError(
                f"The {self.name} family takes one response, not {listed(columns.columns)}. Write "
                "cbind(successes, failures) for binomial counts, or use family='cox' for survival."
            )
        column = columns.iloc[:, 0]
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            return column.to_numpy(dtype=float), None
        return read_events(column)

    def check_response(self, y: Array, name: str) -> None:
        """Refuse a response outside the family's range."""

    def outcomes(self, y: Array) -> list[Array]:
        """Masks of the rows, such as events, without which a term runs off to infinity."""
        return []

    def mean(self, linear: Array) -> Array:
        """The prediction, on the response's scale, for a linear predictor."""
        return linear


@dataclass(frozen=True)
class LinearFamily(Family):
    """A loss per row, of its response and its linear predictor."""

    location: ClassVar[bool] = False  # the loss depends on `y - linear` alone
    quadratic: ClassVar[bool] = False

    def loss(self, linear: Any, y: Any, eta: Any) -> Any:
        """Each row's loss. Written on `linear.__array_namespace__()`, it serves JAX and NumPy."""
        raise NotImplementedError

    def least_loss(self, y: Array) -> Array:
        """Each row's loss under a perfect prediction, from which the deviance is measured."""
        return np.zeros(len(y))

    def start(self, y: Array) -> Array:
        """A rough linear predictor for each row, from which the first fit sets out."""
        return y

    def choose_eta(self, design: Array, y: Array, weights: Array) -> float:
        """Decide η from the data, for a family whose `eta` is None."""
        raise NotImplementedError


def read_events(
    column: pd.Series, choose: Callable[[list[Any]], Any] = lambda values: values[1]
) -> tuple[Array, str]:
    """Code a two-valued column as 0 and 1, and say which value became 1: as in R, the second."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        values = list(column.cat.remove_unused_categories().cat.categories)
    else:
        values = sorted(column.unique(), key=lambda v: v.casefold() if isinstance(v, str) else v)
    if len(values) == 1:
        raise GenbootError(f"The response {column.name!r} is constant: every row is {values[0]!r}.")
    if len(values) != 2:
        raise GenbootError(
            f"{column.name!r} must be numeric or two-valued, but it has {len(values)} values: "
            f"{listed(values)}."
        )
    event = choose(values)
    return (column == event).to_numpy(dtype=float), f"{column.name} = {event}"


def refuse_values(bad: Array, y: Array, name: str, rule: str) -> None:
    """Raise if any response breaks the rule, quoting the first that does."""
    if bad.any():
        raise GenbootError(
            f"{rule}, but {name!r} breaks that in {np.count_nonzero(bad)} rows, "
            f"first with {y[bad][0]:g}."
        )
