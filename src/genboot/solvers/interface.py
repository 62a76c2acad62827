"""What every solver, exact or learned, takes and returns."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

from genboot.arrays import Array


class Status(IntEnum):
    """How one solve ended."""

    SOLVED = 0
    PARTIAL = 1  # some directions are undetermined or diverge; the others hold their values
    UNCONVERGED = 2  # the coefficients mean nothing


@dataclass(frozen=True)
class Solutions:
    """The fits for B weight vectors at K grid values.

    Coefficients are always finite. NaN and ±inf are applied later, to each reported quantity, so a
    prediction that a replicate does identify keeps its value.

    Attributes:
        coefficients: float64 (B, K, p), in the units of the terms.
        status: int8 (B, K), a `Status`.
        directions: (F, 3, p), for the F solves whose status is PARTIAL, in row-major order. Each
            vector is zero or about one standard error long: a generic direction that the rows
            present leave undetermined; the direction in which the fit runs off to infinity; and a
            generic direction among all those that become flat on the way there.
    """

    coefficients: Array
    status: Array
    directions: Array


class Solver(Protocol):
    """Maps weights to refits. Solvers can be pickled, and called from several threads at once."""

    def solve(self, weights: Array, grid: Array, start: Array | None = None) -> Solutions:
        """Refit for each row of `weights` at each value of `grid`.

        Args:
            weights: (B, n), float32 or float64. They multiply the model's own weights, so ones
                give the full-data fit. Every row has a positive sum.
            grid: (K,) values of λ for a penalised model, otherwise of η (NaN if it has none).
            start: (B, K, p) guesses, which a solver may ignore.
        """
        ...
