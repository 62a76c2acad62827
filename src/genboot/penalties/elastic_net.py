"""The lasso, the ridge and the elastic net between them."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError, listed
from genboot.penalties.base import Norms, Penalty


@dataclass(frozen=True)
class ElasticNet(Penalty):
    """The penalty `Σ_j f_j (α|b_j| + (1 − α) b_j²/2)` (Zou and Hastie 2005). The intercept is free.

    Args:
        l1_ratio: α. 1 is the lasso and 0 is ridge.
        standardize: Whether `b` is each coefficient times its column's standard deviation, taken
            anew for every weight vector.
        factors: `f` by term; 1 for the terms left out, and 0 frees a term.
    """

    l1_ratio: float = 0.5
    standardize: bool = True
    factors: Mapping[str, float] | None = None
    _by_term: Any = field(default=1.0, init=False, repr=False, compare=False)

    separable = True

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

    @property
    def smooth(self) -> bool:
        return self.l1_ratio == 0

    def value(self, theta: Any) -> Any:
        factors = np.asarray(self._by_term, theta.dtype)
        return (factors * (self.l1_ratio * abs(theta) + (1 - self.l1_ratio) * theta**2 / 2)).sum()

    def prox(self, theta: Any, step: Any) -> Any:
        step = step * self._by_term
        shrunk = theta - theta.clip(-step * self.l1_ratio, step * self.l1_ratio)
        return shrunk / (1 + step * (1 - self.l1_ratio))

    def norms(self, n_terms: int) -> Norms | None:
        factors = np.zeros(n_terms) + self._by_term
        norms = Norms(np.arange(n_terms), factors * self.l1_ratio, factors * (1 - self.l1_ratio))
        return norms if self.computes_as(ElasticNet) else None

    def factors_for(self, terms: list[str], intercept: bool) -> Array:
        if unknown := sorted(set(self.factors or {}) - set(terms)):
            raise GenbootError(f"factors names {listed(unknown)}. Use the terms {listed(terms)}.")
        return super().factors_for(terms, intercept) * self.for_terms(terms)._by_term

    def for_terms(self, terms: list[str]) -> Self:
        if not self.factors:
            return self
        bound = copy.copy(self)
        vars(bound)["_by_term"] = np.array([float(self.factors.get(term, 1)) for term in terms])
        return bound

    def identity(self, n_terms: int) -> list[Any]:
        if type(self) is not ElasticNet:
            return super().identity(n_terms)
        return [float(self.l1_ratio), bool(self.standardize)]
