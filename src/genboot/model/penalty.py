"""Penalties."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError, listed


@dataclass(frozen=True)
class ElasticNet:
    """The penalty `Σ_j f_j (α|b_j| + (1 − α) b_j²/2)`, with the intercept free.

    Args:
        l1_ratio: α. 1 is the lasso and 0 is ridge.
        standardize: Whether `b` is each coefficient times its column's standard deviation, taken
            anew for every weight vector.
        factors: `f` by term; 1 for the terms left out, and 0 frees a term.
    """

    l1_ratio: float = 0.5
    standardize: bool = True
    factors: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.l1_ratio, Real) or not 0 <= self.l1_ratio <= 1:
            raise GenbootError(f"l1_ratio must lie between 0 and 1, not {self.l1_ratio!r}.")
        if self.factors is None:
            return
        if not isinstance(self.factors, Mapping):
            raise GenbootError("factors must be a dict from term to number.")
        for term, factor in self.factors.items():
            if not isinstance(factor, Real) or not 0 <= float(factor) < np.inf:
                raise GenbootError(f"The penalty factor of {term!r} must be finite and at least 0.")
        object.__setattr__(self, "factors", dict(self.factors))

    @property
    def name(self) -> str:
        return {0.0: "ridge", 1.0: "lasso"}.get(self.l1_ratio, f"elastic net ({self.l1_ratio:g})")

    def factors_for(self, terms: list[str], intercept: bool) -> Array:
        """Each term's factor."""
        given = self.factors or {}
        if unknown := sorted(set(given) - set(terms)):
            raise GenbootError(
                f"factors names {listed(unknown)}, but the terms are {listed(terms)}."
            )
        factors = np.array([float(given.get(term, 1.0)) for term in terms])
        factors[: int(intercept)] = 0
        return factors


Penalty = ElasticNet | Callable[[Any], Any]


def as_penalty(penalty: str | Penalty | None) -> Penalty | None:
    """Return the penalty that a name or an object stands for."""
    if penalty is None or isinstance(penalty, ElasticNet) or callable(penalty):
        return penalty
    if penalty not in ("lasso", "ridge"):
        raise GenbootError(
            f"Unknown penalty {penalty!r}. Use 'lasso', 'ridge' or gb.ElasticNet(l1_ratio)."
        )
    return ElasticNet(float(penalty == "lasso"))


def checked_lambdas(values: Any) -> Array:
    """Return values of λ as floats, refusing negative or non-finite ones."""
    try:
        lambdas = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise GenbootError(f"lam must be numeric, not {values!r}.") from error
    if not (np.isfinite(lambdas) & (lambdas >= 0)).all():
        raise GenbootError("Every lam must be finite and at least 0.")
    return lambdas
