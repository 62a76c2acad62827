"""What every solver, exact or learned, takes and returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np

from genboot.arrays import Array
from genboot.weights import Grid


class Status(IntEnum):
    """How one solve ended."""

    SOLVED = 0
    PARTIAL = 1  # some directions are undetermined or diverge; the others hold their values
    UNCONVERGED = 2  # the coefficients mean nothing


@dataclass(frozen=True)
class Solutions:
    """The fits for B weight vectors at K grid points.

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

    @classmethod
    def solved(cls, coefficients: Array) -> Solutions:
        """Coefficients (B, K, p) of which none failed."""
        status = np.zeros(coefficients.shape[:2], np.int8)
        return cls(coefficients, status, np.zeros((0, 3, coefficients.shape[2])))

    @classmethod
    def stacked(cls, parts: Sequence[Solutions]) -> Solutions:
        """Join blocks of replicates."""
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(column) for column in columns))

    @classmethod
    def side_by_side(cls, parts: Sequence[Solutions]) -> Solutions:
        """Join the same replicates' fits at single grid points."""
        if len(parts) == 1:
            return parts[0]
        replicates = np.concatenate([np.flatnonzero(p.status == Status.PARTIAL) for p in parts])
        directions = np.concatenate([part.directions for part in parts])
        return cls(
            np.concatenate([part.coefficients for part in parts], axis=1),
            np.concatenate([part.status for part in parts], axis=1),
            directions[np.argsort(replicates, kind="stable")],
        )

    def taken(self, replicates: slice | Array) -> Solutions:
        """Some of the replicates."""
        partial = self.status == Status.PARTIAL
        places = (np.cumsum(partial) - 1).reshape(partial.shape)[replicates][partial[replicates]]
        return Solutions(
            self.coefficients[replicates], self.status[replicates], self.directions[places]
        )

    def replaced(self, chosen: Array, others: Solutions) -> Solutions:
        """With other fits for the marked replicates."""
        places = np.where(chosen, len(chosen) + np.cumsum(chosen) - 1, np.arange(len(chosen)))
        return Solutions.stacked([self, others]).taken(places)

    def at(self, k: int) -> Solutions:
        """The fits at one grid point."""
        kept = np.nonzero(self.status == Status.PARTIAL)[1] == k
        return Solutions(self.coefficients[:, [k]], self.status[:, [k]], self.directions[kept])

    def flattened(self) -> Solutions:
        """Treat each replicate's K fits as one fit of K·p coefficients."""
        count, n_values, p = self.coefficients.shape
        if n_values == 1:
            return self
        status = self.status.max(axis=1, keepdims=True)
        partial = self.status == Status.PARTIAL
        failed = partial.any(axis=1)
        directions = np.zeros((np.count_nonzero(failed), n_values, 3, p))
        directions[partial[failed]] = self.directions
        directions = directions[status[failed, 0] == Status.PARTIAL].transpose(0, 2, 1, 3)
        coefficients = self.coefficients.reshape(count, 1, -1)
        return Solutions(coefficients, status, directions.reshape(-1, 3, n_values * p))

    def mapped(self, centre: Array, basis: Array) -> Solutions:
        """Turn fits in coordinates δ into `centre + basis @ δ`."""
        flat = self.coefficients.reshape(-1, basis.shape[1]) @ basis.T + centre
        return Solutions(
            flat.reshape(*self.status.shape, -1), self.status, self.directions @ basis.T
        )


class Solver(Protocol):
    """Maps weights to refits. Solvers can be pickled, and called from several threads at once.

    One that also has `solve_units` is given a sampler's weights (B, U) there, unexpanded.
    """

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        """Refit for each row of `weights` at each point of `grid`.

        Args:
            weights: (B, n), float32 or float64. They multiply the model's own weights, so ones
                give the full-data fit. A row of zeros determines nothing.
            grid: K values of λ and η.
            start: (B, K, p) guesses, which a solver may ignore.
        """
        ...
