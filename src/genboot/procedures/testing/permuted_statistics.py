"""Studentised statistics under permutations of the units."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.model.model import Model
from genboot.procedures.testing.individuals import Individuals
from genboot.procedures.testing.null_fit import null_residuals, other_columns, permuted_together
from genboot.solvers import ExactSolver

_LARGEST = 1e6  # a perfect fit's statistic is rounding error, so all such are ties


class Permuted(ABC):
    """Maps permutations (B, U) to each tested term's statistic (B, q). Rows are sorted by unit.

    Attributes:
        values: (U, ·) what tells one unit from another.
        tested_values: For each term, (U, ·) the part of that which is its own.
    """

    method: ClassVar[str]
    robust: ClassVar[str]
    inverse: ClassVar[bool] = False
    values: Array
    tested_values: list[Array]

    def __init__(self, model: Model, data: Individuals) -> None:
        order = np.argsort(data.units, kind="stable")
        self.data = data = Individuals(*(part[order] for part in vars(data).values()))
        self.starts = np.flatnonzero(np.diff(data.units, prepend=-1))
        self.clustered = model.clustered
        self.equal = not np.ptp(np.bincount(data.units))

    @abstractmethod
    def __call__(self, moved: Array) -> Array: ...

    def fixed_within(self, bounds: Array) -> Array:
        """Mark the terms that no permutation within strata changes."""
        firsts = np.repeat(bounds[:-1], np.diff(bounds))
        return np.array([(values == values[firsts]).all() for values in self.tested_values])

    def studentised(self, changes: Array, contributions: Array, k: int) -> Array:
        """Divide (B,) by the robust standard error from contributions (B, N), with k terms."""
        factor, n, count = 1.0, len(self.data.rows), len(self.starts)
        if self.clustered:
            contributions = np.add.reduceat(contributions, self.starts, axis=1)
            factor = count / (count - 1) * (n - 1) / max(n - k, 1)
        with np.errstate(all="ignore"):
            ratios = changes / np.sqrt(factor * np.einsum("ij,ij->i", contributions, contributions))
        return ratios.clip(-_LARGEST, _LARGEST)


class FreedmanLane(Permuted):
    """Permutes the residuals of least squares without the term, and refits it with the term."""

    method = "permuted residuals"
    robust = ", HC3 t"
    inverse = True  # to move the design's rows one way is to move the residuals the other

    def __init__(self, exact: ExactSolver, data: Individuals, tested: list[int]) -> None:
        super().__init__(model := exact.model, data)
        rows, self.root = self.data.rows, np.sqrt(self.data.weights)
        design = model.design()[rows]
        response = (model.response - (0 if model.offset is None else model.offset))[rows]
        effects = other_columns(model, np.zeros(design.shape[1], bool))[rows]
        self.basis = orthonormal(np.hstack([design, effects]) * self.root[:, None])
        fitted = self.basis @ (self.basis.T @ (response * self.root))
        # A row that is fitted exactly has no residual, and adds nothing to the variance.
        spare = 1 - np.sum(self.basis**2, axis=1)
        inflation = 1.0 if self.clustered else np.where(spare > 1e-9, spare, np.inf) ** -1.0
        self.terms = []
        for j in tested:
            others = orthonormal(np.hstack([np.delete(design, j, 1), effects]) * self.root[:, None])
            column = design[:, j] * self.root
            column = column - others @ (others.T @ column)
            column /= np.linalg.norm(column)
            residuals = (response * self.root - fitted + column * (column @ fitted)) / self.root
            self.terms.append(
                (
                    column @ self.basis,
                    column * inflation * self.root,
                    residuals.reshape(len(self.starts), -1),
                )
            )
        # With the weights folded in here, a permutation takes one pass fewer.
        self.to_fits = np.multiply(self.basis.T, self.root, order="C")
        self.from_fits = np.divide(self.basis.T, self.root, order="C")
        self.values = np.column_stack([design, effects, self.root]).reshape(len(self.starts), -1)
        self.tested_values = [design[:, j].reshape(len(self.starts), -1) for j in tested]

    def __call__(self, moved: Array) -> Array:
        statistics = []
        for along, inflated, residuals in self.terms:
            response = residuals.take(moved, axis=0, mode="clip").reshape(len(moved), -1)
            fits = response @ self.to_fits.T
            changes = fits @ along
            response -= fits @ self.from_fits
            response *= inflated
            statistics.append(self.studentised(changes, response, self.basis.shape[1]))
        return np.column_stack(statistics)


class PermutedColumns(Permuted):
    """Permutes the tested columns. The statistic is one Newton step from the fit without them.

    That fit is the same for every permutation. For least squares the step is the whole refit.
    """

    method = "permuted columns"
    robust = ", robust score t"

    def __init__(self, exact: ExactSolver, data: Individuals, tested: list[int]) -> None:
        super().__init__(model := exact.model, data)
        rows, self.terms, self.tested_values = self.data.rows, [], []
        for j in tested:
            together, place = permuted_together(model, j)
            residuals, curvatures = null_residuals(exact, together, j)
            root = np.sqrt(self.data.weights * curvatures[rows])
            others = orthonormal(other_columns(model, ~together)[rows] * root[:, None])
            working = self.data.weights * residuals[rows] / np.where(root > 0, root, np.inf)
            working -= others @ (others.T @ working)
            columns = self._by_unit(model.design()[rows][:, together], model.terms[j])
            self.terms.append((columns, place, root, others, working))
            self.tested_values.append(columns[place].reshape(len(self.starts), -1))
        self.values = np.hstack([part for columns, *_ in self.terms for part in columns])

    def _by_unit(self, columns: Array, name: str) -> Array:
        """(k, U, m), where m is 1 if the columns are constant within each cluster."""
        if (columns == columns[self.starts][self.data.units]).all():
            return columns[self.starts].T[:, :, None]
        if not self.equal:
            raise GenbootError(
                f"{name!r} varies within clusters of unequal size, so they cannot move whole. If "
                "it was assigned within them, pass them as resample_within, not as cluster. "
                "Otherwise use gb.wild_bootstrap."
            )
        return columns.T.reshape(columns.shape[1], len(self.starts), -1)

    def __call__(self, moved: Array) -> Array:
        return np.column_stack([self._statistic(moved, *term) for term in self.terms])

    def _statistic(
        self, moved: Array, columns: Array, place: int, root: Array, others: Array, working: Array
    ) -> Array:
        residuals, done = np.tile(working, (len(moved), 1)), list[Array]()
        # Gram–Schmidt, with the tested column last.
        for k in sorted(range(len(columns)), key=lambda k: k == place):
            column = columns[k].take(moved, axis=0).reshape(len(moved), -1)
            column = (column if column.shape[1] == len(root) else column[:, self.data.units]) * root
            size = np.linalg.norm(column, axis=1, keepdims=True)
            column -= column @ others @ others.T
            for earlier in done:
                column -= earlier * np.sum(earlier * column, axis=1, keepdims=True)
            length = np.linalg.norm(column, axis=1, keepdims=True)
            column /= np.where(length > 1e-9 * size, length, np.inf)
            changes = column @ working
            residuals -= column * changes[:, None]
            done.append(column)
        return self.studentised(changes, column * residuals, others.shape[1] + len(columns))


def orthonormal(columns: Array) -> Array:
    """An orthonormal basis for what the columns span."""
    lengths = np.linalg.norm(columns, axis=0)
    vectors, sizes, _ = np.linalg.svd(columns[:, lengths > 0] / lengths[lengths > 0], False)
    return vectors[:, sizes > 1e-13]
