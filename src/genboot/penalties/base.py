"""What a penalty supplies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError


class Spline(NamedTuple):
    """A spline in a formula. Its columns are called `name[j]`.

    Attributes:
        knots: Of its B-splines, with the repeats at each end. None if it has another basis.
        basis: Column j holds the B-spline coefficients of `name[j]`. None if that is B-spline j.
    """

    name: str
    knots: Array | None
    basis: Array | None


class FormulaTerm(NamedTuple):
    """A term as a formula writes it, such as `bs(x, df=5):g`, with its columns and splines."""

    columns: list[str]
    splines: list[Spline]
    name: str = ""


class Norms(NamedTuple):
    """The penalty `Σ_g weights_g ‖θ_g‖ + Σ_j ridge_j θ_j² / 2`, with term j in group `codes_j`."""

    codes: Array
    weights: Array
    ridge: Array


class Penalty:
    """The function u in `Σ w_i loss_i(θ) / Σ w_i + λ u(θ)`. It works with every smooth loss.

    A subclass writes `value` and, if that is not smooth, `prox`, both in `jax.numpy`. Their `theta`
    is a vector in the order of `model.terms`. A term that `factors_for` leaves free, as it does the
    intercept, is 0 in that vector and is never shrunk.

    Attributes:
        standardize: Whether `theta` holds each coefficient times its column's standard deviation,
            taken anew for every weight vector.
        separable: Whether u is a sum of one function of each term. `prox` then gets a `step` for
            each term, with which the solver converges sooner on columns of unlike scales.
    """

    standardize = False
    separable = False

    def value(self, theta: Any) -> Any:
        """u(θ)."""
        raise GenbootError(f"{type(self).__name__} needs a method value(self, theta). Add one.")

    def prox(self, theta: Any, step: Any) -> Any:
        """The proximal step: the x that minimises `step · u(x) + ‖x − θ‖² / 2`."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        """What a summary calls it."""
        return type(self).__name__

    @property
    def smooth(self) -> bool:
        """Whether u has two derivatives everywhere. If not, it may set terms to exactly 0."""
        return type(self).prox is Penalty.prox

    def for_formula(self, formula: Sequence[FormulaTerm]) -> Self:
        """This penalty for a formula's terms, or none, before `factors_for` and `for_terms`."""
        return self

    def factors_for(self, terms: list[str], intercept: bool) -> Array:
        """(p,) 0 for each term that is free, and a positive number for the others."""
        return (np.arange(len(terms)) >= intercept) * 1.0

    def for_terms(self, terms: list[str]) -> Self:
        """This penalty for one model's terms, if `value` needs to know them.

        In a multinomial model the columns' names come once for each level.
        """
        return self

    def group_names(self, terms: list[str]) -> list[str]:
        """For each term, the name under which it is selected, with any that enter beside it."""
        return terms

    def norms(self, n_terms: int) -> Norms | None:
        """The same penalty as a sum of norms, if it is one. That has a quicker solver."""
        return None

    def computes_as(self, kind: type[Penalty]) -> bool:
        """Whether `value` and `prox` are this class's, and not a subclass's own."""
        return type(self).value is kind.value and type(self).prox is kind.prox

    def free_combinations(self) -> Array | None:
        """(p, k) combinations of the penalised terms that cost nothing, if there are any."""
        return None

    def identity(self, n_terms: int) -> list[Any]:
        """What a fingerprint holds: by default some values, rounded so that all machines agree."""
        from genboot.xla import compiled

        wave = np.cos(np.arange(n_terms))
        points = np.array([wave / 50, wave, 50 * wave, np.abs(wave)])
        values = [f"{value:.7e}" for value in map(compiled(self.value), points)]
        return [self.name, bool(self.standardize), values]


@dataclass(frozen=True)
class SmoothFunction(Penalty):
    """A user's plain function of the parameters."""

    function: Callable[[Any], Any]
    unpack: Callable[[Any], Any]

    name = "custom"

    def value(self, theta: Any) -> Any:
        return self.function(self.unpack(theta))


def checked_lambdas(values: Any) -> Array:
    """Return values of λ as floats, refusing negative or non-finite ones."""
    try:
        lambdas = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise GenbootError(f"lam is {values!r}. Give a number, such as lam=0.1.") from error
    if not (np.isfinite(lambdas) & (lambdas >= 0)).all():
        raise GenbootError("Every lam must be finite and at least 0.")
    return lambdas
