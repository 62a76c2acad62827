"""Replicates that lack an extreme row, solved on their own scale.

A solver measures curvature against the full fit's. If one row, such as a code of 999999, holds
nearly all of it in some direction, a replicate without that row would look flat there.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from genboot.arrays import Array
from genboot.design.rank import extreme_rows
from genboot.errors import GenbootError
from genboot.model.model import Model
from genboot.solvers.interface import Solutions, Solver
from genboot.weights import Grid

_LEAST_SHARE = 1e-3  # of the full data's information, in any direction
_KEPT_SOLVERS = 8


class ExtremeRows:
    """A model's extreme rows, and the model without some of them."""

    def __init__(self, model: Model) -> None:
        if model.table.design is None:
            parts = [c.reshape(len(c), -1).astype(float) for c in model.table.columns.values()]
        else:
            # A large count has a large curvature too.
            counts = model.family.can_diverge and model.family.linear is not None
            parts = [model.design(), *[np.sqrt(np.abs(model.response))[:, None]] * counts]
            parts += [] if model.instruments is None else [model.instruments]
        found = [extreme_rows(part) for part in parts]
        self.model, self.rows = model, np.unique(np.concatenate([rows for rows, _ in found]))
        sizes = [np.zeros((len(self.rows), part.shape[1])) for part in parts]
        for into, (rows, own) in zip(sizes, found, strict=True):
            into[np.searchsorted(self.rows, rows)] = own
        counted = (model.weights[self.rows] > 0) & (model.groups is None)
        self.rows, sizes = self.rows[counted], np.hstack(sizes)[counted]
        # In these coordinates all the rows' information is the identity, of which `_rest` is the
        # ordinary rows' part.
        left, lengths, _ = np.linalg.svd(sizes / np.sqrt(len(model.rows)), full_matrices=False)
        self._whitened, self._rest = left * lengths / np.hypot(lengths, 1), 1 / (lengths**2 + 1)

    def matter(self, absent: Array) -> bool:
        """Whether a replicate without the marked extreme rows is on another scale."""
        present = self._whitened[~absent]
        information = present.T @ present + np.diag(self._rest)
        return bool(np.linalg.eigvalsh(information)[0] < _LEAST_SHARE)

    def without(self, absent: Array) -> Model:
        """The marked rows become weightless copies of an ordinary one, so they cannot overflow."""
        model, rows = self.model, np.arange(len(self.model.rows))
        weights = model.weights.copy()
        weights[self.rows[absent]] = 0
        rows[self.rows[absent]] = np.setdiff1d(rows, self.rows)[0]
        columns = {name: values[rows] for name, values in model.table.columns.items()}
        table = replace(model.table, columns=columns)
        thin = model.thinned(rows) if model.table.design is not None else model
        return thin.altered(weights=weights, units=model.units, table=table)


class ByExtremeRows:
    """A `Solver` that sends each replicate to a solver for the extreme rows that it has."""

    def __init__(
        self, extremes: ExtremeRows, whole: Solver, solver_for: Callable[[Model], Solver]
    ) -> None:
        self.extremes, self.whole, self.solver_for = extremes, whole, solver_for
        self._solvers: dict[bytes, Solver] = {}

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        patterns, of = np.unique(weights[:, self.extremes.rows] == 0, axis=0, return_inverse=True)
        apart = [k for k, absent in enumerate(patterns) if self.extremes.matter(absent)]
        groups = np.where(np.isin(of, apart), of, -1).ravel()
        parts = []
        for group in np.unique(groups):
            chosen = groups == group
            if group < 0:  # a start from another scale may be very far off
                parts.append(self.whole.solve(weights[chosen], grid))
            else:
                parts.append(self._apart(patterns[group], weights[chosen], grid))
        return Solutions.stacked(parts).taken(np.argsort(np.argsort(groups, kind="stable")))

    def _apart(self, absent: Array, weights: Array, grid: Grid) -> Solutions:
        try:
            solver = self._solvers.get(absent.tobytes())
            solver = solver or self.solver_for(self.extremes.without(absent))
            if len(self._solvers) < _KEPT_SOLVERS:
                self._solvers[absent.tobytes()] = solver
            return solver.solve(weights, grid)
        except GenbootError, np.linalg.LinAlgError:  # the rest have no fit of their own
            return self.whole.solve(weights, grid)
