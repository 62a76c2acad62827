"""`gb.Fitted` and `gb.inverse_probability`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.errors import GenbootError
from genboot.families import Binomial
from genboot.limits import require_choice
from genboot.model.extras import read_extra
from genboot.model.model import Model
from genboot.model.source import Source
from genboot.model.union import matched_indexes
from genboot.named import by_name
from genboot.solvers.choose import exact_solver
from genboot.weights import Grid

_CERTAIN = 1e-10  # a propensity this near 0 or 1


class Fitted:
    """Case weights or an offset that another model estimates, anew in every replicate.

    Args:
        model: The first stage.
        fn: `fn(theta)` gives a value for each row: of `model.rows`, or of either model's data.
        vectorized: Call `fn` on many replicates at once, with a row for each.
    """

    of_own_rows = False  # whether the values are known to follow `model.rows`

    @one_blas_thread()
    def __init__(self, model: Model, fn: Callable[..., Any], vectorized: bool = False) -> None:
        if not callable(fn):
            raise GenbootError("Fitted takes a model, and a function of its coefficients.")
        self.model, self.fn, self.vectorized = model, fn, vectorized
        exact = exact_solver(model)
        self.fit = exact.fit(Grid.of(*exact.checked())[0])
        self.description = f"from {model.source.description}"
        named = by_name(self.fit.estimate[None].copy(), tuple(model.terms))
        first = fn(named) if vectorized else fn(next(iter(named)))
        self._labels = first.index if isinstance(first, pd.Series) else None
        self.at_estimate = self.values(self.fit.estimate[None])[0]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"fit": None}  # workers need only the function

    def values(self, theta: Array) -> Array:
        """(B, m) for the first stage's coefficients (B, p)."""
        named = by_name(theta.copy(), tuple(self.model.terms))
        found = self.fn(named) if self.vectorized else [self.fn(row) for row in named]
        try:
            values = np.asarray(found, float)
        except TypeError, ValueError:
            values = np.zeros(0)
        shape = getattr(self, "at_estimate", values[:1].ravel()).shape
        if values.shape != (len(theta), *shape):
            raise GenbootError(
                "The function of a Fitted must return one number for each row, and as many in "
                "every replicate."
            )
        return values

    def places_in(self, source: Source) -> Array:
        """For each row of another model's data, which of the values is its own, or −1."""
        own, other = matched_indexes([self.model.source, source])
        if self._labels is not None and self._labels.is_unique and source.index is not None:
            places = self._labels.get_indexer(source.index)
            if places.max() >= 0:
                return places
        rows = self.model.rows
        options = [own[rows[rows < len(own)]], own, other][: 1 if self.of_own_rows else 3]
        fitting = [labels for labels in options if len(labels) == len(self.at_estimate)]
        if not fitting or not fitting[0].is_unique:
            raise GenbootError(
                f"The function of a Fitted gives {len(self.at_estimate):,} values, but the data "
                f"have {len(other):,} rows. Return one for each row."
            )
        if not all(labels.equals(fitting[0]) for labels in fitting):
            raise GenbootError(
                "The two stages have their rows in different orders, so the values of the Fitted "
                "could be in either. Return a Series with the data's index."
            )
        return fitting[0].get_indexer(other)

    def identity(self) -> Array:
        """What tells it from another. The values are rounded, since processors differ."""
        values = np.nan_to_num(self.at_estimate)
        first = np.frombuffer(self.model.fingerprint().encode(), np.uint8)
        return np.append(first, np.round(values / (np.abs(values).max() or 1), 4))


class _InverseProbability(Fitted):
    of_own_rows = True


@dataclass(frozen=True)
class _PropensityWeights:
    model: Model
    estimand: str
    own: Array  # case weights

    def propensities(self, theta: Array) -> Array:
        linear, offset = np.asarray(theta) @ self.model.design().T, self.model.offset
        return self.model.family.mean(linear if offset is None else linear + offset)

    def __call__(self, theta: Array) -> Array:
        with np.errstate(all="ignore"):
            odds = self._odds_against(theta)
            if self.estimand == "att":
                return self.own * np.where(self.model.response > 0, 1, odds)
            if self.estimand == "overlap":
                return self.own / (1 + 1 / odds)
            odds += 1
            return np.multiply(odds, self.own, out=odds)

    def _odds_against(self, theta: Array) -> Array:
        """Against the treatment that each row received."""
        if type(self.model.family).mean is not Binomial.mean:
            chance = self.propensities(theta)
            return np.where(self.model.response > 0, (1 - chance) / chance, chance / (1 - chance))
        log_odds = np.asarray(theta) @ self._signed[:-1]
        if self.model.offset is not None:
            log_odds += self._signed[-1]
        return np.exp(log_odds, out=log_odds)

    @cached_property
    def _signed(self) -> Array:
        """The design's columns and then the offset, with the signs of the treated rows changed."""
        model = self.model
        offset = np.zeros(len(model.rows)) if model.offset is None else model.offset
        return np.vstack([model.design().T, offset]) * (1 - 2 * model.response)


def inverse_probability(model: Model, estimand: str = "ate") -> Fitted:
    """Untrimmed propensity weights, as `case_weights` for the model of an outcome.

    They multiply the propensity model's own case weights (Li, Morgan and Zaslavsky 2018).

    Args:
        model: The propensity model, whose response is the treatment.
        estimand: With propensity e, the treated and the controls get 1/e and 1/(1 − e) for "ate",
            1 and e/(1 − e) for "att", and 1 − e and e for "overlap".
    """
    require_choice("estimand", estimand, ("ate", "att", "overlap"))
    binary = isinstance(model, Model) and model.family.binary and model.predictors is not None
    if not binary or model.trials or not np.isin(model.response, (0, 1)).all():
        raise GenbootError(
            "inverse_probability needs a model for a treatment of two values, such as "
            'gb.Model("treated ~ age", data, "binomial").'
        )
    cause = (
        "Some rows have a propensity of 0 or 1: the covariates separate the treated from the "
        "controls, so no weights can make them comparable. Leave out those rows, or merge levels."
    )
    frequencies = model.option("frequencies")
    counts = (
        1
        if frequencies is None
        else read_extra(model.source, "frequencies", frequencies).to_numpy()[model.rows]
    )
    weights = _PropensityWeights(model, estimand, model.weights / counts)
    try:
        fitted = _InverseProbability(model, weights, vectorized=True)
    except GenbootError as error:
        if hasattr(error, "direction"):
            raise GenbootError(cause) from error
        raise
    chances = weights.propensities(fitted.fit.estimate)[model.weights > 0]
    if fitted.fit.directions is not None or np.minimum(chances, 1 - chances).min() < _CERTAIN:
        raise GenbootError(cause)
    fitted.description = f"inverse probability ({estimand}) {fitted.description}"
    return fitted
