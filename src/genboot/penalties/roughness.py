"""The roughness of splines."""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.penalties.base import FormulaTerm, Penalty, Spline


@dataclass(frozen=True)
class Roughness(Penalty):
    """Half the sum of squared second differences of splines' coefficients (Eilers and Marx 1996).

    It penalises every `bs()` and `ns()` in a formula, and each level's curve in an interaction
    apart. The other terms are free. The differences allow for uneven knots, so a large λ leaves a
    straight line.
    """

    # What each term adds to each difference.
    _by_term: dict[str, Array] = field(default_factory=dict, init=False, repr=False, compare=False)
    _differences: Any = field(default=None, init=False, repr=False, compare=False)

    name = "roughness"

    def value(self, theta: Any) -> Any:
        return ((self._differences.astype(theta.dtype) @ theta) ** 2).sum() / 2

    def for_formula(self, formula: Sequence[FormulaTerm]) -> Self:
        from scipy.linalg import block_diag

        curves = [curve for term in formula for curve in _curves(term)]
        if not curves:
            raise GenbootError(
                "The roughness penalty needs a spline that can bend, and the model has none. Put "
                "one in a formula, as in 'y ~ bs(x, df=20)'."
            )
        names, blocks = zip(*curves, strict=True)
        bound = copy.copy(self)
        by_term = vars(bound)["_by_term"] = {}
        for name, column in zip(np.concatenate(names), block_diag(*blocks).T, strict=True):
            by_term[name] = by_term.get(name, 0) + column  # a product of splines is in two curves
        return bound

    def factors_for(self, terms: list[str], intercept: bool) -> Array:
        return np.array([term in self._by_term for term in terms], float)

    def for_terms(self, terms: list[str]) -> Self:
        bound, free = copy.copy(self), 0 * next(iter(self._by_term.values()))
        differences = np.column_stack([self._by_term.get(term, free) for term in terms])
        # A name that comes again belongs to another level's curve, which is penalised apart.
        level = pd.Series(terms).groupby(terms).cumcount().to_numpy()
        vars(bound)["_differences"] = np.vstack([differences * (level == k) for k in set(level)])
        return bound

    def free_combinations(self) -> Array:
        from scipy.linalg import null_space

        held = self._differences.any(axis=0)
        return np.eye(len(held))[:, held] @ null_space(self._differences[:, held])


def _curves(term: FormulaTerm) -> Iterator[tuple[list[str], Array]]:
    """The columns of each curve in a term, and the matrix that takes their second differences."""
    for spline in term.splines:
        pattern = re.compile(rf"(?:^|:){re.escape(spline.name)}\[(\d+)\]")
        curves: dict[str, dict[str, int]] = {}
        for column in term.columns:
            if found := pattern.search(column):
                curves.setdefault(pattern.sub("", column), {})[column] = int(found[1])
        for curve in curves.values():
            differences = _second_differences(spline, list(curve.values()))
            if np.abs(differences).max(initial=0) > 1e-9:  # or it is a straight line already
                yield list(curve), differences


def _second_differences(spline: Spline, numbers: list[int]) -> Array:
    """Of a spline's B-spline coefficients, as a matrix on its columns with these numbers."""
    if spline.knots is None:
        raise GenbootError(
            f"The roughness penalty does not take {spline.name!r}, which is not made of B-splines. "
            "Write bs() or, for a natural spline, ns()."
        )
    # A B-spline that was left out beside the intercept has the coefficient 0, which still counts.
    basis = (np.eye(max(numbers) + 1) if spline.basis is None else spline.basis)[:, numbers]
    degree = len(spline.knots) - len(basis) - 1
    if not degree:
        raise GenbootError(f"{spline.name!r} has steps, and no roughness. Use degree=1 or more.")
    # A straight line's coefficients are its values at the Greville points, so they are the axis.
    gaps = (spline.knots[degree + 1 : -1] - spline.knots[1 : -degree - 1])[:, None]
    if not gaps.all():
        raise GenbootError(
            f"Too many knots of {spline.name!r} coincide, as quantiles of tied values do. Use a "
            "smaller df, or give distinct knots inside the range, as in knots=seq(2, 9)."
        )
    gaps = gaps / gaps.mean()
    # Each change of slope is weighted as in ∫f″², so that dense knots are no freer than sparse.
    return np.diff(np.diff(basis, axis=0) / gaps, axis=0) / np.sqrt((gaps[1:] + gaps[:-1]) / 2)
