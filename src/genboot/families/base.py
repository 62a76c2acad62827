"""What a family supplies: the loss, and what solvers and procedures may assume about it."""

import pickle
from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError, listed
lazy from genboot.families.linear import LinearFamily
lazy from genboot.families.vector import VectorFamily

FAMILIES: dict[str, type[Family]] = {}


@dataclass(frozen=True)
class Family:
    """A kind of loss. Families are hashable, and equal ones share their compiled code.

    Attributes:
        has_loss: Whether its terms minimise a loss, which a plain statistic's do not.
        has_null: Whether its terms are tested against 0 by default.
        smooth: Whether the loss has a continuous gradient.
        separable: Whether it is a sum of one term for each row.
        can_diverge: Whether some data put the optimum at infinity.
        linear_tails: Whether a row can have no curvature, and still identify its terms.
        has_baseline: Whether a free baseline absorbs any constant, so that there is no intercept.
        takes_offset: Whether a model may have an offset.
        has_levels: Whether its η is a quantile level.
        binary: Whether it predicts the probability of an event.
        response_form: R's function for its response of two columns, if it has one.
        ratio_name: What summaries call the exponential of a coefficient, if they show it.
        row_cost: Nominal seconds for one row's loss and slope.
    """

    name: ClassVar[str]
    has_loss: ClassVar[bool] = True
    has_null: ClassVar[bool] = True
    smooth: ClassVar[bool] = True
    separable: ClassVar[bool] = True
    can_diverge: ClassVar[bool] = False
    linear_tails: ClassVar[bool] = False
    has_baseline: ClassVar[bool] = False
    takes_offset: ClassVar[bool] = True
    has_levels: ClassVar[bool] = False
    binary: ClassVar[bool] = False
    response_form: ClassVar[str | None] = None
    ratio_name: ClassVar[str | None] = None
    row_cost: ClassVar[float] = 2e-9

    def __init_subclass__(cls, register: bool = True) -> None:
        # Compiled code is kept by family, so settings count even if they are not dataclass fields.
        cls.__eq__, cls.__hash__ = _same_settings, _hash  # type: ignore[method-assign, assignment]
        if "mean" in vars(cls) and "mean_slope" not in vars(cls):  # not that of its parent's link
            cls.mean_slope = Family.mean_slope  # type: ignore[method-assign]
        if register and "name" in vars(cls):
            FAMILIES[cls.name] = cls

    @property
    def eta(self) -> float | None:
        """The loss's own parameter η: NaN if it has none, None if the data decide it."""
        return float("nan")

    @property
    def linear(self) -> LinearFamily | None:
        """This family, if each row's loss depends on that row's linear predictor alone."""
        return None

    @property
    def vector(self) -> VectorFamily | None:
        """This family, if it has several linear predictors, or terms of its own."""
        return None

    @property
    def has_intercept(self) -> bool:
        """Whether the design may have one. If not, something else takes up any constant."""
        return not self.has_baseline

    @property
    def prefixes(self) -> tuple[str, ...]:
        """What stands before the columns' names in the terms of each linear predictor."""
        return ("",)

    @property
    def n_predictors(self) -> int:
        """How many linear predictors a row has."""
        return len(self.prefixes)

    @property
    def own_terms(self) -> tuple[str, ...]:
        """The terms that follow the columns' coefficients, such as cut points."""
        return ()

    @property
    def predicted_levels(self) -> tuple[str, ...]:
        """The levels whose probabilities it predicts, if a row has more than one prediction."""
        return ()

    @property
    def n_bounded(self) -> int:
        """How many of the last terms cannot be negative."""
        return self.n_scales

    @property
    def n_scales(self) -> int:
        """How many of the last terms are standard deviations, whose sign means nothing."""
        return 0

    @property
    def weights_repeat_rows(self) -> bool:
        """Whether a whole-number weight is the same as that many copies of its row."""
        return True

    def losses(self, model: Any) -> Any:
        """The `Losses` of a model's rows."""
        raise NotImplementedError

    def describe(self, eta: Array) -> str:
        """What a summary says about the family, at these values of η."""
        if np.isnan(self.eta or 0) or not len(eta):
            return self.name
        many = f"{len(eta)} levels from {eta.min():g} to {eta.max():g}"
        return f"{self.name} ({many if len(eta) > 1 else f'{eta[0]:g}'})"

    def unpack(self, theta: Any) -> Any:
        """The flat coefficients, in the form that a user's own functions get."""
        return theta

    def check_eta(self, eta: Array) -> None:
        """Refuse values of η that the loss does not take."""
        raise GenbootError(f"The {self.name} family has no parameter eta. Leave eta out.")

    def term_names(self, columns: list[str]) -> list[str]:
        """The terms of a model whose design has these columns."""
        return [prefix + name for prefix in self.prefixes for name in columns] + [*self.own_terms]

    def for_response(self, columns: pd.DataFrame) -> Self:
        """This family for the rows that have weight, if it needs to know their levels."""
        return self

    def only_column(self, columns: pd.DataFrame) -> pd.Series:
        """The response, which must be a single column."""
        if columns.shape[1] != 1:
            raise GenbootError(
                f"The {self.name} family takes one response, not {listed(columns.columns)}. Write "
                "cbind(successes, failures) for binomial counts, or use family='cox' for survival."
            )
        return columns.iloc[:, 0]

    def read_response(self, columns: pd.DataFrame) -> tuple[Array, str | None]:
        """Return the response as numbers, and which value is the event, if there is one."""
        column = self.only_column(columns)
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            return column.to_numpy(dtype=float), None
        return read_events(column)

    def check_response(self, y: Array, name: str) -> None:
        """Refuse a response outside the family's range."""

    def outcomes(self, y: Array) -> list[Array]:
        """Masks of the rows, such as events, without which a term runs off to infinity."""
        return []

    def cautions(self, model: Any) -> list[str]:
        """Why resampling this model's units may not show its uncertainty."""
        return []

    def mean(self, linear: Array) -> Array:
        """The prediction, on the response's scale, for a linear predictor."""
        return linear

    def mean_slope(self, linear: Array) -> Array:
        """The derivative of `mean`, by default from a central difference."""
        if type(self).mean is Family.mean:
            return np.ones_like(linear)
        step = 1e-5 * np.clip(np.abs(linear), 1e-3, 1e6)  # an inverse link is steep near 0
        return (self.mean(linear + step) - self.mean(linear - step)) / (2 * step)

    def links(self, linear: Array, own: Array) -> Array:
        """(..., L, n) what `mean` turns into each row's L predictions.

        `linear` (..., k, n) holds the linear predictors, and `own` (..., m) the terms after them.
        """
        return linear

    def means(self, linear: Array, own: Array) -> Array:
        """(..., L, n) the predictions."""
        return self.mean(linear)

    def mean_slopes(self, linear: Array, own: Array) -> Array:
        """(..., L, k, n) their derivatives in the linear predictors."""
        return self.mean_slope(linear)[..., None, :]


