"""The lasso on whole terms of a formula."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError, listed
from genboot.penalties.base import FormulaTerm, Penalty


@dataclass(frozen=True)
class GroupLasso(Penalty):
    """The penalty `Σ_g f_g √p_g ‖b_g‖`, for groups of p_g coefficients (Yuan and Lin 2006).

    A group is a term of the formula, so a factor or a spline is in the model whole or not at all.
    In a multinomial model it holds that term's coefficients for every level. The intercept is free.

    Args:
        standardize: Whether `b` is each coefficient times its column's standard deviation, taken
            anew for every weight vector.
        factors: `f` by group; 1 for the groups left out, and 0 frees a group.
        groups: Further groups, as in `{"size": ["height", "weight"]}`, of terms or of columns.
            With `Model.from_arrays`, every other column is a group by itself.
    """

    standardize: bool = True
    factors: Mapping[str, float] | None = None
    groups: Mapping[str, Sequence[str]] | None = None
    _group_of: dict[str, str] = field(default_factory=dict, init=False, repr=False, compare=False)
    _names: tuple[str, ...] = field(default=(), init=False, repr=False, compare=False)
    _codes: Any = field(default=None, init=False, repr=False, compare=False)
    _weights: Any = field(default=None, init=False, repr=False, compare=False)

    name = "group lasso"

    def __post_init__(self) -> None:
        factors, groups = ({} if given is None else given for given in (self.factors, self.groups))
        if not isinstance(factors, Mapping) or not all(
            isinstance(factor, Real) and 0 <= float(factor) < np.inf for factor in factors.values()
        ):
            raise GenbootError("factors must be a dict from group to a finite number from 0 up.")
        if not isinstance(groups, Mapping) or any(np.ndim(terms) != 1 for terms in groups.values()):
            raise GenbootError("groups must be a dict of lists, as in {'size': ['x1', 'x2']}.")
        members = [term for terms in (self.groups or {}).values() for term in terms]
        if repeated := {term for term in members if members.count(term) > 1}:
            raise GenbootError(f"Groups cannot overlap. List {listed(repeated)} only once.")

    def value(self, theta: Any) -> Any:
        return (self._weights.astype(theta.dtype) * self._norms(theta)).sum()

    def prox(self, theta: Any, step: Any) -> Any:
        xp, norms = theta.__array_namespace__(), self._norms(theta)
        limits = step * self._weights.astype(theta.dtype)
        kept = (norms > limits) | (limits == 0)
        return theta * xp.where(kept, 1 - limits / xp.where(norms > 0, norms, 1), 0)[self._codes]

    def _norms(self, theta: Any) -> Any:
        xp = theta.__array_namespace__()
        squares = xp.zeros(len(self._weights), theta.dtype).at[self._codes].add(theta**2)
        return xp.where(squares > 0, xp.sqrt(xp.where(squares > 0, squares, 1)), 0)

    def for_formula(self, formula: Sequence[FormulaTerm]) -> Self:
        by_term = {column: term.name for term in formula for column in term.columns}
        given = {term: name for name, terms in (self.groups or {}).items() for term in terms}
        bound = copy.copy(self)
        vars(bound)["_group_of"] = {c: given.get(term, term) for c, term in by_term.items()} | {
            column: name for column, name in given.items() if column not in by_term.values()
        }
        return bound

    def factors_for(self, terms: list[str], intercept: bool) -> Array:
        if unknown := sorted(set(self._group_of) - set(terms)):
            raise GenbootError(f"groups names {listed(unknown)}. Use the terms {listed(terms)}.")
        names, factors = self.for_terms(terms)._names, self.factors or {}
        if unknown := sorted(set(factors) - set(names)):
            known = listed(dict.fromkeys(names[intercept:]))
            raise GenbootError(f"factors names {listed(unknown)}. Use the groups {known}.")
        return super().factors_for(terms, intercept) * [factors.get(name, 1) for name in names]

    def for_terms(self, terms: list[str]) -> Self:
        names, bound = tuple(self._group_of.get(term, term) for term in terms), copy.copy(self)
        places = {name: place for place, name in enumerate(dict.fromkeys(names))}
        codes = np.array([places[name] for name in names], int)
        factors = [(self.factors or {}).get(name, 1) for name in places]
        vars(bound).update(_names=names, _codes=codes, _weights=np.bincount(codes) ** 0.5 * factors)
        return bound

    def group_names(self, terms: list[str]) -> list[str]:
        return list(self._names)