def _settings(family: Family) -> tuple[Any, ...]:
    ignored = {field.name for field in fields(family) if not field.compare}
    own = ((name, value) for name, value in vars(family).items() if name not in ignored)
    return type(family), *((k, v if isinstance(v, Hashable) else pickle.dumps(v)) for k, v in own)


def _hash(family: Family) -> int:
    return hash(_settings(family))


def _same_settings(family: Family, other: Any) -> bool:
    return type(other) is type(family) and _settings(family) == _settings(other)


def read_events(
    column: pd.Series, choose: Callable[[list[Any]], Any] = lambda values: values[1]
) -> tuple[Array, str]:
    """Code a two-valued column as 0 and 1, and say which value became 1: as in R, the second."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        values = list(column.cat.remove_unused_categories().cat.categories)
    else:
        values = sorted(column.unique(), key=lambda v: v.casefold() if isinstance(v, str) else v)
    if len(values) == 1:
        raise GenbootError(
            f"The response {column.name!r} is constant: every row is {values[0]!r}. Use data in "
            "which both outcomes occur."
        )
    if len(values) != 2:
        raise GenbootError(
            f"{column.name!r} must be numeric or two-valued, but it has {len(values)} values: "
            f"{listed(values)}. Choose the event, as in I({column.name} == {values[0]!r})."
        )
    event = choose(values)
    return (column == event).to_numpy(dtype=float), f"{column.name} = {event}"


def refuse_values(bad: Array, y: Array, name: str, rule: str) -> None:
    """Raise if any response breaks the rule, quoting the first that does."""
    if bad.any():
        raise GenbootError(
            f"{rule}, but {name!r} breaks that in {np.count_nonzero(bad)} rows, "
            f"first with {y[bad][0]:g}. Correct those rows, or use another family."
        )
